from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdperf.tables.column_types.dates import DateType
from gdperf.tables.column_types.durations import DurationType
from gdperf.tables.column_types.labels import LabelType
from gdperf.tables.column_types.numbers import NumberType
from gdperf.tables.options import NULL_MARKERS, TableOptions
from gdperf.tables.readers.cells import Column, is_duration, to_float_type

type ColumnType = NumberType | DateType | DurationType | LabelType

_SAMPLE_CELLS = 2_000
_MIN_LABEL_LIMIT = 20
_FLOAT64 = pa.float64()


@dataclass(frozen=True)
class Feature:
    """A typed column: floats or large integers, with null for a missing value, or level codes."""

    name: str
    type: ColumnType
    values: pa.ChunkedArray
    storage_type: pa.DataType = _FLOAT64

    def take_rows(self, rows: np.ndarray) -> Feature:
        return replace(self, values=self.values.take(rows))


class UnusableColumnError(Exception):
    """The column cannot be a feature. The message is the reason."""


def infer_type(column: Column, options: TableOptions, as_categories: bool = False) -> ColumnType:
    if not column.is_usable:
        raise UnusableColumnError(f"holds {column.cells.type}")
    if not column.is_text:
        return DurationType() if is_duration(column.cells.type) else NumberType()
    column.require_stored_values()
    values = column.get_text(options.na_labels if as_categories else options.na_values).drop_null()
    if not len(values):  # in a column with no numbers, `-` and `None` are labels
        values = column.get_text([*NULL_MARKERS, *options.na_labels]).drop_null()
    if not len(values):
        raise UnusableColumnError("no values")
    if as_categories:
        return LabelType.from_column(column, options, verbatim=True)

    # Sample at random, since a fixed stride can alias with a periodic table.
    size = min(len(values), _SAMPLE_CELLS)
    sample = values.take(np.random.default_rng(0).choice(len(values), size, replace=False))
    temporal = DateType.from_sample(sample, column, options) or DurationType.from_sample(sample)
    if column_type := temporal or NumberType.from_sample(sample):
        return column_type

    distinct = pc.count_distinct(values).as_py()
    if distinct == len(values) > 2 or distinct > max(_MIN_LABEL_LIMIT, len(values) / 2):
        raise UnusableColumnError("free text or identifiers")
    labels = LabelType.from_column(column, options, verbatim=False)
    if len(labels.levels) == 1 and len(labels.parse_cells(column, options).unique()) == 1:
        raise UnusableColumnError("the same text in every row")
    return labels


def read_feature(column: Column, options: TableOptions, as_categories: bool = False) -> Feature:
    column_type = infer_type(column, options, as_categories)
    values = column_type.parse_cells(column, options)
    if values.null_count == len(values):
        raise UnusableColumnError("no values")
    return Feature(column.name, column_type, values, to_float_type(column.cells.type))
