"""Saved runs: their schema and storage, timing statistics, and the regression gate."""
