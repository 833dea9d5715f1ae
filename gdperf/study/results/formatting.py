"""Formatting of numbers and solver labels for the report and the terminal."""

import math
import re

from gdperf import memory
from gdperf.study.results.measurement import Measurement
from gdperf.study.solver_specs.registry import get_solver_spec


def format_duration(seconds: float) -> str:
    if math.isnan(seconds):
        return "–"
    for unit, unit_seconds in (("µs", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * unit_seconds:
            return f"{seconds / unit_seconds:.3g} {unit}"
    return f"{seconds:.3g} s" if seconds < 999.5 else f"{seconds:,.0f} s"


def format_ratio(ratio: float) -> str:
    if ratio < 9.995:
        return f"{ratio:.2f}×"
    return f"{ratio:.1f}×" if ratio < 100 else f"{ratio:,.0f}×"


def format_memory(byte_count: float | None) -> str:
    return "–" if byte_count is None else memory.format_bytes(byte_count)


def format_shape(m: int, n: int) -> str:
    return f"{m:,} × {n:,}"


def format_outcome(measurement: Measurement | None) -> str:
    """Return the duration of a correct measurement, and otherwise its status."""
    if measurement is None:
        return "–"
    return format_duration(measurement.seconds) if measurement.is_correct else measurement.status


def get_fallback_method(measurement: Measurement) -> str:
    """Return the method that the solver fell back to, or "" if it used its own."""
    keyword = get_solver_spec(measurement.solver).method_keyword
    return "" if keyword in measurement.final_method else measurement.final_method


def format_solver_label(measurement: Measurement, use_display_name: bool = False) -> str:
    """Return the solver's name or display name, with any fallback method that it used."""
    spec, method = get_solver_spec(measurement.solver), get_fallback_method(measurement)
    name = spec.display_name if use_display_name else spec.name
    if "preconditioned" in method:
        return f"{name} + preconditioning"
    method = re.sub(r"\b(qr|svd)\b", lambda word: word[0].upper(), method)
    method = method.replace("cholesky", "Cholesky")
    return f"{method} (in place of {name})" if method else name
