from dataclasses import dataclass

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from gdperf.tables.options import TableOptions
from gdperf.tables.readers.cells import Column, convert_to_seconds, is_duration

# The formats of spreadsheets, Python and pandas: 9:30 PM, -36:00:00, 1 day, 12:00:00.5
_PATTERN = (
    r"(?i)^(?:(?P<days>-?\d+) days?,? \+?)?(?P<sign>-)?(?P<hours>\d+):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?(?: ?(?P<half>[ap])\.?m\.?)?$"
)


@dataclass(frozen=True)
class DurationType:
    def __str__(self) -> str:
        return "durations or times of day, in seconds"

    @classmethod
    def from_sample(cls, sample: pa.ChunkedArray) -> DurationType | None:
        return cls() if pc.mean(pc.match_substring_regex(sample, _PATTERN)).as_py() > 0.5 else None

    def parse_cells(self, column: Column, options: TableOptions) -> pa.ChunkedArray:
        if is_duration(column.cells.type):
            return convert_to_seconds(column.cells)
        text = column.get_text(options.na_values)
        is_unmatched = pc.invert(pc.match_substring_regex(text, _PATTERN))
        if (row := pc.index(is_unmatched, True).as_py()) >= 0:
            raise column.make_error(row, "is not a time such as 1:30:00", options)
        parts = pl.Series(text).str.to_lowercase().str.extract_groups(_PATTERN).struct.unnest()
        lacks_seconds = parts["seconds"].is_null() & parts["hours"].is_not_null()
        if lacks_seconds.any() and parts["seconds"].count():
            problem = "may be hours and minutes, or minutes and seconds; write it as h:mm:ss"
            raise column.make_error(lacks_seconds.arg_true()[0], problem)
        days, seconds = (pl.col(name).cast(float).fill_null(0) for name in ("days", "seconds"))
        hours, minutes, half = pl.col("hours").cast(float), pl.col("minutes"), pl.col("half")
        hours = pl.coalesce(hours % 12 + 12 * (half == "p"), hours)
        sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
        total = 86_400 * days + sign * (3600 * hours + 60 * minutes.cast(float) + seconds)
        return parts.select(total).to_arrow().column(0)
