"""A run as a tidy table: one row per solver and case, with units in the column names."""

import json
from collections.abc import Callable, Iterable

lazy import pandas as pd

from gdperf.study.results.measurement import Measurement

type MeasurementValue = str | float | None

# The fixed columns, with the dtype and getter of each. One column per case parameter follows them.
_COLUMNS: dict[str, tuple[str, Callable[[Measurement], MeasurementValue]]] = {
    "scenario": ("str", lambda item: str(item.scenario)),
    "setting": ("str", lambda item: item.case_label),
    "solver": ("str", lambda item: item.solver),
    "goal": ("str", lambda item: item.goal),
    "status": ("str", lambda item: item.status),
    "source": ("str", lambda item: item.data.source or ""),
    "m": ("Int64", lambda item: item.data.m),
    "n": ("Int64", lambda item: item.data.n),
    "condition": ("float64", lambda item: item.data.condition),
    "seconds": ("float64", lambda item: item.seconds if item.rounds else None),
    "best_seconds": ("float64", lambda item: min(item.rounds, default=None)),
    "worst_seconds": ("float64", lambda item: max(item.rounds, default=None)),
    "memory_bytes": ("float64", lambda item: item.memory),
    "relative_error": ("float64", lambda item: item.error),
    "correct_digits": (
        "float64",
        lambda item: None if item.error is None else round(item.digits, 2),
    ),
    "held_out_rmse": ("float64", lambda item: item.rmse),
    "exact_held_out_rmse": ("float64", lambda item: item.exact_rmse),
    "epochs": ("Int64", lambda item: item.epochs),
    "seconds_per_epoch": ("float64", lambda item: item.epoch_seconds),
    "route": ("str", lambda item: item.method),
    "reason": ("str", lambda item: item.reason),
    "round_seconds": ("str", lambda item: " ".join(f"{seconds:.6g}" for seconds in item.rounds)),
    "facts": ("str", lambda item: json.dumps(item.extra_results) if item.extra_results else ""),
}
COLUMN_DTYPES = {name: dtype for name, (dtype, _) in _COLUMNS.items()}


def build_tidy_rows(measurements: Iterable[Measurement]) -> list[dict[str, MeasurementValue]]:
    """Return one row per measurement, all with the same keys. Unmeasured values are None."""
    measurements = list(measurements)
    keys = sorted({key for item in measurements for key in item.case} - COLUMN_DTYPES.keys())
    return [_build_row(item) | {key: item.case.get(key) for key in keys} for item in measurements]


def build_data_frame(measurements: Iterable[Measurement]) -> pd.DataFrame:
    rows = build_tidy_rows(measurements)
    columns = list(rows[0] if rows else COLUMN_DTYPES)
    return pd.DataFrame(rows, columns=columns).astype(COLUMN_DTYPES)


def _build_row(measurement: Measurement) -> dict[str, MeasurementValue]:
    return {name: get_value(measurement) for name, (_, get_value) in _COLUMNS.items()}
