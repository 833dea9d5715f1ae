"""Dask arrays and DataFrames as input. Each block is read on its worker, as in-memory data is."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter, methodcaller
from typing import Any

import numpy as np
lazy import dask.array as da  # a worker does not need it

from gdperf import linalg
from gdperf.arrays import Array
from gdperf.backends.column_scaling import ColumnScaling
from gdperf.backends.partitioned import PartitionedBackend
from gdperf.backends.protocol import ColumnStatistics, InMemoryBackend, Merge
from gdperf.backends.selection import BackendKind, resolve_backend_kind
from gdperf.backends.sufficient_statistics import SufficientStatistics
from gdperf.errors import InputError
from gdperf.inputs import in_memory_input as local
from gdperf.inputs.dask_blocks import RowBlocks
from gdperf.inputs.dask_placement import count_holding_threads
from gdperf.inputs.level_weights import LevelWeights, count_level_weights, merge_level_weights
from gdperf.inputs.origins import (
    NO_ORIGINS,
    ColumnOrigins,
    Origins,
    OriginsOption,
    is_64_bit_integer,
    select_origins,
    subtract_origins,
)
from gdperf.inputs.schema import Levels, Schema, get_precision
from gdperf.inputs.values import to_numeric_array
from gdperf.memory import require_memory
from gdperf.solvers.memory_estimates import estimate_statistics_bytes

type _Predictions = tuple[Array, Array, Array | None]  # with their targets and weights


def open_dask_backend(
    X: Any,
    y: Any,
    sample_weight: Any,
    kind: BackendKind,
    levels: Levels | None = None,
    origins: OriginsOption = NO_ORIGINS,
) -> tuple[PartitionedBackend, Schema, bool, Callable[[], LevelWeights], Origins]:
    """Return the fields of `FitInput`."""
    X, schema = read_declared_schema(X)
    if not isinstance(X, da.Array):
        schema = schema._replace(levels=_collect_levels(X) if levels is None else levels)
    blocks, target_shape, constant_weight = _build_row_blocks(X, y, sample_weight)
    reader = _BlockReader(schema, target_shape, constant_weight)
    if not isinstance(origins, Origins):
        has_integers = any(map(_declares_64_bit_integers, (X, _to_array(y, "y"))))
        origins = _select_origins(blocks, reader) if has_integers else NO_ORIGINS
    reader = replace(reader, origins=origins)
    count_weights: Callable[[], LevelWeights] = dict
    if schema.levels:
        count_weights = blocks.attach_reduction(reader.count_level_weights, merge_level_weights)
    return _DaskBackend(blocks, reader, kind), schema, not target_shape, count_weights, origins


def read_declared_schema(X: Any) -> tuple[Any, Schema]:
    """Return the Dask array or frame, and the schema that its metadata declares, without levels."""
    X, names = local.unwrap_xarray(X)
    if not hasattr(type(X), "ndim"):
        raise InputError(f"X is a {type(X).__name__}, but must be a Dask array or DataFrame.")
    if X.ndim != 2:
        raise InputError(f"X must be 2D, but has {X.ndim} dimension(s). Reshape your data.")
    column_count = X.shape[1] if isinstance(X, da.Array) else len(X.columns)
    if not column_count > 0:
        raise InputError(
            f"X must have a known number of columns, 1 or more, but has {column_count}."
        )
    if isinstance(X, da.Array):
        return X, Schema(column_count, names, get_precision(X.dtype))
    return X, Schema(column_count, X.columns.tolist(), np.array([*map(get_precision, X.dtypes)]))


def predict_lazily(
    X: Any, coef: Array, intercept: Array | float, levels: Levels | None, origins: ColumnOrigins
) -> Any:
    X, schema = read_declared_schema(X)
    reader = _BlockReader(schema._replace(levels=levels), origins=Origins(origins, {}))
    predict = partial(reader.predict_block, coef=coef, intercept=intercept)
    meta = np.empty((0, *coef.shape[:-1]))
    if not isinstance(X, da.Array):
        return X.map_partitions(predict, meta=meta)
    X = X.rechunk({1: -1})
    if coef.ndim == 1:
        return X.map_blocks(predict, drop_axis=1, meta=meta)
    return X.map_blocks(predict, chunks=(X.chunks[0], len(coef)), meta=meta)


def gather_predictions(
    X: Any,
    y: Any,
    sample_weight: Any,
    coef: Array,
    intercept: Array | float,
    levels: Levels | None,
    origins: ColumnOrigins,
) -> _Predictions:
    """Return row-aligned predictions, targets and weights. X stays on the workers."""
    X, schema = read_declared_schema(X)
    blocks, target_shape, constant_weight = _build_row_blocks(X, y, sample_weight)
    schema = schema._replace(levels=levels)
    reader = _BlockReader(schema, target_shape, constant_weight, Origins(origins, {}))
    gather = partial(reader.gather_predictions, coef=coef, intercept=intercept)
    gathered = blocks.reduce_rows(gather, _concatenate_predictions)
    if gathered is None:
        raise InputError("There is nothing to score: X has no rows.")
    return gathered


class _DaskBackend(PartitionedBackend):
    """Opens each block on its worker, in every pass."""

    def __init__(self, blocks: RowBlocks, reader: _BlockReader, kind: BackendKind) -> None:
        kind = resolve_backend_kind(kind, is_tiny=False)  # here, so that every worker uses the same
        schema, target_count = reader.schema, math.prod(reader.target_shape)
        n = int(schema.count_terms_per_column().sum())
        super().__init__(f"dask {kind}", schema.get_term_precision(), n, target_count)
        self.blocks, self._open_block = blocks, partial(reader.open_backend, kind=kind)
        blocks.set_result_size(estimate_statistics_bytes(self.shape))

    def _get_known_row_count(self) -> int:
        return self.blocks.rows

    def _sample_column_statistics(self) -> ColumnStatistics | None:
        if len(self.blocks) == 1:
            return None
        return self.apply_to_first_block(methodcaller("compute_column_statistics", True))

    def apply_to_first_block[Result](
        self, work: Callable[[InMemoryBackend], Result]
    ) -> Result | None:
        apply = partial(_apply_to_block, self._open_block, work)
        return self.blocks.reduce_rows(apply, itemgetter(0), first_only=True)

    def count_holding_threads(self) -> int:
        return count_holding_threads(self.blocks.workers)

    def factor_preconditioner(self, H: Array) -> Array:
        return linalg.factor_cholesky(H)

    def count_rows(self) -> int:
        return sum(self.blocks.get_block_sizes())

    def count_resident_results(self) -> int:
        return self.blocks.count_resident_results()

    def reduce_blocks[Result](
        self, work: Callable[[InMemoryBackend], Result], merge: Merge[Result]
    ) -> Result | None:
        return self.blocks.reduce_rows(partial(_apply_to_block, self._open_block, work), merge)

    def reduce_with_offsets[Result](
        self, work: Callable[[int, InMemoryBackend], Result], merge: Merge[Result]
    ) -> Result | None:
        apply = partial(_apply_with_offset, self._open_block, work)
        return self.blocks.reduce_rows(apply, merge, pass_row_offset=True)

    def compute_sufficient_statistics(self, scaling: ColumnScaling) -> SufficientStatistics:
        # The methods' estimates count one XᵀX, but each block returns one and merging holds two.
        size = (self.count_resident_results() + 2) * estimate_statistics_bytes(self.shape)
        operation = f"XᵀX over {len(self.blocks):,} blocks with {self.shape.describe_size()}"
        require_memory(size, operation, "Use fewer features or targets, or fewer blocks.")
        return super().compute_sufficient_statistics(scaling)


def _apply_to_block(open_block: Callable, work: Callable, *block: object) -> Any:
    return work(open_block(*block))


def _apply_with_offset(open_block: Callable, work: Callable, start: int, *block: object) -> Any:
    return work(start, open_block(*block))


@dataclass(frozen=True)
class _BlockReader:
    """Validates each block, because Dask does not and the kernels assume the declared width."""

    schema: Schema
    target_shape: tuple[int, ...] = ()  # of a row of y
    constant_weight: float | None = None
    origins: Origins = NO_ORIGINS

    def open_backend(
        self, X: Any, y: Any, weights: Any = None, *, kind: BackendKind
    ) -> InMemoryBackend:
        matrix = self._read_features(X)
        targets, weights = self._read_targets(y, weights, matrix.shape[0])
        return local.open_backend(matrix, self.schema, targets, weights, kind, is_partition=True)

    def count_level_weights(self, X: Any, y: Any, weights: Any = None) -> LevelWeights:
        _, weights = self._read_targets(y, weights, len(X))
        return count_level_weights(self._read_features(X), self.schema, weights)

    def select_origins(self, X: Any, y: Any, weights: Any = None) -> Origins | None:
        """Return None if every row of the block has the weight 0."""
        matrix = self._read_features(X)
        targets, weights = self._read_targets(y, weights, matrix.shape[0])
        if weights is not None and not weights.any():
            return None
        return select_origins(X, y, matrix, self.schema, targets, weights)

    def predict_block(self, X: Any, coef: Array, intercept: Array | float) -> Array:
        if not X.shape[0]:
            return np.empty((0, *coef.shape[:-1]))
        return local.compute_predictions(self._read_features(X), self.schema, coef, intercept)

    def gather_predictions(
        self, X: Any, y: Any, weights: Any = None, *, coef: Array, intercept: Array | float
    ) -> _Predictions:
        return self.predict_block(X, coef, intercept), *self._read_targets(y, weights, X.shape[0])

    def _read_features(self, X: Any) -> local.Matrix:
        X = subtract_origins(X, self.origins.features)
        matrix, actual = local.read_features(X, self.schema.levels or {})
        if actual.column_count != self.schema.column_count:
            raise _make_block_error("X", f"{actual.column_count} columns", self.schema.column_count)
        if actual.names and self.schema.names and actual.names != self.schema.names:
            raise _make_block_error("X", f"the columns {actual.names}", self.schema.names)
        return matrix

    def _read_targets(self, y: Any, weights: Any, m: int) -> tuple[Array, Array | None]:
        targets = local.read_targets(subtract_origins(y, self.origins.targets, "y"), m)
        if targets.shape[1:] != self.target_shape:
            raise _make_block_error("y", f"the shape {targets.shape}", (m, *self.target_shape))
        return targets, local.read_weights(self.constant_weight if weights is None else weights, m)


def _declares_64_bit_integers(data: Any) -> bool:
    dtypes = [data.dtype] if hasattr(type(data), "dtype") else data.dtypes
    return any(map(is_64_bit_integer, dtypes))


def _select_origins(blocks: RowBlocks, reader: _BlockReader) -> Origins:
    """Select origins from the first block, or else from the first with nonzero total weight."""
    origins = blocks.reduce_rows(reader.select_origins, _get_first_origins, first_only=True)
    if origins is None:
        origins = blocks.reduce_rows(reader.select_origins, _get_first_origins)
    return origins or NO_ORIGINS


def _get_first_origins(candidates: Sequence[Origins | None]) -> Origins | None:
    return next((origins for origins in candidates if origins is not None), None)


def _make_block_error(name: str, actual: str, expected: object) -> InputError:
    return InputError(f"A block of {name} has {actual}, where Dask declares {expected}.")


def _build_row_blocks(
    X: Any, y: Any, sample_weight: Any
) -> tuple[RowBlocks, tuple[int, ...], float | None]:
    """Return the blocks, the shape of a row of y, and `sample_weight` if it is a scalar."""
    y = _to_array(y, "y")
    target_shape = (len(y.columns),) if hasattr(type(y), "columns") and y.ndim == 2 else y.shape[1:]
    if y.ndim not in (1, 2) or not all(length > 0 for length in target_shape):
        raise InputError(f"y must be a column or a table of targets, but has shape {y.shape}.")
    weights = None if sample_weight is None else _to_array(sample_weight, "sample_weight")
    if weights is None or weights.ndim == 0:
        return RowBlocks(X, {"y": y}), target_shape, None if weights is None else float(weights)
    if weights.ndim != 1:
        raise InputError(f"sample_weight must be one column, but has {weights.ndim} dimensions.")
    return RowBlocks(X, {"y": y, "sample_weight": weights}), target_shape, None


def _to_array(data: Any, name: str) -> Any:
    """Return a NumPy array, or a Dask collection uncomputed."""
    if local.is_dask_collection(data):
        return local.unwrap_xarray(data)[0]
    return to_numeric_array(data.toarray() if local.is_sparse(data) else data, name)


def _collect_levels(X: Any) -> Levels | None:
    """Return the levels of the categorical columns. Unknown categories cost a pass over those."""
    indices = [index for index, dtype in enumerate(X.dtypes) if dtype.name == "category"]
    if not indices:
        return None
    categories = X[X.columns[indices].tolist()]
    if all(categories[name].cat.known for name in categories.columns):
        return dict(zip(indices, _get_partition_levels(categories._meta), strict=True))
    levels = RowBlocks(categories, {}).reduce_rows(_get_partition_levels, _merge_levels)
    return None if levels is None else dict(zip(indices, levels, strict=True))


def _get_partition_levels(frame: Any) -> list[list[Hashable]]:
    return [column.astype("category").cat.categories.tolist() for _, column in frame.items()]


def _merge_levels(parts: Sequence[list[list[Hashable]]]) -> list[list[Hashable]]:
    """Merge levels in order of first appearance, as in the computed frame."""
    by_column = zip(*parts, strict=True)
    return [list(dict.fromkeys(level for part in column for level in part)) for column in by_column]


def _concatenate_predictions(parts: Sequence[_Predictions]) -> _Predictions:
    predicted, targets, weights = zip(*parts, strict=True)
    all_weights = None if weights[0] is None else np.concatenate(weights)
    return np.concatenate(predicted), np.concatenate(targets), all_weights
