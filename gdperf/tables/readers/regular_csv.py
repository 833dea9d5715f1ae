"""The Polars fast path, for the usual CSV file: one row per line, all of equal width."""

import csv
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TextIO

import numpy as np
import polars as pl
import pyarrow as pa

from gdperf.inputs.origins import MIN_ORIGIN
from gdperf.tables.name_matching import to_key
from gdperf.tables.options import TableOptions
from gdperf.tables.readers.cells import Cells, count_skipped_lines, is_plain_number
from gdperf.tables.readers.header import Head

# Polars' default chunks are short, which slows each later pass. Merging them is almost free
# during the read, and costs a third of the read time afterwards.
_BATCH_ROWS = 65_536


def read_regular_csv(
    path: Path, file: TextIO, head: Head, is_quoted: bool, options: TableOptions
) -> Cells | None:
    """Return the cells of `path`, which is open as `file`, or None if it is not regular."""
    source: Path | bytes = path.absolute()  # absolute, so that it cannot be taken for a URI
    if file.encoding != "utf-8-sig" or file.newlines not in ("\n", "\r\n"):
        file.seek(0)
        source = file.read().encode("utf-8")
    width = len(head.names)
    try:
        frame = _parse_frame(source, head, is_quoted, options)
        frame, extra = frame[:, :width], frame[:, width:]
        texts = [column for column in frame if column.dtype == pl.String]
        has_extra_cells = any(column.null_count() < len(frame) for column in extra)
        if has_extra_cells or any(text.str.contains(r'\r|^ +"').any() for text in texts):
            return None
        lines = head.rows[0].line + np.arange(len(frame))
        is_skipped = np.isin(lines, options.skip_lines)
        # Polars pads a short or blank row with nulls, so rows that end in one are parsed again.
        last = frame[:, -1]
        last = last.str.strip_chars().replace("", None) if last.dtype == pl.String else last
        if (ends_in_null := last.is_null().to_numpy() & ~is_skipped).any():
            widths = _count_cells(source, lines[ends_in_null], options)
            if widths[widths < width].any():
                return None
            is_skipped[ends_in_null] = widths == 0
    except OSError, csv.Error, pl.exceptions.PolarsError:  # Polars misdetects `x^...` as zlib
        return None
    if is_skipped.any():
        frame = frame.filter(~is_skipped)
    columns = [
        column.cast(pa.string()).fill_null("") if pa.types.is_large_string(column.type) else column
        for column in frame.to_arrow(compat_level=pl.CompatLevel.oldest()).columns
    ]
    skipped_lines = [*range(head.header_line + 1, lines[0]), *lines[is_skipped]]
    skipped = count_skipped_lines(skipped_lines, options)
    return Cells(str(path), head.names, columns, lines[~is_skipped], skipped=skipped)


def _parse_frame(
    source: Path | bytes, head: Head, is_quoted: bool, options: TableOptions
) -> pl.DataFrame:
    """Return one row for each line, by the fastest scan that succeeds, or raise `csv.Error`."""
    width = max(len(head.names), len(head.rows[0].cells))
    numeric = [str(i) for i in range(len(head.names)) if _is_numeric_column(head, i, options)]
    texts = dict.fromkeys(map(str, range(width)), pl.String)
    scan = partial(pl.scan_csv, source, glob=False, has_header=False, schema=texts)
    scan = partial(scan, skip_lines=head.rows[0].line - 1, separator=options.separator)
    queries = [scan()]
    if numeric:
        queries.insert(0, queries[0].with_columns(_cast_to_floats(pl.col(numeric), options)))
    # Parsing is faster without quoting, and a later quote in a numeric column fails the parse.
    quote = '"' if is_quoted or len(numeric) < width else None
    # If the file ends inside a quoted number, Polars drops a digit or panics.
    is_unsafe = quote and _count_character(source, quote) % 2
    # With a decimal comma, Polars would still parse the point in 1.234 as a decimal mark.
    if numeric and not is_unsafe and not (options.decimal == "," and _count_character(source, ".")):
        typed = scan(
            schema=texts | dict.fromkeys(numeric, pl.Float64),
            null_values=dict.fromkeys(numeric, "NA"),  # each further marker slows the scan
            decimal_comma=options.decimal == ",",
            quote_char=quote,
        )
        queries.insert(0, typed)
    line_count = scan(quote_char=None).select(pl.len()).collect().item()
    for query in queries:
        with suppress(pl.exceptions.PolarsError):
            batches = [batch.rechunk() for batch in query.collect_batches(chunk_size=_BATCH_ROWS)]
            # A panic in a background thread ends the batches early, with no exception.
            if sum(map(len, batches)) == line_count >= len(head.rows):
                return pl.concat(batches, rechunk=False)
            break
    raise csv.Error


def _cast_to_floats(cells: pl.Expr, options: TableOptions) -> pl.Expr:
    """Build an expression that raises for a cell that is neither missing nor a plain number."""
    missing = [case(na) for na in options.na_values for case in (str.lower, str.upper, str.title)]
    cells = pl.when(~cells.is_in(missing)).then(cells.str.strip_chars(" "))
    if options.decimal == ",":  # a point may mark thousands, so it must fail the cast
        cells = cells.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
    return cells.cast(pl.Float64)


def _count_character(source: Path | bytes, character: str) -> int:
    counts = pl.col("line").str.count_matches(character, literal=True)
    return pl.scan_lines(source, glob=False).select(counts.sum()).collect().item()


def _count_cells(source: Path | bytes, lines: np.ndarray, options: TableOptions) -> np.ndarray:
    numbered = pl.scan_lines(source, glob=False, row_index_name="number", row_index_offset=1)
    text = numbered.filter(pl.col("number").is_in(lines.tolist())).collect()["line"]
    rows = csv.reader(text, delimiter=options.separator or ",", skipinitialspace=True)
    return np.array([len(cells) if any(map(str.strip, cells)) else 0 for cells in rows])


def _is_numeric_column(head: Head, index: int, options: TableOptions) -> bool:
    cells = {row.cells[index].strip().lower() for row in head.rows if index < len(row.cells)}
    is_text = to_key(head.names[index]) in options.text_keys
    cells = set() if is_text else cells - {*options.na_values}
    if any(cell.removeprefix("-").isdecimal() and abs(float(cell)) >= MIN_ORIGIN for cell in cells):
        return False  # read as text, which keeps every digit
    return bool(cells) and all(is_plain_number(cell, options.decimal) for cell in cells)
