"""`gdperf.advise` and the output of the `advise` command."""

from dataclasses import replace
from importlib import metadata

import numpy as np
import pytest
from simulated import build_run

import gdperf
from gdperf.cli import main
from gdperf.study.cost_model.advice import rank_solvers
from gdperf.study.cost_model.calibration import CostModel
from gdperf.study.cost_model.query import CostQuery
from gdperf.study.datasets.sampled import sample_problem
from gdperf.study.results.measurement import DatasetInfo, Measurement
from reports import load_reference_run

SKETCH_SOLVER = "LeastSquares (predictions)"


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_advise_reports_a_winner_for_each_goal(capsys):
    for_coefficients = gdperf.advise(rows=100_000, features=5_000)
    for_predictions = gdperf.advise(100_000, 5_000, goal="predictions")
    assert {"stochastic", SKETCH_SOLVER}.isdisjoint(for_coefficients.solver)
    assert for_coefficients.solver[0] == "LeastSquares"
    assert for_predictions.solver[0] == SKETCH_SOLVER
    expected_winners = {"coefficients": "LeastSquares", "predictions": SKETCH_SOLVER}
    assert for_coefficients.attrs["winners"] == expected_winners
    assert for_coefficients.attrs["probe"] is None

    assert main(["advise", "--rows", "1e5", "--features", "5000"]) == 0
    output = " ".join(capsys.readouterr().out.split())
    assert f"(--goal predictions), {SKETCH_SOLVER} is" in output


def test_descent_time_is_a_range_that_a_known_condition_narrows():
    def get_range_ratio(**options):
        row = gdperf.advise(50_000, 500, **options).set_index("solver").loc["momentum"]
        assert row.min_seconds <= row.seconds <= row.max_seconds
        return row.max_seconds / row.min_seconds

    assert get_range_ratio(goal="predictions") > 1_000
    assert 3 < get_range_ratio(goal="predictions", condition=100) < 100
    assert get_range_ratio(condition=100) == 1


def test_recommendation_minimizes_the_worst_regret():
    reference = CostModel.load_reference()
    query = CostQuery(100_000, 1_000, 1_000, goal="predictions")
    # Scale lsqr's coefficients so that it is slightly the fastest in the typical case.
    seconds = {item.solver: item.seconds for item in rank_solvers(reference, query)}
    factor = 0.9 * min(seconds.values()) / seconds["lsqr"]
    scaled = {kind: factor * cost for kind, cost in reference.seconds["dense lsqr"].items()}
    model = replace(reference, seconds=reference.seconds | {"dense lsqr": scaled})
    advice = rank_solvers(model, query)
    assert min(advice, key=lambda item: item.seconds).solver == "lsqr"
    assert advice[0].solver == SKETCH_SOLVER


def test_fallback_at_a_large_condition_costs_more_than_the_normal_equation():
    def predict_seconds(condition):
        return gdperf.advise(60_000, 1_000, condition=condition).set_index("solver").seconds

    moderate, large, extreme = map(predict_seconds, (100, 5e4, 1e9))
    assert moderate["LeastSquares"] < moderate["solve"] == large["solve"] < large["LeastSquares"]
    assert extreme["solve"] > 2 * large["solve"]  # the rank-revealing QR


def test_alpha_avoids_the_fallback_and_appears_in_the_code():
    plain, ridge = (gdperf.advise(60_000, 1_000, condition=1e7, alpha=a) for a in (0, 100))
    assert "LinearRegression" in set(plain.solver) - set(ridge.solver)
    assert all("100.0" in code for code in ridge.python)
    plain_row, ridge_row = (f.set_index("solver").loc["LeastSquares"] for f in (plain, ridge))
    assert ridge_row.seconds < plain_row.seconds / 2


def test_sparse_predictions_price_stochastic_descent_and_the_ridge():
    def predict_seconds(alpha):
        advice = gdperf.advise(500_000, 20_000, density=3e-4, goal="predictions", alpha=alpha)
        return advice.set_index("solver").seconds

    plain, ridge = predict_seconds(0), predict_seconds(30)
    assert ridge[SKETCH_SOLVER] < ridge["stochastic"] < plain["stochastic"]
    assert ridge[SKETCH_SOLVER] < ridge["LeastSquares"] / 2


@pytest.mark.parametrize("goal", ["coefficients", "predictions"])
def test_the_printed_code_meets_the_goal(goal):
    problem = sample_problem(1_500, 6, condition=5)
    X, y = problem.held_out
    exact_rmse = np.std(X @ problem.coef + problem.intercept - y)
    for row in gdperf.advise(1_500, 6, condition=5, goal=goal).itertuples():
        namespace = {"X": problem.X, "y": problem.y}
        exec(row.python, namespace)
        coef = namespace["model"].coef_ if "model" in namespace else namespace["coef"]
        if goal == "coefficients":
            assert np.linalg.norm(coef - problem.coef) < 1e-6 * np.linalg.norm(coef), row.solver
        else:
            assert np.std(X @ coef - y) < 1.01 * exact_rmse, row.solver


@pytest.mark.parametrize(
    ("shape", "options", "expected_reason"),
    [
        ((2_000, 8_000), {}, "quantized int16 XXᵀ"),
        ((100, 8_000), {}, "smaller XXᵀ"),
        ((60_000, 600), {"condition": 1e4}, "quantized int16 XᵀX"),
        ((60_000, 600), {"condition": 1e7}, "too inaccurate"),
        ((5_000, 200), {"targets": 5_000}, "all the targets"),
        ((100_000, 10), {"levels": [500, 300]}, "no one-hot"),
    ],
)
def test_reason_describes_the_selected_method(shape, options, expected_reason):
    row = gdperf.advise(*shape, **options).set_index("solver").loc["LeastSquares"]
    assert expected_reason in row.reason
    assert row.seconds > 0


def test_basis_reports_substituted_cost_coefficients():
    measurements = [
        measurement
        for measurement in load_reference_run().measurements
        if measurement.solver not in ("lstsq", SKETCH_SOLVER)
    ]
    run = replace(load_reference_run(), measurements=measurements)
    basis = gdperf.advise(50_000, 500, goal="predictions", run=run).set_index("solver").basis
    assert "another machine" in basis["lstsq"]
    assert "the same kernels" in basis[SKETCH_SOLVER]
    assert basis["solve"] == ""


@pytest.mark.parametrize(("version", "usable"), [("1.8.2", True), ("1.9.0", False), ("2.0", False)])
def test_only_newer_scikit_learn_drops_singular_values(version, usable):
    advice = rank_solvers(CostModel.load_reference(), CostQuery(9_000, 50, 2e6, digits=3), version)
    assert {item.solver: item.usable for item in advice}["LinearRegression"] == usable


def test_advise_uses_the_installed_scikit_learn_version(monkeypatch):
    monkeypatch.setattr(metadata, "version", lambda name: "1.6.1")
    advice = gdperf.advise(9_000, 50, condition=2e6, digits=3).set_index("solver")
    assert advice.usable["LinearRegression"]


def test_predicted_times_are_positive_and_finite():
    rng = np.random.default_rng(0)
    for _ in range(300):
        m, n = (int(10 ** rng.uniform(0, max_exponent)) for max_exponent in (15, 12))
        data_options = [{}, {"entries": 1 + m * n // 999}, {"targets": 40}, {"levels": (n, 3)}]
        query = CostQuery(m, n, 10 ** rng.uniform(0, 15), **data_options[rng.integers(4)])
        query = query._replace(alpha=rng.choice([0, 1e-300, 1, 1e300]))
        for goal in ("coefficients", "predictions"):
            for item in rank_solvers(CostModel.load_reference(), query._replace(goal=goal)):
                assert 0 < item.min_seconds <= item.max_seconds < np.inf, (query, item)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": 0}, "rows must be"),
        ({"rows": "many"}, "rows must be"),
        ({"features": 2.5}, "an integer"),
        ({"condition": np.nan}, "condition must be"),
        ({"alpha": -1}, "alpha must be"),
        ({"features": None}, "features must be"),
        ({"X": [[1.0]], "y": [1.0]}, "either both X and y"),
        ({"goal": "speed"}, "goal must be"),
        ({"levels": 30}, r"like \[30\]"),
        ({"density": 0.1, "targets": 3}, "only one of"),
    ],
)
def test_invalid_arguments_raise_input_error(options, message):
    with pytest.raises(gdperf.InputError, match=message):
        gdperf.advise(**{"rows": 100, "features": 5} | options)


def test_solver_timed_at_one_size_is_not_priced_as_constant():
    data = DatasetInfo("made up", 10_000, 100)
    timing = Measurement("LinearRegression", "right", [0.01], scenario="sparse", data=data)
    timing.case = {"entries": 50_000}
    model = CostModel.from_run(build_run([timing]))
    small, large = (
        model.predict("LinearRegression", CostQuery(m, 100, 1.6, entries=5 * m)).seconds
        for m in (10_000, 1_000_000)
    )
    assert (small, large) == pytest.approx((0.01, 1), rel=0.01)
