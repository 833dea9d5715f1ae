"""Prediction of each solver's time and memory, calibrated on a saved run."""
