"""An on-disk cache of compiled kernels that detects stale and corrupt entries.

Numba's own cache tracks only the kernel's source file, although the machine code also contains
functions inlined from other files. Its entries have no checksum, and two processes that compile
concurrently can corrupt their shared index.
"""

import hashlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import FunctionCache, NullCache
from numba.core.serialize import dumps

from gdperf.backends.compilation.deferral import report_cache_miss
from gdperf.backends.compilation.directory import hash_kernel_sources
from gdperf.backends.compilation.jobs import CompilationJob
from gdperf.backends.imports import get_imported_module
from gdperf.files import write_atomically

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_COMPILER_VERSIONS = f"{numba.__version__} {llvmlite.__version__}"


class _CacheFiles:
    """One file per signature and processor: a checksum of the sources and code, then the code."""

    def __init__(self, directory: Path, function: Callable[..., Any]) -> None:
        source = Path(function.__code__.co_filename)
        self._directory, self._name = directory, f"{source.stem}.{function.__name__}"
        self._sources = _COMPILER_VERSIONS.encode() + hash_kernel_sources() + source.read_bytes()

    def load(self, key: tuple[object, ...]) -> object | None:
        with suppress(OSError):
            content = self._get_path(key).read_bytes()
            checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if checksum == self._compute_checksum(code):
                return pickle.loads(code)
        return None

    def save(self, key: tuple[object, ...], compiled: object) -> None:
        code = dumps(compiled)
        with write_atomically(self._get_path(key)) as temporary_path:
            temporary_path.write_bytes(self._compute_checksum(code) + code)

    def _compute_checksum(self, code: bytes) -> bytes:
        return hashlib.sha256(self._sources + code).digest()

    def _get_path(self, key: tuple[object, ...]) -> Path:
        """Return a path that is independent of gdperf's version, so new code overwrites old."""
        signature, processor, *_ = key
        variant = f"{signature} {processor} {sys.implementation.cache_tag}"
        digest = hashlib.sha256(variant.encode()).hexdigest()[:16]
        return self._directory / f"{self._name}.{digest}.nbc"


class KernelCache(FunctionCache):
    """A cache in Numba's default directory. Raises RuntimeError if no directory is writable."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file: Any = _CacheFiles(Path(self.cache_path), function)
        self._function = function

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        compiled = super().load_overload(sig, target_context)
        if compiled is None:
            processor = target_context.codegen().magic_tuple()
            report_cache_miss(partial(_make_job, self._function, sig, processor))
        return compiled

    def save_overload(self, sig: object, data: object) -> None:
        with suppress(OSError):  # for example, a full disk: the next process recompiles
            super().save_overload(sig, data)


class EmptyCache(NullCache):
    """The substitute for `KernelCache` if no directory is writable."""

    def load_overload(self, sig: object, target_context: object) -> None:
        report_cache_miss(lambda: None)


def _make_job(
    function: Callable[..., Any], signature: object, processor: object
) -> CompilationJob | None:
    """Return a job that compiles one signature, or None if the kernel cannot be imported."""
    module, name = function.__module__, function.__name__
    dispatcher = getattr(get_imported_module(module), name, None)
    if getattr(dispatcher, "py_func", None) is not function:
        return None
    variant = f"{module} {signature} {processor} {_COMPILER_VERSIONS}"
    digest = hashlib.sha256(variant.encode()).hexdigest()[:16]
    return CompilationJob(f"{name}.{digest}", f"{module}:{name}.compile", signature)
