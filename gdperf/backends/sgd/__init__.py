"""Backends for the row-wise steps of stochastic gradient descent."""
