"""Reading one part of a Parquet directory. Workers import this module, so keep it light."""

from dataclasses import dataclass
from itertools import batched
from math import ceil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from gdperf.errors import InputError
from gdperf.tables.ingestion_report import check_row_count
from gdperf.tables.readers.cells import convert_to_seconds, is_duration
from gdperf.tables.readers.parquet import open_parquet

_MAX_COLUMN_BATCHES = 64  # each read has a fixed cost, which many short columns would multiply


@dataclass(frozen=True)
class FilePart:
    file: Path
    row_groups: range
    partition: pd.DataFrame  # one row: the file's value in each partition column


def read_labeled_rows(part: FilePart, schema: pa.Schema, log_target: bool) -> pd.DataFrame:
    """Return the rows of `part` that have a target, which is the last column of `schema`."""
    table, target = _read_columns(part, schema.names), schema.names[-1]
    if table[target].null_count:  # pandas would convert an integer column with nulls to float64
        table = table.filter(table[target].is_valid())
    columns = [convert_to_seconds(c) if is_duration(c.type) else c for c in table.columns]
    table = pa.table(columns, schema.names).cast(schema, safe=False)
    frame = table.to_pandas(split_blocks=True, use_threads=False)
    if frame[target].hasnans:
        frame = frame.dropna(subset=[target])
    for name, column in frame.items():
        if not np.isfinite(column.to_numpy()).all():
            hint = "correct them" + ("" if name == target else ", or name it in --exclude")
            raise InputError(f"{part.file}: column {name!r} has missing or infinite values; {hint}")
    if log_target:
        if (frame[target] <= 0).any():
            raise InputError(f"{part.file}: --log-target needs positive values in {target!r}")
        frame[target] = np.log(frame[target])
    return frame.assign(**{key: c.array.repeat(len(frame)) for key, c in part.partition.items()})


def _read_columns(part: FilePart, names: list[str]) -> pa.Table:
    """Read in batches of columns, since a read holds buffers of twice its result until it ends.

    Dask already runs a task on each core, and each thread of Arrow's would keep its own heap.
    """
    columns = []
    with open_parquet(part.file, pre_buffer=False) as parquet:
        for batch in batched(names, ceil(len(names) / _MAX_COLUMN_BATCHES), strict=False):
            table = parquet.read_row_groups(part.row_groups, batch, use_threads=False)
            columns += table.select(batch).columns
        expected = sum(parquet.metadata.row_group(group).num_rows for group in part.row_groups)
    for column in columns:
        check_row_count(part.file, len(column), expected)
    return pa.table(columns, names)
