"""Who wins on real data with many features, and from how many?"""

from dataclasses import replace

import pytest

from gdperf import advise
from gdperf.errors import InputError
from gdperf.study.datasets.wide import load_wide_dataset
from gdperf.study.experiments.real_wide.advice import SavedAdvice
from gdperf.study.experiments.shared.descent_trials import benchmark_for_goal
from gdperf.study.experiments.shared.pairwise import NORMAL_EQUATION, PRACTICAL, THIRD_METHOD
from gdperf.study.experiments.shared.saved_spectrum import SavedSpectrum
from gdperf.study.goals import GoalKind
from gdperf.study.harness.benchmark_context import (
    BenchmarkContext,
    require_correct,
    sweep_parameters,
)
from gdperf.study.harness.ridge_selection import select_ridge
from gdperf.study.harness.spectrum import compute_spectral_fit
from gdperf.study.harness.validation import ExactFit

SOLVERS = [*PRACTICAL.solvers, THIRD_METHOD]
MAX_DATASET_BYTES = 3e9  # with the reference's centered copy, and those of the baselines


def benchmark_dataset(
    study: BenchmarkContext, name: str, n: int | None, goals: list[GoalKind]
) -> None:
    """Benchmark both pairings and the third method, at a ridge if the exact fit overfits."""
    study.skip_unless_selected(SOLVERS + study.user_solvers)
    study.require_memory(MAX_DATASET_BYTES)
    try:
        problem = load_wide_dataset(name, n)
    except InputError as error:
        pytest.skip(str(error))
    alpha, overfit_ratio = select_ridge(problem.X, problem.y)
    fit, spectrum = compute_spectral_fit(problem.X, problem.y, alpha)
    problem = replace(problem, condition=fit.condition)
    exact_fit = ExactFit.from_coefficients(problem, fit.coef, fit.intercept, fit.fitted)
    for goal in goals:
        case = benchmark_for_goal(study, problem, goal, SOLVERS, alpha, exact_fit, True)
        require_correct(case, ["LeastSquares"])
        advice = advise(problem.X, problem.y, alpha=alpha, goal=goal)
        pick = SavedAdvice(advice.solver[0], advice.attrs["probe"]["seconds"])
        pick.attach_to(case[NORMAL_EQUATION])
        if goal == "predictions":
            saved = SavedSpectrum.from_spectrum(spectrum, alpha, overfit_ratio)
            saved.attach_to(case[NORMAL_EQUATION])


@sweep_parameters(
    "dataset",
    quick=[],
    default=["house interactions", "temperature lags", "electricity lags", "title words"],
    full=[
        "polynomial",
        "Fourier features",
        "ReLU activations",
        "image patches",
        "flight categories",
    ],
)
def test_real_wide(study: BenchmarkContext, dataset: str) -> None:
    goals: list[GoalKind] = ["predictions"]
    if study.profile == "full":
        goals.append("coefficients")
    benchmark_dataset(study, dataset, None, goals)


@sweep_parameters("n", quick=[], default=[100, 300], full=[30, 1_000, 2_000])
def test_lag_sweep(study: BenchmarkContext, n: int) -> None:
    """The same rows and target, with more and more of the days before them as features."""
    benchmark_dataset(study, "temperature lags", n, ["predictions"])
