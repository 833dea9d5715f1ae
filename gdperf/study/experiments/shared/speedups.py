"""Speedups of gdperf's solvers over the fastest baseline, and their formatting."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from gdperf.study.experiments import Measurement, Run
from gdperf.study.experiments.shared import comparison
from gdperf.study.report.document import escape_markdown, select_correct
from gdperf.study.results.formatting import format_ratio
from gdperf.study.results.timing_statistics import find_winners, rank_measurements
from gdperf.study.results.uncertainty import RatioEstimate, estimate_mean_ratio, estimate_ratio
from gdperf.study.solver_specs.registry import get_solver_spec, is_user_solver

DEFAULT_SOLVER = "LeastSquares"

type SpeedupResult = Literal["faster", "tie", "slower"]


class Speedup(NamedTuple):
    """Two correct measurements of the same problem: gdperf's candidate and a baseline."""

    candidate: Measurement
    baseline: Measurement

    @property
    def ratio(self) -> float:
        return self.baseline.seconds / self.candidate.seconds

    @property
    def estimate(self) -> RatioEstimate:
        return estimate_ratio(self.baseline, self.candidate)

    @property
    def result(self) -> SpeedupResult:
        if len(find_winners(self)) > 1:
            return "tie"
        return "faster" if self.ratio > 1 else "slower"

    def describe_result(self, baseline_label: str) -> str:
        """Return Markdown that completes “it was …”."""
        if self.result == "tie":
            return f"**tied** with {baseline_label}"
        slowdown = estimate_ratio(self.candidate, self.baseline)
        if slowdown.lower_bound > 1 or (self.result == "slower" and slowdown.is_precise):
            return f"**{slowdown.format()} slower** than {baseline_label}"
        return f"**{self.estimate.format()} as fast** as {baseline_label}"

    def __str__(self) -> str:
        return format_ratio(self.ratio) + (", a tie" if self.result == "tie" else "")


class Speedups(list[Speedup]):
    """The speedups on several problems."""

    @property
    def mean_estimate(self) -> RatioEstimate:
        return estimate_mean_ratio(speedup.estimate for speedup in self)

    @property
    def mean_ratio(self) -> float:
        return self.mean_estimate.value

    @property
    def timings(self) -> list[Measurement]:
        return [measurement for speedup in self for measurement in speedup]

    def format_mean(self) -> str:
        return self.mean_estimate.format()

    def format_baseline_names(self) -> str:
        """Join the baselines' display names, ordered by how often each was the fastest."""
        counts = Counter(comparison.format_solver_name(speedup.baseline) for speedup in self)
        return comparison.join_phrases([name for name, _ in counts.most_common()], "or")

    def describe_mean(self, baseline_label: str = "") -> str:
        """Return Markdown that completes “it was …”."""
        baseline_label = baseline_label or self.format_baseline_names()
        if all(speedup.result == "tie" for speedup in self):
            return f"**tied** with {baseline_label}"
        text = f"**{self.format_mean()}** as fast as {baseline_label}"
        if len(self) == 1:
            return text
        estimates = [speedup.estimate for speedup in self]
        low, high = min(estimates), max(estimates)
        has_precise_extremes = low.is_precise and high.is_precise
        extremes = f", from {low.format()} to {high.format()}" if has_precise_extremes else ""
        return f"{text} (the geometric mean of {len(self)} cases{extremes})"


def format_instruction_note(run: Run) -> str:
    """Return ", with AVX2" or the like, to follow a speedup. Runs before format 4 lack it."""
    name = run.machine.get("instruction_set")
    return f", with {escape_markdown(name)}" if name else ""


def is_baseline(solver: str) -> bool:
    """Return whether `solver` is third-party; unregistered names are gdperf's or machine limits."""
    spec = get_solver_spec(solver)
    is_gdperf = spec.is_gdperf or solver.startswith((DEFAULT_SOLVER, "Numba "))
    return bool(spec.description) and not (is_gdperf or is_user_solver(solver))


def compute_speedups(
    cases: Iterable[comparison.Case],
    candidate: str = DEFAULT_SOLVER,
    baselines: Collection[str] = (),
) -> Speedups:
    """Compare `candidate` with each case's fastest correct baseline, among `baselines` if given."""
    speedups = Speedups()
    for case in cases:
        names = [name for name in case if (name in baselines if baselines else is_baseline(name))]
        correct = rank_measurements(select_correct(case[name] for name in names))
        if correct and comparison.is_correct_in(case, candidate):
            speedups.append(Speedup(case[candidate], correct[0]))
    return speedups
