"""Workloads beyond a single fit: ridge selection, streaming and standard errors."""

from functools import partial
from typing import Any

import numpy as np

from gdperf import GradientDescent, LeastSquares, StochasticGradientDescent, summarize
from gdperf.arrays import Array, split_range
from gdperf.study.experiments.one_pass import ridge_searches as searches
from gdperf.study.experiments.one_pass.sections import SearchCase, StreamCase
from gdperf.study.experiments.shared.problems import create_sampled_problem
from gdperf.study.goals import COEFFICIENTS, PLAIN_LOSS_TOL, PREDICTIONS
from gdperf.study.harness.benchmark_context import BenchmarkContext, require_correct
from gdperf.study.harness.solver_factory import Model, SolverUnavailableError
from gdperf.study.harness.timing import Validator
from gdperf.study.harness.validation import FitValidator, make_array_validator

CONDITION = 30
ALPHA_COUNT = 20
BATCH_ROWS, STREAM_FEATURES = 10_000, 100


def get_problem_shape(study: BenchmarkContext) -> tuple[int, int]:
    return study.select_by_profile((2_000, 20), (10_000, 100), (40_000, 150))


def get_budget_seconds(study: BenchmarkContext) -> float:
    """Return a short budget: the slowest solvers take 100 times as long, and get few rounds."""
    return study.select_by_profile(0.03, 0.15, 0.6)


def test_model_search(study: BenchmarkContext) -> None:
    plain_settings: dict[str, Any] = {"precondition": False, "tol": PLAIN_LOSS_TOL}
    descents = {
        "warm momentum": GradientDescent(precompute=False, goal="predictions", **plain_settings),
        "warm stochastic": StochasticGradientDescent(random_state=0, **plain_settings),
    }
    search_methods: dict[str, searches.RidgeSearch] = {
        "LeastSquaresCV": searches.search_with_least_squares_cv,
        "fold Grams": searches.search_with_fold_grams,
        "RidgeCV leave-one-out": partial(searches.search_with_ridge_cv, cv=None),
        "RidgeCV 5-fold": partial(searches.search_with_ridge_cv, cv=searches.FOLD_COUNT),
        **{
            name: partial(searches.search_with_warm_starts, descent=descent)
            for name, descent in descents.items()
        },
    }
    study.skip_unless_selected(search_methods)
    problem = create_sampled_problem(study, *get_problem_shape(study), CONDITION)
    X, y = problem.X, problem.y
    alphas = len(X) * X.var(axis=0).mean() * np.logspace(-6, 0, ALPHA_COUNT)
    search_validator = searches.RidgeSearchValidator(problem, alphas)
    validators: dict[str, Validator] = {
        name: search_validator.make_validator("predictions" if name in descents else "coefficients")
        for name in search_methods
    }
    calls = {name: partial(search, X, y, alphas) for name, search in search_methods.items()}
    with study.enter_case(**SearchCase(ALPHA_COUNT, searches.FOLD_COUNT).to_dict()):
        measurements = study.benchmark_calls(
            calls | study.create_fits(problem, ["LeastSquares"]),
            validators | {"LeastSquares": FitValidator(problem, COEFFICIENTS)},
            get_budget_seconds(study),
        )
    require_correct(measurements, ["LeastSquaresCV"], digits=9)


def test_stream(study: BenchmarkContext) -> None:
    """Every solver except the single fit produces a model after each batch."""
    study.skip_unless_selected(
        ["partial_fit", "running Gram", "refitting", "stochastic partial_fit"]
    )
    batch_count = study.select_by_profile(3, 10, 40)
    problem = create_sampled_problem(study, batch_count * BATCH_ROWS, STREAM_FEATURES, CONDITION)
    X, y, batches = problem.X, problem.y, split_range(0, batch_count * BATCH_ROWS, BATCH_ROWS)

    def fit_batches(model: LeastSquares | StochasticGradientDescent) -> Model:
        for rows in batches:
            model.partial_fit(X[rows], y[rows])
        return model

    def refit_after_each_batch() -> Model:
        return [LeastSquares().fit(X[: rows.stop], y[: rows.stop]) for rows in batches][-1]

    def solve_running_gram() -> Array:
        n = X.shape[1]
        products = np.zeros((n + 1, n + 2))  # of (X, 1) with (X, 1, y)
        for rows in batches:
            B = np.array([np.ones(BATCH_ROWS), y[rows]])
            cross = B @ X[rows]
            products += np.block([[X[rows].T @ X[rows], cross.T], [cross[0], B.sum(axis=1)]])
            model = np.linalg.solve(products[:, :-1], products[:, -1])
        return model

    calls = {
        "partial_fit": lambda: fit_batches(LeastSquares()),
        "running Gram": solve_running_gram,
        "refitting": refit_after_each_batch,
        "stochastic partial_fit": lambda: fit_batches(StochasticGradientDescent(random_state=0)),
        **study.create_fits(problem, ["LeastSquares"]),
    }
    validators: dict[str, Validator] = dict.fromkeys(calls, FitValidator(problem, COEFFICIENTS))
    exact = np.append(np.asarray(problem.coef), problem.intercept)
    validators["running Gram"] = make_array_validator(exact)
    validators["stochastic partial_fit"] = FitValidator(problem, PREDICTIONS)
    with study.enter_case(**StreamCase(batch_count).to_dict()):
        measurements = study.benchmark_calls(calls, validators, get_budget_seconds(study))
    measurements["stochastic partial_fit"].goal = "predictions"
    require_correct(measurements, ["partial_fit"], digits=9)


def test_standard_errors(study: BenchmarkContext) -> None:
    study.skip_unless_selected(["summarize", "statsmodels", "inverse by hand"])
    problem = create_sampled_problem(study, *get_problem_shape(study), CONDITION)
    X, y, (m, n) = problem.X, problem.y, problem.X.shape

    def compute_with_gdperf() -> Array:
        return summarize(LeastSquares().fit(X, y), X, y)["standard_error"].to_numpy()

    def compute_with_statsmodels() -> Array:
        if OLS is None:
            raise SolverUnavailableError("statsmodels is not installed")
        return OLS(y, np.column_stack([np.ones(m), X])).fit().bse

    def compute_with_inverse() -> Array:
        sums = np.ones(m) @ X
        inverse = np.linalg.inv(np.block([[m, sums], [sums[:, None], X.T @ X]]))
        coefficients = inverse @ np.append(y.sum(), y @ X)
        residuals = X @ coefficients[1:] + coefficients[0] - y
        return np.sqrt(inverse.diagonal() * (residuals @ residuals) / (m - n - 1))

    try:  # here, so that the import is not timed
        from statsmodels.regression.linear_model import OLS
    except ImportError:
        OLS = None
    R = np.asarray(np.linalg.qr(np.column_stack([np.ones(m), X, y]), mode="r"))
    row_norms = np.linalg.norm(np.linalg.inv(R[:-1, :-1]), axis=1)
    validator = make_array_validator(row_norms * abs(R[-1, -1]) / (m - n - 1) ** 0.5)
    calls = {
        "summarize": compute_with_gdperf,
        "statsmodels": compute_with_statsmodels,
        "inverse by hand": compute_with_inverse,
    }
    measurements = study.benchmark_calls(calls, validator, get_budget_seconds(study))
    require_correct(measurements, ["summarize"], digits=9)
