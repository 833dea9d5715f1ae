"""The compiled passes. All are serial and release the GIL; `threads.py` runs them in parallel."""

from collections.abc import Callable
from typing import Any

import numba

from gdperf.backends.kernels.cache import EmptyCache, KernelCache

njit: Any = numba.njit  # its stub lacks the options used here

# With NUMBA_DISABLE_JIT=1 a kernel can be imported but not run, as Python has no raw pointers.
CAN_COMPILE: bool = not numba.config.DISABLE_JIT  # type: ignore[attr-defined]

# No fastmath: it would optimize away NaN checks and compensated sums. Vectorization is explicit.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, and cache the result on disk if a cache directory is writable."""
    compiled = njit(**_OPTIONS)(function)
    try:
        compiled._cache = KernelCache(function)
    except RuntimeError, OSError:  # no writable directory, or no source files to hash
        compiled._cache = EmptyCache()
    return compiled


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a helper function that is always inlined into the calling kernel."""
    return njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
