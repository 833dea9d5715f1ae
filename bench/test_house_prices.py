"""Every solver, under both goals: on House Prices, and on synthetic data for comparison."""

import numpy as np

from gdperf.arrays import Array
from gdperf.study.datasets.house_prices import DESIGNS
from gdperf.study.datasets.synthetic import Problem
from gdperf.study.experiments.house_prices.designs import LOSS_CURVE
from gdperf.study.experiments.house_prices.kaggle_score import KaggleScore
from gdperf.study.experiments.house_prices.loss_curves import LossCurve
from gdperf.study.experiments.shared.descent_trials import CROSSOVER_SOLVERS, benchmark_for_goal
from gdperf.study.experiments.shared.pairwise import TUNED_BASELINE
from gdperf.study.experiments.shared.problems import (
    attach_condition_number,
    create_sampled_problem,
    load_house_prices_or_skip,
)
from gdperf.study.goals import COEFFICIENTS
from gdperf.study.harness.benchmark_context import (
    BenchmarkContext,
    require_correct,
    sweep_parameters,
)
from gdperf.study.harness.solver_factory import Model
from gdperf.study.harness.validation import FitValidator

DIRECT_SOLVERS = ["LeastSquares", "inverse", "solve (NumPy)", "inverse (NumPy)"]
BASELINES = ["bare inverse", "lstsq", "LinearRegression"]
COEFFICIENT_SOLVERS = [*DIRECT_SOLVERS, "GradientDescent", "GradientDescent (NumPy)", *BASELINES]
PREDICTION_SOLVERS = ["LeastSquares", *BASELINES, TUNED_BASELINE]


def fit_model(model: Model, X: Array, y: Array) -> Model:
    return model.fit(X, y)


def benchmark_all_solvers(study: BenchmarkContext, problem: Problem) -> None:
    study.skip_unless_selected(
        [*CROSSOVER_SOLVERS, *COEFFICIENT_SOLVERS, *PREDICTION_SOLVERS, *study.user_solvers]
    )
    problem = attach_condition_number(problem)
    measurements = benchmark_for_goal(study, problem, "coefficients", COEFFICIENT_SOLVERS)
    require_correct(measurements, DIRECT_SOLVERS)
    benchmark_for_goal(study, problem, "predictions", PREDICTION_SOLVERS)

    overrides = {"precondition": False}
    if descent := study.apply_function(fit_model, problem, "GradientDescent", overrides=overrides):
        epochs = np.unique(np.geomspace(1, descent.n_iter_, 50).round().astype(int))
        losses = descent.loss_curve_[epochs - 1].tolist()
        curve = LossCurve(epochs.tolist(), losses, bool(descent.converged_))
        measurement = study.record_facts(LOSS_CURVE, **curve.to_dict())
        FitValidator(problem, COEFFICIENTS)(descent, measurement)


def test_synthetic(study: BenchmarkContext) -> None:
    m = study.select_by_profile(2_000, 20_000, 50_000)
    benchmark_all_solvers(study, create_sampled_problem(study, m, 50, 30))


@sweep_parameters(
    "design", quick=["numeric"], default=[name for name in DESIGNS if name != "numeric"], full=[]
)
def test_house_prices(study: BenchmarkContext, design: str) -> None:
    data = load_house_prices_or_skip(study.house_prices)
    benchmark_all_solvers(study, data.build_problem(design))


@sweep_parameters("alpha", quick=[], default=[10], full=[0, 1, 100])
def test_kaggle_score(study: BenchmarkContext, alpha: float) -> None:
    study.skip_unless_selected(["LeastSquares"])
    data = load_house_prices_or_skip(study.house_prices)
    X, y = data.build_design("one-hot")
    study.describe_data(data.source, len(y), X.shape[1], seed=0)
    score = data.compute_cross_validated_log_rmse(alpha)
    study.record_facts("LeastSquares", **KaggleScore(score).to_dict())
    assert score < np.log(y).std(), f"log_rmse={score:g} is no better than predicting the mean"
