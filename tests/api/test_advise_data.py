"""`gdperf.advise(X, y)` and `gdperf advise FILE`, which probe the data."""

import json

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import gdperf
from gdperf.cli import main
from gdperf.study.datasets.sampled import sample_problem
from gdperf.study.datasets.synthetic import make_sparse_problem

SKETCH_SOLVER = "LeastSquares (predictions)"


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def probe(X, y, **options):
    return gdperf.advise(X, y, **options).attrs["probe"]


def make_table(row_count=300):
    rng = np.random.default_rng(0)
    area, town = rng.uniform(50, 200, row_count), rng.choice(["Ames", "Boone", "Clive"], row_count)
    price = area + 20 * (town == "Ames") + rng.standard_normal(row_count)
    return pd.DataFrame({"area": area, "town": pd.Categorical(town), "price": price})


@pytest.mark.parametrize("condition", [2, 300, 1e5])
def test_probe_measures_the_condition_number_of_few_columns(condition):
    problem = sample_problem(20_000, 20, condition)
    findings = probe(problem.X, problem.y)
    assert findings["condition"] == pytest.approx(problem.condition, rel=0.25)
    assert findings["sampled_rows"] < 1_000


@pytest.mark.parametrize(
    ("condition", "alpha", "expected_reason", "expected_method"),
    [
        (30, 0, "an int16 sketch", "by an int16 sketch"),
        (1e6, 0, "a float64 sketch", "by a sketch"),
        (1e6, 10, "an int16 sketch", "by an int16 sketch"),
    ],
)
def test_probe_predicts_the_route_of_the_fit(condition, alpha, expected_reason, expected_method):
    problem = sample_problem(15_000, 400, condition)
    advice = gdperf.advise(problem.X, problem.y, goal="predictions", alpha=alpha)
    row = advice.set_index("solver").loc[SKETCH_SOLVER]
    namespace = {"X": problem.X, "y": problem.y}
    exec(row.python, namespace)
    assert expected_reason in row.reason
    assert expected_method in namespace["model"].solver_
    assert advice.attrs["probe"]["sampled_features"] < 200


def test_descent_is_predicted_to_be_slower_for_a_target_in_a_weak_direction():
    rng = np.random.default_rng(0)
    shared, difference, noise = rng.standard_normal((3, 20_000))
    X = np.column_stack([shared, shared + difference / 100])
    strong, weak = (
        gdperf.advise(X, signal + noise, goal="predictions").set_index("solver").seconds
        for signal in (shared, difference)
    )
    assert weak["momentum"] > 5 * strong["momentum"]
    assert weak["solve"] == strong["solve"]


def test_lsqr_is_not_recommended_for_columns_in_different_units():
    problem = sample_problem(2_000, 10, 2)
    X = problem.X * np.append(1e4, np.ones(9))
    advice = gdperf.advise(X, problem.y, goal="predictions").set_index("solver")
    assert not advice.usable["lsqr"]
    assert gdperf.advise(problem.X, problem.y).set_index("solver").usable["lsqr"]


def test_correlated_sparse_columns_are_predicted_to_be_slower():
    problem = make_sparse_problem(30_000, 4_000, 100_000)
    correlated = sparse.csr_array(problem.X + problem.X[:, np.roll(np.arange(4_000), 1)])
    y = np.random.default_rng(0).standard_normal(30_000)
    independent_findings, correlated_findings = probe(problem.X, y), probe(correlated, y)
    assert independent_findings["kind"] == "sparse"
    assert correlated_findings["condition"] > 2 * independent_findings["condition"]


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        pd.DataFrame,
        pl.DataFrame,
        lambda X: X.astype(np.float32),
        lambda X: X * 1e200,
        lambda X: X * 1e-200,
    ],
)
def test_findings_do_not_depend_on_the_container_or_the_units(convert):
    problem = sample_problem(3_000, 12, 50)
    expected = probe(problem.X, problem.y)["condition"]
    findings = gdperf.advise(X=convert(problem.X), y=problem.y).attrs["probe"]
    assert findings["condition"] == pytest.approx(expected, rel=0.01)


def test_categories_are_priced_for_gdperf_solvers_only():
    table = make_table(5_000)
    advice = gdperf.advise(table[["area", "town"]], table.price, goal="predictions")
    assert (advice.attrs["probe"]["kind"], advice.attrs["probe"]["features"]) == ("categories", 4)
    assert {"LeastSquares", "stochastic"} <= set(advice.solver)
    assert "lsqr" not in set(advice.solver)


RANDOM = np.random.default_rng(0).standard_normal((60, 200))


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize(
    ("X", "y"),
    [
        pytest.param([[1.0]], [1.0], id="one row"),
        pytest.param([[1, 2], [3, 5]], [1, 2], id="two rows"),
        pytest.param(np.ones((60, 3)), RANDOM[:, 0], id="constant X"),
        pytest.param(RANDOM[:, :3], np.ones(60), id="constant y"),
        pytest.param(RANDOM, RANDOM[:, 0], id="wide"),
        pytest.param(RANDOM[:, :3], RANDOM[:, 3:6], id="several targets"),
        pytest.param(np.tile(RANDOM[:, :1], 20), RANDOM[:, 1], id="equal columns"),
        pytest.param(sparse.csr_array((60, 9_000)), RANDOM[:, 0], id="no entries"),
        pytest.param(sparse.eye_array(60, 9_000), np.zeros(60), id="sparse, zero y"),
        pytest.param(sparse.eye_array(60, 9_000), RANDOM[:, :2], id="sparse, several targets"),
        pytest.param(make_table()[["town"]], np.arange(300), id="only a category"),
    ],
)
def test_degenerate_data_gets_finite_advice(X, y, alpha):
    advice = gdperf.advise(X, y, goal="predictions", alpha=alpha)
    assert advice.usable[0]
    assert ((advice.min_seconds > 0) & np.isfinite(advice.max_seconds)).all()
    json.dumps(advice.attrs, allow_nan=False)


@pytest.mark.parametrize(
    ("X", "y", "options", "message"),
    [
        ([[1], [2]], None, {}, "both X and y"),
        ([[1], [2]], [1, 2, 3], {}, "rows"),
        ([[1], [2]], [1, 2], {"density": 0.5}, "measured from X"),
        ([[1], [2]], [1, np.inf], {}, "y contains NaN"),
        (pd.DataFrame({"area": [1, np.nan]}), [1, 2], {}, "area"),
        (sparse.csr_array([[np.nan], [1]]), [1, 2], {}, "NaN"),
        (da.ones((4, 2)), np.ones(4), {}, "in memory"),
    ],
)
def test_invalid_data_raises_input_error(X, y, options, message):
    with pytest.raises(gdperf.InputError, match=message):
        gdperf.advise(X, y, **options)


def test_command_probes_a_file_with_the_table_options(capsys):
    make_table().to_csv("sales.csv", sep=";", decimal=",", index_label="Id")
    command = ["advise", "sales.csv", "--target=price", "--id=Id", "--decimal=,"]
    command += ["--alpha=2", "--log-target"]
    assert main([*command, "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert (document["probe"]["rows"], document["probe"]["features"]) == (300, 4)
    assert list(document["columns_used"]) == ["area", "town"]
    assert "alpha=2.0" in document["solvers"][0]["python"]

    assert main([*command, "--features", "area"]) == 0
    assert "Probed 300 × 1 in" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "pass a FILE"),
        ("sales.csv", "--target"),
        ("sales.csv --target price --density 0.1", "--density describes a shape"),
        ("--rows 9 --features 2 --target price", "--target requires a FILE"),
        ("--rows 9 --features area", "--features is a count"),
        ("--rows 9 --features 2 --alpha -1", "alpha must be"),
    ],
)
def test_command_rejects_invalid_arguments(arguments, message, capsys):
    assert main(["advise", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
