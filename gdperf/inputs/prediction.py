"""Prediction for new rows, which are read in the same way as the training rows."""

from typing import Any

from gdperf.arrays import Array
from gdperf.inputs.in_memory_input import compute_predictions, is_dask_collection, read_features
from gdperf.inputs.origins import ColumnOrigins, subtract_origins
from gdperf.inputs.schema import Levels
lazy from gdperf.inputs.dask_input import predict_lazily


def predict(
    X: Any, coef: Array, intercept: Array | float, levels: Levels | None, origins: ColumnOrigins
) -> Any:
    """Return (X - origins) w + b, lazily for Dask. Columns match by position, `levels` by value."""
    if is_dask_collection(X):
        return predict_lazily(X, coef, intercept, levels, origins)
    matrix, schema = read_features(subtract_origins(X, origins), levels or {})
    return compute_predictions(matrix, schema, coef, intercept)
