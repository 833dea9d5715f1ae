"""Backends for sparse matrices and categorical columns."""
