"""Incremental fitting of row batches. Only the R factor of a QR decomposition is retained."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gdperf import memory
from gdperf.arrays import EPSILON, Array, compute_row_norms, split_range
from gdperf.backends.column_scaling import ColumnScaling
from gdperf.backends.partitioned import ConcatenatedBackend
from gdperf.backends.protocol import Backend, InMemoryBackend
from gdperf.backends.shape import ProblemShape
from gdperf.backends.streaming_qr import StreamingQR, StreamingQRBackend, compute_qr_rows
from gdperf.errors import InputError
from gdperf.fitting import fit as fitting
from gdperf.fitting.fit import FitInput, FitResult, open_data
from gdperf.fitting.translation import expand_origins
from gdperf.inputs.levels import check_level_types
from gdperf.inputs.origins import NO_ORIGINS, Origins, OriginsOption
from gdperf.inputs.schema import Schema, describe_column
from gdperf.solvers import sentinels
from gdperf.solvers.cross_validation import DataSubset, solve_subset
from gdperf.solvers.direct.cholesky_qr import compute_r_factor_rows
from gdperf.solvers.memory_estimates import estimate_stream_bytes, estimate_stream_qr_bytes
from gdperf.solvers.normal_system import NormalSystem
from gdperf.solvers.scaling_selection import compute_statistics
from gdperf.solvers.sentinels import ColumnExtremes, compute_effective_precision
from gdperf.solvers.solution import LeastSquaresProblem, Solution

_BLOCK_ELEMENTS = 1 << 18  # per QR block, so that it stays in cache
_MIN_ROWS_PER_COLUMN = 8  # per QR block, to amortize the R factor that is stacked on it
# Six digits, with a margin for a random perturbation that has little effect.
_STABILITY_TOLERANCE = 1e-7


class StreamState(NamedTuple):
    """The immutable state accumulated from the previous batches."""

    factor: StreamingQR
    schema: Schema
    is_target_1d: bool
    origins: Origins  # selected from the first batch, and subtracted from every one
    extremes: ColumnExtremes | None


def add_batch(
    stream: StreamState | None,
    X: ArrayLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    check_columns: Callable[[Schema], None],
    fit_intercept: bool,
    alpha: float,
) -> tuple[StreamState, FitResult]:
    """Return the state with these rows added, and the fit of all rows so far."""
    origins: OriginsOption = "auto" if stream is None else stream.origins
    open_batch = partial(open_data, allow_zero_total_weight=stream is not None, origins=origins)
    batch = open_batch(X, y, sample_weight)
    if stream is not None:
        check_columns(batch.schema)
        _check_batch_compatible(stream, batch)
        schema = _merge_schema_levels(batch.schema, stream.schema)
        if schema.levels != batch.schema.levels:
            batch = open_batch(X, y, sample_weight, levels=schema.levels)
        batch = batch._replace(schema=schema, is_target_1d=stream.is_target_1d)
    _require_memory(estimate_stream_bytes, batch.backend.shape)
    previous = None if stream is None else _insert_new_terms(batch.schema, stream)

    with fitting.translate_column_errors(batch):
        factor = _update_factor(previous, batch.backend)
        extremes = None
        if _needs_extremes(factor):
            previous_extremes = None if stream is None else stream.extremes
            extremes = _update_extremes(previous_extremes, previous, batch.backend, batch.schema)
        new_state = StreamState(factor, batch.schema, batch.is_target_1d, batch.origins, extremes)
        factor = _exclude_sentinels(factor, extremes, batch.schema)
        if batch.origins and not fit_intercept:
            factor, batch = _add_origins(factor, batch), batch._replace(origins=NO_ORIGINS)
        solution = _solve_from_factor(factor, fit_intercept, alpha)
    return new_state, fitting.build_fit_result(batch, solution)


def _add_origins(factor: StreamingQR, batch: FitInput) -> StreamingQR:
    """Return the factor of the unshifted rows, which a fit with no intercept needs."""
    target_count = batch.backend.shape.target_count
    term_origins, target_origins = expand_origins(batch.origins, batch.schema, target_count)
    shift = factor.scaling.shift + np.r_[term_origins, 0, target_origins]
    return factor._replace(scaling=ColumnScaling(shift, factor.scaling.scale), statistics=None)


def _solve_from_factor(factor: StreamingQR, fit_intercept: bool, alpha: float) -> Solution:
    if not fit_intercept:
        factor = factor.remove_centering()

    def solve_factor(candidate: StreamingQR) -> Solution:
        subset = DataSubset(StreamingQRBackend(candidate), candidate.statistics)
        return solve_subset(subset, fit_intercept, alpha)

    if not alpha or factor.statistics is not None:
        return solve_factor(factor)
    # In the null space only alpha determines the solution, and the factor's rounding error can
    # exceed a small alpha. Refinement sees only the factor, so compare with a perturbed copy.
    factor = factor.truncate_rank()
    solution, perturbed = solve_factor(factor), solve_factor(factor.perturb_factor())
    n = len(factor.rows) - 2
    column_norms = compute_row_norms(factor.rows[1:].T) / factor.scaling.scale
    coefficients, differences = solution.models[:, :n], (solution.models - perturbed.models)[:, :n]
    magnitudes = np.maximum(np.abs(coefficients * column_norms[:n]).max(1), column_norms[n + 1 :])
    errors = np.abs(differences * column_norms[:n]).max(1)
    is_stable = (errors <= _STABILITY_TOLERANCE * magnitudes).all()
    return solution if is_stable else replace(solution, converged=False)


def _update_factor(previous: StreamingQR | None, batch: Backend) -> StreamingQR:
    """Factor XᵀX if that loses no accuracy, and otherwise use QR, at several times the cost."""
    backend, precision = batch, batch.precision
    if previous is not None:
        backend = ConcatenatedBackend(StreamingQRBackend(previous), batch)
        precision = np.maximum(precision, previous.precision)
    problem = LeastSquaresProblem(backend)
    statistics = compute_statistics(problem)
    rows = compute_r_factor_rows(NormalSystem.from_statistics(problem, statistics))
    if rows is not None:
        return StreamingQR(statistics.scaling, rows, backend.shape.m, precision, statistics)
    scaling = statistics.scaling
    del statistics  # frees its n x n matrix, which QR does not use
    _require_memory(estimate_stream_qr_bytes, batch.shape)
    merge = partial(compute_qr_rows, batch.shape.n)
    parts = [batch.reduce_blocks(partial(_compute_qr_rows, scaling), merge)]
    if previous is not None:
        parts.insert(0, StreamingQRBackend(previous).read_block(scaling, slice(None)))
    rows = merge([part for part in parts if part is not None])
    return StreamingQR(scaling, rows, backend.shape.m, precision)


def _require_memory(estimate_bytes: Callable[[ProblemShape], float], shape: ProblemShape) -> None:
    operation = f"partial_fit with {shape.describe_size()}"
    advice = "Use fit, or StochasticGradientDescent.partial_fit, which keeps no n x n matrix."
    memory.require_memory(estimate_bytes(shape), operation, advice)


def _compute_qr_rows(scaling: ColumnScaling, backend: InMemoryBackend) -> Array:
    rows = np.empty((0, len(scaling.shift)))
    row_count = max(_BLOCK_ELEMENTS // len(scaling.shift), _MIN_ROWS_PER_COLUMN * backend.n)
    for span in split_range(0, backend.m, row_count):
        rows = compute_qr_rows(backend.n, [rows, backend.read_dense_block(scaling, span)])
    return rows


def _check_batch_compatible(stream: StreamState, batch: FitInput) -> None:
    target_count = batch.backend.shape.target_count
    previous_count = StreamingQRBackend(stream.factor).shape.target_count
    if target_count != previous_count:
        message = f"y has {target_count} target(s), but the earlier batches had {previous_count}."
        raise InputError(message)
    levels, previous_levels = batch.schema.levels or {}, stream.schema.levels or {}
    names = range(batch.schema.column_count) if batch.schema.names is None else batch.schema.names
    for column in sorted(levels.keys() ^ previous_levels.keys()):
        new, old = ("a category", "numbers") if column in levels else ("numbers", "a category")
        subject = describe_column(names[column])
        raise InputError(f"{subject} holds {new}, but held {old} in earlier batches.")
    for column in levels:
        check_level_types(levels[column], previous_levels[column], describe_column(names[column]))


def _merge_schema_levels(batch: Schema, previous: Schema) -> Schema:
    """Return the previous schema, with any new levels appended to their column's levels."""
    if not (batch.levels and previous.levels):
        return previous
    levels = {
        column: list(dict.fromkeys([*known_levels, *batch.levels[column]]))
        for column, known_levels in previous.levels.items()
    }
    return previous._replace(levels=levels)


def _insert_new_terms(schema: Schema, stream: StreamState) -> StreamingQR:
    if schema.levels == stream.schema.levels:
        return stream.factor
    old_counts, new_counts = stream.schema.count_terms_per_column(), schema.count_terms_per_column()
    inserted_before = np.cumsum(new_counts - old_counts) - (new_counts - old_counts)
    term_indices = np.arange(old_counts.sum()) + np.repeat(inserted_before, old_counts)
    return stream.factor.expand_terms(term_indices, int(new_counts.sum()))


def _needs_extremes(factor: StreamingQR) -> bool:
    """Return whether the rounding error of the columns can affect the rank.

    A well-conditioned factor, which has sufficient statistics, skips the pass, unless it has so
    few rows that all of them could be sentinels.
    """
    has_few_rows = factor.m <= len(factor.rows)
    return bool(np.max(factor.precision) > EPSILON) and (factor.statistics is None or has_few_rows)


def _update_extremes(
    extremes: ColumnExtremes | None, previous: StreamingQR | None, batch: Backend, schema: Schema
) -> ColumnExtremes | None:
    """Add the rows of `batch` to `extremes`, which is None if `previous` was not measured.

    An R factor retains no original rows, so each column's extremes are accumulated per batch. They
    cover only the numeric columns, whose number does not change when a category gains a level.
    """
    terms, measured = _find_numeric_terms(schema), sentinels.measure_extremes(batch)
    if measured is None:
        return None
    parts = [ColumnExtremes(*np.array(measured)[:, terms])]
    if extremes is not None:
        parts.append(extremes)
    elif previous is not None:  # then none of its values counts as a sentinel
        width, zeros = len(previous.scaling.shift), np.zeros(len(terms))
        identity = ColumnScaling(np.zeros(width), np.ones(width))
        rows = StreamingQRBackend(previous).read_block(identity, slice(None))
        parts.append(ColumnExtremes(zeros, zeros, compute_row_norms(rows.T[terms]) ** 2))
    return sentinels.merge_extremes(parts)


def _exclude_sentinels(
    factor: StreamingQR, extremes: ColumnExtremes | None, schema: Schema
) -> StreamingQR:
    """Return the factor with the precision of its columns, with sentinel values excluded."""
    if extremes is None:
        return factor
    terms = _find_numeric_terms(schema)
    precision = np.full(len(factor.rows) - 2, factor.precision)
    precision[terms] = compute_effective_precision(extremes, precision[terms])
    return factor._replace(precision=precision)


def _find_numeric_terms(schema: Schema) -> Array:
    last_terms = schema.count_terms_per_column().cumsum() - 1
    return np.delete(last_terms, list(schema.levels or ()))
