"""The experiments of bench/library/, which benchmark gdperf's own solvers."""
