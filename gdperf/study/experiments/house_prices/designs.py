"""The results on each design matrix of House Prices, and on synthetic data."""

from typing import NamedTuple

from gdperf.study.experiments import Measurement, Run, Scenario
from gdperf.study.experiments.shared.comparison import format_problem_shape
from gdperf.study.experiments.shared.saved_values import CaseParameters
from gdperf.study.goals import GoalKind
from gdperf.study.results.timing_statistics import rank_measurements

LOSS_CURVE = "loss curve"  # the solver name under which a loss curve is saved
SYNTHETIC_DATA = "Synthetic data"
_DESIGN_NAMES = {
    "OverallQual": "Overall quality alone",
    "numeric": "The numeric columns",
    "one-hot": "All columns",
}


class DesignCase(CaseParameters):
    design: str = ""  # empty for synthetic data


class DesignResults(NamedTuple):
    name: str
    fits: list[Measurement]
    loss_curves: list[Measurement]  # at most one

    @property
    def title(self) -> str:
        return f"{self.name} ({format_problem_shape(self.fits[0])})"

    def rank_fits(self, goal: GoalKind) -> list[Measurement]:
        return rank_measurements(result for result in self.fits if result.goal == goal)


def group_by_design(run: Run) -> list[DesignResults]:
    """Return the synthetic data, then the House Prices designs by increasing feature count."""
    designs: dict[str, DesignResults] = {}
    houses = sorted(run.select_measurements(Scenario.HOUSE_PRICES), key=lambda result: result.n)
    for result in run.select_measurements(Scenario.SYNTHETIC) + houses:
        if result.n:
            name = _DESIGN_NAMES.get(DesignCase.read_case(result).design, SYNTHETIC_DATA)
            design = designs.setdefault(name, DesignResults(name, [], []))
            (design.loss_curves if result.solver == LOSS_CURVE else design.fits).append(result)
    return [design for design in designs.values() if design.fits]
