from collections.abc import Iterable, Mapping
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet

from gdperf.errors import InputError
from gdperf.files import require_writable_file, write_atomically
from gdperf.tables.readers.cells import is_plain_number
from gdperf.tables.readers.dispatch import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES

_FORMULA_STARTS = ("=", "+", "-", "@")


def check_output(output: Path, inputs: Iterable[Path], option: str = "--output") -> None:
    """Raise if `output` is not writable or would overwrite one of `inputs`."""
    if output.suffix.lower() in (*WORKBOOK_SUFFIXES, ".gz"):
        raise InputError(f"{option} writes .csv, .tsv or .parquet, not {output.suffix}")
    if not output.parent.is_dir():
        raise InputError(f"{option} {output}: the directory {output.parent} does not exist")
    if output.exists() and not output.is_file():
        raise InputError(f"{option} {output} is not a file")
    paths = [path for path in (output, *output.resolve().parents) if path.exists()]
    for source in filter(Path.exists, inputs):
        if any(map(source.samefile, paths)):
            raise InputError(f"{option} {output} would change the input {source}; use another path")
    require_writable_file(output, option)


def write_table(path: Path, columns: Mapping[str, pa.ChunkedArray]) -> None:
    """Atomically write Parquet, TSV or CSV, according to the suffix."""
    suffix = path.suffix.lower()
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        if suffix in PARQUET_SUFFIXES:
            pyarrow.parquet.write_table(pa.table(columns), file)
        else:
            items = columns.items()
            cells = {str(escape_cell(k)): [*map(escape_cell, c.to_pylist())] for k, c in items}
            pl.DataFrame(cells).write_csv(file, separator="\t" if suffix == ".tsv" else ",")


def escape_cell(cell: str | float | None) -> str | float | None:
    if not isinstance(cell, str):
        return cell
    is_formula = cell.startswith(_FORMULA_STARTS) and not is_plain_number(cell, ".")
    # Some readers start a new row at a carriage return, even inside quotes.
    return ("'" if is_formula else "") + cell.replace("\r\n", "\n").replace("\r", "\n")
