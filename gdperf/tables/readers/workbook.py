import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from gdperf.errors import InputError
from gdperf.tables.name_matching import NameIndex
from gdperf.tables.options import TableOptions
from gdperf.tables.readers.cells import UNCOMPUTED, Cells, Row, build_cells, check_decimal_mark
from gdperf.tables.readers.header import HEAD_ROWS, split_head, take_head_rows

# A cell that ends with no value after its formula. Tags may have a prefix, as in <x:c>.
_UNCOMPUTED_CELL = re.compile(
    rb"""<(?P<x>(?:\w+:)?)c\ (?P<attributes>[^>]*?\br="(?P<column>[A-Z]+)(?P<line>\d+)"[^>]*)>\s*
    <(?P=x)f\b[^>]*(?:/>|>[^<]*</(?P=x)f>)\s*
    (?P<empty_value><(?P=x)v\ ?/>|<(?P=x)v></(?P=x)v>)?\s*
    </(?P=x)c>""",
    re.VERBOSE,
)


def read_workbook(path: Path, options: TableOptions) -> Cells:
    try:
        with CalamineWorkbook.from_path(path) as book:
            sheet = _choose_sheet(book, str(path), options)
    except CalamineError as error:
        raise InputError(f"{path} cannot be read as a workbook: {error}") from None
    read_rows = partial(_iterate_rows, sheet, options, _find_uncomputed(path, sheet.name))
    head = split_head(str(path), read_rows(), options)
    if not options.decimal:
        stored = enumerate(sheet.to_python(skip_empty_area=False, nrows=HEAD_ROWS), 1)
        text_rows = [Row(n, [c for c in row if isinstance(c, str)]) for n, row in stored]
        check_decimal_mark(str(path), text_rows, options)
    rows = (row for row in read_rows() if row.line > head.header_line)
    cells = build_cells(str(path), head.names, rows, options)
    cells.notes += head.notes
    return cells


def _choose_sheet(book: CalamineWorkbook, source: str, options: TableOptions) -> CalamineSheet:
    """Return the --sheet, or else the only visible sheet with the expected columns."""
    if options.sheet:
        index = NameIndex(book.sheet_names, source, "sheet").get_index(options.sheet)
        names = [book.sheet_names[index]]
    else:
        names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    sheets = [book.get_sheet_by_name(n, load_merged_cells=False) for n in names or book.sheet_names]
    expected = options.expected_names

    def score_sheet(sheet: CalamineSheet) -> tuple[int, bool]:
        """Return the best row's count of expected names, and whether it has several cells."""
        head = (row.cells for row in take_head_rows(_iterate_rows(sheet, options, {})))
        rows = ((NameIndex(cells, source), sum(map(bool, cells)) > 1) for cells in head)
        scores = ((sum(name in row for name in expected), wide) for row, wide in rows)
        return max(scores, default=(0, False))

    best_score = max(map(score_sheet, sheets))
    best = [sheet for sheet in sheets if score_sheet(sheet) == best_score]
    if len(best) > 1 and best_score[0]:
        problem = f"the sheets {best[0].name!r} and {best[1].name!r} both have the expected columns"
        raise InputError(f"{source}: {problem}; choose with {options.flag_prefix}sheet")
    return max(best, key=lambda sheet: sheet.height * sheet.width)


def _iterate_rows(
    sheet: CalamineSheet, options: TableOptions, uncomputed: Mapping[int, list[int]]
) -> Iterator[Row]:
    def format_cell(value: object) -> str:
        if isinstance(value, float):
            return repr(value).removesuffix(".0").replace(".", options.decimal or ".")
        return str(value)

    if sheet.start is None or sheet.end is None:
        return
    # The sheet ends at its last stored value, and formulas may go on below it.
    lines_below = max(uncomputed, default=0) - (sheet.end[0] + 1)
    empty: Sequence[object] = [""] * sheet.width
    for line, values in enumerate(chain(sheet.iter_rows(), [empty] * lines_below), 1):
        formulas = uncomputed.get(line, ())
        numbered = enumerate(values, sheet.start[1])
        cells = [UNCOMPUTED if i in formulas else format_cell(value) for i, value in numbered]
        yield Row(line, [] if line in options.skip_lines else cells)


def _find_uncomputed(path: Path, sheet_name: str) -> dict[int, list[int]]:
    """Map each line that has uncomputed formulas to their zero-based column indices.

    Libraries write such formulas to xlsx files, and calamine reads them as empty cells.
    """
    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        return {}
    with ZipFile(path) as book:
        sheets = ElementTree.fromstring(book.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        sheet = next(sheet for sheet in sheets if sheet.get("name") == sheet_name)
        link = next(value for key, value in sheet.items() if key.endswith("}id"))
        links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
        part = next(item.attrib["Target"] for item in links if item.get("Id") == link)
        xml = book.read("xl/" + part.lstrip("/").removeprefix("xl/"))
    indices = defaultdict(list)
    for cell in _UNCOMPUTED_CELL.finditer(xml):
        if not (cell["empty_value"] and b't="str"' in cell["attributes"]):  # an empty string
            letters = cell["column"][::-1]  # bijective base 26: A is 1, Z is 26, AA is 27
            number = sum((code - ord("A") + 1) * 26**power for power, code in enumerate(letters))
            indices[int(cell["line"])].append(number - 1)
    return indices
