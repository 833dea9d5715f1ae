"""Arrow columns as NumPy arrays. Arrow's own `to_numpy` imports pandas, which is slow."""

from collections.abc import Hashable, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa

from gdperf.arrays import Array
from gdperf.backends.dense.columns import ChunkedColumns
from gdperf.errors import InputError
from gdperf.inputs import matrix_assembly as assembly
from gdperf.inputs.matrix_assembly import FULL_COPY_THRESHOLD_ELEMENTS, make_contiguous
from gdperf.inputs.schema import Schema, describe_column, get_precision
from gdperf.inputs.values import CodesAndLevels, make_temporal_error, make_text_error

_NUMPY_TYPES = {
    pa.from_numpy_dtype(dtype): np.dtype(dtype)
    for dtype in ("?", "f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")
}

_MIN_MEAN_CHUNK_ROWS = 128  # a few passes over shorter chunks cost more than a copy
# The fraction of columns that must need no copy. A table with fewer may hold `get_dummies`
# columns, which `assemble_matrix` regroups, and a full copy of it costs little more.
_MIN_ZERO_COPY_FRACTION = 1 / 3


def read_numeric_chunks(column: pa.ChunkedArray, subject: str) -> list[Array]:
    """Return the column's chunks, as views where possible, with NaN for each null."""
    arrow_type = column.type
    if (dtype := _NUMPY_TYPES.get(arrow_type)) is not None:
        return [_read_numeric_chunk(chunk, dtype) for chunk in column.chunks if len(chunk)]
    if pa.types.is_dictionary(arrow_type):
        return read_numeric_chunks(column.cast(arrow_type.value_type), subject)
    if pa.types.is_decimal(arrow_type) or pa.types.is_null(arrow_type):
        return read_numeric_chunks(column.cast(pa.float64()), subject)
    if pa.types.is_temporal(arrow_type):
        raise make_temporal_error(subject)
    example = next((cell.as_py() for cell in column if cell.is_valid), None)
    if isinstance(example, str | bytes):
        raise make_text_error(subject, example)
    raise InputError(f"{subject} holds {arrow_type}, which is neither numeric nor categorical.")


def read_categorical_column(column: pa.ChunkedArray, subject: str) -> CodesAndLevels:
    """Return codes and levels, in dictionary order. A plain column is dictionary-encoded first."""
    if not pa.types.is_dictionary(column.type):
        column = column.dictionary_encode()
    code_by_level: dict[object, int] = {}
    codes, start = np.full(len(column), -1, np.int32), 0
    dictionary, code_map = None, np.empty(0, np.int32)
    for chunk in column.chunks:
        # Each chunk may have its own dictionary, which may repeat a level or contain a null.
        if dictionary is None or not chunk.dictionary.equals(dictionary):
            dictionary = chunk.dictionary
            chunk_codes = [
                -1 if level is None else code_by_level.setdefault(level, len(code_by_level))
                for level in dictionary.to_pylist()
            ]
            code_map = np.array(chunk_codes, np.int32)
        if len(chunk):
            indices = _view_values(chunk.indices, _NUMPY_TYPES[column.type.index_type])
            is_valid = _unpack_bitmap(chunk, 0) if chunk.null_count else slice(None)
            valid = indices[is_valid]
            if len(valid) and not 0 <= valid.min() <= valid.max() < len(code_map):
                raise InputError(f"{subject} has a code outside its {len(code_map)} levels.")
            codes[start : start + len(chunk)][is_valid] = code_map.take(valid)
            start += len(chunk)
    return CodesAndLevels(codes, list(code_by_level))


def _read_numeric_chunk(chunk: pa.Array, dtype: np.dtype) -> Array:
    values = _unpack_bitmap(chunk, 1) if dtype.kind == "b" else _view_values(chunk, dtype)
    return np.where(_unpack_bitmap(chunk, 0), values, np.nan) if chunk.null_count else values


def _view_values(chunk: pa.Array, dtype: np.dtype) -> Array:
    return np.frombuffer(chunk.buffers()[1], dtype, len(chunk), chunk.offset * dtype.itemsize)


def _unpack_bitmap(chunk: pa.Array, buffer_index: int) -> Array:
    """Buffer 0 is the validity bitmap, and buffer 1 holds a boolean column's values."""
    byte_offset, bit_offset = divmod(chunk.offset, 8)
    packed = np.frombuffer(chunk.buffers()[buffer_index], np.uint8, offset=byte_offset)
    bits = np.unpackbits(packed, count=bit_offset + len(chunk), bitorder="little")
    return bits[bit_offset:].view(np.bool_)


def read_chunks(table: pa.Table, names: Sequence[Hashable]) -> tuple[ChunkedColumns, Schema] | None:
    """Read a large numeric table in place. Return None unless it has long enough chunks.

    A CSV reader produces thousands of chunks, and the kernels spend 1 to 2 µs on each. Creating an
    array per chunk would take longer, so their addresses are collected one record batch at a time.
    """
    (m, n), columns = table.shape, table.columns
    if m * n < FULL_COPY_THRESHOLD_ELEMENTS or all(column.num_chunks == 1 for column in columns):
        return None
    if not all(column.type in _NUMPY_TYPES for column in columns):
        return None
    dtypes = [_NUMPY_TYPES[column.type] for column in columns]
    dtype = assembly.select_float_dtype(dtypes)
    is_zero_copy = (np.array(dtypes) == dtype) & [column.null_count == 0 for column in columns]
    if is_zero_copy.mean() < _MIN_ZERO_COPY_FRACTION:
        return None

    zero_copy_table = table.select(np.flatnonzero(is_zero_copy).tolist())
    # A batch ends at every chunk boundary of any column, so there may be too many to create.
    batches = list(islice(filter(len, zero_copy_table.to_reader()), m // _MIN_MEAN_CHUNK_ROWS))
    starts = np.cumsum([0, *map(len, batches)])
    if starts[-1] < m:
        return None
    addresses = np.empty((len(batches), n), np.intp)
    addresses[:, is_zero_copy] = [_get_column_addresses(batch, dtype.itemsize) for batch in batches]
    if (addresses[:, is_zero_copy] % dtype.itemsize).any():
        return None

    copy_indices = np.flatnonzero(~is_zero_copy).tolist()
    chunks = [read_numeric_chunks(columns[j], describe_column(names[j])) for j in copy_indices]
    copies = make_contiguous(chunks, dtype)
    for j, copy in zip(copy_indices, copies, strict=True):
        addresses[:, j] = copy.ctypes.data + starts[:-1] * dtype.itemsize
    schema = Schema(n, names, assembly.collapse_precisions([*map(get_precision, dtypes)]))
    return _build_chunks(addresses, starts, dtype, owner=(zero_copy_table, copies)), schema


def _get_column_addresses(batch: pa.RecordBatch, itemsize: int) -> list[int]:
    """Return the address of the first value in each column."""
    # The struct's validity bitmap comes first, then each column's bitmap and its values.
    buffers = batch.to_struct_array().buffers()[2::2]
    exact_size = len(batch) * itemsize  # a buffer of this size has no room for an offset
    return [
        buffer.address
        if buffer.size == exact_size
        else _get_chunk_address(buffer, batch[j], itemsize)
        for j, buffer in enumerate(buffers)
    ]


def _get_chunk_address(buffer: pa.Buffer, chunk: pa.Array, itemsize: int) -> int:
    """Check bounds here, because Arrow's `validate` doubles the time to read a table."""
    if not 0 <= chunk.offset <= buffer.size // itemsize - len(chunk):
        raise InputError("X is a corrupt Arrow table: a chunk has more rows than its buffer holds.")
    return buffer.address + chunk.offset * itemsize


def _build_chunks(
    addresses: Array, starts: Array, dtype: np.dtype, owner: object
) -> ChunkedColumns:
    """`owner` owns the memory at `addresses`, and is kept alive while any view of it exists."""
    base_address = int(addresses.min())
    offsets = (addresses - base_address) // dtype.itemsize
    length = int((offsets + np.diff(starts)[:, None]).max())
    memory = np.frombuffer(pa.foreign_buffer(base_address, length * dtype.itemsize, owner), dtype)
    return ChunkedColumns(memory, offsets - starts[:-1, None], starts)
