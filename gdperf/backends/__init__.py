"""Backends: the passes over X that solvers request, implemented for each storage format of X."""
