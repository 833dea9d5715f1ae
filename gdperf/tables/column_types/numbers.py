import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from gdperf.errors import InputError
from gdperf.tables.options import TableOptions
from gdperf.tables.readers.cells import EXPONENT, Cells, Column, has_large_values

# Any character past ASCII counts as a letter: \pL takes 10 ms to compile, for every column.
_LETTER = r"A-Za-z\x{A1}-\x{10FFFF}"
_UNIT = rf"[{_LETTER}$%][{_LETTER}$/23. ]{{0,23}}"
_CURRENCY = r"[A-Z]{0,2}\p{Sc}|(?:USD|EUR|GBP|JPY|CNY|CHF) "
_REWRITES = (
    ("[−–]", "-"),
    (r"""^(?:'|=")([^"]+)"?$""", r"\1"),  # escapes that stop a spreadsheet from reformatting
    (rf"^({_CURRENCY}) *-$|^- *({_CURRENCY})$", r"\1\2 0"),  # the accounting format's zero
    (rf"^({_CURRENCY})? *\((.+)\) *({_CURRENCY})?$", r"-\1\2\3"),  # and its negatives
    (r"^([^-]*\d)-$", r"-\1"),
    (rf"^([-+]?) *({_CURRENCY}) *(.+)$", r"\1\3 \2"),
)
# NFKC would turn the superscript in 10² or the fraction in 1½ into further digits.
_NON_DECIMAL_DIGIT = r"^(.*[\d０-９]|\W*)\p{No}"
# These are unambiguous: 1,234.5, 1,234,567, and the accounting format's padded "$1,234 ".
_DECIMAL_POINT_EVIDENCE = (
    r"^\D{0,6}\d{1,3}(,\d\d)*([, '’]\d{3})+(\.\d+|,\d{3})\D*$|^\W*[$£]\W*[\d,]+,\d{3}[ )]$"
)
_QUALIFIED = r"^[<>=~≈≤≥]+ ?-?\d|^\D{1,12}\d+[.,]\d+$"  # <5, about 1.5
_DISTINCT_THRESHOLD = 10


def infer_decimal_mark(cells: Cells, options: TableOptions) -> TableOptions:
    """Return `options` with the decimal point, if none was given and a cell proves it."""
    texts = (column for column in cells.columns if pa.types.is_string(column.type))
    matches = (pc.any(pc.match_substring_regex(t, _DECIMAL_POINT_EVIDENCE)).as_py() for t in texts)
    return replace(options, decimal=".") if not options.decimal and any(matches) else options


def _build_pattern(decimal: str | None) -> str:
    """Allow thousands separators only if `decimal` is known, since 1,234 is ambiguous."""
    point = re.escape(decimal or ".")
    group = f"[{',' if decimal == '.' else '.'} '’]"
    integer = rf"[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}}|\d+" if decimal else r"\d+"
    return rf"(?:{integer})(?:{point}\d*)?|{point}\d+"


def _split_unit(text: pa.ChunkedArray, *marks: str | None) -> tuple[pa.ChunkedArray, ...]:
    """Return each cell's number and unit as text, both null if it is not a number."""
    text = pc.replace_substring_regex(text, _NON_DECIMAL_DIGIT, "?")
    text = pc.utf8_normalize(pa.chunked_array([text.combine_chunks()]), "NFKC")
    for pattern, replacement in _REWRITES:
        text = pc.replace_substring_regex(text, pattern, replacement)
    digits = "|".join(map(_build_pattern, marks))
    cell = rf"^(?P<number>[-+]?(?:{digits}){EXPONENT}) ?(?P<unit>{_UNIT})?$"
    parts = pc.extract_regex(text, cell)
    return pc.struct_field(parts, "number"), pc.utf8_trim_whitespace(pc.struct_field(parts, "unit"))


def parse_numbers(
    column: Column, options: TableOptions, unit: str | None = None
) -> pa.ChunkedArray:
    """Return float64, with null where a cell is not a number or its unit is not `unit`."""
    if not column.is_text:
        return column.cells.cast(pa.float64())
    if options.decimal != "," and not unit:  # fast paths: without, then with missing values
        if not options.missing:
            with suppress(pa.ArrowInvalid):
                return column.cells.cast(pa.float64())
        with suppress(pa.ArrowInvalid):
            return column.get_text(options.na_values).cast(pa.float64())
    numbers, units = _split_unit(column.get_text(options.na_values), options.decimal)
    if unit is not None:
        numbers = pc.if_else(pc.equal(units, unit), numbers, None)
    point = options.decimal or "."
    digits = pc.replace_substring_regex(numbers, rf"[^-+\deE{point}]", "")
    return pc.replace_substring(digits, ",", ".").cast(pa.float64())


def _restore_integers(column: Column, values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the parsed `values` as 64-bit integers, if they are large and written as integers."""
    if column.is_text and has_large_values(values):
        text = pc.if_else(values.is_valid(), column.get_text(), None)
        for dtype in pa.int64(), pa.uint64():
            with suppress(pa.ArrowInvalid):
                return text.cast(dtype)
    return values


@dataclass(frozen=True)
class NumberType:
    unit: str = ""  # shared by all cells

    def __str__(self) -> str:
        return f"numbers in {self.unit}" if self.unit else "numbers"

    @classmethod
    def from_sample(cls, sample: pa.ChunkedArray) -> NumberType | None:
        numbers, units = (part.drop_null().to_pylist() for part in _split_unit(sample, ".", ","))
        common = Counter(units).most_common(3)
        unitless = sum(not any(map(str.isalpha, unit)) for unit in units)
        # 1Story and 2Story are labels; many distinct values such as 61 kg and 74 lb are numbers.
        limit = min(_DISTINCT_THRESHOLD, len(sample) / 2)
        has_units = len(set(numbers)) > limit and 2 * sum(n for _, n in common) > len(sample)
        if 2 * unitless >= len(sample) or has_units or (common and common[0][1] == len(sample)):
            return cls(common[0][0])

        # One word may fill most cells while most distinct values are still numbers.
        distinct = sample.unique()
        plain = {number for number, unit in zip(numbers, units, strict=True) if not unit}
        count = len(plain) + pc.sum(pc.match_substring_regex(distinct, _QUALIFIED)).as_py()
        return cls() if count > max(limit, len(distinct) / 2) else None

    def parse_cells(self, column: Column, options: TableOptions) -> pa.ChunkedArray:
        """Return the values, with null for a missing one. Raise for any other non-numeric cell."""
        if column.is_text and "-" not in options.missing:
            # Excel's accounting format writes 0 as a dash, and a space for each omitted digit.
            padded = column.cells.filter(pc.ends_with(column.cells, "  ")).unique().to_pylist()
            if set(map(str.strip, padded)) - {""} == {"-"}:  # not fixed-width text
                zeros = pc.replace_substring_regex(column.cells, "^ *-  +$", f"0 {self.unit}")
                column = replace(column, cells=zeros)
        values = parse_numbers(column, options, self.unit)
        if column.is_text and values.null_count:
            is_invalid = pc.and_(values.is_null(), column.get_text(options.na_values).is_valid())
            if (row := pc.index(is_invalid, True).as_py()) >= 0:
                raise self._build_error(column, row, options)
        if options.missing:  # -999 also matches -999.0, and is rounded as the column's values were
            swap = str.maketrans(",.", ".?") if options.decimal == "," else {}
            codes = pl.Series([code.translate(swap) for code in options.missing])
            stored_type = pa.float64() if column.is_text else column.cells.type
            rounded = codes.cast(float, strict=False).to_arrow().cast(stored_type).cast(values.type)
            values = pc.if_else(pc.is_in(values, rounded), None, values)
        if np.isfinite(pc.sum(values, min_count=0).as_py()):
            return _restore_integers(column, values)
        if (row := pc.index(pc.is_inf(values), True).as_py()) >= 0:
            raise column.make_error(row, "is infinite; correct it, or empty it to mark it missing")
        return _restore_integers(column, pc.if_else(pc.is_nan(values), None, values))

    def _build_error(self, column: Column, row: int, options: TableOptions) -> InputError:
        cell = column.get_text()[row : row + 1]
        if (unit := _split_unit(cell, options.decimal)[1][0].as_py()) is not None:
            actual = f"the unit {unit!r}" if unit else "no unit"
            return column.make_error(row, f"has {actual} where the column is {self}", options)
        marks = [mark for mark in ".," if _split_unit(cell, mark)[0][0].is_valid]
        flags = " or ".join(f"{options.flag_prefix}decimal {mark}" for mark in marks)
        if marks and not options.decimal:
            return column.make_error(row, f"needs the decimal mark to be known; pass {flags}")
        context = f" with the decimal mark {options.decimal!r}" if options.decimal else ""
        hint = f"; {flags} reads it" if marks else ""
        return column.make_error(row, f"is not a number{context}{hint}", options)
