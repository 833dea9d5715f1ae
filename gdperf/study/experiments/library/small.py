"""The section on fits so small that Python's overhead is most of their time."""

from gdperf.study.experiments import Run, Scenario, Section
from gdperf.study.experiments.shared import result_tables
from gdperf.study.experiments.shared.comparison import format_problem_shape, is_correct_in
from gdperf.study.experiments.shared.speedups import compute_speedups
from gdperf.study.report.document import require_measured
from gdperf.study.results.formatting import format_duration

_CONTAINERS = {"array": "arrays", "pandas frame": "pandas frames"}
_SGD = "StochasticGradientDescent"


def build_small_fit_section(run: Run) -> Section:
    fits = run.group_by_case(Scenario.SMALL_FIT)
    descents = run.group_by_case(Scenario.SMALL_STOCHASTIC)
    sentences = [
        f"On small {label}, LeastSquares was {speedups.describe_mean()}."
        for kind, label in _CONTAINERS.items()
        if (speedups := compute_speedups(run.group_by_case(Scenario.SMALL_FIT, kind=kind)))
    ]
    sentences += [
        f"{_SGD} took {format_duration(case[_SGD].seconds)} on {format_problem_shape(case[_SGD])}."
        for case in descents
        if is_correct_in(case, _SGD)
    ]
    tables = {"Time to the coefficients": fits, "Time to the same predictions": descents}
    return Section(
        "What does a small fit cost?",
        " ".join(require_measured(sentences)),
        "At these sizes most of the time is the fixed cost of Python and NumPy calls. gdperf's "
        "includes verifying the answer, which LinearRegression does not do.",
        *(
            result_tables.build_timing_table(title, cases)
            for title, cases in tables.items()
            if cases
        ),
        *result_tables.build_unranked_tables(fits + descents),
    )
