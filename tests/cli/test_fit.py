import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from gdperf import LeastSquares, summarize
from gdperf.cli import main
from gdperf.fitting.folds import make_interleaved_folds
from gdperf.study.datasets.house_prices import load_house_prices
from gdperf.tables import parquet_directory as parquet_folder
from gdperf.tables import parquet_parts, writing

# price = 100 + 2 area + 30 in Boone, exactly
TRAIN = """id,area,town,price
1,10,Ames,120
2,20,Boone,170
3,30,Ames,160
4,45,Boone,220
5,50,Ames,200
6,70,Boone,270
7,80,Ames,
"""
PREDICT = "train.csv --target price --id id --predict test.csv --output out.csv"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.csv").write_text(TRAIN)
    Path("test.csv").write_text("id,area,town\n8,5,Ames\n")


@pytest.fixture
def run_fit(capsys):
    def run_fit(command, *extra_arguments):
        assert main(["fit", *command.split(), *map(str, extra_arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run_fit


@pytest.fixture
def get_fit_error(capsys):
    def get_fit_error(command):
        assert main(["fit", *command.split()]) == 2
        captured = capsys.readouterr()
        assert (captured.out, captured.err.count("\n")) == ("", 1)
        return captured.err

    return get_fit_error


def read_output(path="out.csv"):
    with open(path, newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    return header, [row[0] for row in rows], [float(row[-1]) for row in rows]


@pytest.mark.parametrize("solver", ["LeastSquares", "solve", "inverse", "GradientDescent"])
def test_coefficients_are_named_and_in_original_units(run_fit, solver):
    result = run_fit("train.csv --target price --id id --solver", solver)
    assert (result["rows"], result["rows_without_target"]) == (6, 1)
    expected = {"area": 2, "town=Ames": -15, "town=Boone": 15}
    assert result["coefficients"] == pytest.approx(expected, rel=1e-5)
    assert result["intercept"] == pytest.approx(115, rel=1e-5)
    assert result["rmse"] < 1e-3


def test_unconverged_solver_reports_a_warning(run_fit):
    x = np.linspace(1, 2, 50)
    pd.DataFrame({**{f"x{k}": x**k for k in range(1, 9)}, "y": np.sin(9 * x)}).to_csv("powers.csv")
    assert run_fit("powers.csv --target y")["warnings"] == []
    assert run_fit("powers.csv --target y --solver GradientDescent")["warnings"] == []
    assert "LeastSquares" in run_fit("powers.csv --target y --solver momentum")["warnings"][0]


def test_a_table_of_numbers_is_fitted_without_the_slow_imports():
    Path("train.csv").write_text("area,price\n1,2\nNA,3\n4,7\n")
    script = (
        "import sys; from gdperf.cli import main;"
        "assert not main('fit train.csv --target price --features area'.split());"
        "assert not {'sklearn', 'dask', 'numba', 'pandas'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_ridge_with_log_target_matches_sklearn(run_fit):
    result = run_fit(f"{PREDICT} --features area --log-target --alpha 500")
    train = pd.read_csv("train.csv").dropna()
    X, y = train[["area"]].to_numpy(), np.log(train["price"])
    ridge = Ridge(alpha=500).fit(X, y)
    assert result["coefficients"] == pytest.approx({"area": ridge.coef_[0]})
    assert result["rmse"] == pytest.approx(np.sqrt(np.mean((ridge.predict(X) - y) ** 2)))
    assert read_output()[2] == pytest.approx(np.exp(ridge.predict([[5]])))


def test_prediction_file_may_differ_from_the_training_file(run_fit):
    Path("test.csv").write_text(
        "TOWN;extra;Area;id\nBOONE;x;10;007\nAmes;y;NA;1e3\nNevada;z;10;NA\n;;;\nAmes;;0;0070\n"
    )
    report = run_fit(PREDICT)["predictions"]
    header, ids, prices = read_output()
    assert (header, ids) == (["id", "price"], ["007", "1e3", "NA", "0070"])
    assert prices == pytest.approx([150, 100 + 2 * 37.5, 135, 100])
    assert (report["gaps_filled"], report["unseen_categories"]) == ({"area": 1}, {"town": 1})


def test_prediction_file_with_the_target_is_scored(run_fit, capsys):
    Path("test.csv").write_text("id,area,town,price\n8,5,Ames,113\n9,5,Ames,\n10,5,Boone,136\n")
    scored = run_fit(PREDICT)["predictions"]
    assert (scored["rows"], scored["rows_scored"]) == (3, 2)
    assert scored["rmse"] == pytest.approx(12.5**0.5)
    assert main(["fit", *PREDICT.removesuffix("--output out.csv").split()]) == 0
    assert "RMSE of price on 2 rows of test.csv: 3.535534" in capsys.readouterr().out
    log_result = run_fit(f"{PREDICT} --log-target --predict train.csv")
    assert log_result["predictions"]["rmse"] == pytest.approx(log_result["rmse"])


def test_a_placeholder_for_the_target_does_not_stop_the_predictions(run_fit):
    Path("test.csv").write_text("id,area,town,price\n8,5,Ames,unknown\n")
    report = run_fit(PREDICT)["predictions"]
    assert (report["rmse"], read_output()[2]) == (None, pytest.approx([110]))
    assert "not scored" in report["notes"][0]


@pytest.mark.parametrize("test", ["5,1\n", "NA,5,1\n"])
def test_headerless_prediction_file_may_omit_the_target(run_fit, test):
    Path("train.csv").write_text("12,1,1\n21,2,0.5\n46,4,3\n")
    Path("test.csv").write_text(test)
    run_fit("train.csv --no-header --target 1 --predict test.csv --output out.csv")
    assert read_output()[2] == pytest.approx([52])


def test_single_column_prediction_file_is_not_split_on_spaces(run_fit):
    Path("train.csv").write_text(TRAIN.replace("town", "the town").replace("Ames", "Des Moines"))
    Path("test.csv").write_text("the town\nDes Moines\n")
    run_fit("train.csv --target price --exclude id,area --predict test.csv --output out.csv")
    assert read_output()[2] == pytest.approx([160])


def test_many_levels_are_fitted_as_their_means(run_fit):
    levels = np.arange(24_000) % 8_000
    price = np.random.default_rng(0).normal(size=len(levels))
    pd.DataFrame({"lot": levels, "price": price}).to_csv("train.csv", index=False)
    result = run_fit("train.csv --target price --categories lot")
    fitted = [result["intercept"] + result["coefficients"][f"lot={n}"] for n in range(8_000)]
    np.testing.assert_allclose(fitted, price.reshape(3, -1).mean(axis=0), atol=1e-8)


@pytest.mark.parametrize("source", ["a:b [1]/all*.parquet", "a:b [1]/all*.csv", "a:b [1]/parts"])
@pytest.mark.skipif(os.name == "nt", reason="Windows allows no such names")
def test_path_with_special_characters_matches_the_data_frame_fit(run_fit, source):
    pytest.importorskip("distributed")
    rng = np.random.default_rng(0)
    if source.endswith("csv"):  # exact halves, which value-based inference mistakes for float32
        a, fee = rng.integers(8e6, size=200) / 2, rng.integers(3, size=200) / 2
        X, y, expected = pd.DataFrame({"a": a, "b": a + fee}), 10 * fee, [-10, 10, 0]
    else:  # columns that differ by a constant and by float32's rounding
        a = rng.normal(size=200).astype(np.float32)
        X, y, expected = pd.DataFrame({"a": a, "b": a + 2}), a, [0.5, 0.5, 0]
    X["c"] = rng.normal(size=200)
    frame = X.assign(y=y + rng.normal(size=200) / 10)
    Path("a:b [1]/parts").mkdir(parents=True)
    frame.to_csv(Path("a:b [1]/all*.csv").absolute(), index=False)
    Path("a:b [1]/all*.parquet").write_bytes(frame.to_parquet())
    for start in (0, 100):
        Path(f"a:b [1]/parts/{start}.parquet").write_bytes(frame[start:][:100].to_parquet())
    result, model = run_fit("--target y", source), LeastSquares().fit(X, frame["y"])
    assert list(result["coefficients"].values()) == pytest.approx(model.coef_, rel=1e-7)
    assert model.coef_ == pytest.approx(expected, abs=0.05)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_output_preserves_file_mode_and_follows_symlinks(run_fit):
    Path("real.csv").touch()
    Path("real.csv").chmod(0o640)
    Path("out.csv").symlink_to("real.csv")
    run_fit(PREDICT)
    assert Path("out.csv").is_symlink()
    assert Path("real.csv").stat().st_mode & 0o777 == 0o640
    assert read_output("real.csv")[2] == pytest.approx([110])


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "cp950"])
def test_any_terminal_encoding_can_show_the_output(monkeypatch, encoding):
    Path("train.csv").write_text(TRAIN.replace("area", "κ ✅"), encoding="utf-8")
    terminal = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    monkeypatch.setattr(sys, "stdout", terminal)
    assert main(["fit", "train.csv", "--target", "price"]) == 0
    print("XᵀX")  # as any command may
    output = terminal.buffer.getvalue().decode(encoding)
    assert f"{'κ' if encoding == 'cp950' else 'kappa'} \\u2705" in output
    assert "X'X" in output


def test_row_of_missing_values_keeps_its_index(run_fit):
    Path("test.csv").write_text("area,town\n5,Ames\nNA,NA\n10,Ames\n")
    run_fit("train.csv --target price --exclude id --predict test.csv --output out.csv")
    assert read_output()[2] == pytest.approx([110, 190, 120])


def test_only_the_prediction_file_needs_the_id(run_fit):
    Path("test.csv").write_text("lot,area,town\nA1,5,Ames\n")
    run_fit(
        "train.csv --target price --exclude id --id lot --predict test.csv --output out.parquet"
    )
    assert pd.read_parquet("out.parquet").to_numpy().tolist() == [["A1", pytest.approx(110)]]


def test_prediction_file_uses_the_training_date_format(run_fit):
    Path("train.csv").write_text("id,day,price\n1,01/13/1970,12\n2,01/21/1970,20\n")
    Path("test.csv").write_text("id,day\n3,02/01/1970\n")
    run_fit(PREDICT)
    assert read_output()[2] == pytest.approx([31])


def test_control_characters_and_formulas_are_escaped(capsys):
    name = "[red]\x1b[2J" + "long" * 40
    Path("train.csv").write_text(TRAIN.replace("area", name))
    Path("test.csv").write_text(f'id,{name},town\n=1+1,5,Ames\n-7,5,Ames\n"a\r@b",5,Ames\n')
    assert main(["fit", *PREDICT.split()]) == 0
    assert "\x1b" not in (captured := capsys.readouterr().out)
    assert captured.count(name.replace("\x1b", r"\x1b")) == 2
    assert read_output()[1] == ["'=1+1", "-7", "a\n@b"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train.csv", "--target"),
        ("trian.csv --target price", "trian.csv does not exist"),
        ("train.csv --target price --id ident", "the nearest is 'id'"),
        ("train.csv --target price --alpha -1", "--alpha"),
        ("train.csv --target price --alpha auto --errors", "a ridge penalty biases"),
        ("train.csv --target price --alpha auto --solver solve", "omit --solver"),
        ("train.csv --target price --solver fastest", "fastest"),
        ("train.csv --target price --scheduler somewhere", "requires a Parquet directory"),
        ("train.csv --target price --predict test.csv", "--output"),
        ("train.csv --target price --output out.csv", "needs --predict"),
        (f"{PREDICT} --output train.csv", "would change the input train.csv"),
        (f"{PREDICT} --output link.csv", "would change the input test.csv"),
        (f"{PREDICT} --output none/out.csv", "does not exist"),
        (f"{PREDICT} --output out.xlsx", "not .xlsx"),
        (". --target price", "no Parquet files"),
    ],
)
def test_invalid_arguments_give_a_one_line_error(get_fit_error, command, message):
    Path("link.csv").hardlink_to("test.csv")
    assert message in get_fit_error(command)
    assert Path("train.csv").read_text() == TRAIN


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("id,areas,town\n8,5,Ames\n", "no column 'area'; the nearest is 'areas'"),
        ("id,area,town\n8,5,Ames\n9,big,Ames\n", "line 3, column 'area': 'big'"),
        ("id,area,town\n8,big,Ames\n9,5,Ames\n", "line 2, column 'area': 'big'"),
        ("id,area,town\n8,5 ha,Ames\n", "has the unit 'ha'"),
        ("id,area,town\n8,5,Ames\nthe end\n", "--predict-skip-lines 3"),
        ("id,area,town\n8,1e9,Ames\n", "line 2: the prediction overflows"),
    ],
)
def test_invalid_prediction_file_leaves_the_output_unchanged(get_fit_error, test, message):
    Path("test.csv").write_text(test)
    Path("out.csv").write_text("before")
    assert message in get_fit_error(f"{PREDICT} --log-target")
    assert Path("out.csv").read_text() == "before"


def test_failed_write_leaves_no_partial_file(get_fit_error, monkeypatch):
    def raise_disk_full(cell):
        raise OSError("No space left on device")

    monkeypatch.setattr(writing, "escape_cell", raise_disk_full)
    assert "No space" in get_fit_error(PREDICT)
    assert sorted(path.name for path in Path().iterdir()) == ["test.csv", "train.csv"]


def test_log_target_rejects_zero(get_fit_error):
    Path("train.csv").write_text(TRAIN.replace("160", "0"))
    assert "line 4, column 'price'" in get_fit_error("train.csv --target price --log-target")


@pytest.mark.parametrize("options", ["", "--log-target --alpha 10"])
def test_kaggle_submission(run_fit, reference_data, options):
    kaggle = reference_data / "house-prices"
    command = f"--target SalePrice --id Id --output out.csv {options} --predict"
    result = run_fit(command, kaggle / "test.csv", kaggle / "train.csv")
    header, ids, prices = read_output()
    assert (header, ids) == read_output(kaggle / "sample_submission.csv")[:2]
    assert np.isfinite(prices).all()
    assert np.median(prices) == pytest.approx(160_000, rel=0.03)
    assert (result["rows"], len(result["coefficients"])) == (1460, 304)
    if not options:
        assert result["rmse"] == pytest.approx(20_515.03, abs=0.005)


def test_alpha_auto_is_as_good_as_the_best_round_number(run_fit, reference_data):
    kaggle = reference_data / "house-prices"
    result = run_fit("--target SalePrice --id Id --log-target --alpha auto", kaggle / "train.csv")
    score = load_house_prices(kaggle).compute_cross_validated_log_rmse
    assert score(result["alpha"]) < score(10) + 1e-4
    assert result["rmse"] < result["cv_rmse"] < 0.15


class TestOnePass:
    @pytest.fixture(autouse=True)
    def sales(self, working_directory):
        rng = np.random.default_rng(0)
        sales = pd.DataFrame(rng.integers(99, size=(60, 3)), columns=["up", "down", "age"])
        sales["total"] = sales.up + sales.down
        sales["price"] = sales.total - sales.age + rng.normal(size=60)
        sales.to_csv("sales.csv", index=False)
        return sales.drop(columns="price"), sales.price

    @pytest.mark.parametrize("alpha", [0, 500])
    def test_cv_rmse_matches_explicit_refits(self, run_fit, sales, alpha):
        (X, y), errors = sales, []
        for test, _ in make_interleaved_folds(60, 5):
            model = LeastSquares(alpha=alpha).fit(X.drop(test), y.drop(test))
            errors += [*(model.predict(X.loc[test]) - y[test])]
        result = run_fit(f"sales.csv --target price --alpha {alpha}")
        assert result["cv_rmse"] == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=1e-9)
        assert result["undetermined"] == ([] if alpha else ["up", "down", "total"])

    @pytest.mark.parametrize("flag", ["--errors", "--robust"])
    def test_standard_errors_match_summarize(self, run_fit, sales, flag, capsys):
        expected = summarize(LeastSquares().fit(*sales), *sales, robust=flag == "--robust")
        errors = run_fit(f"sales.csv --target price {flag}")["errors"]
        assert errors["age"] == pytest.approx(
            expected.loc["age", "standard_error":"upper"].to_dict()
        )
        assert errors["total"]["standard_error"] is None
        main(["fit", "sales.csv", "--target", "price", flag])
        lines = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line}
        assert lines["total"].endswith("*")
        assert "Not determined" in lines["*"]
        assert f"{errors['age']['standard_error']:.5g}" in lines["age"]

    def test_large_sorted_table_uses_blocked_folds(self, run_fit, monkeypatch):
        monkeypatch.setattr("gdperf.tables.solver_adapters._MIN_BLOCKED_CELLS", 0)
        x = np.linspace(-1, 1, 20_000)
        pd.DataFrame({"x": x, "y": x * x}).to_parquet("curve.parquet")
        result = run_fit("curve.parquet --target y")
        assert result["rmse"] < result["cv_rmse"] < 1.05 * result["rmse"]

    def test_two_rows_give_cv_rmse_but_no_standard_errors(self, run_fit, get_fit_error):
        Path("two.csv").write_text("x,y\n1,2\n3,6\n")
        assert run_fit("two.csv --target y")["cv_rmse"] == pytest.approx(4)
        assert "more rows" in get_fit_error("two.csv --target y --errors")


class TestParquetDirectory:
    COMMAND = "--target PRICE --exclude town --id id"

    @pytest.fixture(autouse=True)
    def sales(self, working_directory):
        pytest.importorskip("distributed")
        rng = np.random.default_rng(0)
        sales = pd.DataFrame(
            {
                "id": range(90),
                "area": rng.random(90),
                "rooms": rng.integers(9, size=90),
                "town": "a",
            }
        )
        sales["price"] = (9 + sales["area"] + rng.random(90)).mask(sales["id"].between(30, 44))
        sales.to_parquet("sales.parquet")
        Path("sales").mkdir()
        for start in range(0, 90, 15):  # one part has no target at all
            sales[start : start + 15].to_parquet(f"sales/{start}.parquet")
        Path("test.csv").write_text("rooms,area,id\n2,0.5,007\n")
        return sales

    def assert_same_as_one_file(self, run_fit, options, directory_options=""):
        command = f"{self.COMMAND} {options} --predict test.csv --output out.csv"
        file_result, predicted = run_fit(f"sales.parquet {command}"), read_output()
        directory_result = run_fit(f"sales {command} {directory_options}")
        assert (directory_result["rows"], directory_result["rows_without_target"]) == (75, 15)
        for key in ("rmse", "cv_rmse", "alpha", "intercept", "coefficients"):
            assert directory_result[key] == pytest.approx(file_result[key])
        assert read_output() == (*predicted[:2], pytest.approx(predicted[2]))

    @pytest.mark.parametrize("options", ["", "--log-target --alpha 2", "--alpha auto"])
    def test_threaded_fit_matches_one_file(self, run_fit, options):
        self.assert_same_as_one_file(run_fit, options)

    def test_the_files_are_read_at_most_three_times(self, run_fit, sales, monkeypatch):
        open_parquet = Mock(wraps=parquet_parts.open_parquet)
        monkeypatch.setattr(parquet_parts, "open_parquet", open_parquet)
        run_fit(f"sales {self.COMMAND}")
        reads = sum(call.args[0].name == "75.parquet" for call in open_parquet.call_args_list)
        assert 1 <= reads <= 3

    def test_row_groups_booleans_and_durations(self, run_fit, monkeypatch):
        monkeypatch.setattr(parquet_folder, "_PART_BYTES", 1)
        hours, flag = np.arange(12), np.arange(12) % 3 == 0
        rows = pd.DataFrame({"wait": pd.to_timedelta(hours, "h"), "flag": flag})
        rows["price"] = 7200 * hours + 5 * flag
        Path("waits").mkdir()
        rows[:7].to_parquet("waits/0.parquet", row_group_size=2)
        rows[7:].astype({"wait": "m8[ms]"}).to_parquet("waits/1.parquet")
        result = run_fit("waits --target price --predict waits/1.parquet")
        assert result["rows"] == 12
        assert result["coefficients"] == pytest.approx({"wait": 2, "flag": 5})
        assert result["predictions"]["rmse"] < 1e-6

    def test_cluster_fit_matches_one_file(self, run_fit):
        from distributed import LocalCluster

        with LocalCluster(
            n_workers=1, host="127.0.0.1", protocol="tcp", processes=False, dashboard_address=None
        ) as cluster:
            self.assert_same_as_one_file(run_fit, "", f"--scheduler {cluster.scheduler_address}")
            assert cluster.scheduler.n_tasks > 0

    def test_invalid_directory_error_names_the_cause(self, get_fit_error, sales, monkeypatch):
        assert "column 'town' holds" in get_fit_error("sales --target price")
        output = "--predict test.csv --output sales/out.parquet"
        assert "would change the input" in get_fit_error(f"sales {self.COMMAND} {output}")
        sales.assign(area=np.nan).to_parquet("sales/30.parquet")
        assert "column 'area' has missing" in get_fit_error(f"sales {self.COMMAND}")
        sales.assign(area="big").to_parquet("sales/30.parquet")
        assert "30.parquet: column 'area' holds" in get_fit_error(f"sales {self.COMMAND}")
        sales.drop(columns="area").to_parquet("sales/30.parquet")
        assert "30.parquet has no column 'area'" in get_fit_error(f"sales {self.COMMAND}")
        Path("sales/30.parquet").write_text("cut short")
        assert "30.parquet cannot be read" in get_fit_error(f"sales {self.COMMAND}")
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert "extra `dask`" in get_fit_error(f"sales {self.COMMAND}")


def write_timestamps(path, missing_column=None):
    """Write latency = received - sent, for timestamps that float64 would round to 256 ns."""
    rng = np.random.default_rng(0)
    sent = 1_700_000_000_000_000_123 + np.sort(rng.integers(10**9, size=201))
    latency = rng.integers(1, 600, len(sent))
    frame = pd.DataFrame({"sent": sent, "received": sent + latency, "latency": latency})
    if missing_column:  # one more copy of the median row, which is where `sent` is imputed
        frame = pd.concat([frame, frame[100:101]], ignore_index=True).astype("Int64")
        frame.loc[len(sent), missing_column] = pd.NA
    if path == "directory":
        Path(path).mkdir()
        frame[:90].to_parquet("directory/0.parquet")
        frame[90:].to_parquet("directory/1.parquet")
    elif path.endswith(".parquet"):
        frame.to_parquet(path)
    else:
        frame.to_csv(path, index=False, sep=" " if path.endswith(".txt") else ",")
    return frame


@pytest.mark.parametrize("path", ["times.csv", "times.txt", "times.parquet", "directory"])
def test_nanosecond_timestamps_are_fitted_and_predicted_exactly(run_fit, path):
    latency = write_timestamps(path)["latency"]
    write_timestamps("new.csv", missing_column=None if path == "directory" else "sent")
    result = run_fit(f"{path} --target latency --predict new.csv --output out.csv")
    assert result["coefficients"] == pytest.approx({"sent": -1, "received": 1}, abs=1e-9)
    assert result["predictions"]["rmse"] < 1e-4
    assert pd.read_csv("out.csv")["latency"][:201].tolist() == pytest.approx(latency, abs=1e-4)


@pytest.mark.parametrize("path", ["times.csv", "times.parquet", "directory"])
def test_timestamp_target_with_a_missing_value_is_fitted_exactly(run_fit, path):
    write_timestamps(path, missing_column="received")
    result = run_fit(f"{path} --target received")
    assert result["coefficients"] == pytest.approx({"sent": 1, "latency": 1}, abs=1e-7)
    assert (result["rows_without_target"], result["rmse"] < 1e-3) == (1, True)


def test_standard_errors_of_timestamps_match_summarize(run_fit):
    frame = write_timestamps("times.csv")
    X, y = frame[["sent"]], frame["received"]
    expected = summarize(LeastSquares().fit(X, y), X, y)
    errors = run_fit("times.csv --target received --features sent --errors")["errors"]
    for field in "standard_error", "lower":
        actual = [term[field] for term in errors.values()]
        assert actual == pytest.approx(expected[field].tolist(), rel=1e-6)
