"""The public functions that the commands call. `gdperf` imports each lazily."""
