"""The entry point for fitting any container, shared by the estimators and the command line."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gdperf.arrays import Array
from gdperf.backends.protocol import Backend, SparseProtocol
from gdperf.errors import InputError
from gdperf.fitting.level_effects import add_reserved_levels
from gdperf.fitting.translation import Translation, expand_origins, unshift_intercept
from gdperf.inputs import in_memory_input
from gdperf.inputs.in_memory_input import BackendKind
from gdperf.inputs.level_weights import LevelWeights, count_level_weights
from gdperf.inputs.origins import (
    NO_ORIGINS,
    Origins,
    OriginsOption,
    select_origins,
    subtract_origins,
)
from gdperf.inputs.prediction import predict
from gdperf.inputs.schema import Levels, Schema
from gdperf.inputs.values import to_numeric_array
from gdperf.solvers.method_selection import prefers_dense_dual
from gdperf.solvers.solution import ColumnError, LeastSquaresProblem, Solution
lazy from gdperf.inputs.dask_input import open_dask_backend

_MAX_UNSCALED_EXPONENT = 100  # weights within 2^±100 leave exponent range for any column's squares
_MAX_ALPHA_EXPONENT = 1000  # slightly below float64's maximum exponent


class FitInput(NamedTuple):
    """Validated X, y and sample_weight, accessed through a backend."""

    backend: Backend
    schema: Schema
    is_target_1d: bool
    count_level_weights: Callable[[], LevelWeights]  # call it after a pass over `backend`
    origins: Origins  # that were subtracted from the backend's X and y


class FitResult(NamedTuple):
    coef: Array  # one per term; one row per target unless y was 1D
    intercept: Array | float
    schema: Schema
    solver: str  # the method and the backend that ran
    solution: Solution
    level_weights: LevelWeights  # over the rows of its `FitInput`
    translation: Translation

    def predict(self, X: ArrayLike) -> Any:
        coef, levels = add_reserved_levels(self.coef, self.schema, self.level_weights)
        intercept = self.translation.shift_intercept(self.intercept, self.coef, self.schema)
        return predict(X, coef, intercept, levels, self.translation.origins.features)


def fit_model(
    X: ArrayLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None = None,
    *,
    solve: Callable[[LeastSquaresProblem], Solution],
    fit_intercept: bool = True,
    alpha: float = 0.0,
    backend: BackendKind = "auto",
    detect_sparsity: bool = False,
    origins: OriginsOption = NO_ORIGINS,
) -> FitResult:
    """Minimize Σ sample_weight (Xw + b - y)² + alpha |w|² with `solve`.

    With `detect_sparsity`, X is stored in the format that suits the direct methods: sparse if it
    is mostly zero, and dense if it is a data frame with more levels than rows.
    """
    sample_weight, alpha = rescale_weights(sample_weight, alpha)
    data = open_data(X, y, sample_weight, backend, detect_sparsity, origins=origins)
    with translate_column_errors(data):
        if detect_sparsity:
            data = densify_if_wide(data)
        return build_fit_result(data, solve(build_problem(data, fit_intercept, alpha)))


def densify_if_wide(data: FitInput) -> FitInput:
    """Expand the categories of X to dense one-hot columns, if the dual method is then preferred."""
    backend, levels = data.backend, data.schema.levels
    if levels and isinstance(backend, SparseProtocol) and prefers_dense_dual(backend.shape):
        return data._replace(backend=backend.to_dense())
    return data


def build_problem(data: FitInput, fit_intercept: bool, alpha: float) -> LeastSquaresProblem:
    target_count = data.backend.shape.target_count
    origins = expand_origins(data.origins, data.schema, target_count) if data.origins else None
    return LeastSquaresProblem(data.backend, fit_intercept, alpha, origins)


def open_data(
    X: ArrayLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None = None,
    kind: BackendKind = "auto",
    detect_sparsity: bool = False,
    levels: Levels | None = None,
    allow_zero_total_weight: bool = False,
    origins: OriginsOption = NO_ORIGINS,
) -> FitInput:
    """Read the schema and open a backend. Rows are matched by position.

    With `detect_sparsity`, a large dense X that is mostly zero is stored as sparse. `levels`, if
    given, selects the categorical columns and their encoding. `origins` are subtracted from X and
    y, which is valid only for a fit with an intercept.
    """
    if y is None:
        raise InputError("Fitting requires y to be passed, but the target y is None.")
    if in_memory_input.is_dask_collection(X):
        return FitInput(*open_dask_backend(X, y, sample_weight, kind, levels, origins))
    matrix, schema = in_memory_input.read_features(X, levels)
    m = matrix.shape[0]
    y, sample_weight = in_memory_input.compute_dask_collections(y, sample_weight)
    targets = in_memory_input.read_targets(y, m)
    weights = in_memory_input.read_weights(sample_weight, m)
    if not isinstance(origins, Origins):
        origins = select_origins(X, y, matrix, schema, targets, weights)
    if origins.features:
        del matrix  # which may be a copy of X
        matrix, _ = in_memory_input.read_features(subtract_origins(X, origins.features), levels)
    if origins.targets:
        targets = in_memory_input.read_targets(subtract_origins(y, origins.targets, "y"), m)
    if weights is not None and not weights.any() and not allow_zero_total_weight:
        raise InputError("There is nothing to fit: every sample_weight is zero.")
    with np.errstate(all="ignore"):
        backend = in_memory_input.open_backend(
            matrix, schema, targets, weights, kind, detect_sparsity=detect_sparsity
        )
    count_weights = partial(count_level_weights, matrix, schema, weights)
    return FitInput(backend, schema, targets.ndim == 1, count_weights, origins)


@contextmanager
def translate_column_errors(data: FitInput) -> Iterator[None]:
    """Convert a `ColumnError`, such as a NaN found by the first pass, to a named `InputError`."""
    try:
        with np.errstate(all="ignore"):
            yield
    except ColumnError as error:
        is_feature = error.column < data.backend.shape.n
        subject = data.schema.describe_term_column(error.column) if is_feature else "y"
        raise InputError(f"{subject} {error.reason}") from None


def build_fit_result(data: FitInput, solution: Solution) -> FitResult:
    models = solution.models[0] if data.is_target_1d else solution.models
    intercept: Array | float = float(models[-1]) if data.is_target_1d else models[:, -1].copy()
    solver = solution.method_history.format_solver(data.backend.name)
    coef = models[..., :-1].copy()
    intercept, translation = unshift_intercept(intercept, coef, data.schema, data.origins)
    level_weights = data.count_level_weights()
    return FitResult(coef, intercept, data.schema, solver, solution, level_weights, translation)


def rescale_weights(
    sample_weight: ArrayLike | None, alpha: float
) -> tuple[ArrayLike | None, float]:
    """Scale extreme weights to near 1, and alpha with them. A power of two makes this exact."""
    if sample_weight is None or in_memory_input.is_dask_collection(sample_weight):
        return sample_weight, alpha
    weights = np.asarray(to_numeric_array(sample_weight, "sample_weight"), np.float64)
    exponent_shift = -math.frexp(weights.max(initial=0))[1]  # 0 for NaN or infinity: rejected later
    if abs(exponent_shift) <= _MAX_UNSCALED_EXPONENT:
        return weights, alpha
    if alpha:
        exponent_shift = min(exponent_shift, _MAX_ALPHA_EXPONENT - math.frexp(alpha)[1])
    return np.ldexp(weights, exponent_shift), math.ldexp(alpha, exponent_shift)
