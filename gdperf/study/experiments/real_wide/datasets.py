"""A run's results on each real wide dataset."""

from typing import NamedTuple

from gdperf.study.experiments import Case, Measurement, Run, Scenario
from gdperf.study.experiments.shared.comparison import get_first_measurement
from gdperf.study.experiments.shared.pairwise import NORMAL_EQUATION
from gdperf.study.experiments.shared.reach import find_fastest_reach, group_verified_cases
from gdperf.study.experiments.shared.saved_spectrum import SavedSpectrum
from gdperf.study.experiments.shared.saved_values import CaseParameters


class DatasetCase(CaseParameters):
    dataset: str


class WideResults(NamedTuple):
    name: str
    predictions: Case
    coefficients: Case  # empty unless the profile is `full`
    reach: Measurement | None
    spectrum: SavedSpectrum

    @property
    def normal_equation(self) -> Measurement:
        return self.predictions[NORMAL_EQUATION]

    @property
    def is_sparse(self) -> bool:
        return "(sparse " in self.normal_equation.method

    @property
    def label(self) -> str:
        sparsity = ", sparse" if self.is_sparse else ""
        return f"{self.name}\nn = {self.normal_equation.n:,}{sparsity}"


def select_wide_results(run: Run) -> list[WideResults]:
    """Return the dense datasets and then the sparse ones, each by increasing feature count."""
    results = []
    for case in group_verified_cases(run, Scenario.REAL_WIDE, "predictions"):
        if spectrum := SavedSpectrum.find_in_case(case):
            name = DatasetCase.read_case(get_first_measurement(case)).dataset
            exact_cases = run.group_by_case(Scenario.REAL_WIDE, "coefficients", dataset=name)
            reach = find_fastest_reach(run, case)
            results.append(WideResults(name, case, next(iter(exact_cases), {}), reach, spectrum))
    return sorted(results, key=lambda result: result.is_sparse)
