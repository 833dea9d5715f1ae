"""The machine's hardware, software versions and background load."""

import os
import platform
import re
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

import joblib
import psutil
lazy from numba.core.registry import cpu_target
lazy from threadpoolctl import ThreadpoolController

lazy from gdperf.backends.kernels.vectors import REGISTER_BYTES
lazy from gdperf.backends.threads import get_thread_limit

_PACKAGES = (
    *("gdperf", "numpy", "scipy", "numba", "scikit-learn", "pandas", "pyarrow"),
    *("scikit-learn-intelex", "glum", "pyfixest", "polars", "dask", "pytest-benchmark"),
)
_INSTRUCTION_SETS = {"+avx512f": "AVX-512", "+avx2": "AVX2", "+neon": "NEON"}  # by LLVM's flag
_CLOCK_ERROR_SECONDS = 0.05  # several clocks are subtracted, each with a resolution of 0.01 s


def describe_hardware() -> dict[str, Any]:
    cpu = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text("utf-8"))[0]
    memory_gb = round(psutil.virtual_memory().total / 1e9)
    return {"cpu": cpu, "cores": joblib.cpu_count(), "memory_gb": memory_gb}


def _get_instruction_set() -> str:
    """Return the widest vector instructions that the kernels are compiled for."""
    flags = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
    names = (name for flag, name in _INSTRUCTION_SETS.items() if flag in flags)
    return next(names, f"generic {platform.machine()} instructions")


def describe_machine() -> dict[str, Any]:
    """Return a flat dict, so that two can be compared by key. It has no host name and no path."""
    import_module("scipy.linalg")  # loads its BLAS
    blas = {
        f"{lib['internal_api']} {lib['version']} {lib.get('architecture', '')}, "
        f"{lib['num_threads']} threads"
        for lib in ThreadpoolController().select(user_api="blas").info()
    }
    description = describe_hardware() | {
        "instruction_set": _get_instruction_set(),
        "vector_bits": 8 * REGISTER_BYTES,
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "blas": "; ".join(sorted(blas)) or "not identified",
        "threads": get_thread_limit(),
    }
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            description[package] = metadata.version(package)
    return description


def _get_process_tree_cpu_seconds() -> float:
    """Return the CPU time of this process and of its running and terminated children."""
    seconds = sum(os.times()[:4])
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            seconds += sum(child.cpu_times()[:4])
    return seconds


def start_load_meter() -> Callable[[], float]:
    """Start measuring how many cores other processes, or other virtual machines, keep busy."""

    def get_other_cpu_seconds() -> float:
        times = psutil.cpu_times()
        busy_seconds = sum(getattr(times, kind, 0) for kind in ("user", "nice", "system", "steal"))
        return busy_seconds - _get_process_tree_cpu_seconds()

    start_time, start_cpu_seconds = time.perf_counter(), get_other_cpu_seconds()

    def get_load() -> float:
        busy_seconds = max(0, get_other_cpu_seconds() - start_cpu_seconds - _CLOCK_ERROR_SECONDS)
        return round(busy_seconds / (time.perf_counter() - start_time), 2)

    return get_load
