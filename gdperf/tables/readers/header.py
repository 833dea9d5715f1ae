from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from statistics import mode
from typing import NamedTuple

from gdperf.errors import InputError
from gdperf.tables.name_matching import to_key
from gdperf.tables.options import TableOptions
from gdperf.tables.readers.cells import Row, is_plain_number

HEAD_ROWS = 100  # the number of rows searched for the header


class Head(NamedTuple):
    names: list[str]
    rows: Sequence[Row]  # the first data rows
    notes: list[str]
    header_line: int  # the header's last line; with no header, the line before the first row


def take_head_rows(rows: Iterable[Row]) -> list[Row]:
    return list(islice((row for row in rows if not row.is_blank), HEAD_ROWS))


def split_head(source: str, all_rows: Iterable[Row], options: TableOptions) -> Head:
    if not (rows := take_head_rows(all_rows)):
        raise InputError(f"{source} is empty")
    if options.header is False:
        names = _number_columns(mode(len(row.cells) for row in rows), options)
        return Head(names, rows, [], rows[0].line - 1)
    index = _find_header(rows, options.expected_names)
    (line, cells), below = rows[index], rows[index + 1 :]
    names = [name.strip() for name in cells]
    if options.header is None and not options.to_predict and _is_data_row(names, below, options):
        hint = f"pass --no-header to number the columns, or --header if line {line} has their names"
        raise InputError(f"{source}: the table begins with numbers, not with names; {hint}")
    notes = [f"skipped {index} non-blank row(s) above the header in line {line}"] if index else []
    if below and set(map(str.strip, below[0].cells)) == {"", "-"}:  # a dash means dimensionless
        notes.append(f"skipped the units in line {below[0].line}")
        return Head(names, below[1:], notes, below[0].line)
    return Head(names, below, notes, line + "".join(cells).count("\n"))


def add_row_name_column(head: Head) -> None:
    """Prepend an unnamed column if each row starts with a name, as in R's `write.table`."""
    width = len(head.names) + 1
    if head.rows and all(len(row.cells) >= width and row.cells[width - 1] for row in head.rows):
        row_names = {row.cells[0] for row in head.rows}
        has_fractions = any(is_plain_number(name, ".") and "." in name for name in row_names)
        if len(row_names) == len(head.rows) and not has_fractions:
            head.names.insert(0, "")
            head.notes.append("the header has no name for the first column, so it is row names")


def _number_columns(width: int, options: TableOptions) -> list[str]:
    """Number from 1. A prediction file without the target keeps the training file's numbers."""
    names = [str(number) for number in range(1, width + 2)]
    if width + 1 == options.training_width and options.target in names:
        names.remove(options.target)
    return names[:width]


def _find_header(rows: Sequence[Row], expected: Collection[str]) -> int:
    """Return the index of the first row that has an expected name and is wider than a title."""
    # A numeric name could match a value in any row of data.
    keys = {to_key(name) for name in expected if not is_plain_number(name, ".")}
    filled = [[cell for cell in row.cells if cell.strip()] for row in rows]
    max_width = max(map(len, filled))
    scores = [(not keys.isdisjoint(map(to_key, row)), 2 * len(row) > max_width) for row in filled]
    return scores.index(max(scores))


def _is_data_row(names: Sequence[str], below: Sequence[Row], options: TableOptions) -> bool:
    """Return whether `names` has a number or a missing value above each numeric column."""

    def is_number(cell: str) -> bool:
        return is_plain_number(cell.strip().replace(",", "."), ".")

    def is_numeric_column(index: int) -> bool:
        cells = [row.cells[index].strip().lower() for row in below if index < len(row.cells)]
        return 2 * sum(map(is_number, cells)) > sum(cell not in na_values for cell in cells)

    na_values = set(options.na_values)
    if not any(map(is_number, names)):
        return False
    cells = {name.lower() for i, name in enumerate(names) if is_numeric_column(i)} - na_values
    return bool(cells) and all(map(is_number, cells))
