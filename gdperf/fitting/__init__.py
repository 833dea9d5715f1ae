"""Fitting, cross-validation, streaming and inference, for the estimators and the CLI."""
