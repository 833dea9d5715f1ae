from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from gdperf.errors import InputError
from gdperf.tables.name_matching import to_key
from gdperf.tables.options import TableOptions
from gdperf.tables.readers.cells import (
    Cells,
    has_large_values,
    is_duration,
    require_memory,
    to_float_type,
)


def read_parquet(path: Path, options: TableOptions) -> Cells:
    with open_parquet(path) as file:
        require_memory(str(path), file.metadata.num_rows * file.metadata.num_columns)
        cells = convert_arrow(str(path), file.read(), options)
    is_skipped = np.isin(cells.locations, options.skip_lines)
    cells.drop_rows(is_skipped, f"{options.flag_prefix}skip-lines")
    return cells


@contextmanager
def open_parquet(path: Path, pre_buffer: bool = True) -> Iterator[pyarrow.parquet.ParquetFile]:
    try:
        with path.open("rb") as file:  # given the path, Arrow would parse a:b/c as a URI
            yield pyarrow.parquet.ParquetFile(file, pre_buffer=pre_buffer)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None


def is_numeric(dtype: pa.DataType) -> bool:
    return pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_decimal(dtype)


def get_header(schema: pa.Schema) -> list[str]:
    """pandas saves an index that has no name as __index_level_0__."""
    return ["" if name.startswith("__index_level_") else name.strip() for name in schema.names]


def convert_arrow(source: str, table: pa.Table, options: TableOptions | None = None) -> Cells:
    header, options = get_header(table.schema), options or TableOptions(target="")
    columns = [_cast_column(*pair, options) for pair in zip(header, table.columns, strict=True)]
    return Cells(source, header, columns, np.arange(1, len(table) + 1), location_type="row")


def _cast_column(name: str, column: pa.ChunkedArray, options: TableOptions) -> pa.ChunkedArray:
    """Cast booleans to text, except in a prediction file whose model read them as numbers."""
    is_large_integer = pa.types.is_integer(column.type) and has_large_values(column)
    if to_key(name) not in options.text_keys and not is_large_integer:  # text keeps every digit
        if is_numeric(column.type) or (options.to_predict and column.type == pa.bool_()):
            return column.cast(to_float_type(column.type), safe=False)
        if is_duration(column.type):
            return column
    try:
        return column.cast(pa.string())
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return column
