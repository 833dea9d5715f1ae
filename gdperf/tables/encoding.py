from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from gdperf.arrays import Array
from gdperf.backends.sparse.split_matrix import SplitMatrix
from gdperf.errors import InputError
from gdperf.inputs.in_memory_input import read_features
from gdperf.inputs.schema import Schema
from gdperf.tables.column_types.inference import Feature
from gdperf.tables.column_types.labels import LabelType
from gdperf.tables.readers.cells import require_memory


class Encoder:
    """Imputes missing numbers with the training median, and keeps the training levels."""

    def __init__(self, training: Sequence[Feature]) -> None:
        self._training = training
        self.types = {feature.name: feature.type for feature in training}
        self._level_codes: dict[str, pa.Array] = {}
        levels = {}
        for index, feature in enumerate(training):
            if isinstance(feature.type, LabelType):
                codes = self._level_codes[feature.name] = feature.values.unique().sort()
                levels[index] = list(map(feature.type.get_level_name, codes.to_pylist()))
        self.schema = Schema(len(training), list(self.types), levels=levels)

    def encode_features(self, features: Sequence[Feature]) -> pa.Table:
        """Return imputed numbers, and dictionary columns in which an unseen level is null."""
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            columns = list(pool.map(self._encode_feature, range(len(features)), features))
        return pa.Table.from_arrays(columns, list(self.types))

    def _encode_feature(self, index: int, feature: Feature) -> pa.Array | pa.ChunkedArray:
        if self.schema.levels and index in self.schema.levels:
            labels = pa.array(self.schema.levels[index], pa.string())
            indices = pc.index_in(feature.values, self._level_codes[feature.name]).combine_chunks()
            return pa.DictionaryArray.from_arrays(indices, labels)
        values, training = feature.values, self._training[index].values
        is_integer = pa.types.is_integer(values.type) and pa.types.is_integer(training.type)
        # The solver takes a column's precision from its type.
        dtype = values.type if is_integer else feature.storage_type
        if values.null_count:
            if not len(training):
                problem = "has missing values; a directory gives no median"
                raise InputError(f"{feature.name!r} {problem}")
            series = pl.Series(values if is_integer else values.cast(pa.float64(), safe=False))
            values = series.fill_null(_compute_median(pl.Series(training))).to_arrow()
        return values.cast(dtype, safe=False)


def _compute_median(values: pl.Series) -> float:
    """Round an integer column's median down, since `quantile` would round it to float64."""
    if values.dtype.is_integer() and len(values := values.drop_nulls().sort()):
        return (values[(len(values) - 1) // 2] + values[len(values) // 2]) // 2
    return values.quantile(0.5, "midpoint") or 0


def to_one_hot(frame: object) -> Array:
    """Return a column-major float64 matrix, for solvers that do not accept data frames."""
    matrix, _ = read_features(frame)
    rows, terms = matrix.shape
    subject = f"the matrix of {rows:,} rows by {terms:,} encoded columns"
    require_memory(subject, rows * terms, "choose fewer columns with --features or --exclude")
    dense = matrix.toarray() if isinstance(matrix, SplitMatrix) else matrix[:]
    return np.asfortranarray(dense, np.float64)
