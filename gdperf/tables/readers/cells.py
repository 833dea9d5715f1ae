import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import batched
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdperf import memory
from gdperf.errors import InputError, TooLargeError
from gdperf.inputs.arrow import read_numeric_chunks
from gdperf.inputs.origins import MIN_ORIGIN
from gdperf.tables.name_matching import NameIndex
from gdperf.tables.options import MAX_QUOTED_LENGTH, TableOptions

UNCOMPUTED = "=?"  # the placeholder for a formula that has no stored value
_BATCH_CELLS = 200_000
_DIRECTORY_HINT = "save it as a directory of Parquet files, which `gdperf fit` reads in parts"
_TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}

EXPONENT = r"(?:[eE][-+]?\d+)?"


def is_duration(dtype: pa.DataType) -> bool:
    return pa.types.is_duration(dtype) or pa.types.is_time(dtype)


def convert_to_seconds(values: pa.ChunkedArray) -> pa.ChunkedArray:
    ticks = values.cast(f"int{values.type.bit_width}").cast(pa.float64(), safe=False)
    return pc.divide(ticks, _TICKS_PER_SECOND[values.type.unit])


def to_float_type(dtype: pa.DataType) -> pa.DataType:
    """Keep float types, since the solver infers a column's precision from its type."""
    return dtype if pa.types.is_floating(dtype) else pa.float64()


def has_large_values(values: pa.Array | pa.ChunkedArray) -> bool:
    """Return whether integers of this magnitude must not be fitted as float64."""
    return any(abs(bound.as_py() or 0) >= MIN_ORIGIN for bound in pc.min_max(values).values())


def to_floats(values: pa.ChunkedArray) -> np.ndarray:
    """Return a copy with NaN for null. Arrow's `to_numpy` would import pandas, which is slow."""
    return np.concatenate(read_numeric_chunks(values, "a column"))


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        return not any(map(str.strip, self.cells))


@dataclass(frozen=True)
class Column:
    """One column's cells: text, or floats or durations if the reader parsed every cell exactly."""

    name: str
    cells: pa.ChunkedArray
    source: str
    locations: np.ndarray
    location_type: str
    notes: list[str]  # shared with the table

    @property
    def is_text(self) -> bool:
        return pa.types.is_string(self.cells.type)

    @property
    def is_usable(self) -> bool:
        """False for Parquet-only types, such as lists and binary data."""
        dtype = self.cells.type
        return self.is_text or pa.types.is_floating(dtype) or is_duration(dtype)

    def get_text(self, na_values: Sequence[str] = ()) -> pa.ChunkedArray:
        """Return the trimmed cells, with null for those in `na_values`."""
        text = pc.utf8_trim_whitespace(self.cells.cast(pa.string()))
        is_missing = pc.is_in(pc.utf8_lower(text), pa.array(na_values, pa.string()))
        return pc.if_else(is_missing, None, text)

    def make_error(self, row: int, problem: str, options: TableOptions | None = None) -> InputError:
        """With `options`, the message also lists the options that resolve the error."""
        cell = str(self.cells[row].as_py()).strip()
        if options:
            problem += f"; {options.format_hints(self.name, self.locations[row], cell)}"
        return InputError(f"{self._locate_cell(row)}: {cell[:MAX_QUOTED_LENGTH]!r} {problem}")

    def require_stored_values(self) -> None:
        if self.is_text and (row := pc.index(self.cells, UNCOMPUTED).as_py()) >= 0:
            hint = "open the workbook in a spreadsheet program and save it, which computes it"
            raise InputError(f"{self._locate_cell(row)}: the formula has no stored value; {hint}")

    def _locate_cell(self, row: int) -> str:
        return f"{self.source}, {self.location_type} {self.locations[row]}, column {self.name!r}"


@dataclass
class Cells:
    """A table before type inference, with the location of each row in the file."""

    source: str
    header: list[str]
    columns: list[pa.ChunkedArray]
    locations: np.ndarray
    location_type: str = "line"
    notes: list[str] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # row counts, by reason

    def __len__(self) -> int:
        return len(self.locations)

    @cached_property
    def names(self) -> NameIndex:
        return NameIndex(self.header, self.source)

    def get_column(self, index: int) -> Column:
        name, cells = self.header[index], self.columns[index]
        return Column(name, cells, self.source, self.locations, self.location_type, self.notes)

    def find_column(self, name: str) -> Column:
        return self.get_column(self.names.get_index(name))

    def drop_rows(self, mask: np.ndarray, reason: str) -> None:
        """Drop and count the rows in `mask`, one column at a time to avoid a full copy."""
        if mask.any():
            self.skipped[reason] += int(mask.sum())
            kept = pa.array(~mask)
            self.locations = self.locations[~mask]
            for index, column in enumerate(self.columns):
                self.columns[index] = column.filter(kept)


def require_memory(subject: str, cell_count: int, hint: str = _DIRECTORY_HINT) -> None:
    if not memory.fits_in_memory(needed := 8.0 * cell_count):
        size, free = map(memory.format_bytes, (needed, memory.get_free_bytes()))
        raise TooLargeError(f"{subject} needs about {size}, and {free} is free; {hint}")


def count_skipped_lines(lines: Iterable[int], options: TableOptions) -> Counter[str]:
    requested, flag = set(options.skip_lines), f"{options.flag_prefix}skip-lines"
    return Counter(flag if line in requested else "blank" for line in lines)


def build_cells(
    source: str, header: list[str], rows: Iterable[Row], options: TableOptions
) -> Cells:
    """Transpose `rows` in batches, since Python strings take ten times the memory."""
    chunks: list[list[pa.Array]] = [[] for _ in header]
    width, lines, blank_lines = len(header), [], []
    for batch in batched(rows, 1 + _BATCH_CELLS // width, strict=False):
        records = []
        for row in batch:
            if row.is_blank:
                blank_lines.append(row.line)
            elif len(row.cells) < width or any(map(str.strip, row.cells[width:])):
                problem = f"line {row.line} has {len(row.cells)} cells where the header has {width}"
                hint = f"{options.flag_prefix}separator, or {options.format_skip_hint(row.line)}"
                raise InputError(f"{source}, {problem}; correct it, set {hint}")
            else:
                lines.append(row.line)
                records.append(row.cells)
        for column, cells in zip(chunks, zip(*records, strict=False), strict=False):
            column.append(pa.array(cells, pa.string()))
    columns = [pa.chunked_array(column, pa.string()) for column in chunks]
    skipped = count_skipped_lines(blank_lines, options)
    return Cells(source, header, columns, np.array(lines, int), skipped=skipped)


def is_plain_number(text: str, decimal: str | None) -> bool:
    point = re.escape(decimal or ".")
    return bool(re.fullmatch(rf"[-+]?(\d+{point}?\d*|{point}\d+){EXPONENT}", text, re.ASCII))


def check_decimal_mark(source: str, rows: Sequence[Row], options: TableOptions) -> None:
    """Raise if every point in `rows` could be a thousands separator, as in 208.500."""
    cells = ((row.line, cell.strip()) for row in rows for cell in row.cells)
    matches = [(n, cell) for n, cell in cells if re.fullmatch(r"\W*\d*\.\d+ ?\D{0,12}", cell)]
    if matches and all(re.fullmatch(r"[^\w.]*[1-9]\d{0,2}\.\d{3}\D*", c) for _, c in matches):
        (line, cell), flag = matches[0], f"{options.flag_prefix}decimal"
        problem = f"the point in {cell!r} may be a decimal mark or a thousands separator"
        raise InputError(f"{source}, line {line}: {problem}; pass {flag} . or {flag} ,")
