"""The section that checks the picks of `advise(X, y)` against the timings on real data."""

from statistics import median
from typing import NamedTuple

from gdperf.study.experiments import Measurement, Run, Scenario, Section, Table
from gdperf.study.experiments.shared import comparison
from gdperf.study.experiments.shared.pairwise import NORMAL_EQUATION
from gdperf.study.experiments.shared.reach import group_verified_cases
from gdperf.study.experiments.shared.saved_values import Results
from gdperf.study.report.document import require_measured, select_correct
from gdperf.study.results.formatting import format_duration, format_ratio
from gdperf.study.results.timing_statistics import rank_measurements
from gdperf.study.solver_specs.registry import is_user_solver

_MAX_REGRET = 1.5  # the time of a good pick, over the fastest solver's
# `advise` prices `stochastic` with its defaults, which these cases time under the other name.
_TIMED_NAMES = {"stochastic": "StochasticGradientDescent"}


class SavedAdvice(Results):
    """Saved with the normal equation's measurement for each goal."""

    pick: str
    probe_seconds: float


class _CheckedAdvice(NamedTuple):
    advice: SavedAdvice
    picked: Measurement | None  # None if the case did not time it
    fastest: Measurement
    exact_fit: Measurement

    @property
    def regret(self) -> float | None:
        """The pick's time over the fastest, or None if the pick gave no correct timing."""
        if self.picked and self.picked.is_correct:
            return self.picked.seconds / self.fastest.seconds
        return None


def build_real_advice_section(run: Run) -> Section:
    results = []
    for scenario in (Scenario.REAL_WIDE, Scenario.LAG_SWEEP):
        for case in group_verified_cases(run, scenario):
            has_exact_fits = NORMAL_EQUATION in case and "LeastSquares" in case
            if has_exact_fits and (advice := SavedAdvice.find_results(case[NORMAL_EQUATION])):
                fits = select_correct(case[name] for name in case if not is_user_solver(name))
                picked = case.get(_TIMED_NAMES.get(advice.pick, advice.pick))
                fastest = rank_measurements(fits)[0]
                results.append(_CheckedAdvice(advice, picked, fastest, case["LeastSquares"]))
    require_measured(results)
    good_count = sum(result.regret <= _MAX_REGRET for result in results if result.regret)
    share = median(result.advice.probe_seconds / result.exact_fit.seconds for result in results)
    rows = [
        [
            result.fastest.case.get("dataset", f"{result.fastest.n:,} temperature lags"),
            result.fastest.goal,
            result.advice.pick,
            comparison.format_solver_name(result.fastest),
            format_ratio(result.regret) if result.regret else "no correct timing",
            format_duration(result.advice.probe_seconds),
        ]
        for result in results
    ]
    header = ["data", "goal", "pick", "fastest", "the pick's time over it", "probe"]
    return Section(
        "Does the advice hold on real data?",
        f"The solver that `advise(X, y)` picked was within {_MAX_REGRET:g}× of the fastest in "
        f"**{good_count} of {len(results)}** real cases. Its probe typically took {share:.0%} of "
        "the time of one exact fit by `LeastSquares`.",
        "It used the cost coefficients that it had before this run, which come from synthetic data "
        "alone.",
        Table("The advice on each real case", header, rows),
    )
