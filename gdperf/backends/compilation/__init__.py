"""Compiling the kernels in a background process, so that a fit need not wait for the compiler.

Nothing here imports Numba, which alone takes longer than most first fits do in NumPy.
"""
