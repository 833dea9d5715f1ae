"""Benchmarks on the user's data: the printed code, the reference fit, and faulty solvers."""

import json
import re
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge

import gdperf
from gdperf.cli import main
from gdperf.errors import OverfittingWarning, TooLargeError
from gdperf.study.cost_model.operation_counts import CostQuery, count_operations
from gdperf.study.datasets.sampled import sample_problem
from gdperf.study.goals import COEFFICIENTS, PREDICTIONS, Goal
from gdperf.study.harness import user_data as users_data
from gdperf.study.harness.reference import compute_reference_fit, compute_sparse_reference_fit
from gdperf.study.harness.solver_factory import (
    SolverUnavailableError,
    fit_new_model,
    make_solver_factory,
)
from gdperf.study.harness.user_data import build_comparison_data, split_held_out_rows
from gdperf.study.harness.validation import FitValidator
from gdperf.study.results.measurement import Measurement
from gdperf.study.solver_specs.registry import (
    BASELINE_SOLVERS,
    COST_MODEL_SOLVERS,
    GDPERF_SOLVERS,
    get_solver_spec,
)

ROOT = Path(__file__).parents[2]
SLOW_TO_IMPORT = ("glum", "scikit-learn-intelex")
FAULTY_SOLVERS_SOURCE = """
import os, sys, time
from my_solver import QR

class Slow:
    def fit(self, X, y): time.sleep(60)
class SlowConstructor:
    def __init__(self): time.sleep(60)
class Crashes:
    def fit(self, X, y): os._exit(7)
class Exits:
    def fit(self, X, y): sys.exit(0)
class ExhaustsMemory:
    def fit(self, X, y): bytearray(10**15)
class Mean:
    def fit(self, X, y): print("solver output"); self.level = y.mean()
    def predict(self, X): return X[:, 0] * 0 + self.level
class Overwrites(QR):
    def fit(self, X, y): super().fit(X, y); X[:] = y[:] = 0
"""


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    town = pd.Categorical(rng.choice(["a", "b", "c"], 300))
    X = pd.DataFrame({"area": rng.uniform(50, 200, 300), "town": town})
    return X, 3 * X.area + 50 * (X.town == "b") + rng.normal(size=300)


@pytest.mark.parametrize("alpha", [0, 50])
@pytest.mark.parametrize(
    "name", [name for name in GDPERF_SOLVERS + BASELINE_SOLVERS if name not in SLOW_TO_IMPORT]
)
def test_printed_code_reproduces_the_timed_solution(name, alpha):
    problem, spec = sample_problem(2000, 5, condition=3), get_solver_spec(name)
    kind = "predictions" if spec.predictions_only else "coefficients"
    goal = Goal(condition=3, kind=kind, alpha=alpha)
    if alpha and not spec.supports_ridge:
        with pytest.raises(SolverUnavailableError, match="alpha"):
            make_solver_factory(name, goal)
        return
    namespace = {"X": problem.X, "y": problem.y}
    exec(spec.render_code(goal), namespace)
    timed_model = fit_new_model(make_solver_factory(name, goal), problem.X, problem.y)
    coef = namespace["model"].coef_ if "model" in namespace else namespace["coef"]
    np.testing.assert_allclose(coef, timed_model.coef_, rtol=1e-12)
    FitValidator(problem, goal)(timed_model, measurement := Measurement(name, "right"))
    assert measurement.is_correct == (name != "one-liner"), (
        measurement.reason
    )  # which has no intercept


@pytest.mark.parametrize("alpha", [0, 2])
@pytest.mark.parametrize("name", ["Ridge", "lsqr", "lsmr"])
def test_sparse_baselines_reach_the_goal_on_sparse_input(name, alpha):
    rng = np.random.default_rng(0)
    X = sparse.random_array((500, 40), density=0.1, format="csr", rng=rng)
    y = X @ rng.normal(size=40) + 3 + rng.normal(size=500)
    model = fit_new_model(make_solver_factory(name, Goal(condition=10, alpha=alpha)), X, y)
    expected = compute_reference_fit(X.toarray(), y, alpha)
    np.testing.assert_allclose(model.coef_, expected.coef, atol=1e-6)
    assert model.intercept_ == pytest.approx(expected.intercept)


def test_ridge_baseline_uses_cholesky_on_dense_input():
    problem = sample_problem(200, 5, condition=3)
    assert (
        fit_new_model(make_solver_factory("Ridge", COEFFICIENTS), problem.X, problem.y).solver_
        == "cholesky"
    )


def test_solver_without_a_cost_model_has_no_operation_counts():
    assert "glum" not in COST_MODEL_SOLVERS
    with pytest.raises(ValueError, match="no cost model"):
        count_operations("glum", CostQuery(100, 10))


def test_measurement_is_validated_against_both_goals():
    measurement = Measurement("a", "wrong", error=0.02, rmse=1.009, exact_rmse=1.0)
    assert measurement.apply_goal(PREDICTIONS).is_correct
    assert "0.02, and at most 1e-06" in measurement.apply_goal(COEFFICIENTS).reason
    measurement.rmse = 1.011
    assert "1.011, and at most 1%" in measurement.apply_goal(PREDICTIONS).reason


@pytest.mark.parametrize("alpha", [0, 2])
def test_the_references_agree_on_dependent_and_badly_scaled_columns(alpha):
    rng = np.random.default_rng(0)
    year = rng.integers(1950, 2020, 400).astype(float)
    X = np.column_stack([year, np.eye(30)[rng.integers(30, size=400)], year**2, np.full(400, 0.1)])
    y = rng.normal(size=400) + year
    dense, by_lsmr = (
        compute_reference_fit(X, y, alpha),
        compute_sparse_reference_fit(sparse.csr_array(X), y, alpha),
    )
    expected = gdperf.LeastSquares(alpha=alpha).fit(X, y)
    assert dense.rank == 31
    np.testing.assert_allclose(dense.coef, expected.coef_, atol=1e-7)
    for actual in (dense, by_lsmr):
        np.testing.assert_allclose(actual.fitted, expected.predict(X), rtol=1e-10)
        np.testing.assert_allclose(actual.fitted, X @ actual.coef + actual.intercept, rtol=1e-10)


def test_many_levels_are_encoded_as_a_sparse_matrix(table, monkeypatch):
    dense = users_data.build_comparison_data(*table, None, 0, False)
    monkeypatch.setattr(users_data, "_MAX_DENSE_OPERATIONS", 0)
    data = users_data.build_comparison_data(*table, None, 0, False)
    assert data.problem_with_categories.X is table[0]
    np.testing.assert_array_equal(data.problem.X.toarray(), dense.problem.X)
    np.testing.assert_allclose(data.exact.fitted, dense.exact.fitted)


def test_faulty_solvers_do_not_affect_other_solvers(capfd):
    docs = (ROOT / "docs/own-solver.md").read_text("utf-8")
    example = re.search(r"```python\n(# my_solver.py.*?)```", docs, re.DOTALL)
    Path("my_solver.py").write_text(example[1], "utf-8")
    Path("faulty.py").write_text(FAULTY_SOLVERS_SOURCE, "utf-8")
    expected = {
        "faulty:Overwrites": ("right", ""),
        "my_solver:QR": ("right", ""),
        "faulty:Slow": ("timed out", "over 2 s"),
        "faulty:SlowConstructor": ("timed out", "over 2 s"),
        "faulty:Crashes": ("failed", "status 7"),
        "faulty:Exits": ("failed", "SystemExit"),
        "faulty:ExhaustsMemory": ("failed", "out of memory"),
        "faulty:Mean": ("wrong", "at most 1e-06"),
    }
    arguments = "compare --rows 300 --features 4 --time-limit 2 --json --only " + ",".join(expected)
    assert main(arguments.split()) == 0
    rows = json.loads(capfd.readouterr().out)["solvers"]
    assert [row["status"] for row in rows[:2]] == ["right", "right"]
    for row in rows:
        status, reason = expected.pop(row["solver"])
        assert (row["status"], reason in row["reason"]) == (status, True), row
    assert not expected


def test_compare_from_python(table):
    class Constant:  # as a notebook would define one: no other process can import it
        alpha = 0

        def fit(self, X, y):
            self.level = y.mean()

        def predict(self, X):
            return np.full(len(X), self.level)

    results = gdperf.compare(
        *table, goal="predictions", alpha=1, log_target=True, solvers=[Constant, Ridge()]
    )
    status = dict(zip(results.solver, results.status, strict=True))
    assert (status["LeastSquares"], status["Ridge (2)"], status["Constant"]) == (
        *("right", "right", "wrong"),
    )
    assert {"stochastic", "Ridge", "lsqr", "lstsq"} <= status.keys()
    assert status["LeastSquares (predictions)"] == "right"
    assert results.seconds[results.status == "right"].is_monotonic_increasing
    assert results.attrs["winners"]["predictions"][0] == results.solver[0]
    assert "alpha=1" in results.python[results.solver == "solve"].item()
    assert results.attrs["exact_rmse"] < 0.1


def test_unpicklable_solver_fails_only_its_own_row(table):
    class HoldsLock:
        lock = threading.Lock()

    class FailsToUnpickle:
        def __reduce__(self):
            return int, ("not a number",)

    solvers = [HoldsLock, FailsToUnpickle()]
    results = gdperf.compare(*table, only=["lstsq"], solvers=solvers).set_index("solver")
    assert results.status.to_dict() == {
        "lstsq": "right",
        "HoldsLock": "failed",
        "FailsToUnpickle": "failed",
    }
    assert "cannot be pickled" in results.reason["HoldsLock"]


def test_solver_in_a_module_is_never_pickled(capfd):
    source = """
import threading
lazy import numpy as np

class Solver:
    lock = threading.Lock()
    def fit(self, X: UndefinedName, y):
        self.weights = np.linalg.lstsq(np.c_[X, np.ones(len(X))], y)[0]
    def predict(self, X):
        return X @ self.weights[:-1] + self.weights[-1]

instance = Solver()
instance.own_lock = threading.Lock()
"""
    Path("locked.py").write_text(source, "utf-8")
    arguments = "compare --rows 300 --features 4 --json --only locked:Solver,locked:instance"
    assert main(arguments.split()) == 0
    statuses = {
        row["solver"]: row["status"] for row in json.loads(capfd.readouterr().out)["solvers"]
    }
    assert statuses == {"locked:Solver": "right", "locked:instance": "failed"}


def test_read_only_plot_is_rejected_before_timing(capsys):
    Path("race.png").touch(0o444)
    assert main(["compare", "--rows", "99", "--features", "2", "--plot", "race.png"]) == 2
    output = capsys.readouterr()
    assert (output.out, "race.png (The file is read-only)" in output.err) == ("", True)


def test_failed_plot_does_not_lose_the_timings(capsys, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError("disk full")

    monkeypatch.setattr("gdperf.cli.compare.save_timing_chart", raise_disk_full)
    arguments = "compare --rows 99 --features 2 --only lstsq --plot race.png"
    assert main(arguments.split()) == 2
    assert "Recommendation" in capsys.readouterr().out


def test_compare_on_a_file(table, capfd):
    table[0].assign(price=table[1]).to_csv("$x$.csv", index=False)
    arguments = "compare $x$.csv --target price --plot race.svg --only lstsq"
    assert main(arguments.split()) == 0
    text = capfd.readouterr().out
    assert re.search(r"240 . 4, with 60 rows held out: rank 3, condition number \S+ = 1\.", text)
    assert "scipy.linalg.lstsq(A, y, cond=" in text
    assert "$x$.csv" in Path("race.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("corrupt_data", "message"),
    [
        (lambda X, y: (X.assign(area=X.area.mask(X.index == 5)), y), "'area'.*NaN"),
        (lambda X, y: (X, y[1:]), "300 rows but y has 299"),
        (lambda X, y: (X, np.c_[y, y]), "one target"),
        (lambda X, y: (X[:1], y[:1]), "too few"),
    ],
)
def test_invalid_data_is_rejected_before_timing(table, corrupt_data, message):
    with pytest.raises(gdperf.InputError, match=message):
        gdperf.compare(*corrupt_data(*table))


def test_reference_predicts_unseen_levels_like_gdperf():
    rng = np.random.default_rng(0)
    levels = np.r_[np.zeros(200, int), np.arange(1, 101)]  # a held-out singleton is unseen
    X = pd.DataFrame({"level": pd.Categorical(levels)})
    y = 100.0 * (levels > 0) + rng.normal(size=len(levels))
    X_train, y_train, held_out = split_held_out_rows(X, y, 0.2, seed=0)
    data = build_comparison_data(X_train, y_train, held_out, alpha=0.0, log_target=False)
    errors = gdperf.LeastSquares().fit(X_train, y_train).predict(held_out.X) - held_out.y
    assert data.exact_with_categories.held_out_rmse == pytest.approx(np.sqrt(np.mean(errors**2)))


def test_final_method_comes_from_the_worker_as_data():
    X = np.random.default_rng(0).normal(size=(200, 3))
    results = gdperf.compare(X[:, [0, 1, 2, 2]], X @ [1, 2, 3], only=["inverse"], time_limit=60)
    (row,) = results.itertuples()
    assert row.route.startswith("rank-revealing qr")
    assert (row.final_method, row.ran) == (
        "rank-revealing qr",
        "rank-revealing QR (in place of inverse)",
    )


@pytest.fixture
def overfitting_data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 40))
    return X, X @ rng.normal(size=40) + 6 * rng.normal(size=120)


def test_overfitting_is_flagged_with_the_ridge_to_compare_at(overfitting_data):
    with pytest.warns(OverfittingWarning, match="Pass alpha=") as caught:
        unregularized = gdperf.compare(*overfitting_data, only="lstsq")
    alpha = unregularized.attrs["overfitting"]["alpha"]
    assert f"alpha={alpha:g} " in str(caught[0].message)
    regularized = gdperf.compare(*overfitting_data, only="lstsq", alpha=alpha)
    assert regularized.attrs["overfitting"] is None
    assert regularized.attrs["exact_rmse"] < unregularized.attrs["exact_rmse"]


def test_command_flags_overfitting_and_keeps_progress_out_of_json(overfitting_data, capfd):
    X, y = overfitting_data
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv("wide.csv", index=False)
    arguments = ["compare", "wide.csv", "--target", "y", "--only", "lstsq"]
    assert main([*arguments, "--json", "--progress"]) == 0
    output = capfd.readouterr()
    alpha = json.loads(output.out)["overfitting"]["alpha"]
    assert "[1/1] Timing lstsq" in output.err
    assert main(arguments) == 0
    output = capfd.readouterr()
    assert (f"add --alpha {alpha:g} " in output.out, output.err) == (True, "")


def test_failed_overfitting_check_does_not_lose_the_timings(table, monkeypatch):
    def raise_too_large(X, y):
        raise TooLargeError("too little memory")

    monkeypatch.setattr("gdperf.api.compare.select_ridge", raise_too_large)
    with pytest.warns(UserWarning, match="not checked for overfitting: too little memory"):
        assert gdperf.compare(*table, only="lstsq").status.item() == "right"


def test_prediction_only_solvers_do_not_compete_for_coefficients(table):
    results = gdperf.compare(*table)
    assert "LeastSquares (predictions)" not in set(results.solver)
    assert set(results.attrs["winners"]["coefficients"]) <= set(results.solver)
    assert results.attrs["overfitting"] is None


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((300, 3), "Cholesky (in place of LeastSquares (predictions))"),
        ((12_000, 400), "LeastSquares (predictions)"),
    ],
)
def test_prediction_solver_is_credited_to_the_method_that_ran(shape, expected):
    problem = sample_problem(*shape, condition=3)
    results = gdperf.compare(
        problem, goal="predictions", only="LeastSquares (predictions)", time_limit=120
    )
    assert (results.status.item(), results.ran.item()) == ("right", expected)
    assert results.attrs["winners_ran"]["predictions"] == [expected]
