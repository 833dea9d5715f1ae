"""CSV and TSV layout detection, and the row-by-row reader for irregular files."""

import codecs
import csv
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice, takewhile
from pathlib import Path
from typing import TextIO

from gdperf.errors import InputError
from gdperf.tables.name_matching import NameIndex
from gdperf.tables.options import TableOptions
from gdperf.tables.readers.cells import Cells, Row, build_cells, check_decimal_mark, require_memory
from gdperf.tables.readers.header import HEAD_ROWS, add_row_name_column, split_head
from gdperf.tables.readers.regular_csv import read_regular_csv

# The comma is last so that it loses ties: it also occurs inside names and numbers.
_SEPARATORS = "\t;|,"
_MAX_CELL_LENGTH = 10_000_000
# A first word that ends in a separator is a cell, as in `#,name` or `#N/A,5`.
_COMMENT_OR_BLANK = re.compile(rf"\s*$|#(?!\S*[{_SEPARATORS}])")


def read_delimited(path: Path, options: TableOptions) -> Cells:
    csv.field_size_limit(_MAX_CELL_LENGTH)
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    flag = f"{options.flag_prefix}encoding"
    try:
        "a".encode(options.encoding)
    except LookupError:
        raise InputError(f"{flag} {options.encoding!r} is not a text encoding") from None
    encoding = "utf-8-sig" if codecs.lookup(options.encoding).name == "utf-8" else options.encoding
    try:
        with opener(path, "rt", encoding=encoding) as file:
            return _read_file(path, file, options)
    except UnicodeError:
        hint = f"set {flag}, such as cp1252, big5, gbk, shift_jis or utf-16"
        raise InputError(f"{path} is not {options.encoding} text; {hint}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read as gzip: {error}") from None


def _read_file(path: Path, file: TextIO, options: TableOptions) -> Cells:
    source, comment_lines = str(path), _find_comment_lines(file, options)
    skipped = {*comment_lines, *options.skip_lines}
    sample = _sample_lines(file, skipped)
    if "\0" in "".join(sample[:1]):
        raise UnicodeError
    separator = options.separator or _find_separator(sample, options.expected_names)
    options = replace(options, separator=separator, skip_lines=tuple(skipped))

    head = split_head(source, _read_rows(source, file, options), options)
    if separator == " " and head.names[0] == "#":  # numpy.savetxt writes its header as a comment
        del head.names[0]
    while not head.names[-1]:
        head.names.pop()
    # With commas or semicolons, an extra unquoted cell may be a separator inside a value.
    if separator.isspace() or sample[-1].startswith('"'):
        add_row_name_column(head)
    if separator == ";" and not options.decimal:
        check_decimal_mark(source, head.rows, options)

    estimated_rows = path.stat().st_size * len(sample) // sum(map(len, sample))
    require_memory(source, estimated_rows * len(head.names))

    cells = None
    # Polars cannot split on runs of spaces, and reads a quote after a space as part of the value.
    if head.rows and separator != " " and not any(f'{separator} "' in line for line in sample):
        is_quoted = any('"' in line for line in sample[-len(head.rows) :])
        cells = read_regular_csv(path, file, head, is_quoted, options)
    if cells is None:
        rows = _read_rows(source, file, options, head.header_line + 1)
        cells = build_cells(source, head.names, rows, options)
    if comment_lines:
        cells.notes.append(f"skipped the comments that end at line {comment_lines[-1]}")
    cells.notes += head.notes
    return cells


def _sample_lines(file: TextIO, skipped: Collection[int]) -> list[str]:
    file.seek(0)
    lines = (line for number, line in enumerate(file, 1) if number not in skipped)
    return list(islice(filter(str.strip, lines), HEAD_ROWS))


def _find_comment_lines(file: TextIO, options: TableOptions) -> list[int]:
    """Return the line numbers of the leading `#` lines, except one that is the only header."""

    def has_expected_name(line: str) -> bool:
        cells = [*re.split(f"[{_SEPARATORS}]", line), *line.split()]
        names = NameIndex((cell.strip().strip('"') for cell in cells), "")
        return options.header is not False and any(name in names for name in options.expected_names)

    leading = takewhile(_COMMENT_OR_BLANK.match, file)
    comments = {number: line for number, line in enumerate(leading, 1) if line.strip()}
    headers = [number for number, line in comments.items() if has_expected_name(line)]
    if headers and not any(map(has_expected_name, _sample_lines(file, comments))):
        del comments[headers[-1]]
    return list(comments)


def _find_separator(lines: Sequence[str], expected: Collection[str]) -> str:
    """Return the best-scoring separator. Try a space if none fits, unless there is one column."""
    best = max(_SEPARATORS, key=lambda separator: _score_separator(lines, separator))
    whole_lines = NameIndex((line.strip().strip('"') for line in lines), "")
    has_row_names = lines and re.match(r'"[^"]*" \S', lines[-1])
    is_one_column = not has_row_names and any(name in whole_lines for name in expected)
    if 2 * _score_separator(lines, best) >= len(lines) or is_one_column:
        return best
    return max((best, " "), key=lambda separator: _score_separator(lines, separator))


def _score_separator(lines: Sequence[str], separator: str) -> int:
    """Return how many rows `separator` splits into the same number of cells."""
    widths = Counter(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
    return max((count for width, count in widths.items() if width > 1), default=0)


def _read_rows(source: str, file: TextIO, options: TableOptions, start: int = 1) -> Iterator[Row]:
    """Yield the rows from line `start`. Parse strictly, or an open quote consumes the rest."""
    separator, skipped, line = options.separator or ",", set(options.skip_lines), start
    file.seek(0)
    space_after_quote = re.compile(rf'" +(?={re.escape(separator)}|$)')
    lines = (space_after_quote.sub('"', text) for text in islice(file, start - 1, None))
    if separator == " ":  # R escapes a quote with a backslash
        lines = (text.replace("\t", " ").replace('\\"', '""') for text in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if start + reader.line_num > line + 1 and _has_ditto_marks(cells, separator):
                raise csv.Error
            yield Row(line, [] if line in skipped else cells)
            line = start + reader.line_num
    except csv.Error:
        if line not in skipped:
            hint = f"correct it, or {options.format_skip_hint(line)}"
            raise InputError(f"{source}, line {line}: a quote is unmatched; {hint}") from None
        yield Row(line, [])
        yield from _read_rows(source, file, options, line + 1)


def _has_ditto_marks(cells: list[str], separator: str) -> bool:
    """Two lone quotes in one column parse as a cell that contains the rows between them."""
    candidates = (cell for cell in cells if cell.startswith((separator, "\n")))
    return any(cell.count(separator) == (len(cells) - 1) * cell.count("\n") for cell in candidates)
