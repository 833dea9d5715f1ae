"""Every file variant gives the same matrix, or an error that names the cause."""

import csv
import gzip
import io
import re
import zipfile
from datetime import date, datetime, time, timedelta

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gdperf import InputError, TooLargeError, memory
from gdperf.tables import encoding
from gdperf.tables.options import TableOptions
from gdperf.tables.readers import delimited
from gdperf.tables.training import read_training_table

HEADER = ["id", "area", "town", "sold", "slope", "price"]
TOWNS = ["Ames", "Boone", "Nevada"]
ROWS = [
    [
        f"{n:03}",
        950.5 + 37.25 * (n * 7 % 24),
        TOWNS[n % 3],
        date(2023, 1, 1) + timedelta(days=17 * n),
        n * 5 % 11 - 4,
        120_000 + 1_750 * n,
    ]
    for n in range(24)
]
EXPECTED_X = np.array(
    [
        [area, *(town == level for level in TOWNS), (sold - date(1970, 1, 1)).days, slope]
        for _, area, town, sold, slope, _ in ROWS
    ]
)
EXPECTED_Y = [row[-1] for row in ROWS]
TOTALS = ["Total", *(sum(row[c] for row in ROWS) if c in (1, 4, 5) else "" for c in range(1, 6))]


def format_csv(rows=ROWS, header=HEADER, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return text.getvalue()


def reformat_column(name, formatter, only=None):
    """Return `ROWS` with column `name` reformatted, in every row or in row `only`."""
    rows, index = [list(row) for row in ROWS], HEADER.index(name)
    for row in rows if only is None else [rows[only]]:
        row[index] = formatter(row[index]) if callable(formatter) else formatter
    return rows


def format_german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


def format_r_table(separator):
    rows = [[str(number), *row] for number, row in enumerate(ROWS, 1)]
    return format_csv(rows, delimiter=separator, quoting=csv.QUOTE_STRINGS)


def insert_line(text, number, line):
    lines = text.splitlines()
    lines.insert(number - 1, line)
    return "\n".join(lines) + "\n"


@pytest.fixture
def read_table(tmp_path):
    def read_table(content, **options):
        path = content
        if isinstance(content, str | bytes):
            path = tmp_path / "sales.csv"
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_training_table(path, TableOptions(**{"target": "price", "id": "id", **options}))

    return read_table


@pytest.fixture
def read_column(read_table):
    def read_column(cells, **options):
        rows = [[n, cell, n % 3, 1 + n * n % 7] for n, cell in enumerate(cells)]
        return read_table(format_csv(rows, ["id", "x", "other", "price"]), **options)

    return read_column


def assert_expected_data(table):
    X, y = table.to_matrix()
    np.testing.assert_array_equal(X, EXPECTED_X)
    np.testing.assert_array_equal(y, EXPECTED_Y)


CLEAN = format_csv()
EQUIVALENT_FILES = {
    "clean": CLEAN,
    "semicolons": format_csv(delimiter=";"),
    "tabs": format_csv(delimiter="\t"),
    "bars": format_csv(delimiter="|"),
    "single spaces": format_csv(delimiter=" "),
    "runs of spaces": "".join(
        "".join(f"{cell!s:>12}" for cell in row) + " \n" for row in [HEADER, *ROWS]
    ),
    "byte-order mark": "\ufeff" + format_csv(quoting=csv.QUOTE_ALL),
    "CRLF": format_csv(lineterminator="\r\n"),
    "CR": format_csv(lineterminator="\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + insert_line(CLEAN, 5, "") + "\n\n",
    "a row of spaces": insert_line(CLEAN, 5, "   "),
    "bare separators": insert_line(CLEAN, 5, ",,,,,") + ",,,,,\n,,\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in the header alone": CLEAN.replace("\n", ",\n", 1),
    "trailing separator in some rows": CLEAN.replace("500\n", "500,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "spaces round quotes": format_csv(quoting=csv.QUOTE_ALL).replace(",", " , "),
    "header case": format_csv(header=[name.upper() for name in HEADER]),
    "label case": format_csv(reformat_column("town", str.upper, only=4)),
    "a label padded with NUL": format_csv(reformat_column("town", "Ames\0", only=0)),
    "full-width label": format_csv(reformat_column("town", "Ａｍｅｓ", only=0)),
    "other scripts": format_csv(
        reformat_column("town", lambda town: town[0] + "區 é ✅"),
        ["id", "面積", "город", *HEADER[3:]],
    ),
    "line break in a cell": format_csv(reformat_column("town", lambda town: town + ",\nIowa")),
    "title": "Sales report,,,,,\n\n" + CLEAN,
    "title that is the target's name": "Price\n" + CLEAN,
    "separator line": "sep=;\n" + format_csv(delimiter=";"),
    "two-row header": "Details,,,Values,,\n" + CLEAN,
    "units row": insert_line(CLEAN, 2, ",m2,,,%,USD"),
    "totals row": format_csv([*ROWS, TOTALS]),
    "totals row in any language": format_csv([*ROWS, ["Yhteensä", *TOTALS[1:]]]),
    "totals row with one sum": format_csv([*ROWS, ["Total:", 1378.9, "", "", "", TOTALS[-1]]]),
    "totals row with a longer label": format_csv([*ROWS, ["Total (24 sales)", *TOTALS[1:]]]),
    "thousands commas": format_csv(reformat_column("area", "{:,.2f}".format)),
    "thousands apostrophes": format_csv(
        reformat_column("area", lambda area: f"{area:_}".replace("_", "'"))
    ),
    "CR CR LF": format_csv(lineterminator="\r\r\n"),
    "comments": '# Sales, by "price\n#\n\n# price; in dollars\n' + CLEAN,
    "more comments than head rows": "# a, b, c, d, e, f\n" * 150 + CLEAN,
    "header written as a comment": "# county data\n# " + CLEAN,
    "numpy.savetxt header": "# " + insert_line(format_csv(delimiter=" "), 2, "# ---- ----"),
    "write.table": format_r_table(" "),
    "write.table with tabs": format_r_table("\t"),
    "write.table with commas": format_r_table(","),
    "write.table without quotes": format_r_table("\t").replace('"', ""),
    "totals row and a footnote": format_csv([*ROWS, TOTALS, ["Source: county", *[""] * 5]]),
    "units in cells": format_csv(reformat_column("area", "{} sq ft".format)),
    "numbers guarded as text": format_csv(reformat_column("slope", '="{}"'.format)),
    "currency": format_csv(reformat_column("price", "${}".format)),
    "per cent": format_csv(reformat_column("slope", "{}%".format)),
    "exponents": format_csv(reformat_column("area", "{:E}".format)),
    "accountants' negatives": format_csv(
        reformat_column("slope", lambda n: f"({-n})" if n < 0 else n)
    ),
    "typographic minus": format_csv(reformat_column("slope", lambda n: str(n).replace("-", "−"))),
    "full-width digits": format_csv(reformat_column("price", "１２００００", only=0)),
    **{
        f"dates as {date_format}": format_csv(reformat_column("sold", f"{{:{date_format}}}".format))
        for date_format in (
            *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%m/%d/%y", "%d %b %Y"),
            *("%B %d, %Y", "%d/%m/%Y 00:00", "%Y-%m-%dT05:30:00+05:30", "%Y%m%dT000000Z"),
        )
    },
}


@pytest.mark.parametrize("text", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_file_variant_gives_the_expected_data(read_table, text):
    assert_expected_data(read_table(text))


FILES_NEEDING_OPTIONS = {
    "decimal commas": (
        format_csv(
            reformat_column("area", lambda area: str(area).replace(".", ",")), delimiter=";"
        ),
        r"line 2, column 'area': '950,5'.*--decimal ,",
        {"decimal": ","},
    ),
    "German thousands": (
        format_csv(reformat_column("area", format_german), delimiter="\t"),
        r"line 2, column 'area'.*--decimal ,",
        {"decimal": ","},
    ),
    "thousands commas": (
        format_csv(reformat_column("price", "${:,}".format)),
        r"line 2, column 'price': '\$120,000'.*--decimal \.",
        {"decimal": "."},
    ),
    "thousands spaces": (
        format_csv(reformat_column("price", lambda price: f"{price:,}".replace(",", "\u00a0"))),
        r"column 'price'.*--decimal",
        {"decimal": "."},
    ),
    "a note among the rows": (
        insert_line(CLEAN, 7, "second quarter"),
        r"line 7 has 1 cells where the header has 6.*--skip-lines 7",
        {"skip_lines": (7,)},
    ),
    "a repeated header": (
        insert_line(CLEAN, 7, ",".join(HEADER)),
        r"line 7, column 'price'.*--skip-lines 7",
        {"skip_lines": (7,)},
    ),
    "a row of averages": (
        CLEAN + "Average,1378.9,,,1,140125\n",
        r"line 26, column 'id': 'Average'.*--skip-lines 26",
        {"skip_lines": (26,)},
    ),
    "a row that lacks its last cell": (
        insert_line(CLEAN, 7, "9,1,Ames,2023-01-01,1"),
        r"line 7 has 5 cells where the header has 6.*--skip-lines 7",
        {"skip_lines": (7,)},
    ),
    "no header": (
        CLEAN.partition("\n")[2],
        r"begins with numbers.*--no-header",
        {"header": False, "id": "1", "target": "6"},
    ),
    "numbers for names": (
        format_csv(header=["5", "400", "town", "sold", "410", "9"]),
        r"--header if line 1",
        {"header": True, "id": "5", "target": "9"},
    ),
    "an open quote": (
        insert_line(CLEAN, 3, '9,1,Ames,2023-01-01,1,"5'),
        r"line 3: a quote.*--skip-lines 3",
        {"skip_lines": (3,)},
    ),
    "an unusual spelling of dates": (
        format_csv(reformat_column("sold", "{:%a, %d %b %Y}".format)),
        r"line 2, column 'sold'.*--date-format",
        {"date_format": "%a, %d %b %Y"},
    ),
    **{
        codec: (
            format_csv(reformat_column("town", lambda town, word=word: town + word)).encode(codec),
            r"is not utf-8 text.*--encoding",
            {"encoding": codec},
        )
        for codec, word in {"big5": "許功蓋", "cp1252": "é€", "utf-16": "", "utf-16-le": ""}.items()
    },
}


@pytest.mark.parametrize(
    ("content", "message", "options"), FILES_NEEDING_OPTIONS.values(), ids=FILES_NEEDING_OPTIONS
)
def test_error_names_the_option_that_resolves_it(read_table, content, message, options):
    with pytest.raises(InputError, match=message):
        read_table(content)
    assert_expected_data(read_table(content, **options))


def test_ambiguous_decimal_point_is_rejected(read_table):
    text = "id;area;price\n1;850;208.500\n2;1.200;181.000\n"
    with pytest.raises(InputError, match=r"line 2: the point in '208.500'.*--decimal"):
        read_table(text)
    assert read_table(text, decimal=",").y.tolist() == [208_500, 181_000]
    assert read_table(text, decimal=".").y.tolist() == [208.5, 181]


@pytest.mark.parametrize(("last_cell", "value"), [("1,5", 1.5), ("1.234", 1234), ("n/a", 0.5)])
def test_decimal_comma_applies_after_the_head_rows(read_column, last_cell, value):
    assert read_column([*["0,5"] * 200, last_cell], decimal=",").to_matrix().X[-1, 0] == value


def test_error_does_not_suggest_an_option_already_passed(read_column):
    with pytest.raises(InputError, match=r"'0,000' is not a number with the decimal mark '\.'"):
        read_column(["12,500", "0,000", "31,000"], decimal=".")


@pytest.mark.parametrize("first_row", [(0, 1), (1, 2), (2019, 2020)])
def test_first_row_of_consecutive_numbers_is_ambiguous(read_table, first_row):
    text, name = format_csv([(5, 7), (3, 2)], first_row), str(first_row[1])
    for target in ("2", name):
        with pytest.raises(InputError, match=r"--no-header.*--header if line 1"):
            read_table(text, id=None, target=target)
    assert read_table(text, id=None, target="2", header=False).y.tolist() == [first_row[1], 7, 2]
    assert read_table(text, id=None, target=name, header=True).y.tolist() == [7, 2]


def test_header_with_a_zlib_signature_is_read_as_text(read_table):
    assert read_table("x^2,price\n1,5\n4,7\n", id=None).y.tolist() == [5, 7]


def test_gzip_is_read_and_truncated_gzip_is_rejected(read_table, tmp_path):
    path = tmp_path / "sales.csv.gz"
    for text in (CLEAN, EQUIVALENT_FILES["line break in a cell"]):
        path.write_bytes(gzip.compress(text.encode()))
        assert_expected_data(read_table(path))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="cannot be read as gzip"):
        read_table(path)


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["0:00:01.5", "36:00:00", "-1:00:00"], [1.5, 129_600, -3600]),
        (["09:30", "NA", "10:30"], [34_200, 36_000, 37_800]),
        (["12:15 AM", "1:00 pm", "12:00 PM"], [900, 46_800, 43_200]),
        (["0 days 00:01:00", "2 days, 0:00:00", "-1 days +23:00:00"], [60, 172_800, -3600]),
    ],
)
def test_durations_and_times_of_day_are_seconds(read_column, cells, seconds):
    table = read_column(cells)
    assert table.to_matrix().X[:, 0].tolist() == seconds
    assert "in seconds" in table.report.columns_used["x"]


def test_mixed_two_and_three_part_times_are_rejected(read_column):
    with pytest.raises(InputError, match=r"line 3, column 'x': '59:30' may be"):
        read_column(["1:02:03", "59:30", "1:10:00"])


def test_native_duration_and_time_types_are_seconds(read_table, tmp_path):
    durations, times = [timedelta(minutes=90), timedelta(hours=30)], [time(0, 1), time(13)]
    columns = {unit: pa.array(durations, pa.duration(unit)) for unit in ("s", "ms", "us", "ns")}
    columns |= {"t32": pa.array(times, pa.time32("ms")), "t64": pa.array(times, pa.time64("ns"))}
    table = pa.table(columns | {"price": [1, 2]})
    pq.write_table(table, tmp_path / "t.parquet")
    rows = [list(row.values()) for row in table.to_pylist()]
    save_workbook(tmp_path / "t.xlsx", times=[table.column_names, *rows])
    for name in ("t.parquet", "t.xlsx"):
        X = read_table(tmp_path / name, id=None).to_matrix().X
        assert X.tolist() == [[5400] * 4 + [60] * 2, [108_000] * 4 + [46_800] * 2]


def test_ambiguous_day_month_order_is_rejected(read_column):
    cells = ["01/02/1970", "01/03/1970", "02/02/1970"]
    with pytest.raises(InputError, match=r"line 2, column 'x'.*--date-format '%d/%m/%Y'"):
        read_column(cells)
    assert read_column(cells, date_format="%d/%m/%Y").to_matrix().X[:, 0].tolist() == [31, 59, 32]
    assert read_column(cells, date_format="%m/%d/%Y").to_matrix().X[:, 0].tolist() == [1, 2, 32]


@pytest.mark.parametrize(
    "marker", ["", " ", "NA", " n/a ", "NaN", "nULL", "None", "-", "?", "#DIV/0!"]
)
def test_missing_value_is_filled_with_the_median(read_column, marker):
    table = read_column([1, 2, marker, 4, 100])
    assert table.to_matrix().X[:, 0].tolist() == [1, 2, 3, 4, 100]
    assert table.report.gaps_filled == {"x": 1}


@pytest.mark.parametrize("row", [3, 250])
@pytest.mark.parametrize("invalid", ["about 12", "12 kg", "1,5", "inf", "1e999", "2023-01-01"])
def test_invalid_cell_in_a_numeric_column_is_reported(read_column, invalid, row):
    cells = [invalid if n == row else n / 4 for n in range(300)]
    with pytest.raises(InputError, match=f"line {row + 2}, column 'x'"):
        read_column(cells)
    assert read_column(cells, missing=(invalid,)).report.gaps_filled == {"x": 1}


@pytest.mark.parametrize(
    "cells",
    [
        [n if n % 3 == 0 else "unknown" for n in range(60)],
        [f"{n} {'kg' if n % 2 else 'lb'}" for n in range(60)],
        [f"~{n % 15}" for n in range(60)],
        [f"about {n % 15}.5" for n in range(60)],
        [f"{n}k" if n else 800 for n in range(60)],
    ],
)
def test_numeric_column_with_many_words_is_inferred_as_numeric(read_column, cells):
    with pytest.raises(InputError, match=r"column 'x'.*--categories"):
        read_column(cells)


def test_missing_option_accepts_a_number(read_column):
    assert read_column([1, "-999.0", 5, -999], missing=("-999",)).report.gaps_filled == {"x": 2}


@pytest.mark.parametrize(
    "labels", [["1Story", "2Story", "1.5Fin"], ["1Fam"] * 5 + ["Duplex"], ["Zone 1", "Zone 2"]]
)
def test_labels_with_digits_are_categories(read_column, labels):
    assert read_column(labels * 10).report.columns_used["x"] == "categories"


def test_short_codes_that_differ_in_case_are_not_merged(read_column):
    with pytest.raises(InputError, match=r"'Aa' differs from 'AA'.*--categories"):
        read_column(["AA", "Aa", "aa"] * 3)
    assert read_column(["AA", "Aa", "aa"] * 3, categories=("x",)).to_matrix().X.shape == (9, 4)


def test_report_lists_excluded_columns_with_reasons(read_table):
    header = ["", "id", "area", "remark", "empty", "state", "age", "price"]
    rows = [[n, n, n * n, f"seen by agent {n}", "", "Iowa", n, n % 5 or "NA"] for n in range(30)]
    report = read_table(format_csv(rows, header), exclude=("AGE",)).report
    assert (report.rows, report.rows_without_target) == (24, 6)
    assert report.columns_used == {"area": "numbers"}
    assert report.columns_left_out == {
        "id": "the id",
        "age": "named in --exclude",
        "remark": "free text or identifiers",
        "empty": "no values",
        "state": "the same text in every row",
        "column 1": "no name",
    }
    assert "Rows: 24, and 6 left out for having no price" in report.format_lines()


def test_a_last_row_that_equals_a_sum_by_chance_is_kept(read_table):
    assert read_table("id,x,price\na,1,1\nb,5,2\nc,2,3\nd,7,6\n").y.tolist() == [1, 2, 3, 6]
    assert len(read_table("id,x,z,price\na,1,0,0\nb,0,1,0\nc,0,0,0\nd,1,1,0\n").y) == 4


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "is empty"),
        ("\n ,, \n", {}, "is empty"),
        ("id,area,price\n", {}, "has a header and no rows"),
        (CLEAN, {"target": "prize"}, "no column 'prize'; the nearest is 'price'"),
        (CLEAN, {"features": ("aera",)}, "the nearest is 'area'"),
        (CLEAN, {"features": ("price",)}, "both the target and"),
        (CLEAN, {"target": "town"}, "must be numbers; found categories"),
        (CLEAN, {"encoding": "hex"}, "not a text encoding"),
        (CLEAN, {"date_format": "%Q"}, "--date-format '%Q' cannot be used"),
        (CLEAN.replace("slope", "area"), {}, "columns 2 and 5 are both named 'area'"),
        (insert_line(CLEAN, 4, "9,1,5,Ames,2023-01-01,1,5"), {}, "line 4 has 7 cells"),
        (format_csv(reformat_column("price", "")), {}, "must be numbers; found no values"),
        ("id,price\n1,2\n", {}, "no column to use as a feature"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_invalid_input_error_names_the_cause(read_table, text, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_table(text, **options)


def test_table_larger_than_memory_is_rejected(read_column, monkeypatch):
    table = read_column([1, 2, 4])
    monkeypatch.setattr(memory, "fits_in_memory", lambda size: size < 40)
    with pytest.raises(TooLargeError, match="3 rows by 2 encoded columns"):
        table.to_matrix()
    with pytest.raises(TooLargeError, match="a directory of Parquet files"):
        read_column([1, 2, 4])


def test_data_frame_split_matches_the_one_hot_split(read_column):
    table = read_column([*["a", "b", "NA"] * 9, "c", "d", "e"])
    frames, matrices = table.split_frames(seed=1), table.split_matrices(seed=1)
    assert frames.X["x"].dtype == "category"
    np.testing.assert_array_equal(encoding.to_one_hot(frames.X), matrices.X)
    np.testing.assert_array_equal(encoding.to_one_hot(frames.X_test), matrices.X_test)


def test_test_rows_do_not_affect_the_encoding(read_table):
    table = read_table("id,x,town,price\n1,1,a,1\n2,3,b,2\n3,,a,4\n4,900,c,5\n5,,b,3\n")
    X, _, X_test, y_test = table.split_rows(np.array([0, 1, 2]), np.array([3, 4]))
    assert X.tolist() == [[1, 1, 0], [3, 0, 1], [2, 1, 0]]
    assert X_test.tolist() == [[900, 0, 0], [2, 0, 1]]
    assert y_test.tolist() == [5, 3]


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_is_read_from_the_sheet_with_the_target(read_table, tmp_path):
    table = [[], [None, "Sales"], *([None, *row] for row in [HEADER, *ROWS, TOTALS])]
    path = save_workbook(tmp_path / "sales.xlsx", notes=[["Price"], ["in dollars"]], sales=table)
    assert_expected_data(read_table(path))
    assert_expected_data(read_table(path, decimal=","))


def test_workbook_errors_name_the_sheet_and_row(read_table, tmp_path):
    invalid_rows = [[], [], HEADER, *reformat_column("area", "big", only=1)]
    path = save_workbook(tmp_path / "sales.xlsx", old=invalid_rows, new=[HEADER, *ROWS])
    with pytest.raises(InputError, match=r"'old' and 'new'.*--sheet"):
        read_table(path)
    with pytest.raises(InputError, match="line 5, column 'area'"):
        read_table(path, sheet="old")
    assert_expected_data(read_table(path, sheet="New"))


def test_formula_without_a_stored_value_is_rejected(read_table, tmp_path):
    rows = [[None, *row] for row in [HEADER, *reformat_column("area", "=2*500", only=3)]]
    path = save_workbook(tmp_path / "sales.xlsx", sales=rows)
    with pytest.raises(InputError, match="line 5, column 'area': the formula has no stored value"):
        read_table(path)
    assert read_table(path, exclude=("area",)).y.tolist() == EXPECTED_Y
    save_workbook(path, sales=[HEADER, *ROWS, ["=1"] * 6])
    with pytest.raises(InputError, match="line 26, column 'price': the formula"):
        read_table(path)


@pytest.mark.parametrize(
    ("stored", "area"), [("><f>1</f><v>7</v>", 7), (' t="str"><f>1</f><v/>', 2)]
)
def test_formula_is_read_as_its_stored_value(read_table, tmp_path, stored, area):
    template = save_workbook(tmp_path / "draft.xlsx", sales=[["area", "price"], ["=1", 5], [2, 6]])
    with zipfile.ZipFile(template) as old, zipfile.ZipFile(tmp_path / "sales.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub("><f>.*?(?=</c>)", stored, old.read(name).decode()))
    assert read_table(tmp_path / "sales.xlsx", id=None).to_matrix().X[:, 0].tolist() == [area, 2]


@pytest.mark.parametrize("sold", [lambda day: day, lambda day: datetime(*day.timetuple()[:3])])
def test_parquet_gives_the_expected_data(read_table, tmp_path, sold):
    columns = dict(zip(HEADER, zip(*reformat_column("sold", sold), strict=True), strict=True))
    columns |= {"town": pa.array(columns["town"]).dictionary_encode(), "photos": [[1]] * len(ROWS)}
    pq.write_table(pa.table(columns), tmp_path / "sales.parquet")
    table = read_table(tmp_path / "sales.parquet")
    assert_expected_data(table)
    assert table.report.columns_left_out["photos"].startswith("holds list")


@pytest.mark.parametrize("name", ["sales.xlsx", "sales.parquet"])
def test_content_that_mismatches_the_suffix_is_rejected(read_table, tmp_path, name):
    (tmp_path / name).write_text(CLEAN)
    with pytest.raises(InputError, match="cannot be read as"):
        read_table(tmp_path / name)


@pytest.mark.parametrize("seed", range(20))
def test_both_csv_readers_round_trip_random_data(read_table, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    m, n = rng.integers(8, 300), rng.integers(1, 6)
    X = rng.normal(size=(m, n)) * 10.0 ** rng.integers(-12, 12, n)
    y = rng.normal(size=m)
    X[2:][rng.random((m - 2, n)) < 0.1] = np.nan
    y[2:][rng.random(m - 2) < 0.1] = np.nan
    marker = rng.choice(["", "NA", "null"])
    rows = [
        [index, *(marker if np.isnan(v) else v for v in (*X[index], y[index]))]
        for index in range(m)
    ]
    for _ in range(rng.integers(3)):
        rows.insert(rng.integers(m), [])
    text = format_csv(
        rows,
        ["id", *(f"x{j}" for j in range(n)), "price"],
        delimiter=str(rng.choice(list(",;\t"))),
        lineterminator=str(rng.choice(["\n", "\r\n", "\r"])),
        quoting=int(rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])),
    )
    X, y = X[~np.isnan(y)], y[~np.isnan(y)]
    filled = np.where(np.isnan(X), np.nanmedian(X, axis=0), X)

    for other_reader, stub in (("build_cells", None), ("read_regular_csv", lambda *_: None)):
        with monkeypatch.context() as patch:
            patch.setattr(delimited, other_reader, stub)
            design = read_table(text).to_matrix()
        np.testing.assert_array_equal(design.X, filled)
        np.testing.assert_array_equal(design.y, y)
