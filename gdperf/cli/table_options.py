"""The options for reading a table, shared by `fit` and `compare`."""

import argparse
import csv
from dataclasses import fields
from functools import partial
from typing import Any

from gdperf.errors import InputError
from gdperf.tables.options import TableOptions

_FIRST_YEARS = range(1901, 2001)  # from 1901 to 2099, every fourth year is a leap year


def add_table_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("columns").add_argument
    add("--target", metavar="COLUMN", help="the column to predict")
    add("--id", metavar="COLUMN", help="the column that identifies each row; not a feature")
    for flag, help_text in (
        ("--features", "use only these columns (default: all that can be used)"),
        ("--exclude", "exclude these columns"),
        ("--categories", "read these columns as categories, with verbatim labels"),
    ):
        add(flag, type=_parse_names, action="extend", metavar="A,B", help=help_text)

    add = parser.add_argument_group("file format").add_argument
    add("--encoding", help="such as cp1252, big5 or utf-16 (default: utf-8)")
    add("--separator", type=parse_separator, help="a character, 'tab' or 'space' (default: detect)")
    add(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether a row names the columns; with none they are named 1, 2, ...",
    )
    add(
        "--decimal",
        choices=(".", ","),
        metavar="MARK",
        help="the decimal mark, . or , (the other is then the thousands separator)",
    )
    add("--date-format", metavar="FORMAT", help="the strptime format, such as %%d/%%m/%%Y")
    add("--first-year", type=_parse_first_year, metavar="YEAR", help="earliest two-digit year")
    add("--missing", action="append", metavar="TEXT", help="an additional missing-value marker")
    add("--sheet", metavar="NAME", help="the workbook's sheet (default: the one with the target)")
    add_lines = partial(add, type=parse_line_numbers, action="extend", metavar="N,M")
    add_lines("--skip-lines", help="lines to ignore")


def build_table_options(arguments: argparse.Namespace) -> TableOptions:
    if not arguments.target:
        raise InputError("name the column to predict with --target COLUMN")
    values: dict[str, Any] = {}
    for field in fields(TableOptions):
        if (value := getattr(arguments, field.name, None)) is not None:
            values[field.name] = tuple(value) if isinstance(value, list) else value
    return TableOptions(**values)


def parse_line_numbers(text: str) -> list[int]:
    numbers = [int(number) for number in text.split(",")]
    if min(numbers) < 1:
        raise argparse.ArgumentTypeError(f"line numbers start at 1, got {min(numbers)}")
    return numbers


def _parse_first_year(text: str) -> int:
    if not (text.isdecimal() and int(text) in _FIRST_YEARS):
        limits = f"{_FIRST_YEARS[0]} to {_FIRST_YEARS[-1]}"
        raise argparse.ArgumentTypeError(f"expected a year from {limits}, got {text!r}")
    return int(text)


def _parse_names(text: str) -> list[str]:
    """Parse `text` as a CSV row, so that a name with a comma can be double-quoted."""
    names = next(csv.reader([text], skipinitialspace=True))
    return [name.strip() for name in names if name.strip()]


def parse_separator(text: str) -> str:
    separator = {"tab": "\t", r"\t": "\t", "space": " "}.get(text, text)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
        expected = "'tab', 'space' or one ASCII character other than a quote or a line break"
        raise argparse.ArgumentTypeError(f"expected {expected}, got {text!r}")
    return separator
