"""Selection of alpha by cross-validation, shared by the estimator and the command line."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from gdperf import memory
from gdperf.arrays import Array
from gdperf.backends.partitioned import SubsetBackend
from gdperf.backends.protocol import Backend, InMemoryBackend, RowSelection
from gdperf.backends.row_subsets import reduce_subsets
from gdperf.errors import InputError
from gdperf.fitting import fit as fitting
from gdperf.fitting.folds import Fold, is_partition
from gdperf.fitting.level_effects import derive_level_weights, impute_unseen_effects
from gdperf.inputs.schema import Schema
from gdperf.solvers import cross_validation as search
from gdperf.solvers import memory_estimates, statistics_merging
from gdperf.solvers.cross_validation import DataSubset, Imputer, ResidualNorms, solve_subset
from gdperf.solvers.memory_estimates import estimate_fold_copy_bytes, estimate_statistics_bytes
from gdperf.solvers.method_selection import MethodName, select_method
from gdperf.solvers.scaling_selection import compute_statistics
from gdperf.solvers.solution import LeastSquaresProblem
from gdperf.solvers.statistics_merging import SubsetStatistics, merge_with_rescaling

# Up to this, XᵀX is fastest for many alphas, whichever method suits one fit.
_MAX_SMALL_GRAM_COLUMNS = 300
_NEGLIGIBLE_WEIGHT = 1e-190  # relative to weights near 1; its squares would underflow
_MEMORY_ADVICE = "Use fewer features or targets, or fit one alpha with LeastSquares."


class CrossValidationResult(NamedTuple):
    fit: fitting.FitResult  # to all the rows, with the best alpha
    alphas: Array
    rmse: Array  # over all the held-out rows and targets, for each alpha
    best_index: int
    all_rows: DataSubset  # for later computations, such as standard errors


def cross_validate(
    data: fitting.FitInput, folds: Sequence[Fold], alphas: Array | None, fit_intercept: bool = True
) -> CrossValidationResult:
    """Select the best of `alphas`. If that is None, the candidates span the spectrum of XᵀX."""
    with fitting.translate_column_errors(data):
        data = fitting.densify_if_wide(data)
        alpha_count = search.MAX_ALPHA_COUNT if alphas is None else len(alphas)
        problem = LeastSquaresProblem(data.backend, fit_intercept)
        all_rows, splits = _build_splits(problem, folds, alpha_count)
        if alphas is None:
            alphas = search.build_alpha_grid(all_rows, fit_intercept)
        errors = []
        for training, test in splits:
            impute = _make_imputer(data.schema, training)
            norms = search.compute_held_out_errors(training, test, impute, fit_intercept, alphas)
            errors.append(norms)
        if not errors:
            raise InputError("Every test row of cv has a sample_weight of zero.")
        total_error = reduce(ResidualNorms.merge_with, errors)
        rmse = total_error.compute_rmse(data.backend.shape.target_count)
        best_index = int(np.where(np.isnan(rmse), np.inf, rmse).argmin())
        solution = solve_subset(all_rows, fit_intercept, alphas[best_index])
        fit = fitting.build_fit_result(data, solution)
    return CrossValidationResult(fit, alphas, rmse, best_index, all_rows)


def _make_imputer(schema: Schema, training: DataSubset) -> Imputer:
    """Give a level that the training rows lack the effect that `predict` would give it."""
    if not schema.levels:
        return np.asarray
    if training.statistics is None:
        statistics = training.backend.compute_column_statistics(use_sample=False)
    else:
        statistics = statistics_merging.derive_column_statistics(training.statistics)
    level_weights = derive_level_weights(schema, statistics.total_weight, statistics.mean)
    return partial(impute_unseen_effects, schema, level_weights)


def _build_splits(
    problem: LeastSquaresProblem, folds: Sequence[Fold], alpha_count: int
) -> tuple[DataSubset, Iterator[tuple[DataSubset, DataSubset]]]:
    """Return all rows, and the training and test rows of each fold with nonzero test weight."""
    backend, centered, (m, n) = problem.backend, problem.fit_intercept, problem.backend.shape[:2]
    operation = f"Cross-validation with {backend.shape.describe_size()}"
    gram_methods = MethodName.GRAM, MethodName.SKETCH
    if n > _MAX_SMALL_GRAM_COLUMNS and select_method(backend.shape).name not in gram_methods:
        memory.require_memory(estimate_fold_copy_bytes(backend.shape), operation, _MEMORY_ADVICE)
        return DataSubset(backend, None), _iterate_refit_splits(backend, folds)

    pairs: Iterable[Sequence[SubsetStatistics]]
    estimate_bytes = partial(_estimate_bytes, backend, folds, alpha_count)
    if is_partition(folds, m) and memory.fits_in_memory(estimate_bytes(stores_folds=True)):
        test_parts = _compute_subset_statistics(problem, [fold.test for fold in folds])
        training_parts = statistics_merging.compute_complements(centered, test_parts)
        total_statistics = merge_with_rescaling(centered, [test_parts[0], training_parts[0]])
        pairs = zip(training_parts, test_parts, strict=True)
    else:
        memory.require_memory(estimate_bytes(stores_folds=False), operation, _MEMORY_ADVICE)
        total_statistics = compute_statistics(problem)
        subsets = ([fold.get_training_rows(m), fold.test] for fold in folds)
        pairs = (_compute_subset_statistics(problem, pair) for pair in subsets)
    if total_statistics is None:
        raise InputError("There is nothing to fit: every sample_weight is zero.")

    def iterate_splits() -> Iterator[tuple[DataSubset, DataSubset]]:
        for fold, (training, test) in zip(folds, pairs, strict=True):
            if test is not None:
                _require_training_weight(training is not None)
                training_rows = SubsetBackend(backend, fold.get_training_rows(m))
                test_rows = SubsetBackend(backend, fold.test)
                yield DataSubset(training_rows, training), DataSubset(test_rows, test)

    return DataSubset(backend, total_statistics), iterate_splits()


def _estimate_bytes(
    backend: Backend, folds: Sequence[Fold], alpha_count: int, stores_folds: bool
) -> float:
    """Return the peak bytes of a search on sufficient statistics, in one pass or one per fold."""
    shape = backend.shape
    copied = [rows for fold in folds for rows in fold if isinstance(rows, np.ndarray)]
    if stores_folds:
        subset_count, copied_rows = len(folds), max(map(len, copied), default=0)
    else:  # the statistics of all the rows and of the last split equal two stored folds
        subset_count, copied_rows = 2, shape.m if copied else 0
    batch_size = min(alpha_count, search.count_alphas_per_batch(shape, has_gram=True))
    # Each Dask block returns statistics for every subset that has rows in it.
    block_result_count = backend.count_resident_results() * (subset_count if copied else 1)
    search_bytes = memory_estimates.estimate_search_bytes(
        shape, subset_count, batch_size, copied_rows
    )
    return search_bytes + block_result_count * estimate_statistics_bytes(shape)


def _iterate_refit_splits(
    backend: Backend, folds: Sequence[Fold]
) -> Iterator[tuple[DataSubset, DataSubset]]:
    """Yield splits without sufficient statistics, for wide data or many sparse columns."""
    for fold in folds:
        training = backend.select_rows(fold.get_training_rows(backend.shape.m))
        test = backend.select_rows(fold.test)
        if test.compute_column_statistics(use_sample=False).total_weight:
            weight = training.compute_column_statistics(use_sample=False).total_weight
            _require_training_weight(weight > 0)
            yield DataSubset(training, None), DataSubset(test, None)


def _compute_subset_statistics(
    problem: LeastSquaresProblem, subsets: Sequence[RowSelection]
) -> list[SubsetStatistics]:
    work = partial(_compute_block_statistics, problem.fit_intercept)
    merge = partial(merge_with_rescaling, problem.fit_intercept)
    return reduce_subsets(problem.backend, subsets, work, merge)


def _compute_block_statistics(fit_intercept: bool, block: InMemoryBackend) -> SubsetStatistics:
    if block.weights is not None and block.weights.sum() < _NEGLIGIBLE_WEIGHT:
        return None
    return compute_statistics(LeastSquaresProblem(block, fit_intercept))


def _require_training_weight(has_weight: bool) -> None:
    if not has_weight:
        raise InputError("In one fold of cv, every training row has a sample_weight of zero.")
