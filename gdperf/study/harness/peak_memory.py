"""Peak resident memory, including native allocations. Available only on Linux."""

import ctypes
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

_peak_bytes = 0.0  # the largest value of `get_peak_memory`, which outlasts a reset of VmHWM


def _read_status_bytes(field: str, pid: int | str = "self") -> float:
    """Return `field` of /proc/PID/status in bytes, or 0 if the process has exited."""
    try:
        match = re.search(rf"{field}:\s*(\d+)".encode(), Path(f"/proc/{pid}/status").read_bytes())
    except OSError:
        return 0.0
    return 1024.0 * int(match[1]) if match else 0.0


def start_memory_meter() -> Callable[[], float | None]:
    """Start measuring the peak resident memory in excess of the current usage."""
    get_peak_memory()
    try:
        with suppress(AttributeError):  # without trimming, reuse of freed memory is not counted
            ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_bytes(b"5")
    except OSError, TypeError:
        return lambda: None
    initial_bytes = _read_status_bytes("VmRSS")
    return lambda: max(0.0, _read_status_bytes("VmHWM") - initial_bytes)


def get_peak_memory() -> float:
    """Return the peak so far: this process's own, or its usage plus its children's peaks."""
    global _peak_bytes
    children = psutil.Process().children(recursive=True)
    child_bytes = sum(_read_status_bytes("VmHWM", child.pid) for child in children)
    total_bytes = _read_status_bytes("VmRSS") + child_bytes
    _peak_bytes = max(_peak_bytes, _read_status_bytes("VmHWM"), total_bytes)
    return _peak_bytes
