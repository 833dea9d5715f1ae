from pathlib import Path

from gdperf.errors import InputError
from gdperf.tables.options import TableOptions
from gdperf.tables.readers.cells import Cells
from gdperf.tables.readers.delimited import read_delimited
lazy from gdperf.tables.readers.parquet import read_parquet
lazy from gdperf.tables.readers.workbook import read_workbook

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_cells(path: Path, options: TableOptions) -> Cells:
    if not path.is_file():
        raise InputError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
    if not path.stat().st_size:
        raise InputError(f"{path} is empty")
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return read_parquet(path, options)
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return read_workbook(path, options)
    return read_delimited(path, options)
