"""Typed results must write the keys that stored runs hold."""

import pytest

from gdperf.study.experiments.accuracy.error_curves import ErrorTrace
from gdperf.study.experiments.descent_paths.learning_rate import LearningCurve
from gdperf.study.experiments.descent_paths.paths import DescentPath, SalesStatistics, TutorialPath
from gdperf.study.experiments.house_prices.kaggle_score import KaggleScore
from gdperf.study.experiments.house_prices.loss_curves import LossCurve
from gdperf.study.experiments.library.cluster import OutOfCoreFit, Traffic
from gdperf.study.experiments.library.roofline import ArithmeticWork
from gdperf.study.experiments.one_pass.ridge_searches import SelectedRidge
from gdperf.study.results.measurement import Measurement
from reports import select_scenarios


@pytest.mark.parametrize(
    ("results_type", "scenario", "solver"),
    [
        (ErrorTrace, "time_to_accuracy", "momentum"),
        (SalesStatistics, "descent_paths", "sales"),
        (TutorialPath, "descent_paths", "tutorial"),
        (DescentPath, "descent_paths", "momentum"),
        (LearningCurve, "learning_rate", "right"),
        (LossCurve, "house_prices", "loss curve"),
        (KaggleScore, "kaggle_score", "LeastSquares"),
        (SelectedRidge, "model_search", "LeastSquaresCV"),
        (Traffic, "cluster", "LeastSquares"),
        (OutOfCoreFit, "larger_than_memory", "LeastSquares"),
        (ArithmeticWork, "roofline", "arithmetic"),
    ],
)
def test_results_round_trip_through_the_saved_keys(results_type, scenario, solver):
    saved = select_scenarios(scenario).select_measurements(scenario, solver)[0]
    copy = Measurement(solver, "right")
    assert results_type.find_results(copy) is None
    results_type.find_results(saved).attach_to(copy)
    assert copy.extra_results == saved.extra_results
