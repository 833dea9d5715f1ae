"""Timing, validation and process isolation of solvers, and the pytest plugin."""
