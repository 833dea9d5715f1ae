import calendar
import re
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pandas as pd

from gdperf.errors import InputError
from gdperf.tables.options import TableOptions
from gdperf.tables.readers.cells import Column

_ISO = "ISO8601"
_CENTURY_DAYS = 36_525  # from any date in 1901 to 2000, to the same date 100 years later
_CENTURY_STARTS = (-365, -18_628)  # 1969 (strptime's pivot) and 1919: no 50 years contain both
_ORDERS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d", "%Y %m", "%m %Y")
_NAMED_MONTHS = ("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%b %d %Y", "%b %Y", "%b-%Y")
_FORMATS = (
    *(order.replace(" ", mark) for order in _ORDERS for mark in "/-."),
    *(fmt.replace("%b", month) for fmt in _NAMED_MONTHS for month in ("%b", "%B")),
    "%Y年%m月%d日",
)
_TIME_FORMATS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_MONTH = rf"({'|'.join([*calendar.month_name[1:], *calendar.month_abbr[1:], 'sept'])})\.?"
_DATE_PATTERN = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3(\d\d){1,2}"
    rf"|(\w+, )?(\d\d?\w{{0,2}}[ -]{_MONTH}|{_MONTH}( \d\d?\w{{0,2}})?),?[ -](\d\d){{1,2}}"
    r"|\d\d?\.? (de )?[^\W\d]+\.? (de )?(19|20)\d\d"  # the month in another language
    r"|\d+年\d\d?月(\d\d?日)?)([ T,]+\d\d?:\d\d.*)?"
    r"|\d{8}T\d{4}(\d\d(\.\d+)?)?(Z|[-+][\d:]+)?"  # ISO 8601 with no separators
    r"|(19|20)\d\d[-/](0[1-9]|1[0-2])|(0?[1-9]|1[0-2])/(19|20)\d\d",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class DateType:
    format: str = _ISO  # of the date part, as inferred from the training file
    midpoint: float | None = None  # of the training dates, in days

    def __str__(self) -> str:
        return "dates, as days since 1970-01-01"

    @classmethod
    def from_sample(
        cls, sample: pa.ChunkedArray, column: Column, options: TableOptions
    ) -> DateType | None:
        is_date = np.array([bool(_DATE_PATTERN.fullmatch(cell)) for cell in sample.to_pylist()])
        if options.date_format:
            is_date |= ~np.isnan(_to_days(sample, options.date_format))
        if is_date.mean() <= 0.5:
            return None
        fmt, days = cls()._parse_dates(column, options)
        return cls(fmt, (pc.min(days).as_py() + pc.max(days).as_py()) / 2)

    def parse_cells(self, column: Column, options: TableOptions) -> pa.ChunkedArray:
        return self._parse_dates(column, options)[1]

    def _parse_dates(self, column: Column, options: TableOptions) -> tuple[str, pa.ChunkedArray]:
        """Return the only format that parses every cell, and the parsed days."""
        text = column.get_text(options.na_values)
        distinct = text.drop_null().unique()
        parsed: dict[str, np.ndarray] = {}
        for fmt in (options.date_format or _ISO, self.format):
            parsed[fmt] = _to_days(distinct, fmt)
            if not np.isnan(parsed[fmt]).any():
                parsed = {fmt: parsed[fmt]}
                break
        else:
            probe = distinct[:3]
            formats = (fmt for fmt in (_ISO, *_FORMATS) if not np.isnan(_to_days(probe, fmt)).all())
            parsed |= {fmt: _to_days(distinct, fmt) for fmt in formats}

        def find_row(mask: np.ndarray) -> int:
            return pc.index(text, distinct[mask.argmax()]).as_py()

        best = min(parsed, key=lambda fmt: np.isnan(parsed[fmt]).sum())
        days, flag = parsed[best], f"{options.flag_prefix}date-format"
        if np.isnan(days).any():
            problem = f"cannot be read as a date; give the format with {flag}, as in '%d/%m/%Y'"
            raise column.make_error(find_row(np.isnan(days)), problem, options)
        for other_format, other_days in parsed.items():
            if not np.isnan(other_days).any() and (other_days != days).any():
                problem = f"is ambiguous; pass {flag} {best!r} or {flag} {other_format!r}"
                raise column.make_error(find_row(other_days != days), problem)
        if "%y" in best and len(days):
            if (start := self._find_century_start(days, options.first_year)) is None:
                problem = "has a two-digit year, and the column spans over 50 years in any century"
                hint = "pass its earliest year, as in --first-year 1930"
                raise column.make_error(find_row(days == days.max()), f"{problem}; {hint}")
            days = days - _CENTURY_DAYS * ((days - start) // _CENTURY_DAYS)
            first, last = np.floor([days.min(), days.max()]).astype("datetime64[D]")
            column.notes.append(f"read the two-digit years of {column.name!r} as {first} to {last}")
        return best, pa.array(days).take(pc.index_in(text, distinct))

    def _find_century_start(self, days: np.ndarray, first_year: int | None) -> float | None:
        """Return the first day of the 100 years that contain `days`; None if it is ambiguous."""
        if first_year:
            return (date(first_year, 1, 1) - date(1970, 1, 1)).days
        if self.midpoint is not None:
            return self.midpoint - _CENTURY_DAYS / 2
        spans = {start: np.ptp((days - start) % _CENTURY_DAYS) for start in _CENTURY_STARTS}
        return next((start for start, span in spans.items() if span < _CENTURY_DAYS / 2), None)


def _to_days(text: pa.Array, fmt: str) -> np.ndarray:
    """Return days since 1970 in UTC, with any time of day, or NaN for a cell that is no date."""
    cells = text.to_numpy(zero_copy_only=False)
    days = np.full(len(cells), np.nan)
    # pandas would read "today" in any format, and a bare 2024 or 45123 as ISO 8601.
    pattern = r"^\d{4}(-\d\d|\d{4}T)" if fmt == _ISO else r"\d"
    is_candidate = pc.match_substring_regex(text, pattern).to_numpy(False)
    for time in ("",) if re.search(f"{_ISO}|%[HIXc]", fmt) else _TIME_FORMATS:
        pending = is_candidate & np.isnan(days)
        try:
            utc = pd.to_datetime(cells[pending], format=fmt + time, errors="coerce", utc=True)
        except (ValueError, re.error) as error:
            raise InputError(f"--date-format {fmt!r} cannot be used: {error}") from None
        days[pending] = (utc - pd.Timestamp("1970-01-01", tz="UTC")) / pd.Timedelta(days=1)
    return days
