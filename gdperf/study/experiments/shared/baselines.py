"""The report's notes on baselines that were absent or inexact."""

from collections.abc import Collection, Iterable

from gdperf.study.cost_model.advice import drops_small_singular_values
from gdperf.study.experiments import Measurement, Run
from gdperf.study.experiments.shared.comparison import Case, flatten_cases, join_phrases
from gdperf.study.experiments.shared.speedups import is_baseline
from gdperf.study.report.charts import get_display_name
from gdperf.study.report.document import escape_markdown


def _is_absent(result: Measurement) -> bool:
    if result.status == "failed":  # as when a compiled extension cannot be loaded
        return result.reason.startswith("ImportError")
    return result.status == "skipped" and "not installed" in result.reason


def list_absent_baselines(cases: Iterable[Case]) -> list[str]:
    """Return the display names of the baselines whose package was missing or failed to import."""
    solvers = dict.fromkeys(result.solver for result in flatten_cases(cases) if _is_absent(result))
    return [get_display_name(solver) for solver in solvers if is_baseline(solver)]


def format_absence_note(names: Collection[str]) -> str:
    """Return a Markdown sentence with a leading space, to follow a claim, or "" for no `names`."""
    if not names:
        return ""
    name_list = join_phrases(map(escape_markdown, names))
    return f" **Not installed or not importable, so not compared:** {name_list}."


def describe_absent_baselines(cases: Iterable[Case]) -> str:
    return format_absence_note(list_absent_baselines(cases))


def explain_cutoff_failure(run: Run, fits: Iterable[Measurement]) -> str:
    is_wrong = any(fit.solver == "LinearRegression" and fit.status == "wrong" for fit in fits)
    return explain_singular_value_cutoff(run) if is_wrong else ""


def explain_singular_value_cutoff(run: Run) -> str:
    """Explain why LinearRegression misses the exact fit, if the run's version has the cutoff."""
    version = str(run.machine.get("scikit-learn", ""))
    if not drops_small_singular_values(version):
        return ""
    return (
        f"This run used scikit-learn {escape_markdown(version)}. From version 1.9 on, its "
        "LinearRegression treats singular values below a millionth of the largest as zero, and so "
        "discards the directions in which the data varies least."
    )
