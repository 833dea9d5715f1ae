"""On sparse data, at what size do iterative methods replace the normal equation?"""

from dataclasses import replace

import pytest

from gdperf.errors import InputError
from gdperf.study.datasets.synthetic import Problem, make_sparse_problem
from gdperf.study.datasets.wide import load_wide_dataset
from gdperf.study.goals import COEFFICIENTS
from gdperf.study.harness.baselines import benchmark_against_baselines
from gdperf.study.harness.benchmark_context import (
    BenchmarkContext,
    require_correct,
    sweep_parameters,
)
from gdperf.study.harness.reference import compute_sparse_reference_fit
from gdperf.study.harness.solver_factory import make_solver_factory
from gdperf.study.harness.validation import ExactFit, FitValidator
from gdperf.study.results.measurement import Measurement
from gdperf.study.solver_specs.snippets import SnippetSettings

BASELINE = "scaled lsmr"
TOLERANCES = (1e-5, 3e-6, 1e-6, 3e-7, 1e-7, 1e-8, 1e-9)
MAX_GRAM_FEATURES = 8_000  # where XᵀX takes 0.5 GB, and seconds to factor
MAX_ONE_LINER_FEATURES = 3_000  # where it is already much slower than lsmr
MAX_SLOW_BASELINE_ENTRIES = 10**6  # above this they take seconds, and lose fivefold to scaled lsmr
MAX_UNSCALED_WORK = 3e9  # entries times features: without scaling, the iterations grow with n


def find_loosest_tolerance(problem: Problem, validator: FitValidator) -> SnippetSettings:
    """Return the loosest `tol` at which the baseline reaches six digits. This favors it."""
    for tolerance in TOLERANCES:
        settings, measurement = {"tol": tolerance}, Measurement(BASELINE, "right")
        model = make_solver_factory(BASELINE, COEFFICIENTS, settings)()
        validator(model.fit(problem.X, problem.y), measurement)
        if measurement.is_correct:
            break
    return settings


def benchmark_fitted_values(
    study: BenchmarkContext, problem: Problem, other_solvers: list[str]
) -> dict[str, Measurement]:
    """Time `LeastSquares` and `other_solvers`, which include the baseline at its best `tol`."""
    exact = ExactFit(compute_sparse_reference_fit(problem.X, problem.y).fitted, None)
    validator = FitValidator(problem, COEFFICIENTS, exact)
    settings = find_loosest_tolerance(problem, validator) if study.is_selected(BASELINE) else {}
    overrides = {BASELINE: settings}
    measurements = benchmark_against_baselines(study, problem, other_solvers, validator, overrides)
    measurements[BASELINE].extra_results |= settings
    return measurements


@sweep_parameters(
    "n, m, entries",
    quick=[(100, 10_000, 50_000)],
    default=[(1_000, 20_000, 50_000)],
    full=[
        *((3_000, 100_000, 10**6), (10_000, 100_000, 500_000), (35_000, 700_000, 6 * 10**6)),
        (70_000, 1_400_000, 9 * 10**6),
        *((n, 2 * 10**6, 10**7) for n in (100, 1_000, 8_000, 100_000)),
    ],
)
def test_sparse(study: BenchmarkContext, n: int, m: int, entries: int) -> None:
    """Accuracy is measured on the fitted values."""
    other_solvers = [BASELINE, "GradientDescent"]
    if n <= MAX_GRAM_FEATURES:
        other_solvers.append("solve")
    if n <= MAX_ONE_LINER_FEATURES and entries <= MAX_SLOW_BASELINE_ENTRIES:
        other_solvers.append("sparse one-liner")
    if entries * n <= MAX_UNSCALED_WORK and entries <= MAX_SLOW_BASELINE_ENTRIES:
        other_solvers += ["lsqr", "LinearRegression"]
    study.skip_unless_selected(["LeastSquares", *other_solvers, *study.user_solvers])
    study.require_memory(200.0 * entries + 32.0 * min(n, MAX_GRAM_FEATURES) ** 2)

    problem = study.use_problem(make_sparse_problem(m, n, entries))
    if n > MAX_GRAM_FEATURES:
        study.record_skip("solve", f"excluded, since XᵀX alone takes {8 * n * n / 1e9:,.1f} GB")
    measurements = benchmark_fitted_values(study, problem, other_solvers)
    require_correct(measurements, ["solve"])


@sweep_parameters("dataset", quick=[], default=[], full=["flight categories"])
def test_sparse_one_hot(study: BenchmarkContext, dataset: str) -> None:
    """Real categories as a CSR matrix, beside two numeric columns. Some categories are nested."""
    other_solvers = [BASELINE, "LinearRegression"]
    study.skip_unless_selected(["LeastSquares", *other_solvers, *study.user_solvers])
    try:
        problem = load_wide_dataset(dataset)
    except InputError as error:
        pytest.skip(str(error))
    # A level with no training row has no determined prediction, so only the fit is checked.
    problem = study.use_problem(replace(problem, held_out=None))
    benchmark_fitted_values(study, problem, other_solvers)
