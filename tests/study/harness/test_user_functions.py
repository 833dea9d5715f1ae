"""Solvers that are plain functions, and the time of one epoch."""

import time

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LinearRegression

from gdperf.errors import InputError
from gdperf.study.goals import COEFFICIENTS, Goal
from gdperf.study.harness.epoch_time import measure_epoch_seconds
from gdperf.study.harness.solver_factory import SolverUnavailableError, make_user_factory
from gdperf.study.harness.timing import TimingBudget, run_interleaved_trials
from gdperf.study.harness.user_functions import FunctionModel, is_solver_function
from gdperf.study.harness.validation import make_array_validator

X = np.random.default_rng(0).normal(5, 1, (30, 3))
Y = np.random.default_rng(1).normal(7, 1, (30, 2))


def solve_normal_equation(X, y):
    return np.linalg.solve(sparse.csr_array(X.T @ X).toarray(), X.T @ y)


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("y", [Y[:, 0], Y])
def test_function_without_intercept_gives_the_fit_with_one(convert, y):
    model = make_user_factory(solve_normal_equation, COEFFICIENTS, {})().fit(convert(X), y)
    expected = LinearRegression().fit(X, y)
    np.testing.assert_allclose(model.coef_, expected.coef_)
    np.testing.assert_allclose(model.intercept_, expected.intercept_)
    np.testing.assert_allclose(model.predict(X), expected.predict(X))


def test_factories_and_estimators_are_not_solver_functions():
    assert is_solver_function(lambda X, y, rate=0.1: None)
    for solver in (lambda: None, lambda a=1, b=2: None, LinearRegression, LinearRegression(), 3):
        assert not is_solver_function(solver)


@pytest.mark.parametrize(
    ("result", "description"),
    [(None, "NoneType"), (np.ones(4), r"shape \(4,\)"), ((np.ones(3), 1.0), "tuple")],
)
def test_invalid_return_value_is_described(result, description):
    with pytest.raises(InputError, match=rf"shape \(3,\), and it returned {description}"):
        FunctionModel(lambda X, y: result).fit(X, Y[:, 0])


def test_function_is_skipped_under_a_ridge():
    with pytest.raises(SolverUnavailableError, match="alpha"):
        make_user_factory(lambda X, y, alpha=0.1: None, Goal(alpha=1), {})


@pytest.mark.parametrize(("last_epoch", "expected"), [(10**6, 0.5), (6, 0.5), (2, None)])
def test_epoch_time_excludes_setup_and_epochs_that_did_not_run(monkeypatch, last_epoch, expected):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def descend(X, y, max_epochs=100):
        epoch_count = min(max_epochs, last_epoch)
        clock[0] += 20 + 0.5 * epoch_count
        return np.full(3, epoch_count)

    class Descent:
        n_iterations = 100

        def fit(self, X, y):
            self.w = descend(X, y, self.n_iterations)

        def predict(self, X):
            return X @ self.w

    for model in (FunctionModel(descend), Descent()):
        assert measure_epoch_seconds(model, X, Y[:, 0]) == expected
    assert measure_epoch_seconds(FunctionModel(solve_normal_equation), X, Y[:, 0]) is None


def test_later_correct_round_does_not_hide_an_incorrect_one():
    outputs = iter([2.0])
    budget = TimingBudget(3, 10, min_round_seconds=0, repeats_inaccurate=True)
    calls = {"flaky": lambda: next(outputs, 1.0)}
    (result,) = run_interleaved_trials(calls, make_array_validator(1.0), budget).values()
    assert (result.status, result.error, len(result.rounds) >= 3) == ("wrong", 1.0, True)
