"""Operation counts of each solver on a problem, by kind of operation."""

import math

from gdperf.solvers.method_selection import select_method, should_precompute_gram
from gdperf.study.cost_model import dense_counts, sparse_counts
from gdperf.study.cost_model.dense_counts import OperationCounts, add_counts
from gdperf.study.cost_model.query import SPARSE_CONDITIONS, CostQuery
from gdperf.study.goals import GoalKind
from gdperf.study.solver_specs.registry import get_solver_spec

# Of lsqr's tolerance: for six digits of the coefficients, and for predictions.
_LSQR_DIGITS = {"coefficients": 11, "predictions": 3}
_LSQR_ROW_COST = 4  # in stored entries: each step also updates several vectors of length m


def count_operations(solver: str, query: CostQuery, epochs: float | None = None) -> OperationCounts:
    """Count operations. `epochs` is the solver's `n_iter_`, if it was measured."""
    spec = get_solver_spec(solver)
    if spec.cost_kind is None:
        raise ValueError(f"{solver} has no cost model")
    if not spec.is_gdperf:
        counts = _count_baseline_operations(solver, query)
    elif query.kind == "targets":
        counts = dense_counts.count_multi_output_operations(query)
    else:
        counts = _count_gdperf_operations(solver, query, epochs)
    return {"call": 1} | {kind: count for kind, count in counts.items() if count}


def count_stored_elements(solver: str, query: CostQuery) -> OperationCounts:
    """Count the array elements that the solver allocates in addition to X."""
    m, n, targets, _, entries, _ = query.shape
    gram_order = n if entries else min(m, n)
    cost_kind = get_solver_spec(solver).cost_kind
    uses_svd = cost_kind == "svd" and not entries  # on sparse data it runs lsqr
    measures_loss = query.goal == "predictions" and cost_kind in ("momentum", "stochastic")
    forms_matrix = forms_gram_matrix("LeastSquares" if measures_loss else solver, query)
    gram_elements = gram_order**2 if uses_svd or forms_matrix else 0
    if entries:
        return {"m": m, "n²": gram_elements, "n": n, "entries": entries}
    if targets > 1:
        return {"m": m, "n²": gram_elements, "nk": n * targets}
    exact_dual = gram_elements and m <= n and not _is_quantized(solver, query)
    copies_input = uses_svd or exact_dual
    buffer_columns = gram_order if gram_elements else min(n, 1000)  # columns of the kernels' blocks
    counts: OperationCounts = {"m": m, "n²": gram_elements, "n": buffer_columns}
    ratio = dense_counts.select_sketch_ratio(query) or 1
    if ratio > 1 and gram_elements and (measures_loss or cost_kind == "sketch"):
        # The mixed rows are stored in float32, which is half an element, if that is accurate.
        counts["sketch"] = m * n / ratio / (2 if dense_counts.is_float32_accurate(query) else 1)
    return counts | {"X": m * n if copies_input else 0}


def forms_gram_matrix(solver: str, query: CostQuery) -> bool:
    cost_kind = get_solver_spec(solver).cost_kind
    if cost_kind in ("automatic", "sketch"):
        return select_method(query.shape).name != "matrix-free"
    return cost_kind == "gram" or (cost_kind == "descent" and should_precompute_gram(query.shape))


def _count_gdperf_operations(
    solver: str, query: CostQuery, epochs: float | None
) -> OperationCounts:
    counter = sparse_counts if query.is_sparse else dense_counts
    match get_solver_spec(solver).cost_kind:
        case "automatic":
            counts = counter.count_exact_operations(query)
        case "sketch":
            counts = counter.count_sketch_operations(query, epochs)
        case "stochastic" if query.is_sparse:
            counts = sparse_counts.count_stochastic_operations(query, epochs)
        case "stochastic":
            counts = dense_counts.count_stochastic_operations(query)
        case "momentum":
            counts = counter.count_momentum_operations(query)
        case "descent":
            counts = counter.count_descent_operations(query)
        case _:
            counts = counter.count_gram_operations(query)
    if solver == "inverse":
        counts = add_counts(counts, {"inverse n³": counts["n³"]})
    if query.is_sparse:
        return add_counts(counts, sparse_counts.count_setup_operations(query))
    return counts


def _count_baseline_operations(solver: str, query: CostQuery) -> OperationCounts:
    m, n = query.m, query.n
    if query.is_sparse:
        # Both run lsqr. LinearRegression's tolerance does not depend on the goal.
        steps = _estimate_sparse_krylov_steps(
            query, query.goal if solver == "lsqr" else "coefficients"
        )
        return {"step entries": steps * (query.shape.entry_count + _LSQR_ROW_COST * m)}
    if get_solver_spec(solver).cost_kind == "krylov":
        steps = _estimate_krylov_steps(query)
        return {"mn": m * n, "vectors": steps * m} | dense_counts.count_passes(query, steps + 2)
    m += n if query.alpha else 0  # a ridge is n more rows
    order = min(m, n)
    panels = m * n * min(order, 64)  # LAPACK's panel factorization is memory-bound
    return {"mn": m * n, "panels": panels, "mn²": m * n * order, "n²": order**2, "n³": order**3}


def _estimate_krylov_steps(query: CostQuery) -> float:
    """Return a third of momentum's epochs, limited by the number of distinct singular values."""
    distinct_count = min(query.m, query.n) * query.condition**0.45
    return 1 / (3 / dense_counts.estimate_goal_epochs(query) + 3 / distinct_count)


def _estimate_sparse_krylov_steps(query: CostQuery, goal: GoalKind) -> float:
    """The columns are not scaled, and their norms spread with n, as those of word counts do."""
    steps_per_digit = math.cbrt(query.n)
    if goal == "coefficients":  # correlated columns slow the later digits
        independent_rate = sparse_counts.estimate_steps_per_digit(SPARSE_CONDITIONS[0])
        slowdown = sparse_counts.estimate_steps_per_digit(query.condition) / independent_rate
        steps_per_digit *= max(slowdown, 1)
    return _LSQR_DIGITS[goal] * steps_per_digit


def _is_quantized(solver: str, query: CostQuery) -> bool:
    if get_solver_spec(solver).cost_kind not in ("automatic", "sketch"):
        return False
    method = select_method(query.shape).name
    return method in ("sketch", "quantized dual") and dense_counts.is_int16_accurate(query)
