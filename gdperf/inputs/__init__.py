"""Adapters that convert any supported container to a matrix, a schema and a backend."""
