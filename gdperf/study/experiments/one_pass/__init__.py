"""Workloads that reuse XᵀX: ridge selection, streaming and standard errors."""
