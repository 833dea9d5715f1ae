import re
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from gdperf.errors import InputError
from gdperf.tables.column_types.numbers import parse_numbers
from gdperf.tables.options import TableOptions
from gdperf.tables.readers.cells import Cells, Column, is_duration, to_floats

_SUMMARY_LABEL = re.compile(
    r"(?i)((grand |sub-?)?tota+l[set]?|sum(me|ma|a)?|gesamt(summe|ergebnis)?|average|mean|yhteensä"
    r"|razem|celkem|összesen|toplam|итого|всего|[合總总総小][計计]|합계)\b:?"
)
_EDGE_ROWS = 5


def drop_non_data_rows(cells: Cells, options: TableOptions) -> None:
    """Drop a units row and a totals row, with a note. Raise if the table is empty."""
    if not len(cells):
        raise InputError(f"{cells.source} has a header and no rows")
    for reason, find_row in (("units", _find_units_row), ("totals", _find_totals_row)):
        columns = [*map(cells.get_column, range(len(cells.header)))]
        if (row := find_row(columns, options)) is not None:
            location = f"{cells.location_type} {cells.locations[row]}"
            cells.notes.append(f"skipped the {reason} in {location}")
            cells.drop_rows(np.arange(len(cells)) == row, reason)


def is_last_value_sum(values: np.ndarray) -> bool:
    """Allow rtol=1e-4, since a spreadsheet sums the values before it rounds them."""
    return bool(values[-1] and np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-4, atol=0))


def _parse_rows(column: Column, rows: slice, options: TableOptions) -> np.ndarray:
    if not column.is_usable or is_duration(column.cells.type):
        return np.full(len(column.locations[rows]), np.nan)
    return to_floats(parse_numbers(replace(column, cells=column.cells[rows]), options))


def _find_units_row(columns: list[Column], options: TableOptions) -> int | None:
    """Return 0 if the first row has no number, and only words or dashes above numbers."""
    words = []  # the first cell of each numeric column
    for column in columns:
        is_number = ~np.isnan(_parse_rows(column, slice(_EDGE_ROWS), options))
        word = (column.cells[0].as_py() or "").strip().lower() if column.is_text else ""
        word = "" if word in options.na_values else word
        # A digit that is not an exponent, or a label that recurs, belongs to a row of data.
        is_data = word and (re.search(r"(?<![a-z^])\d", word) or _is_repeated(column, 0))
        if is_data or is_number[0] or len(is_number) < 2:
            return None
        words += [word] if is_number[1:].all() else []
    # A single word may be an invalid cell in a data row, unless it is in brackets.
    return 0 if any(words) and (len(words) > 1 or words[0][0] in "([") else None


def _find_totals_row(columns: list[Column], options: TableOptions) -> int | None:
    """Return the last row with numbers, if it has a summary label and sums the rows above."""
    is_nan = np.isnan([_parse_rows(c, slice(-_EDGE_ROWS, None), options) for c in columns])
    row = len(columns[0].cells) - 1 - int(is_nan.all(axis=0)[::-1].argmin())
    for column in columns:
        label = (column.cells[row].as_py() or "").strip() if column.is_text else ""
        if row > 1 and _SUMMARY_LABEL.match(label) and not _is_repeated(column, row):
            numbers = (_parse_rows(other, slice(row + 1), options) for other in columns)
            sums = [is_last_value_sum(values) for values in numbers if abs(values[-1]) > 0]
            is_exact = _SUMMARY_LABEL.fullmatch(label)  # a prefix also matches "Total Recall"
            if any(sums) and (is_exact or all(sums)):
                return row
            if is_exact and not is_nan.all():
                hint = options.format_skip_hint(column.locations[row])
                raise column.make_error(row, f"may be a summary; {hint}; if it is data, move it up")
    return None


def _is_repeated(column: Column, row: int) -> bool:
    return pc.sum(pc.equal(column.cells, column.cells[row])).as_py() > 1
