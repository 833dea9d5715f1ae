"""Backends for dense rows in this process."""
