"""The parameters that identify a benchmark problem, and their formatting."""

from msgspec import field

from gdperf.study.experiments import Measurement
from gdperf.study.experiments.shared.comparison import format_problem_shape
from gdperf.study.experiments.shared.saved_values import CaseParameters

LAYOUTS = {"C": "row-major", "F": "column-major"}

_MIN_LARGE_ELEMENTS = 5e6  # in X and y: below this, a fit takes a few milliseconds


class ProblemCase(CaseParameters):
    """The parameters of the scenarios in bench/library/. Each scenario has only some of them."""

    level_counts: str = field(default="", name="levels")  # of each category, as "500,300,20"
    numeric_column_count: int = field(default=0, name="numbers")
    target_count: int = field(default=0, name="targets")
    entry_count: int = field(default=0, name="entries")  # of a sparse matrix
    worker_count: int = field(default=0, name="workers")
    layout: str = ""  # a key of `LAYOUTS`
    design: str = ""  # of House Prices
    kind: str = ""  # of hard problem


def is_small(measurement: Measurement) -> bool:
    case = ProblemCase.read_case(measurement)
    dense_count = measurement.m * (measurement.n + (case.target_count or 1))
    return (case.entry_count or dense_count) < _MIN_LARGE_ELEMENTS


def describe_problem(measurement: Measurement) -> str:
    """Return the problem's shape, and the parameters that distinguish it within its scenario."""
    case = ProblemCase.read_case(measurement)
    parts = [format_problem_shape(measurement)] if measurement.m else []
    if case.level_counts:
        parts = [f"{measurement.m:,} rows", f"{case.numeric_column_count} numbers"]
        parts.append(f"{sum(map(int, case.level_counts.split(','))):,} levels")
    counts = {"targets": case.target_count, "entries": case.entry_count}
    parts += [f"{count:,} {noun}" for noun, count in counts.items() if count]
    if case.worker_count:
        parts.append(f"{case.worker_count} worker{'s' * (case.worker_count > 1)}")
    parts += filter(None, (LAYOUTS.get(case.layout), case.design, case.kind))
    if measurement.condition and not case.kind:
        parts.append(f"κ = {measurement.condition:,g}")
    return ", ".join(parts) or "–"
