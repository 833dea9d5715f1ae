"""Descent reports convergence only when its loss is within `tol` of the minimum."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from weak_signal import make_weak_signal_problem

from gdperf import GradientDescent, LeastSquares, StochasticGradientDescent, memory
from gdperf.errors import TooLargeError
from gdperf.inputs.in_memory_input import open_in_memory_backend
from gdperf.solvers.iterative.remaining_loss import iterate_loss_bounds
from gdperf.solvers.solution import LeastSquaresProblem

SEED_COUNT = int(os.environ.get("GDPERF_DESCENT_SEEDS", 60))
TOL = 0.002


def make_full_batch_descent(**options):
    return GradientDescent(goal="predictions", **options)


def make_stochastic_descent(**options):
    return StochasticGradientDescent(random_state=0, **options)


parametrize_descent = pytest.mark.parametrize(
    "make_descent", [make_full_batch_descent, make_stochastic_descent]
)


def compute_rmse(predicted, y, weights=None):
    return np.sqrt(np.average((predicted - y) ** 2, axis=0, weights=weights))


def compute_loss(model, X, y, alpha=0.0):
    return ((model.predict(X) - y) ** 2).sum() + alpha * model.coef_ @ model.coef_


def compute_min_rmse(X, y):
    """Use NumPy alone, so that the reference shares nothing with the measurement."""
    design = np.c_[(X - X.mean(0)) / X.std(0), np.ones(len(X))]
    return compute_rmse(design @ np.linalg.lstsq(design, y)[0], y)


def make_durations(row_count, other_column_count, max_duration=3_600):
    """Return start and end times among other columns. The target is their difference."""
    rng = np.random.default_rng(0)
    start, duration = rng.uniform(0, 3e7, row_count), rng.uniform(0, max_duration, row_count)
    X = np.c_[start, start + duration, rng.normal(size=(row_count, other_column_count))]
    return X, 30 * duration / max_duration + rng.normal(size=row_count)


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_default_options_reach_the_exact_held_out_rmse(seed):
    _, X, y, X_test, y_test, alpha = make_weak_signal_problem(seed)
    exact = LeastSquares(alpha=alpha).fit(X, y)
    exact_rmse = compute_rmse(exact.predict(X_test), y_test)
    models = [make_full_batch_descent(alpha=alpha), make_stochastic_descent(alpha=alpha)]
    for model in models:
        model.fit(X, y)
        assert model.converged_
        assert compute_loss(model, X, y, alpha) <= (1 + TOL) * compute_loss(exact, X, y, alpha)
        assert compute_rmse(model.predict(X_test), y_test) < 1.02 * exact_rmse


@parametrize_descent
@pytest.mark.parametrize("seed", range(1, SEED_COUNT, 7))
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_plain_steps_converge_exactly_when_they_are_within_tol(make_descent, seed):
    _, X, y, _, _, _ = make_weak_signal_problem(seed)
    model = make_descent(precondition=False, max_epochs=30, tol=0.05).fit(X, y)
    excess = compute_loss(model, X, y) / compute_loss(LeastSquares().fit(X, y), X, y) - 1
    assert "precondition" not in model.solver_
    assert excess <= 0.05 if model.converged_ else excess > 0.04


@parametrize_descent
def test_plain_steps_stop_at_the_first_epoch_within_tol(make_descent):
    X, y = make_durations(2_000, 5, max_duration=1e7)
    model = make_descent(precondition=False).fit(X, y)
    is_within = model.loss_curve_ <= (1 + TOL) * compute_min_rmse(X, y) ** 2
    assert model.converged_
    assert model.n_iter_ == is_within.argmax() + 1 > 2


@parametrize_descent
@pytest.mark.parametrize(
    "options", [{"precondition": False}, {"learning_rate": 0.01}, {"standardize": False}], ids=str
)
def test_plain_steps_warn_on_nonconvergence(make_descent, options):
    with pytest.warns(ConvergenceWarning, match="plain steps only"):
        model = make_descent(max_epochs=20, **options).fit(*make_durations(500, 1))
    assert (model.converged_, model.n_iter_) == (False, 20)
    assert "precondition" not in model.solver_


@parametrize_descent
def test_well_conditioned_data_needs_no_preconditioner(make_descent):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 10))
    model = make_descent().fit(X, X.sum(1) + rng.normal(size=len(X)))
    assert model.converged_
    assert "precondition" not in model.solver_


def make_dependent_columns(row_count):
    X, y = make_durations(row_count, 300, max_duration=1e7)
    return np.c_[X, 2 * X[:, 2:5]], y


@pytest.mark.parametrize(
    ("make_data", "preconditioner"),
    [
        (lambda row_count: make_durations(row_count, 300, 1e7), "an int16 sketch"),
        (lambda row_count: make_durations(row_count, 300), "a sketch"),
        (lambda row_count: make_durations(row_count, 300, 0.1), "a sketch"),
        (make_dependent_columns, "a sketch"),
        (lambda row_count: make_durations(row_count, 20), "cholesky"),
    ],
)
def test_every_bound_holds_and_the_last_is_within_tol(make_data, preconditioner):
    X, y = make_data(9_000)
    problem = LeastSquaresProblem(open_in_memory_backend(X, y, None, "numba"))
    min_rmse = compute_min_rmse(X, y)
    with np.errstate(all="ignore"):
        bounds = list(iterate_loss_bounds(problem, np.zeros((1, X.shape[1] + 1)), TOL))
    for bound in bounds:
        (model,) = bound.models
        assert_allclose(bound.rmses, compute_rmse(X @ model[:-1] + model[-1], y), rtol=1e-5)
        assert bound.rmses * np.sqrt(bound.min_costs / bound.costs) <= min_rmse * (1 + 1e-6)
    assert bounds[-1].is_within(TOL)
    assert f"preconditioned by {preconditioner}" in bounds[-1].method
    assert len(bounds) < 15


def test_rare_levels_that_collide_in_sketch_are_resolved():
    X, y = make_durations(9_000, 50, max_duration=1e7)
    rng = np.random.default_rng(0)
    singletons = np.arange(len(X))[:, None] == rng.choice(len(X), 300, replace=False)
    X, y = np.c_[X, singletons], y + singletons @ rng.normal(0, 100, 300)
    model = make_stochastic_descent().fit(X, y)
    assert model.converged_
    assert compute_rmse(model.predict(X), y) < 1.001 * compute_min_rmse(X, y)


@parametrize_descent
@pytest.mark.parametrize("alpha", [0.0, 1.0])
@pytest.mark.parametrize("max_duration", [3_600, 1, 1e-3])
def test_diagonal_preconditioner_is_used_under_memory_limit(make_descent, alpha, max_duration):
    times, y = make_durations(20_000, 0, max_duration)
    rng = np.random.default_rng(1)
    levels = sparse.eye_array(3_000, format="csr")[rng.integers(3_000, size=len(y))]
    X, y = sparse.hstack([times, levels], "csr"), y + levels @ rng.normal(size=3_000)
    with memory.override_free_bytes(50e6):
        model = make_descent(alpha=alpha).fit(X, y)
    exact = LeastSquares(alpha=alpha).fit(X, y)
    assert model.converged_
    assert "preconditioned by the diagonal" in model.solver_
    assert compute_loss(model, X, y, alpha) <= (1 + TOL) * compute_loss(exact, X, y, alpha)


@parametrize_descent
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_multiple_weighted_targets_converge(make_descent, fit_intercept):
    X, y = make_durations(12_000, 700, max_duration=1e6)
    Y = np.c_[y, np.zeros(len(y)), 1e-9 * (X[:, 2] + np.cos(y))]
    weights = np.random.default_rng(0).exponential(size=len(y)) * (np.arange(len(y)) % 9 > 0)
    options = {"precompute": False} if make_descent is make_full_batch_descent else {}
    model = make_descent(fit_intercept=fit_intercept, **options).fit(X, Y, weights)
    exact = LeastSquares(fit_intercept=fit_intercept).fit(X, Y, weights)
    rmses, exact_rmses = (compute_rmse(fitted.predict(X), Y, weights) for fitted in (model, exact))
    assert model.converged_
    assert model.solver_.startswith("conjugate gradient preconditioned by an int16")
    assert (rmses <= 1.001 * exact_rmses).all()


@parametrize_descent
@pytest.mark.parametrize("shape", [(40, 100), (1_300, 1_500)])
def test_wide_data_is_interpolated(make_descent, shape):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=shape), rng.normal(size=shape[0])
    model = make_descent().fit(X, y)
    assert model.converged_
    assert_allclose(model.coef_, LeastSquares().fit(X, y).coef_, atol=1e-6)


@parametrize_descent
def test_preconditioned_steps_are_reported_as_epochs(make_descent):
    X, y = make_durations(9_000, 300)
    epochs = []
    options = {"precompute": False} if make_descent is make_full_batch_descent else {}
    model = make_descent(callback=lambda *epoch: epochs.append(epoch), **options).fit(X, y)
    epoch_numbers, coefficients, losses = zip(*epochs, strict=True)
    assert epoch_numbers == tuple(range(1, model.n_iter_ + 1))
    assert_allclose(losses, [compute_rmse(X @ c[:-1] + c[-1], y) ** 2 for c in coefficients])
    assert_allclose(coefficients[-1], [*model.coef_, model.intercept_])

    limit = model.n_iter_ - 2
    with pytest.warns(ConvergenceWarning, match=f"in {limit} epochs"):
        assert not make_descent(max_epochs=limit, **options).fit(X, y).converged_
    stopped = make_descent(callback=lambda epoch, *_: epoch == limit, **options).fit(X, y)
    assert (stopped.n_iter_, stopped.converged_) == (limit, False)


@pytest.mark.parametrize("precompute", [True, False])
@pytest.mark.parametrize("perturbation", [1e-4, 1e-7])
def test_coefficients_converge_after_stagnation(precompute, perturbation):
    a, b, noise = np.random.default_rng(0).standard_normal((3, 300))
    X, y = np.c_[a, a + perturbation * b], a + b + 0.1 * noise
    model = GradientDescent(precompute=precompute).fit(X, y)
    assert model.converged_
    assert model.solver_.startswith("a step preconditioned by")
    assert_allclose(model.coef_, LeastSquares().fit(X, y).coef_, rtol=1e-8)


@pytest.mark.parametrize("make_descent", [GradientDescent, make_stochastic_descent])
def test_iterates_that_exceed_free_memory_are_rejected(make_descent):
    X = sparse.random_array((50, 100_000), density=1e-4, rng=0, format="csr")
    Y = np.ones((50, 100))
    with memory.override_free_bytes(500e6), pytest.raises(TooLargeError, match="100 target"):
        make_descent().fit(X, Y)


@parametrize_descent
def test_nanosecond_timestamps_are_exact(make_descent):
    rng = np.random.default_rng(0)
    sent, latency = rng.integers(10**9, size=2_000), rng.integers(600, size=2_000)
    X, y = 1_700_000_000 * 10**9 + np.c_[sent, sent + latency], latency + rng.normal(size=2_000)
    history = []
    model = make_descent(warm_start=True, callback=lambda *epoch: history.append(epoch[1]))
    assert compute_rmse(model.fit(X, y).predict(X), y) < 1.05
    assert_allclose(history[-1], [*model.coef_, model.intercept_], rtol=1e-9)
    assert compute_rmse(model.fit(X, y).predict(X), y) < 1.05
    if hasattr(model, "partial_fit"):
        assert compute_rmse(model.partial_fit(X[:50], y[:50]).predict(X), y) < 1.05


def test_slow_diagonal_steps_end_in_a_direct_solve():
    X = sparse.random_array((3_050, 3_000), density=5 / 3_000, rng=0, format="csr")
    y = np.random.default_rng(0).normal(size=3_050)
    model = make_stochastic_descent().fit(X, y)
    assert model.converged_
    assert model.solver_.startswith("a step preconditioned by")


@pytest.mark.parametrize("make_model", [make_stochastic_descent, LeastSquares])
def test_a_weight_that_overflows_the_sketch_is_fitted_exactly(make_model):
    X, y = make_durations(8_192, 300, max_duration=1e7)
    weights = np.r_[1e22, np.ones(len(y) - 1)]
    assert compute_rmse(make_model().fit(X, y, weights).predict(X), y) < 1.5
