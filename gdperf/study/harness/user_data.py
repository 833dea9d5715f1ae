"""Converts the user's X and y to a problem that every solver accepts, with its exact fit."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
lazy from sklearn.utils import _safe_indexing

from gdperf import memory
from gdperf.arrays import Array
from gdperf.backends.sparse.blocks import OneHotBlock
from gdperf.backends.sparse.split_matrix import SplitMatrix
from gdperf.errors import InputError, TooLargeError
from gdperf.fitting.level_effects import add_reserved_levels
from gdperf.inputs.in_memory_input import is_dask_collection, read_features, read_targets
from gdperf.inputs.level_weights import count_level_weights
from gdperf.inputs.prediction import predict
from gdperf.inputs.schema import Schema
from gdperf.inputs.values import make_nonfinite_error
from gdperf.study.datasets.synthetic import HeldOut, Problem
from gdperf.study.goals import Goal, GoalKind, validate_goal_kind
from gdperf.study.harness.reference import compute_reference_fit, compute_sparse_reference_fit
from gdperf.study.harness.validation import ExactFit
from gdperf.study.harness.warmup import StorageKind
from gdperf.study.results.formatting import format_shape
from gdperf.tables.split import split_row_indices

# One in the main process, one in a worker, the worker's copy for each fit, and two in a baseline.
_X_COPY_COUNT = 6
# mn² for a one-hot matrix. Above it, the reference's QR and lstsq would each be too slow.
_MAX_DENSE_OPERATIONS = 1e11
_DEFAULT_CONDITION = 1e3  # configures the iterative solvers if κ is too costly to measure


@dataclass(frozen=True)
class ComparisonData:
    problem: Problem  # as a plain matrix, with categorical columns one-hot encoded
    problem_with_categories: Problem  # for gdperf's solvers; the same object if there are none
    exact: ExactFit | None = None  # None if the problem has its exact coefficients
    rank: int | None = None
    raw_condition: float | None = None  # of the unscaled columns
    # The same fit as gdperf predicts with it: an unseen level takes its column's mean effect, where
    # a one-hot matrix gives it 0.
    exact_with_categories: ExactFit | None = None

    @property
    def storage(self) -> StorageKind:
        """The storage kind of the data that gdperf's solvers receive."""
        if self.problem_with_categories is not self.problem:
            return "categories"
        return "sparse" if sparse.issparse(self.problem.X) else "dense"

    def build_goal(self, kind: GoalKind, digits: float = 6, alpha: float = 0.0) -> Goal:
        condition = self.raw_condition or self.problem.condition or _DEFAULT_CONDITION
        return Goal(digits, condition, kind, alpha)


def validate_goal_options(goal: str, digits: float, alpha: float) -> None:
    validate_goal_kind(goal)
    if not 1 <= digits <= 9:
        raise InputError(f"digits must be from 1 to 9, not {digits}")
    if not 0 <= alpha < math.inf:
        raise InputError(f"alpha must be a finite number, 0 or more, not {alpha}")


def require_comparison_memory(m: int, n: int) -> None:
    if not memory.fits_in_memory(required_bytes := _estimate_comparison_bytes(m, n)):
        required, free = map(memory.format_bytes, (required_bytes, memory.get_free_bytes()))
        raise TooLargeError(
            f"comparing solvers on {format_shape(m, n)} needs {required} of memory, and {free} is "
            "free; `gdperf advise` predicts without running"
        )


def _estimate_comparison_bytes(m: int, n: int) -> float:
    return 8.0 * _X_COPY_COUNT * (m * n + min(m, n) ** 2)


def split_held_out_rows(X: Any, y: Any, fraction: float, seed: int) -> tuple[Any, Array, HeldOut]:
    """Return the training X and y, and a random `fraction` of the rows as the held-out set."""
    m = _read_in_memory_features(X)[0].shape[0]
    y = _read_single_target(y, m)
    train, test = split_row_indices(m, seed, fraction)
    if not train.size:
        raise InputError(f"X has {m} rows, too few to hold out {test.size}")
    X = sparse.csr_array(X) if sparse.issparse(X) else X
    return _safe_indexing(X, train), y[train], HeldOut(_safe_indexing(X, test), y[test])


def build_comparison_data(
    X: Any, y: Any, held_out: HeldOut | None, alpha: float, log_target: bool
) -> ComparisonData:
    matrix, schema = _read_in_memory_features(X)
    m, n = matrix.shape
    fits_in_memory = memory.fits_in_memory(_estimate_comparison_bytes(m, n))
    is_too_large = m * n * min(m, n) > _MAX_DENSE_OPERATIONS or not fits_in_memory
    as_sparse = sparse.issparse(matrix) or (bool(schema.levels) and is_too_large)
    if not as_sparse:
        require_comparison_memory(m, n)

    plain_matrix = _to_plain_matrix(matrix, schema, as_sparse)
    problem = Problem(plain_matrix, _read_single_target(y, m, log_target), source="yours")
    if held_out is not None:
        test_matrix, test_schema = read_features(held_out.X, schema.levels)
        if (test_schema.column_count, test_schema.names) != (schema.column_count, schema.names):
            raise InputError("the held-out rows must have the same columns as X")
        y_test = _read_single_target(held_out.y, test_matrix.shape[0], log_target)
        plain_test_matrix = _to_plain_matrix(test_matrix, schema, as_sparse)
        problem = replace(problem, held_out=HeldOut(plain_test_matrix, y_test))
        held_out = HeldOut(held_out.X, y_test)

    compute_fit = compute_sparse_reference_fit if as_sparse else compute_reference_fit
    fit = compute_fit(problem.X, problem.y, alpha)
    problem = replace(problem, condition=fit.condition)
    exact = ExactFit.from_coefficients(problem, fit.coef, fit.intercept, fit.fitted)
    exact_with_categories = exact
    if schema.levels and held_out is not None:
        level_weights = count_level_weights(matrix, schema, None)
        coef, levels = add_reserved_levels(fit.coef, schema, level_weights)
        errors = predict(held_out.X, coef, fit.intercept, levels, {}) - held_out.y
        exact_with_categories = replace(exact, held_out_rmse=float(np.sqrt(np.mean(errors**2))))
    with_categories = replace(problem, X=X, held_out=held_out) if schema.levels else problem
    return ComparisonData(
        problem, with_categories, exact, fit.rank, fit.raw_condition, exact_with_categories
    )


def _read_in_memory_features(X: Any) -> tuple[Any, Schema]:
    if is_dask_collection(X):
        raise InputError("the baselines need X in memory: compute it, or a sample of it, first")
    return read_features(X)


def _read_single_target(y: Any, m: int, log: bool = False) -> Array:
    targets = np.asarray(read_targets(y, m), np.float64)
    if targets.size != m:
        raise InputError(f"solvers are compared on one target, and y has {targets.size // m}")
    if not np.isfinite(targets).all():
        raise make_nonfinite_error("y")
    if log and (targets <= 0).any():
        raise InputError(f"log_target requires y > 0, and the minimum of y is {targets.min():g}")
    return np.log(targets.ravel()) if log else targets.ravel()


def _to_plain_matrix(matrix: Any, schema: Schema, as_sparse: bool) -> Array | sparse.csr_array:
    if isinstance(matrix, SplitMatrix):
        matrix = _to_csr(matrix) if as_sparse else np.asfortranarray(matrix.toarray())
    elif as_sparse:
        matrix = sparse.csr_array(matrix)
    elif not isinstance(matrix, np.ndarray):  # the columns of a DataFrame
        matrix = np.asfortranarray(matrix[:], np.float64)
    elif matrix.dtype.kind != "f":
        matrix = matrix.astype(np.float64)
    with np.errstate(all="ignore"):
        is_finite = np.isfinite(np.ravel(matrix.sum(axis=0)))
    if not is_finite.all():
        raise make_nonfinite_error(schema.describe_term_column(int(is_finite.argmin())))
    return matrix


def _to_csr(matrix: SplitMatrix) -> sparse.csr_array:
    block = matrix.sparse
    assert isinstance(block, OneHotBlock)
    category, rows = np.nonzero(block.codes >= 0)
    terms = block.starts[category] + block.codes[category, rows]
    ones = sparse.csr_array((np.ones(len(rows)), (rows, terms)), matrix.shape)
    numeric = sparse.coo_array(np.asarray(matrix.dense[:], np.float64))
    indices = (numeric.row, matrix.dense_terms[numeric.col])
    return ones + sparse.csr_array((numeric.data, indices), matrix.shape)
