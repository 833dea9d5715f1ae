"""Render charts and pages from saved runs. This package runs no benchmarks."""
