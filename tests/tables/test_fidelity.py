"""Every row and value of a file is used as written, counted as skipped, or rejected."""

import csv
import io
import json
import re
import shlex
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from gdperf import InputError
from gdperf.cli import main
from gdperf.tables.options import TableOptions
from gdperf.tables.training import read_training_table

PREDICT = ("--predict", "test.csv", "--output", "out.csv")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_fit(capfd):
    """Return the JSON of `gdperf fit` on train.csv, or its one-line error message."""

    def run_fit(*arguments):
        status = main(["fit", "train.csv", "--target", "y", "--json", *arguments])
        output = capfd.readouterr()
        assert (status, output.err.count("\n")) in ((0, 0), (2, 1))
        return output.err if status else json.loads(output.out)

    return run_fit


def write_file(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def format_csv(header, rows):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header.split(","), *rows])
    return text.getvalue()


def read_table(content, **options):
    write_file("train.csv", content)
    return read_training_table(Path("train.csv"), TableOptions(**{"target": "y", **options}))


def read_column(cells, **options):
    return read_table(format_csv("x,y", [(cell, 1) for cell in cells]), **options)


def read_values(cells, **options):
    return read_column(cells, **options).to_matrix().X[:, 0].tolist()


def read_predictions():
    return pl.read_csv("out.csv")["y"].to_list()


# Rows


@pytest.mark.parametrize("last_line", ['"5","', '"5","45', '"', '"5","45\n\n'])
def test_file_truncated_inside_a_quote_is_rejected(run_fit, last_line):
    rows = "".join(f'"{index % 7}","{index}"\n' for index in range(300))
    write_file("train.csv", f'"x","y"\n{rows}{last_line}')
    assert "line 302: a quote" in run_fit()
    output = run_fit("--skip-lines", "302")
    assert (output["rows"], output["rows_skipped"]["--skip-lines"]) == (300, 1)


def test_batches_that_end_early_lose_no_rows(monkeypatch):
    monkeypatch.setattr(pl.LazyFrame, "collect_batches", lambda query, **_: [query.collect()[:200]])
    assert read_values(range(300)) == list(range(300))


@pytest.mark.parametrize("header", ["x^2", "xڀ"])
def test_header_with_a_zlib_signature(header):
    rows = [(index, 3 * index) for index in range(30)]
    assert read_table(format_csv(f"{header},y", rows)).y.tolist() == [y for _, y in rows]


def test_quoted_number_after_the_head_rows():
    assert read_table("x,y\n" + "1,2\n" * 150 + '"3","4"\n').y[-1] == 4


def test_ditto_marks_do_not_merge_rows():
    with pytest.raises(InputError, match="line 3: a quote"):
        read_table('x,town,y\n1,Ames,1\n2,",2\n3,Boone,3\n4,",4\n')


@pytest.mark.parametrize("seed", range(30))
def test_every_row_is_fitted_or_counted(seed):
    rng = np.random.default_rng(seed)
    label = rng.choice(["a", '"a,b"', '"a\nb"'])
    templates = ["{0},{1},{0}", "NA,NA,NA", "{0},{1},", "", ",,", "  ", "junk"]
    indices = [0] * 5 + rng.choice(7, 150, p=[0.7, *[0.05] * 6]).tolist()
    indices.insert(0, rng.choice([0, 3, 4, 6]))
    rows = [templates[template].format(number, label) for number, template in enumerate(indices)]
    lines = "\n".join(["x,label,y", *rows]).split("\n")
    skip_lines = tuple(number for number, line in enumerate(lines, 1) if line == "junk")
    line_end = rng.choice(["\n", "\r\n", "\r"])
    table = read_table(line_end.join([*lines, ""]), skip_lines=skip_lines)
    counts = np.bincount(indices, minlength=7)
    assert table.y.tolist() == np.flatnonzero(np.equal(indices, 0)).tolist()
    assert table.report.rows_without_target == counts[1:3].sum()
    assert table.report.rows_skipped == {"blank": counts[3:6].sum(), "--skip-lines": counts[6]}


def test_unlabeled_column_sums_are_data(run_fit):
    write_file("train.csv", "a,b,y\n1,2,1\n2,1,2\n3,4,3\n4,9,4\n10,16,10\n")
    write_file("test.csv", "a,b\n1,2\n2,1\n3,4\n6,7\n")
    output = run_fit(*PREDICT)
    assert (output["rows"], output["rows_skipped"]) == (5, {})
    assert "--skip-lines 6" in output["notes"][0]
    assert read_predictions() == pytest.approx([1, 2, 3, 6])


def test_labeled_totals_are_skipped_and_counted(run_fit):
    write_file("train.csv", "id,x,y\na,1,2\nb,2,4\nc,4,8\nTotal Recall,7,15\n")
    write_file("test.csv", "id,x\na,1\n,\nb,2\nTotal,3\n")
    output = run_fit("--id", "id", *PREDICT)
    assert (output["rows"], output["predictions"]["rows"]) == (4, 2)
    assert output["predictions"]["rows_skipped"] == {"blank": 1, "totals": 1}


def test_units_row_of_dashes_gets_no_prediction(run_fit):
    write_file("train.csv", "id,x,y\na,1,2\nb,2,4\n")
    write_file("test.csv", "id,x\n,-\nc,3\n")
    assert run_fit("--id", "id", *PREDICT)["predictions"]["notes"] == [
        "skipped the units in line 2"
    ]
    assert read_predictions() == pytest.approx([6])


def test_first_row_with_a_recurring_label_is_not_units():
    with pytest.raises(InputError, match="line 2, column 'y': 'unknown'"):
        read_table("town,x,y\nAmes,unknown,unknown\nAmes,1,2\nBoone,2,3\nBoone,3,5\n")


def test_numeric_target_name_does_not_match_a_data_row():
    with pytest.raises(InputError, match="no column '9'"):
        read_table("a,b\n1,2\n3,9\n5,6\n", target="9", header=True)


@pytest.mark.parametrize("first_cell", ["7", "#N/A"])
def test_comments_above_headerless_data(first_cell):
    text = f"# -----\n#Station 3\n#\n{first_cell},1,2\n8,3,4\n"
    assert read_table(text, target="3", header=False).y.tolist() == [2, 4]


@pytest.mark.parametrize("name", ["#", "#id", "# of rooms"])
def test_header_that_starts_with_a_number_sign(name):
    assert read_table(f"{name},y\n1,5\n2,7\n").report.columns_used == {name: "numbers"}


def test_r_write_table_format_is_fitted_and_predicted(run_fit):
    write_file("train.csv", '"x" "c" "y"\n"a" 1 "5\\" b" 3\n"b" 2 NA 5\n"c" 4 NA 9\n')
    write_file("test.csv", '"x"\n"1" 10\n"2" 20\n')
    assert run_fit("--exclude", "c", *PREDICT)["rows"] == 3
    assert read_predictions() == pytest.approx([21, 41])


@pytest.mark.parametrize("text", ["x,y\n1,2,5\n2,3,5\n", "x\ty\n1.5\t2\t5\n2.5\t3\t5\n"])
def test_extra_cells_are_not_always_row_names(text):
    with pytest.raises(InputError, match="line 2 has 3 cells"):
        read_table(text)


# Labels


@pytest.mark.parametrize(
    "labels",
    [
        ["+", "-", ""],
        ["Brick", "None", "NA", "N/A", "null", "?", ".", ""],
        ["m²", "m2", "①", "x1"],
        ["-", ""],
        ["None", "NA"],
        ["Maße", "Masse"],
        ["(missing)", "found", ""],
    ],
)
def test_distinct_labels_have_distinct_coefficients(run_fit, labels):
    write_file("train.csv", format_csv("c,y", [(c, i * i) for i, c in enumerate(labels)] * 3))
    output = run_fit()
    assert (len(output["coefficients"]), output["rmse"]) == (
        len(labels),
        pytest.approx(0, abs=1e-9),
    )


def test_missing_option_merges_a_label_with_empty_cells():
    assert read_column(["a", "NA", ""] * 2, missing=("NA",)).to_matrix().X.shape == (6, 2)


def test_merged_spellings_are_reported():
    table = read_column(["Ames", "Ames", "AMES", "Boone", "Boone"])
    assert table.report.notes == ["in column 'x', read 'AMES' as 'Ames'"]


@pytest.mark.parametrize("labels", [("mPa", "MPa"), ("aabb", "AaBb"), ("mW", "MW")])
def test_significant_letter_case_is_never_merged(run_fit, labels):
    with pytest.raises(InputError, match="only in letter case"):
        read_column(labels * 3)
    write_file("train.csv", format_csv("c,y", [(labels[0], 1), ("other", 5)] * 2))
    write_file("test.csv", f"c\n{labels[1]}\n")
    assert "only in letter case" in run_fit(*PREDICT)
    assert run_fit(*PREDICT, "--categories", "c")["predictions"]["unseen_categories"] == {"c": 1}


@pytest.mark.parametrize(("trained", "given"), [("NA", ""), ("", "NULL")])
def test_null_markers_match_between_files(run_fit, trained, given):
    write_file("train.csv", format_csv("id,c,y", [(1, "a", 1), (2, trained, 7)] * 2))
    write_file("test.csv", f"id,c\n1,{given}\n2,None\n")
    run_fit("--id", "id", *PREDICT)
    assert read_predictions() == pytest.approx([7, 4])


@pytest.mark.parametrize("solver", ["LeastSquares", "GradientDescent", "lstsq"])
def test_unseen_level_predicts_the_mean_training_effect(run_fit, solver):
    write_file("train.csv", format_csv("c,y", [("a", 100)] * 19 + [("b", 200)]))
    write_file("test.csv", "c\nz\nb\n")
    run_fit(*PREDICT, "--solver", solver)
    assert read_predictions() == pytest.approx([105, 200])


# Numbers


@pytest.mark.parametrize("cell", ["10²", "10³", "1½", "²", "①", "10⁻³", "€10²", "１０²"])
def test_superscripts_and_fractions_are_not_digits(cell):
    with pytest.raises(InputError, match=f"line 3, column 'x': '{cell}'"):
        read_column([10, cell, 250, 7])


def test_superscript_in_a_unit():
    assert read_values(["10 m²", "12m²", "15 m2"]) == [10, 12, 15]


@pytest.mark.parametrize(
    "cells",
    [
        [" $5.00 ", " $(12.00)", " $-   ", " $1,020.00 "],
        [" $ 5 ", " $ (12)", " $ - ", " $ 1,020 "],
        [" 5.00 ", " (12.00)", " -   ", " 1,020.00 "],
        [" £5.00 ", "-£  12.00 ", " £-   ", " £1,020.00 "],
        [" 5.00 € ", " (12.00) € ", " -   € ", " 1,020.00 € "],
        ["$5.00", "($12.00)", "$0.00", "$1,020.00"],
    ],
)
def test_accounting_format(cells):
    assert read_values(cells) == [5, -12, 0, 1020]


def test_accounting_zero_after_the_head_rows():
    text = "x,y\n" + " 5.00 ,1\n" * 200 + " -   ,1\n"
    assert read_table(text).to_matrix().X[-1, 0] == 0


def test_dash_in_padded_columns_is_missing():
    assert read_values(["5     ", "-     ", "7     "]) == [5, 6, 7]


def test_one_unambiguous_number_sets_the_decimal_mark(run_fit):
    write_file("train.csv", 'x,y\n"1,000","2,000.50"\n500,1000.5\n')
    write_file("test.csv", 'x\n"3,000"\n')
    run_fit(*PREDICT)
    assert read_predictions() == pytest.approx([6000.5])
    assert read_values(["1,234,567", "1,234"]) == [1_234_567, 1234]


# Dates


def count_days(day):
    return (day - date(1970, 1, 1)).days


@pytest.mark.parametrize("first_year", range(1925, 2020, 9))
def test_two_digit_years_keep_their_intervals(first_year):
    days = [date(first_year, 3, 25) + timedelta(days=500 * step) for step in range(30)]
    table = read_column([f"{day:%d/%m/%y}" for day in days], date_format="%d/%m/%y")
    assert np.diff(table.to_matrix().X[:, 0]).tolist() == [500] * 29
    assert "two-digit years" in table.report.notes[0]


def test_two_digit_years_over_a_long_span_need_first_year():
    days = [date(year, 3, 25) for year in range(1932, 2010, 7)]
    cells = [f"{day:%d-%b-%y}" for day in days]
    with pytest.raises(InputError, match="--first-year"):
        read_column(cells)
    assert read_values(cells, first_year=1930) == list(map(count_days, days))


def test_prediction_file_uses_the_training_century(run_fit):
    write_file("train.csv", "day,y\n25-Mar-69,0\n25-Mar-70,365\n")
    write_file("test.csv", "day\n25-Mar-68\n")
    run_fit(*PREDICT)
    assert read_predictions() == pytest.approx([-365])


@pytest.mark.parametrize("word", ["today", "now"])
@pytest.mark.parametrize("template", ["2020-01-{}", "{}/01/2020"])
def test_relative_words_are_not_dates(word, template):
    with pytest.raises(InputError, match=f"'{word}' cannot be read as a date"):
        read_column([*map(template.format, range(13, 20)), word])


# Hints in error messages

CLEAN = "x,day,y\n1,2020-01-01,2\n2,2020-01-05,4\n4,2020-01-02,8\n5,2020-01-09,9\n"
HINT_CASES = {
    "word": (CLEAN + "-it's unknown,2020-01-03,3\n", None),
    "word in the target": (CLEAN + "3,2020-01-03,unknown\n", None),
    "unit": (CLEAN + "3 kg,2020-01-03,3\n", None),
    "bad date": (CLEAN + "3,soon,3\n", None),
    "bad time": ("x,z,y\n1:00,1,1\n2:00,3,2\n3:30,2,4\nlate,5,3\n", None),
    "row of two lines": (CLEAN + '"not\nknown",2020-01-03,3\n', None),
    "title above headerless data": ("Sales\n1,2\n3,5\n4,9\n", None),
    "word to predict": (CLEAN, "x,day\n1,2020-01-01\nbig,2020-01-01\n"),
    "encoding to predict": (CLEAN, "x,day\n1,2020-01-01\n".encode("utf-16")),
    "decimal comma to predict": (
        CLEAN.replace(",9", ",9.5"),
        "x;day\n1,5;2020-01-01\n2;2020-01-01\n",
    ),
    "ambiguous point to predict": (CLEAN, "x;day\n1.500;2020-01-01\n"),
    "ambiguous date to predict": (CLEAN, "x,day\n1,02/01/2020\n"),
}
HINT_PATTERN = re.compile(
    r"--missing=.*?(?= makes)|--[a-z-]*(?:skip-lines \d+|decimal [.,]|date-format '.*?')"
    r"|--categories|--exclude|--[a-z-]*encoding"
)


@pytest.mark.parametrize(("train", "test"), HINT_CASES.values(), ids=HINT_CASES)
def test_every_suggested_option_resolves_the_error(run_fit, train, test):
    write_file("train.csv", train)
    write_file("test.csv", test or "")
    arguments = PREDICT if test else ("--no-header", "--target", "2") * train.startswith("Sales")
    message = run_fit(*arguments)
    assert HINT_PATTERN.search(message)
    for hint in HINT_PATTERN.findall(message):
        option = shlex.split(hint)
        if option[0].endswith("encoding"):
            option.append("utf-16")
        elif option[0] in ("--categories", "--exclude"):
            option.append(re.search(r"column '(\w+)'", message)[1])
        output = run_fit(*arguments, *option)
        assert isinstance(output, dict), f"{hint}: {output}"
