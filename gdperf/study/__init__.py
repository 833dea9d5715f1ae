"""The performance study: its datasets, harness, saved results and report."""
