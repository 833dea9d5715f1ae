"""Operation counts of gdperf's solvers on sparse and categorical data."""

import math

from gdperf.solvers.method_selection import (
    estimate_break_even_passes,
    select_method,
    should_precompute_gram,
)
from gdperf.solvers.schur_selection import compute_min_diagonal_size
from gdperf.study.cost_model.dense_counts import (
    MOMENTUM_TOL,
    SKETCH_TOL,
    STOCHASTIC_EPOCHS,
    STOCHASTIC_TOL,
    OperationCounts,
    add_counts,
    estimate_default_epochs,
    estimate_goal_epochs,
)
from gdperf.study.cost_model.query import CostQuery

_RESIDUAL_DIGITS = 13  # an exact solve runs until its residual is rounding error
_SCHUR_PASSES = 4  # the right-hand side, the dense columns, the null space and the verification


def estimate_steps_per_digit(condition: float) -> float:
    """Return the steps of conjugate gradient, each of which contracts by (κ - 1) / (κ + 1)."""
    return math.log(10) / math.log1p(2 / max(condition - 1, 0.1))


def estimate_diagonal_steps(query: CostQuery, tol: float) -> float:
    """Return the steps until |g|² / μ bounds the excess loss by `tol`. Only a ridge gives μ > 0."""
    digits = -math.log10(max(tol * query.min_penalty, 10.0 ** (-2 * _RESIDUAL_DIGITS))) / 2
    return digits * estimate_steps_per_digit(query.condition)


def is_matrix_free(query: CostQuery) -> bool:
    """Return whether `LeastSquares` avoids forming all of XᵀX, for either goal."""
    return select_method(query.shape).name == "matrix-free"


def uses_schur_complement(query: CostQuery) -> bool:
    """Return whether the exact fit eliminates the largest category, where `levels` shows one."""
    if not (query.levels and is_matrix_free(query)):
        return False
    return max(query.levels) >= compute_min_diagonal_size(query.shape)


def count_setup_operations(query: CostQuery) -> OperationCounts:
    """Count the validation of X and its column statistics, which every solver needs."""
    if query.levels:
        return {"frame call": 1, "frame cells": query.shape.entry_count}
    return {"entries": query.shape.entry_count}


def count_gram_operations(query: CostQuery) -> OperationCounts:
    m, n, _, _, entry_count, dense_count = query.shape
    sparse_count = entry_count - m * dense_count
    pairs_key = "level pairs" if query.levels else "pairs"
    return {
        pairs_key: sparse_count**2 / m,
        "mn²": dense_count * entry_count,
        "n²": n**2,
        "n³": n**3,
    }


def count_exact_operations(query: CostQuery) -> OperationCounts:
    """Count the operations of `LeastSquares()`."""
    if not is_matrix_free(query):
        return count_gram_operations(query)
    if uses_schur_complement(query):
        return _count_schur_operations(query)
    step_count = _RESIDUAL_DIGITS * estimate_steps_per_digit(query.condition)
    # Each dense column is regressed on the sparse ones, twice. Four such solves share a read.
    dense_count = query.shape.dense_column_count
    solve_count = 1 + (query.targets - 1) / 4 + (2 + dense_count / 2 if dense_count else 0)
    return _count_steps_or_fallback(query, step_count, solve_count)


def count_sketch_operations(query: CostQuery, step_count: float | None) -> OperationCounts:
    """Count the operations of `LeastSquares(goal="predictions")`, given any measured steps."""
    return _count_preconditioned_steps(query, SKETCH_TOL, step_count)


def count_stochastic_operations(query: CostQuery, epochs: float | None) -> OperationCounts:
    """`epochs`, if it was measured, includes the preconditioned steps."""
    pass_count = STOCHASTIC_EPOCHS + 1  # a last pass scores the last epoch
    counts = add_counts({"visits": pass_count * query.m}, _count_steps(query, pass_count))
    step_count = None if epochs is None else max(epochs - STOCHASTIC_EPOCHS, 0)
    return add_counts(counts, _count_preconditioned_steps(query, STOCHASTIC_TOL, step_count))


def count_momentum_operations(query: CostQuery) -> OperationCounts:
    counts = _count_steps(query, 10 + estimate_goal_epochs(query))  # ten estimate the step size
    if query.goal == "predictions":
        return add_counts(counts, _count_preconditioned_steps(query, MOMENTUM_TOL))
    return add_counts(counts, count_exact_operations(query))  # which verifies the coefficients


def count_descent_operations(query: CostQuery) -> OperationCounts:
    """Count the operations of `GradientDescent()`."""
    epochs, stalls = estimate_default_epochs(query)
    if should_precompute_gram(query.shape):
        on_gram = {"epochs on XᵀX": epochs, "epoch n²": epochs * query.shape.n**2}
        return add_counts(count_gram_operations(query), on_gram)
    verification = count_gram_operations(query) if stalls else count_exact_operations(query)
    return add_counts(_count_steps(query, epochs * query.targets, "descent"), verification)


def _count_schur_operations(query: CostQuery) -> OperationCounts:
    n, size = query.shape.n, query.shape.n - max(query.levels)
    # These replace the assembly and the factor of XᵀX. Cholesky takes n³ / 3 operations.
    factor_counts = {"n²": n * size, "n³": size**3 + 3 * n * size**2}
    passes = _count_steps(query, _SCHUR_PASSES * query.targets)
    return add_counts(count_gram_operations(query) | factor_counts, passes)


def _count_steps(query: CostQuery, step_count: float, name: str = "CG") -> OperationCounts:
    m, n, _, _, entry_count, _ = query.shape
    entries = step_count * (entry_count + m)  # each row costs about as much as one more entry
    return {"steps": step_count, f"{name} step entries": entries, "step n": step_count * n}


def _count_preconditioned_steps(
    query: CostQuery, tol: float, step_count: float | None = None
) -> OperationCounts:
    if not is_matrix_free(query):
        return count_gram_operations(query)
    if step_count is None:
        step_count = estimate_diagonal_steps(query, tol)
    return _count_steps_or_fallback(query, 1 + step_count, query.targets)  # and the first gradient


def _count_steps_or_fallback(
    query: CostQuery, step_count: float, solve_count: float
) -> OperationCounts:
    """Conjugate gradient falls back to XᵀX once its steps have cost about as much."""
    max_steps = 100 + estimate_break_even_passes(query.shape)
    counts = _count_steps(query, min(step_count, max_steps) * solve_count)
    return add_counts(counts, count_gram_operations(query)) if step_count > max_steps else counts
