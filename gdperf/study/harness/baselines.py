"""Benchmarks `LeastSquares` against other libraries, under conditions that favor them."""

from collections.abc import Iterable, Mapping

from gdperf.study.datasets.synthetic import Problem
from gdperf.study.goals import COEFFICIENTS, GDPERF_DIGITS
from gdperf.study.harness.benchmark_context import BenchmarkContext, require_correct
from gdperf.study.harness.timing import Validator
from gdperf.study.harness.validation import FitValidator
from gdperf.study.results.measurement import Measurement
from gdperf.study.solver_specs.snippets import SnippetSettings

_FULL_PROFILE_BUDGET_SECONDS = 1.3  # per solver: cases are many, and slow baselines use it all


def benchmark_against_baselines(
    study: BenchmarkContext,
    problem: Problem,
    baseline_names: Iterable[str],
    validator: Validator | None = None,
    overrides: Mapping[str, SnippetSettings] | None = None,
    digits: float = GDPERF_DIGITS,
) -> dict[str, Measurement]:
    """Require `digits` of gdperf, but only six of baselines, so that none narrowly fails."""
    solver_names = ["LeastSquares", *baseline_names, *study.user_solvers]
    fits = study.create_fits(problem, solver_names, COEFFICIENTS, overrides)
    seconds = study.select_by_profile(None, None, _FULL_PROFILE_BUDGET_SECONDS)
    validator = validator or FitValidator(problem, COEFFICIENTS)
    measurements = study.benchmark_calls(fits, validator, seconds)
    require_correct(measurements, ["LeastSquares"], digits)
    return measurements
