"""The section that shows the source of `gdperf.textbook`, and its times."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gdperf.study.experiments import Case, Run, Scenario, Section, Table
from gdperf.study.experiments.shared import comparison, result_tables
from gdperf.study.experiments.shared.speedups import compute_speedups
from gdperf.study.report.charts import get_display_name
from gdperf.study.report.document import Listing, require_measured
from gdperf.study.results.formatting import format_outcome
lazy from gdperf import textbook


class Method(NamedTuple):
    """An algorithm, and the names of its three implementations."""

    label: str
    numpy: str
    numba: str
    tuned: str  # gdperf's estimator


METHODS = (
    Method("The inverse", "textbook inverse", "textbook inverse (Numba)", "inverse"),
    Method("Cholesky", "textbook Cholesky", "textbook Cholesky (Numba)", "solve"),
    Method("Gradient descent", "textbook descent", "textbook descent (Numba)", "GradientDescent"),
)
_TEXTBOOK_SOLVERS = {name for method in METHODS for name in (method.numpy, method.numba)}


def _describe_shape(case: Case) -> str:
    return comparison.format_problem_shape(comparison.get_first_measurement(case))


def _describe_fastest(case: Case) -> str:
    fastest = comparison.describe_fastest(case[name] for name in case if name in _TEXTBOOK_SOLVERS)
    return f"On {_describe_shape(case)}, the fastest textbook solver was {fastest}."


def _describe_speedups(cases: Iterable[Case], method: Method) -> str:
    """Return a Markdown list item that compares the implementations with NumPy's, or ""."""
    sentences = []
    for subject, candidate in (("Numba", method.numba), ("gdperf's estimator", method.tuned)):
        phrases = [
            f"{speedup.describe_result('NumPy')} on "
            f"{comparison.format_problem_shape(speedup.candidate)}"
            for speedup in compute_speedups(cases, candidate, [method.numpy])
        ]
        if phrases:
            sentences.append(f"{subject} was {comparison.join_phrases(phrases)}.")
    return f"- {method.label}: {' '.join(sentences)}" if sentences else ""


def _build_table(cases: Sequence[Case]) -> Table:
    rows = [
        [get_display_name(solver), *(format_outcome(case.get(solver)) for case in cases)]
        for solver in comparison.list_solvers(cases)
    ]
    return Table("A whole fit, by m × n", ["solver", *map(_describe_shape, cases)], rows)


def build_textbook_section(run: Run) -> Section:
    cases = run.group_by_case(Scenario.TEXTBOOK)
    cases = require_measured(case for case in cases if case.keys() & _TEXTBOOK_SOLVERS)
    cases.sort(key=lambda case: comparison.get_first_measurement(case).n)
    extremes = [cases[0], cases[-1]] if len(cases) > 1 else cases
    condition = comparison.format_condition(comparison.get_first_measurement(cases[0]).condition)
    return Section(
        "How fast is the textbook's own code?",
        " ".join(map(_describe_fastest, extremes)),
        Listing.from_objects(
            "The solvers of gdperf.textbook, in NumPy",
            textbook.solve_by_inverse,
            textbook.solve_by_cholesky,
            textbook.compute_gradient,
            textbook.run_gradient_descent,
        ),
        Listing.from_objects("The whole module, with the Numba variants", textbook),
        "Numba removes the interpreter's overhead, which matters most on small data. It cannot "
        "speed up a matrix product or an inverse, which NumPy already passes to a compiled, "
        "multithreaded library. gdperf's estimators also validate the input and fit an intercept, "
        "and GradientDescent adds momentum. The data is centered, with "
        f"κ = {condition}, and every time is that of a fit with six correct digits.",
        "\n".join(filter(None, (_describe_speedups(extremes, method) for method in METHODS))),
        _build_table(cases),
        *result_tables.build_unranked_tables(cases),
        "To time a copy that you have edited beside these, run "
        "`gdperf run -k textbook --solver my_textbook:run_gradient_descent`.",
    )
