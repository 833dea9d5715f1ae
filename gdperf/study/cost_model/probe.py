"""Measures what the solvers' times depend on, in a fraction of the time of one exact fit.

Dense data is judged by the spectrum of a random submatrix. Sparse data has no representative
submatrix, since a row sample loses the rare columns, so conjugate gradient takes a few steps on it.
"""

import math
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from gdperf import linalg
from gdperf.arrays import Array, compute_norm
from gdperf.backends.column_scaling import ColumnScaling
from gdperf.backends.protocol import InMemoryBackend
from gdperf.backends.shape import ProblemShape
from gdperf.errors import InputError
from gdperf.fitting.fit import FitInput, densify_if_wide, open_data, translate_column_errors
from gdperf.inputs.in_memory_input import is_dask_collection, is_sparse
from gdperf.solvers.iterative.conjugate_gradient import iterate_conjugate_gradient
from gdperf.solvers.method_selection import (
    INT16_PRODUCT_COST,
    READ_COST,
    estimate_break_even_passes,
)
from gdperf.solvers.objective import Objective
from gdperf.solvers.solution import LeastSquaresProblem, NotFiniteError
from gdperf.study.cost_model.query import SPARSE_CONDITIONS, CostQuery, QueryRange
from gdperf.study.cost_model.sparse_counts import is_matrix_free
from gdperf.study.goals import RMSE_MARGIN

_BUDGET_FRACTION = 0.1  # of the operations of one exact fit
_EXACT_FIT_PASSES = 4
_SUBMATRIX_COST = 80  # operations per k³ for k columns, nearly all in their eigendecomposition
_MIN_SAMPLE_COLUMNS = 32  # so few take less time than the Python code around them
_SAMPLE_ROWS_PER_COLUMN, _MIN_SAMPLE_ROWS = 4, 256
_NULL_EIGENVALUE = 1e-14  # relative to λ_max: under it, an eigenvalue is rounding error

_PROBED_DIGITS = 2.5  # of the residual, of which an exact solve gains thirteen
_MIN_STEPS, _MAX_STEPS = 3, 100
_MAX_CONTRACTION = 0.999  # a residual that has not fallen at all is given this rate


class ProbeResult(NamedTuple):
    queries: QueryRange
    findings: dict[str, Any]  # as JSON values


class _Spectrum(NamedTuple):
    """Of H, for the nonconstant columns of a submatrix."""

    eigenvalues: Array  # the nonzero ones, ascending
    null_count: int
    pivots: Array  # each column's variance that the columns before it do not explain
    signal_eigenvalue: float  # the smallest one that predictions depend on
    min_penalty: float
    column_norm_ratio: float


def probe_data(X: Any, y: Any, alpha: float, digits: float) -> ProbeResult:
    """Return the range of problems that agree with the probe. Equal data gives equal results."""
    if is_dask_collection(X):
        raise InputError("advise needs X in memory: compute a sample of it, or pass its shape")
    data = open_data(X, y, detect_sparsity=True, origins="auto")
    with translate_column_errors(data):
        data = densify_if_wide(data)
        is_sparse_input = is_sparse(X) or hasattr(X, "sparse")  # pandas' accessor of a sparse frame
        query = _describe_format(data, is_sparse_input)._replace(alpha=alpha, digits=digits)
        assert isinstance(data.backend, InMemoryBackend)
        probe = _probe_sparse if query.is_sparse else _probe_dense
        queries, findings = probe(data.backend, query)
    findings = {"kind": query.kind, "rows": query.m, "features": query.shape.n} | findings
    findings["condition"] = queries.typical.condition
    findings["condition_range"] = [queries.best.condition, queries.worst.condition]
    return ProbeResult(queries, findings)


def _describe_format(data: FitInput, is_sparse_input: bool) -> CostQuery:
    shape = data.backend.shape
    query = CostQuery(shape.m, shape.n, targets=shape.target_count, backend_shape=shape)
    if shape.storage != "sparse":
        return query
    if levels := tuple(map(len, (data.schema.levels or {}).values())):
        return query._replace(n=data.schema.column_count - len(levels), levels=levels)
    shape = shape._replace(entry_count=max(shape.entry_count, 1))  # 0 would mean dense
    return query._replace(
        entries=shape.entry_count, backend_shape=shape, is_sparsified=not is_sparse_input
    )


def _probe_sparse(backend: InMemoryBackend, query: CostQuery) -> ProbeResult:
    """Measure the rate at which conjugate gradient converges for the first target."""
    objective = Objective.from_moments(LeastSquaresProblem(backend, alpha=query.alpha))
    penalties = objective.penalty[:-1][objective.nonconstant_mask[:-1]]
    query = query._replace(min_penalty=float(penalties.min(initial=1)))
    conditions: tuple[float, ...] = SPARSE_CONDITIONS
    step_count = 0
    if is_matrix_free(query):  # a direct solve is cheap, and its time does not depend on the rate
        contraction, step_count = _measure_contraction(objective)
        condition = (1 + contraction) / (1 - contraction)
        # Later steps meet weaker directions, but also converge superlinearly.
        conditions = (max(condition / 1.5, 1), condition, 1.5 * condition)
    queries = QueryRange(*(query._replace(condition=value) for value in conditions))
    return ProbeResult(queries, {"entries": query.shape.entry_count, "step_count": step_count})


def _measure_contraction(objective: Objective) -> tuple[float, int]:
    """Return the factor by which a step reduces the residual, and the number of steps taken."""
    gradient, _ = objective.compute_gradient(np.zeros(objective.n + 1), 0)
    iterates = iterate_conjugate_gradient(objective.apply_hessian, np.asarray, gradient)
    # An exact fit takes no more steps than cost as much as a direct solve.
    step_budget = round(_BUDGET_FRACTION * estimate_break_even_passes(objective.backend.shape))
    residual_norms = []
    for iterate in islice(iterates, min(max(step_budget, _MIN_STEPS), _MAX_STEPS) + 1):
        residual_norms.append(math.sqrt(iterate.rz))
        if residual_norms[-1] <= 10**-_PROBED_DIGITS * residual_norms[0]:
            break

    step_count = len(residual_norms) - 1
    if not step_count:  # y is constant, or orthogonal to X
        return 0, 0
    start = step_count // 3  # the first steps remove the strongest directions, and are the fastest
    reduction = min(residual_norms[start + 1 :]) / residual_norms[start]
    return min(reduction ** (1 / (step_count - start)), _MAX_CONTRACTION), step_count


def _probe_dense(backend: InMemoryBackend, query: CostQuery) -> ProbeResult:
    """Extrapolate from the spectrum of a submatrix to that of X."""
    m, n = query.m, query.n
    row_count, column_count = _select_sample_size(query.shape)
    sample = _read_sample(backend, row_count, column_count)
    spectrum = _compute_spectrum(sample, query.alpha * row_count / m)
    findings: dict[str, Any] = {"sampled_rows": row_count, "sampled_features": column_count}
    if spectrum is None:
        query = query._replace(condition=1)
        findings |= {"dependent_features": 0, "signal_condition": 1.0}
        return ProbeResult(QueryRange(query, query, query), findings)

    # The correlations that lift λ_max above 1 add up over the columns.
    growth = n / column_count
    max_eigenvalue = 1 + float(spectrum.eigenvalues[-1] - 1) * growth
    max_eigenvalue /= _compute_edge(row_count, n, 1) / _compute_edge(m, n, 1)
    max_eigenvalue = max(max_eigenvalue, float(spectrum.eigenvalues[-1]))
    min_eigenvalue = float(spectrum.eigenvalues[0]) * _compute_edge(m, n, -1)
    min_eigenvalue /= _compute_edge(row_count, column_count, -1)
    null_count = 0 if query.shape.is_wide else round(spectrum.null_count * growth)
    signal_condition = math.sqrt(max_eigenvalue / spectrum.signal_eigenvalue)
    # Columns outside the sample may hold signal in any weaker direction.
    signal_factors = (1, math.sqrt(growth), math.inf if growth > 1 else 1)

    queries = []
    decays = _extrapolate_decay(spectrum.pivots, min(m, n) / column_count)
    for decay, signal_factor in zip(decays, signal_factors, strict=True):
        floor = max(spectrum.min_penalty, _NULL_EIGENVALUE * max_eigenvalue)
        condition = math.sqrt(max(max_eigenvalue / max(min_eigenvalue * decay, floor), 1))
        measured = query._replace(
            condition=float(f"{condition:.3g}"),
            signal_condition=signal_condition * signal_factor,
            max_eigenvalue=max_eigenvalue,
            min_penalty=spectrum.min_penalty,
            null_count=null_count,
            column_norm_ratio=spectrum.column_norm_ratio,
        )
        queries.append(measured)
    findings["dependent_features"] = null_count
    signal = {"signal_condition": queries[1].estimate_signal_condition()}
    return ProbeResult(QueryRange(*queries), findings | signal)


def _select_sample_size(shape: ProblemShape) -> tuple[int, int]:
    """Return the row and column counts of the largest submatrix within the budget."""
    m, n = shape.m, shape.n
    fit_cost = m * n * (INT16_PRODUCT_COST * min(m, n) + _EXACT_FIT_PASSES * READ_COST)
    affordable_count = int(math.cbrt(_BUDGET_FRACTION * fit_cost / _SUBMATRIX_COST))
    # Fewer columns than rows, so that a dependence among them is one in X.
    column_count = min(max(affordable_count, _MIN_SAMPLE_COLUMNS), n, max(m // 2, 1))
    return min(_SAMPLE_ROWS_PER_COLUMN * column_count + _MIN_SAMPLE_ROWS, m), column_count


def _read_sample(backend: InMemoryBackend, row_count: int, column_count: int) -> Array:
    """Return random rows of random columns, in random order, followed by the first target."""
    m, n, target_count, *_ = backend.shape
    rng = np.random.default_rng(0)
    rows = np.sort(rng.choice(m, row_count, replace=False))
    width = n + 1 + target_count
    block = backend.read_dense_block(ColumnScaling(np.zeros(width), np.ones(width)), rows)
    if not (is_finite := np.isfinite(block).all(axis=0)).all():
        raise NotFiniteError(int(is_finite.argmin()))
    return block[:, [*rng.choice(n, column_count, replace=False), n + 1]]


def _compute_spectrum(sample: Array, alpha: float) -> _Spectrum | None:
    """Return the spectrum of a sample whose last column is y, or None if X is constant in it."""
    sample = sample - sample[0]  # a constant column becomes exactly 0
    magnitudes = np.abs(sample).max(axis=0)
    magnitudes[-1] = magnitudes[-1] or 1
    if not magnitudes[:-1].any():
        return None
    columns, magnitudes = sample[:, magnitudes > 0], magnitudes[magnitudes > 0]
    columns /= magnitudes  # so that no square overflows
    columns -= columns.mean(axis=0)
    Z, t = columns[:, :-1], columns[:, -1] / (compute_norm(columns[:, -1]) or 1)
    root_ridge = np.minimum(math.sqrt(alpha) / magnitudes[:-1], np.finfo(float).max)
    norms = np.hypot(np.linalg.norm(Z, axis=0), root_ridge)
    Z, penalties = Z / norms, (root_ridge / norms) ** 2
    H = np.diag(penalties)
    linalg.add_gram(H, Z)

    eigenvalues, V = scipy.linalg.eigh(H, lower=False, driver="evd")
    is_nonzero = eigenvalues > _NULL_EIGENVALUE * eigenvalues[-1]
    jitter = 100 * _NULL_EIGENVALUE * eigenvalues[-1] * np.eye(len(H))
    pivots = linalg.factor_cholesky(H + jitter).diagonal() ** 2
    components = np.einsum("j,ji->i", np.einsum("r,rj->j", t, Z), V)[is_nonzero]
    eigenvalues = eigenvalues[is_nonzero]
    signal_eigenvalue = _find_signal_eigenvalue(eigenvalues, components**2 / eigenvalues, len(Z))
    null_count = len(H) - len(eigenvalues)
    raw_norms = norms * (magnitudes[:-1] / magnitudes[:-1].max())
    norm_ratio = float(raw_norms.max() / np.median(raw_norms))
    min_penalty = float(penalties.min())
    return _Spectrum(eigenvalues, null_count, pivots, signal_eigenvalue, min_penalty, norm_ratio)


def _find_signal_eigenvalue(eigenvalues: Array, gains: Array, row_count: int) -> float:
    """Return the smallest eigenvalue whose direction, with all weaker ones, affects the RMSE.

    `gains` holds the fraction of the target's variance that each direction explains.
    """
    noise_gain = max(1 - gains.sum(), 0) / max(row_count - len(gains) - 1, 1)
    direction_counts = np.arange(1, len(gains) + 1)
    signal = np.cumsum(gains - noise_gain)
    standard_errors = noise_gain * np.sqrt(2 * direction_counts)
    matters = signal > np.maximum(RMSE_MARGIN * noise_gain * row_count, 3 * standard_errors)
    return float(eigenvalues[matters.argmax() if matters.any() else -1])


def _compute_edge(m: int, n: int, sign: int) -> float:
    """Return the upper or lower edge of the spectrum of independent columns (Marchenko-Pastur)."""
    return max((1 + sign * math.sqrt(n / m)) ** 2, 1 / (m * n))


def _extrapolate_decay(pivots: Array, growth: float) -> tuple[float, float, float]:
    """Return the best, typical and worst factor on λ_min for `growth` times as many columns.

    The pivots of random columns fall at the rate of the spectrum, which may be a power of the
    index, or exponential in it. The typical factor is the geometric mean of those two.
    """
    count = len(pivots)
    if growth <= 1 or count < 8:  # too few for a median in each half
        return 1, 1, 1
    early, late = np.median(pivots[count // 4 : count // 2]), np.median(pivots[count // 2 :])
    # Each column takes one of the sample's rows from the residual, which alone gives this ratio.
    sampling_ratio = (1 - 3 / 4 / _SAMPLE_ROWS_PER_COLUMN) / (1 - 3 / 8 / _SAMPLE_ROWS_PER_COLUMN)
    ratio = min(float(late / early) / sampling_ratio, 1)  # from index 3/8 to 3/4 of the count
    power_law, exponential = ratio ** math.log2(growth), ratio ** ((growth - 1) / (3 / 8))
    return power_law, math.sqrt(power_law * exponential), exponential
