"""Checks that reject an operation before it allocates more memory than is available."""

import math
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar, Token
from pathlib import Path, PurePosixPath
from typing import NamedTuple

lazy import psutil

from gdperf.errors import TooLargeError

_MIN_CHECKED_BYTES = 100e6  # querying free memory takes longer than a small fit
_free_bytes_override: ContextVar[float | None] = ContextVar("assumed_free", default=None)


class _CgroupController(NamedTuple):
    """The memory accounting files of one version of Linux's control groups (cgroups)."""

    mount: str
    limit: str
    usage: str
    file_pages: tuple[str, ...]  # keys in memory.stat


# Keyed by the controller name in /proc/self/cgroup, which is empty for cgroup v2.
_CONTROLLERS = {
    "": _CgroupController("", "memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": _CgroupController(
        "memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


def override_free_bytes(byte_count: float) -> Token[float | None]:
    """In a `with` block, report `byte_count` as free, for advice about a saved run's machine."""
    return _free_bytes_override.set(byte_count)


def get_free_bytes() -> float:
    """Return the minimum free memory of the machine, each enclosing cgroup, and `ulimit`."""
    if (override := _free_bytes_override.get()) is not None:
        return override
    limits = psutil.virtual_memory().available, _get_ulimit_free_bytes()
    return max(0, min(*limits, *_iterate_cgroup_free_bytes()))


def fits_in_memory(byte_count: float) -> bool:
    return byte_count < _MIN_CHECKED_BYTES or byte_count < get_free_bytes()


def format_bytes(byte_count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if byte_count < 999.5:
            return f"{byte_count:.3g} {unit}"
        byte_count /= 1000
    return f"{byte_count:,.1f} TB"


def require_memory(byte_count: float, operation: str, advice: str) -> None:
    """Raise `TooLargeError` unless `byte_count` bytes are free. `operation` starts the message."""
    if not fits_in_memory(byte_count):
        raise TooLargeError(
            f"{operation} needs {format_bytes(byte_count)}, "
            f"and {format_bytes(get_free_bytes())} is free. {advice}"
        )


def estimate_gram_peak_bytes(feature_count: int) -> float:
    """Return the peak memory of a fit through XᵀX: matrix, factor and null-space workspace."""
    return 4 * 8.0 * feature_count**2


def require_gram_memory(feature_count: int, alternative: str) -> None:
    if not fits_in_memory(estimate_gram_peak_bytes(feature_count)):
        raise TooLargeError(
            f"With {feature_count:,} features XᵀX needs {format_bytes(8.0 * feature_count**2)}, "
            f"and the whole fit {format_bytes(estimate_gram_peak_bytes(feature_count))}; "
            f"{format_bytes(get_free_bytes())} is free. Use {alternative}, which never forms it."
        )


def _iterate_cgroup_free_bytes(root: Path = Path("/")) -> Iterator[int]:
    """Yield the free bytes of each enclosing cgroup, since a limit applies to all descendants.

    A container sees its own cgroup at the mount root, whatever path /proc/self/cgroup reports. So
    every ancestor directory is tried, and missing ones are skipped.
    """
    try:
        memberships = (root / "proc/self/cgroup").read_text("utf-8", "surrogateescape").splitlines()
    except OSError:  # not Linux
        return
    for line in memberships:
        _, names, path = line.split(":", 2)
        group = PurePosixPath(path.lstrip("/"))
        for controller in filter(None, map(_CONTROLLERS.get, names.split(","))):
            mount = root / "sys/fs/cgroup" / controller.mount
            for directory in (group, *group.parents):
                with suppress(OSError, ValueError):  # no such group, or its limit is "max"
                    yield _read_cgroup_free_bytes(mount / directory, controller)


def _read_cgroup_free_bytes(group: Path, controller: _CgroupController) -> int:
    """Return the cgroup's free bytes, including reclaimable file pages such as memory maps."""
    limit = int((group / controller.limit).read_text("ascii"))
    usage = int((group / controller.usage).read_text("ascii"))
    counts = dict(map(str.split, (group / "memory.stat").read_text("ascii").splitlines()))
    return limit - usage + sum(int(counts.get(name, 0)) for name in controller.file_pages)


def _get_ulimit_free_bytes() -> float:
    """Return the free bytes under `ulimit`. A memory map counts in full toward `ulimit -v`."""
    if not hasattr(psutil, "RLIMIT_AS"):  # macOS does not enforce it, and Windows has none
        return math.inf
    process = psutil.Process()
    used = process.memory_info()
    free_bytes = math.inf
    for resource, used_bytes in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data):
        if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
            free_bytes = min(free_bytes, limit - used_bytes)
    return free_bytes
