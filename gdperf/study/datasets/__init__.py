"""Benchmark datasets: synthetic problems, public tables and House Prices."""
