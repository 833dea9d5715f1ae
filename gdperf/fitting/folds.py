"""Splitting rows into cross-validation folds."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gdperf.arrays import Array
from gdperf.backends.protocol import RowSelection
from gdperf.backends.row_subsets import complement_rows, to_row_selection
from gdperf.errors import InputError


class Fold(NamedTuple):
    test: RowSelection
    training: RowSelection | None = None  # None for all the other rows

    def get_training_rows(self, m: int) -> RowSelection:
        return complement_rows(self.test, m) if self.training is None else self.training


def make_consecutive_folds(m: int, fold_count: int) -> list[Fold]:
    """Return the same folds as scikit-learn's `KFold`."""
    if fold_count > m:
        message = f"cv={fold_count} needs at least {fold_count} rows, but X has {m} sample(s)."
        raise InputError(message)
    return [Fold([row_slice]) for row_slice in _split_evenly(m, fold_count)]


def make_interleaved_folds(
    m: int, fold_count: int, slices_per_fold: int | None = None
) -> list[Fold]:
    """Assign each group of `fold_count` adjacent rows to the folds at random, so X may be sorted.

    With `slices_per_fold`, slices are assigned instead of single rows, and nothing is copied.
    """
    unit_count = m if slices_per_fold is None else slices_per_fold * fold_count
    groups = np.tile(np.arange(fold_count), (-(-unit_count // fold_count), 1))
    assignments = np.random.default_rng(0).permuted(groups, axis=1).ravel()[:unit_count]
    fold_units = [np.flatnonzero(assignments == fold) for fold in range(fold_count)]
    if slices_per_fold is None:
        return [Fold(units) for units in fold_units]
    slices = _split_evenly(m, unit_count)
    return [Fold([slices[unit] for unit in units]) for units in fold_units]


def convert_splits_to_folds(splits: Iterable[tuple[ArrayLike, ArrayLike]], m: int) -> list[Fold]:
    """Convert a splitter's pairs of training and test indices."""
    folds = []
    for pair in splits:
        training, test = (_to_row_indices(rows, m) for rows in pair)
        covered = np.zeros(m, bool)
        covered[training] = covered[test] = True
        is_complement = len(training) + len(test) == m and covered.all()
        training_rows = None if is_complement else to_row_selection(training)
        folds.append(Fold(to_row_selection(test), training_rows))
    if not folds:
        raise InputError("cv yielded no splits. If it is a generator, an earlier fit exhausted it.")
    return folds


def is_partition(folds: Sequence[Fold], m: int) -> bool:
    """Return whether each row is a test row in one fold and a training row in all the others."""
    if any(fold.training is not None for fold in folds):
        return False
    slices = [row_slice for fold in folds if isinstance(fold.test, list) for row_slice in fold.test]
    indices = [fold.test for fold in folds if isinstance(fold.test, np.ndarray)]
    if indices:
        test_indices = np.r_[(*slices, *indices)]
        return len(test_indices) == m and bool(np.bincount(test_indices, minlength=m).all())
    starts = sorted(row_slice.start for row_slice in slices)
    stops = sorted(row_slice.stop for row_slice in slices)
    return [*starts, m] == [0, *stops]


def _split_evenly(m: int, slice_count: int) -> list[slice]:
    length, remainder = divmod(m, slice_count)
    bounds = (index * length + min(index, remainder) for index in range(slice_count + 1))
    return [slice(start, stop) for start, stop in pairwise(bounds)]


def _to_row_indices(rows: ArrayLike, m: int) -> Array:
    indices = np.asarray(rows)
    if indices.dtype == bool and indices.shape == (m,):
        indices = np.flatnonzero(indices)
    if not indices.size:
        raise InputError("cv yielded a split with no training rows or no test rows.")
    if indices.ndim != 1 or indices.dtype.kind not in "iu":
        raise InputError("cv must yield each split as two arrays of row indices.")
    if not -m <= indices.min() <= indices.max() < m:
        raise InputError(f"cv yielded a row index outside the {m:,} rows of X.")
    indices = indices.astype(np.intp, copy=False)
    indices = indices % m if indices.min() < 0 else indices
    return indices if (indices[1:] >= indices[:-1]).all() else np.sort(indices)
