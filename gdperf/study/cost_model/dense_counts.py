"""Operation counts of gdperf's solvers on dense data, along the route that each would take."""

import math
from collections import Counter

from gdperf.backends.shape import MAX_TINY_ELEMENTS
from gdperf.solvers.iterative.sketch_size import compute_distortion, select_compression_ratio
from gdperf.solvers.method_selection import (
    estimate_sketch_passes,
    select_method,
    should_precompute_gram,
)
from gdperf.study.cost_model.query import CostQuery
from gdperf.study.goals import GDPERF_DIGITS

type OperationCounts = dict[str, float]

# The smallest eigenvalues of H that an int16 Gram matrix resolves, with a float32 factor and with
# a float64 one. They are the thresholds in solvers/iterative/sketched.py.
_MIN_FLOAT32_EIGENVALUE, _MIN_INT16_EIGENVALUE = 5e-6, 2e-8
_MAX_SAMPLE_COST_RATIO = 40  # as in that module: the n² / m up to which it samples rows
_MAX_DEFLATED_FRACTION = 1 / 8  # of the features; each dependence involves two or three columns
_PROBE_PASSES = 12  # for the random right-hand side, and for refinement by conjugate gradient
# The remaining loss, relative to the minimum, at which each solver stops.
SKETCH_TOL, STOCHASTIC_TOL, MOMENTUM_TOL = 0.01, 0.002, 0.01 / 8
_FLOAT64_SKETCH_MARGIN = 100  # by which the tolerance is tighter with a float64 sketch

STOCHASTIC_EPOCHS = 2  # without preconditioning; after these a noisy target's loss no longer halves
_DIRECT_PASSES = 2  # to compare a descent's loss with that of the exact fit
_CACHE_ELEMENTS = 2e6  # a conservative capacity of the last-level cache
# GradientDescent takes Newton's step once its gradient fails to halve in 350 epochs. At that rate
# it would need the first of these epoch counts, and it stops after about the second.
_MAX_PROJECTED_EPOCHS, _STALL_EPOCHS = 15_000, 1_000


def add_counts(*terms: OperationCounts) -> OperationCounts:
    total: Counter[str] = Counter()
    for counts in terms:
        total.update(counts)
    return dict(total)


def is_int16_accurate(query: CostQuery) -> bool:
    """Return whether `LeastSquares` can keep an int16 matrix, rather than fall back."""
    return _deflate_null_space(query).estimate_min_eigenvalue() > _MIN_INT16_EIGENVALUE


def _deflate_null_space(query: CostQuery) -> CostQuery:
    """Return the query on the complement of its null space, if the int16 method finds that.

    Its search needs the dependent columns to be a small share of all, and is for tall data only.
    """
    is_found = not query.shape.is_wide and query.null_count <= query.n * _MAX_DEFLATED_FRACTION
    return query._replace(null_count=0) if is_found else query


def is_float32_accurate(query: CostQuery) -> bool:
    return query.estimate_min_eigenvalue() > _MIN_FLOAT32_EIGENVALUE


def select_sketch_ratio(query: CostQuery) -> int | None:
    """Return the compression ratio of the sketch for predictions, or None if there is no sketch."""
    return None if query.shape.is_wide else select_compression_ratio(query.shape)


def estimate_momentum_epochs(condition: float, digits: float) -> float:
    """Return κ ln(1/ε), plus about 50% for restarts and for verification of the error."""
    return 1.5 * (condition - 0.5) * digits * math.log(10)


def estimate_goal_epochs(query: CostQuery) -> float:
    """Return the epochs of descent with momentum to reach the query's goal."""
    if query.goal == "predictions":  # about one digit, in the directions that hold the signal
        return estimate_momentum_epochs(query.estimate_signal_condition(), 1.4)
    return estimate_momentum_epochs(query.condition, query.digits)


def estimate_default_epochs(query: CostQuery) -> tuple[float, bool]:
    """Return the epochs of `GradientDescent()`, and whether Newton's step follows them."""
    epochs = estimate_momentum_epochs(query.condition, GDPERF_DIGITS)
    return (_STALL_EPOCHS, True) if epochs > _MAX_PROJECTED_EPOCHS else (epochs, False)


def count_passes(query: CostQuery, pass_count: float) -> OperationCounts:
    """Count the epochs of an unpreconditioned iteration over X."""
    element_count = query.m * query.n
    return {
        "epochs": pass_count,
        "epoch mn": pass_count * element_count,
        "epoch mn, uncached": pass_count * max(element_count - _CACHE_ELEMENTS, 0),
    }


def count_gram_operations(query: CostQuery) -> OperationCounts:
    """Count the operations of a solve with XᵀX, or with XXᵀ if that is smaller."""
    length, order = max(query.m, query.n), min(query.m, query.n)
    counts: OperationCounts = {
        "mn": length * order * (1 + 8 * query.shape.is_wide),  # XXᵀ needs a standardized copy of X
        "mn²": length * order**2,
        "n²": order**2,
        "n³": order**3,
    }
    if weak_count := query.estimate_weak_count():
        # A pivoted factor, which is slower, then products of X with the weak directions, and
        # their QR factorization.
        products = length * weak_count * (6 * order + 4 * weak_count)
        fallback = {"mn": 4 * length * order, "mn²": products, "n²": order**2, "n³": 3 * order**3}
        return add_counts(counts, fallback)
    return counts


def count_exact_operations(query: CostQuery) -> OperationCounts:
    """Count the operations of `LeastSquares()`."""
    (method, ratio), m, n = select_method(query.shape), query.m, query.n
    if method == "matrix-free":  # conjugate gradient takes a third of momentum's passes
        return count_passes(query, estimate_momentum_epochs(query.condition, GDPERF_DIGITS) / 3)
    if method in ("gram", "dual"):
        return count_gram_operations(query)

    counts = _count_quantized_operations(query, ratio)
    order = min(m, n)
    if not is_float32_accurate(query):  # the matrix is factored again, in float64
        counts = add_counts(counts, {"n²": order**2, "n³": order**3})
    if not is_int16_accurate(query):
        return add_counts(counts, count_gram_operations(query))
    if method == "quantized dual":
        return add_counts(counts, {"read": 10 * m * n})  # each step reads X twice
    pass_count = estimate_sketch_passes(m, n, ratio) - 3 + math.log10(query.condition)
    if query.null_count:  # the dependent columns are copied, and the deflated matrix is factored
        counts = add_counts(counts, {"read": m * n, "quantized n²": n**2, "quantized n³": n**3})
    if not is_float32_accurate(_deflate_null_space(query)):
        if n**2 < _MAX_SAMPLE_COST_RATIO * m and not query.null_count:  # 2n rows verify the rank
            counts = add_counts(counts, count_gram_operations(CostQuery(min(2 * n, m), n)))
        else:
            counts, pass_count = add_counts(counts, {"n³": n**3}), pass_count + _PROBE_PASSES
    return add_counts(counts, {"read": pass_count * m * n})


def count_sketch_operations(query: CostQuery, step_count: float | None) -> OperationCounts:
    """Count the operations of `LeastSquares(goal="predictions")`, given any measured steps."""
    ratio = select_sketch_ratio(query)
    if ratio is None or select_method(query.shape).name == "matrix-free":
        return count_exact_operations(query)
    if ratio == 1 and not is_float32_accurate(query):
        return add_counts(_count_quantized_operations(query, 1), count_exact_operations(query))
    # The sketch's own solution has an excess loss of about δ².
    excess = compute_distortion(query.shape, ratio) ** 2
    return _count_preconditioned_steps(query, excess / SKETCH_TOL, step_count)


def count_stochastic_operations(query: CostQuery) -> OperationCounts:
    visits_key = "visits in NumPy" if query.m * query.n <= MAX_TINY_ELEMENTS else "visits"
    pass_count = STOCHASTIC_EPOCHS + 1  # a last pass scores the last epoch
    counts: OperationCounts = {
        "stochastic call": 1,
        visits_key: pass_count * query.m,
        "visited mn": pass_count * query.m * query.n,
    }
    # An epoch fits the directions with eigenvalues over n / m, and adds noise of that size.
    signal_eigenvalue = query.estimate_max_eigenvalue() / query.estimate_signal_condition() ** 2
    excess = query.n / query.m / min(signal_eigenvalue, 1)
    return add_counts(counts, _count_preconditioned_steps(query, min(excess, 10) / STOCHASTIC_TOL))


def count_momentum_operations(query: CostQuery) -> OperationCounts:
    counts = _count_descent_epochs(query, estimate_goal_epochs(query), on_gram=False)
    if query.goal == "predictions":  # it measures the minimum loss after its first epoch
        return add_counts(counts, _count_preconditioned_steps(query, 1 / MOMENTUM_TOL))
    return counts


def count_descent_operations(query: CostQuery) -> OperationCounts:
    """Count the operations of `GradientDescent()`."""
    epochs, stalls = estimate_default_epochs(query)
    on_gram = should_precompute_gram(query.shape)
    counts = _count_descent_epochs(query, epochs, on_gram)
    return add_counts(counts, count_gram_operations(query)) if on_gram or stalls else counts


def count_multi_output_operations(query: CostQuery) -> OperationCounts:
    """Count reads, and all BLAS products under one cost coefficient."""
    m, n, k, order = query.m, query.n, query.targets, min(query.m, query.n)
    products = m * n * order + order**3 / 3 + 2 * m * n * k + 4 * n * order * k
    return {"read": m * (n + k), "products": products}


def _count_descent_epochs(query: CostQuery, epochs: float, on_gram: bool) -> OperationCounts:
    epochs += 10 if query.condition > 1 else 1  # to estimate the step size
    if on_gram:
        return {"descent call": 1, "epochs on XᵀX": epochs, "epoch n²": epochs * query.n**2}
    return {"descent call": 1, "mn": query.m * query.n} | count_passes(query, epochs)


def _count_quantized_operations(query: CostQuery, ratio: int) -> OperationCounts:
    element_count, order = query.m * query.n, min(query.m, query.n)
    return {
        "quantized mn" if ratio == 1 else "mixed mn": element_count,
        "quantized mn²": element_count * order / ratio,
        "quantized n²": order**2,
        "quantized n³": order**3,
    }


def _count_preconditioned_steps(
    query: CostQuery, reduction: float, step_count: float | None = None
) -> OperationCounts:
    """Count the sketch, and the steps that divide the excess loss by `reduction`."""
    ratio, element_count = select_sketch_ratio(query), query.m * query.n
    if select_method(query.shape).name == "matrix-free":
        return count_exact_operations(query)
    if ratio is None:
        return add_counts(count_gram_operations(query), {"read": _DIRECT_PASSES * element_count})
    counts = _count_quantized_operations(query, ratio)
    if not is_float32_accurate(query):  # the rows are mixed again, and multiplied in float64
        sketch = query._replace(m=query.m // ratio, backend_shape=None)
        mixing: OperationCounts = {"read": 2 * element_count * (ratio > 1)}
        counts = add_counts(counts, mixing, count_gram_operations(sketch))
        reduction *= _FLOAT64_SKETCH_MARGIN
    if step_count is None:
        contraction = compute_distortion(query.shape, ratio) ** 2  # of the excess, in each step
        step_count = 1 + math.log(max(reduction, 1)) / -math.log(contraction) if ratio > 1 else 1
    return add_counts(counts, {"read": (1 + step_count) * element_count})  # and the first gradient
