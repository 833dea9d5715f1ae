"""How descent works, on the one feature OverallQual of House Prices."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pytest
from test_house_prices import load_house_prices_or_skip

from gdperf import DivergenceError, GradientDescent, StochasticGradientDescent
from gdperf.arrays import Array
from gdperf.study.experiments.descent_paths.learning_rate import LearningCurve
from gdperf.study.experiments.descent_paths.paths import (
    SCALES,
    DescentPath,
    SalesStatistics,
    TutorialPath,
)
from gdperf.study.harness.benchmark_context import BenchmarkContext
from gdperf.study.harness.solver_factory import Model
from gdperf.study.harness.traces import count_epochs_until, trace_fit

METHODS: dict[str, Callable[..., Model]] = {
    "plain descent": partial(GradientDescent, momentum=False),
    "momentum": GradientDescent,
    "stochastic": partial(StochasticGradientDescent, random_state=0),
}
MAX_EPOCHS = {"plain descent": 20_000, "momentum": 20_000, "stochastic": 300}
TUTORIAL_LEARNING_RATE = 0.001
PRICE_BIN_DOLLARS = 10_000  # a run saves the count of sales in each bin, not the rows


def load_overall_quality(study: BenchmarkContext) -> tuple[Array, Array, Array, float]:
    """Return X, y, the exact (slope, intercept) and the minimum loss."""
    study.skip_unless_selected(METHODS)
    data = load_house_prices_or_skip(study.house_prices)
    X, y = data.build_design("OverallQual")
    study.describe_data(data.source, *X.shape)
    exact = np.polyfit(X[:, 0], y, 1)
    return X, y, exact, float(np.mean((np.polyval(exact, X[:, 0]) - y) ** 2))


def create_zero_initialized_model(method: str, **settings: object) -> Model:
    model = METHODS[method](tol=0, warm_start=True, **settings)
    model.coef_, model.intercept_ = np.zeros(1), 0.0
    return model


def test_descent_paths(study: BenchmarkContext) -> None:
    X, y, exact, min_loss = load_overall_quality(study)
    bins = np.column_stack([X[:, 0], PRICE_BIN_DOLLARS * np.round(y / PRICE_BIN_DOLLARS)])
    counts = np.column_stack(np.unique(bins, axis=0, return_counts=True)).tolist()
    slope, intercept = exact.tolist()
    sales = SalesStatistics(float(X.mean()), float(X.std()), slope, intercept, min_loss, counts)
    study.record_facts("sales", **sales.to_dict())

    epoch_counts, lines, A = [1, 10, 100, 3_000, 10_000], [], np.column_stack([X, np.ones(len(y))])
    for epochs in epoch_counts:
        settings = {"learning_rate": TUTORIAL_LEARNING_RATE, "standardize": False}
        tutorial = create_zero_initialized_model("plain descent", max_epochs=epochs, **settings)
        tutorial.fit(X, y)
        lines.append([float(tutorial.coef_[0]), float(tutorial.intercept_)])
        # Each epoch of the textbook update multiplies the error by this matrix.
        iteration_matrix = np.eye(2) - TUTORIAL_LEARNING_RATE * 2 / len(y) * A.T @ A
        error = np.linalg.matrix_power(iteration_matrix, epochs) @ exact
        assert lines[-1] == pytest.approx(exact - error)
    tutorial_path = TutorialPath(lines, TUTORIAL_LEARNING_RATE, epoch_counts)
    study.record_facts("tutorial", **tutorial_path.to_dict())

    def has_converged(actual: Array) -> bool:
        return bool(np.allclose(actual, exact, rtol=0.01))

    for scale in SCALES:
        for method, max_epochs in MAX_EPOCHS.items():
            create_model = partial(
                create_zero_initialized_model, method, standardize=scale != "raw"
            )
            model = create_model(max_epochs=max_epochs)
            converged_epoch = count_epochs_until(model, X, y, has_converged)
            epochs = converged_epoch or max_epochs
            trace = trace_fit(create_model(max_epochs=epochs), X, y)
            path = DescentPath(np.array([[0, 0], *trace.coefficients]).round(1).tolist())
            with study.enter_case(scale=scale):
                measurement = study.record_facts(method, epochs=epochs, **path.to_dict())
            if not converged_epoch:
                measurement.status = "not converged"
                measurement.reason = "its coefficient error exceeds 1%"
            assert converged_epoch or method == "stochastic", f"{method} did not converge"


def test_learning_rate(study: BenchmarkContext) -> None:
    """On one standardized feature, an epoch multiplies the slope's error by 1 - 2 × the rate."""
    X, y, _, min_loss = load_overall_quality(study)
    for name, rate in {"too small": 0.01, "right": 0.25, "too large": 1.01}.items():
        measurement = study.record_facts(name)
        try:
            losses = METHODS["plain descent"](rate, max_epochs=50, tol=0).fit(X, y).loss_curve_
        except DivergenceError as error:
            losses = error.losses
            measurement.status, measurement.reason = "diverged", "as expected at this learning rate"
        curve = LearningCurve(rate, min_loss, [float(y.var()), *map(float, losses)])
        curve.attach_to(measurement)

        contraction = (1 - 2 * rate) ** (2 * np.arange(len(losses) + 1))
        assert curve.losses == pytest.approx(min_loss + (y.var() - min_loss) * contraction)
        assert measurement.is_correct == (rate < 1)
