"""Makes the study's fits run compiled code, and compiles the usual kernels before timing."""

from typing import Literal

from gdperf.backends.compilation.deferral import require_compiled_kernels
lazy from gdperf.estimators import warmup

type StorageKind = Literal["dense", "sparse", "categories"]


def compile_kernels(storage: StorageKind) -> None:
    require_compiled_kernels()
    warmup.compile_kernels("float64" if storage == "dense" else storage)
