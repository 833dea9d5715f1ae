"""Conversion of earlier pickles to the current state version.

An unversioned pickle holds an estimator's `__dict__` and refers to classes by their modules.
Every name and field order here describes old files, so none follows a rename in the code.
The estimators themselves are still defined in the modules that those files name.
"""

import sys
from collections.abc import Collection, Iterable
from importlib import import_module
from types import ModuleType
from typing import Any, Self

import numpy as np

from gdperf.arrays import EPSILON
from gdperf.estimators.state import SCHEMA, STATE_KEY, State
from gdperf.fitting.level_effects import derive_level_weights
from gdperf.inputs.level_weights import LevelWeights

_NAMED_TUPLES = (
    ("gdperf.backends.frame", "Frame"),
    ("gdperf.backends.summary", "Summary"),
    ("gdperf.backends.triangle", "Triangle"),
    ("gdperf.inputs.schema", "Schema"),
    ("gdperf.inputs.stream", "Stream"),
    ("gdperf.solvers.scales", "ColumnStatistics"),
    ("gdperf.solvers.stochastic", "Stream"),
)
# The parameters that an unversioned pickle may lack, with their defaults.
_ADDED_PARAMETERS: dict[str, State] = {
    "GradientDescent": {
        "warm_start": False,
        "callback": None,
        "goal": "coefficients",
        "precondition": True,
    },
    "StochasticGradientDescent": {"precondition": True},
}


class _StoredTuple(tuple[Any, ...]):
    """Substitutes for each of `_NAMED_TUPLES`. Their fields are read by position only."""

    def __new__(cls, *fields: Any) -> Self:
        return super().__new__(cls, fields)


def register_legacy_names() -> None:
    """Make every name in an unversioned pickle resolve, creating its module if that is gone.

    Unpickling imports `gdperf.estimators` first, which calls this. A name that the code still
    defines is not replaced, so that class must remain a tuple that accepts the stored fields.
    """
    for module_name, name in _NAMED_TUPLES:
        try:
            module = import_module(module_name)
        except ModuleNotFoundError:
            module = sys.modules[module_name] = ModuleType(module_name)
        vars(module).setdefault(name, _StoredTuple)


def migrate_state(state: State, class_names: Collection[str]) -> State:
    """Return `state` in the current version. `class_names` name its estimator's public classes."""
    if STATE_KEY not in state:
        state = _convert_to_version_1(state, class_names)
    if state[STATE_KEY]["version"] == 1:
        state = _convert_to_version_2(state, class_names)
    return state


def _convert_to_version_2(state: State, class_names: Collection[str]) -> State:
    """Add what `LeastSquares` gained with its `goal`: until then, every fit was exact."""
    added: State = {}
    if "LeastSquares" in class_names:
        added = {"goal": "coefficients"} | ({"n_iter_": None} if "coef_" in state else {})
    return added | state | {STATE_KEY: state[STATE_KEY] | {"version": 2}}


def _convert_to_version_1(state: State, class_names: Collection[str]) -> State:
    attributes = dict(state)
    for name in class_names:
        attributes = _ADDED_PARAMETERS.get(name, {}) | attributes
    # Before `precondition`, this goal ignored a nonzero tol and used the one that "auto" selects.
    ignores_tol = state.get("goal") == "predictions" and "precondition" not in state
    if "GradientDescent" in class_names and ignores_tol and state.get("tol"):
        attributes["tol"] = "auto"
    schema, stream = attributes.pop("_schema", None), attributes.pop("_stream", None)
    if schema is None and "n_features_in_" in attributes:  # the oldest had only numeric columns
        names = attributes.get("feature_names_in_")
        schema = attributes["n_features_in_"], None if names is None else list(names), EPSILON, None
    fitted = {} if schema is None else _convert_fit(schema, stream, class_names)
    return attributes | {STATE_KEY: {"version": 1, **fitted}}


def _convert_fit(stored_schema: Any, stream: Any, class_names: Collection[str]) -> State:
    schema = _convert_schema(stored_schema)
    # These models give an unseen level the effect of a missing value, which is 0. The weighted mean
    # effect is exactly that if the missing values have infinite weight.
    imputation_weights = {
        column: np.append(np.ones(len(levels)), np.inf)
        for column, levels in (schema["levels"] or {}).items()
    }
    fitted = {
        "schema": schema,
        "level_weights": {},  # only a stream adds to them
        "imputation_weights": imputation_weights,
        "translation": {"origins": {"features": {}, "targets": {}}, "intercept_error": 0.0},
    }
    if stream is None:
        return fitted
    if "LeastSquares" in class_names:
        converted = _convert_qr_stream(stream)
        return fitted | {"qr_stream": converted, "level_weights": _derive_qr_weights(converted)}
    converted = _convert_sgd_stream(stream)
    weight, means = converted["total_weight"], converted["means"]
    level_weights = derive_level_weights(SCHEMA.decode_value(schema), weight, means)
    return fitted | {"sgd_stream": converted, "level_weights": level_weights}


def _convert_schema(schema: Any) -> State:
    return _name_fields(schema, "column_count", "column_names", "precision", "levels")


def _convert_qr_stream(stream: Any) -> State:
    (scaling, factor, row_count, precision, products), schema, is_target_1d = stream
    if products is not None:
        products = _name_fields(products, "scaling", "gram", "cross_products", "target_squares")
        products["scaling"] = _name_fields(products["scaling"], "shift", "scale")
    return {
        "scaling": _name_fields(scaling, "shift", "scale"),
        "factor": factor,
        "row_count": row_count,
        "precision": precision,
        "products": products,
        "schema": _convert_schema(schema),
        "is_target_1d": is_target_1d,
        "origins": {"features": {}, "targets": {}},
        "extremes": None,
    }


def _derive_qr_weights(stream: State) -> LevelWeights:
    """Derive level weights from the factor's first row: the scaled mean times √(total weight)."""
    factor, scaling = stream["factor"], stream["scaling"]
    sqrt_weight = factor[0, len(factor) - 2]  # in the column of ones
    means = scaling["shift"] + factor[0] / sqrt_weight / scaling["scale"]
    return derive_level_weights(SCHEMA.decode_value(stream["schema"]), sqrt_weight**2, means)


def _convert_sgd_stream(stream: Any) -> State:
    statistics, last_iterate, averaged_iterate, visit_count, *_ = stream
    moments = ("prediction_squares", "products", "target_squares", "product_variance")
    return {
        **_name_fields(statistics, "row_count", "total_weight", "means", "standard_deviations"),
        "last_iterate": last_iterate,
        "averaged_iterate": averaged_iterate,
        "visit_count": visit_count,
        "validation": dict.fromkeys((*moments, "weight", "squared_weight"), 0.0),
    }


def _name_fields(fields: Iterable[Any], *keys: str) -> State:
    return dict(zip(keys, fields, strict=True))
