"""How fast are the solvers of `gdperf.textbook`, in NumPy and in Numba?"""

from gdperf.study.experiments.textbook import METHODS
from gdperf.study.harness.benchmark_context import (
    BenchmarkContext,
    require_correct,
    sweep_parameters,
)

CONDITION = 3  # plain descent then needs about 200 epochs


@sweep_parameters("m, n", quick=[], default=[(200, 5), (5_000, 200)], full=[(4_000, 1_000)])
def test_textbook(study: BenchmarkContext, m: int, n: int) -> None:
    """X and y are centered, so a user's function that fits no intercept is correct too."""
    textbook_names = [name for method in METHODS for name in (method.numpy, method.numba)]
    names = [*textbook_names, *(method.tuned for method in METHODS), *study.user_solvers]
    study.skip_unless_selected(names)
    overrides = {name: {"is_centered": True} for name in textbook_names}
    problem = study.create_problem(m, n, CONDITION)
    seconds = study.select_by_profile(None, 0.2, 0.5)
    measurements = study.benchmark_fits(problem, names, overrides=overrides, seconds=seconds)
    require_correct(measurements, names)
