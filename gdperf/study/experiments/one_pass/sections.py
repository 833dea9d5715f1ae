"""Sections on reusing XᵀX: ridge selection, streaming fits and standard errors."""

from collections.abc import Sequence
from functools import partial

from msgspec import field

from gdperf.study.experiments import Canvas, Case, Chart, Measurement, Run, Scenario, Section
from gdperf.study.experiments.shared.baselines import describe_absent_baselines
from gdperf.study.experiments.shared.comparison import (
    format_problem_shape,
    is_correct_in,
    join_phrases,
)
from gdperf.study.experiments.shared.result_tables import build_results_table
from gdperf.study.experiments.shared.saved_values import CaseParameters
from gdperf.study.experiments.shared.speedups import Speedup
from gdperf.study.report.charts import draw_timing_rows, get_display_name
from gdperf.study.report.document import NotMeasuredError
from gdperf.study.results.formatting import format_duration, format_shape
from gdperf.study.results.timing_statistics import rank_measurements
from gdperf.study.results.uncertainty import estimate_ratio

_SINGLE_FIT = "LeastSquares"
_DESCENTS = ("warm momentum", "warm stochastic")


class SearchCase(CaseParameters):
    alpha_count: int = field(name="alphas")
    fold_count: int = field(name="folds")


class StreamCase(CaseParameters):
    batch_count: int = field(name="batches")


def build_model_search_section(run: Run) -> Section:
    case, candidate = _select_case(run, Scenario.MODEL_SEARCH, "LeastSquaresCV")
    search = SearchCase.read_case(candidate)
    alphas, folds = search.alpha_count, search.fold_count
    answer = (
        f"Trying {alphas} ridges on each of {folds} folds makes {alphas * folds} fits, and then "
        f"one more. On {format_problem_shape(candidate)}, LeastSquaresCV did them all by the "
        "normal equation in "
        f"**{format_duration(candidate.seconds)}**{_format_single_fit_ratio(case, candidate)}."
    )
    descents = rank_measurements(case[name] for name in _DESCENTS if is_correct_in(case, name))
    answer += _describe_baselines(case, candidate, [fit.solver for fit in descents[:1]], "That is")
    direct_baselines = ["RidgeCV leave-one-out", "RidgeCV 5-fold", "fold Grams"]
    answer += _describe_baselines(case, candidate, direct_baselines)
    duration = format_duration(candidate.seconds)
    title = f"{alphas * folds + 1} fits by the normal equation took {duration}"
    if descents:
        title += f", and by descent {format_duration(descents[0].seconds)}"
    return Section(
        "What does it cost to choose a ridge?",
        answer,
        Chart(
            "model_search",
            title,
            f"The time to choose among {alphas} ridges by cross-validation and fit the best, "
            f"on {format_problem_shape(candidate)}. A single fit is shown for scale.",
            partial(_draw_case, case),
            timings=[*case.values()],
        ),
        "Models are rarely fitted only once, and here the normal equation has an advantage that "
        "the textbook omits. XᵀX is a sum over the rows, so one pass gives it for every fold, and "
        "the sum of the other folds gives it for each set of training rows. A ridge only adds to "
        "its diagonal, and a fold's own XᵀX gives the held-out error. After that pass nothing "
        "reads the rows again. Descent on the data must read them in every epoch of every fit.",
        "Descent is given two advantages. Each fit has a warm start, from the fit under the "
        "next stronger ridge, and it aims only at the same predictions. The others must give "
        "six digits of the coefficients. Every search must choose a ridge that predicts unseen "
        "rows as well as the best does. The plain NumPy baseline has no safeguard: it loses "
        "digits to an outlier, a large mean or columns in very different units.",
        build_results_table("Every way to choose a ridge", [*case.values()]),
    )


def build_stream_section(run: Run) -> Section:
    case, candidate = _select_case(run, Scenario.STREAM, "partial_fit")
    batches = StreamCase.read_case(candidate).batch_count
    rows = f"{batches} batches of {format_shape(candidate.m // batches, candidate.n)}"
    answer = (
        f"Over {rows}, LeastSquares.partial_fit had the exact fit ready after every batch. It took "
        f"**{format_duration(candidate.seconds)}** in "
        f"all{_format_single_fit_ratio(case, candidate)}."
    )
    baselines = ["stochastic partial_fit", "refitting", "running Gram"]
    answer += _describe_baselines(case, candidate, baselines)
    return Section(
        "What does it cost to keep up with a stream?",
        answer,
        Chart(
            "stream",
            "An exact fit after every batch cost "
            f"{format_duration(candidate.seconds / batches)} a batch",
            f"The time to have a model ready after each of {rows}. A single fit of all the "
            "rows is shown for scale.",
            partial(_draw_case, case),
            timings=[*case.values()],
        ),
        "Rows that arrive in batches are the usual case for stochastic descent, which takes "
        "its steps and discards them. The normal equation can discard them too: it adds each "
        "batch to XᵀX, and solves again. That costs n² operations a row where descent costs n, "
        "so descent gains as the table widens. But only the normal equation ends with exactly "
        "the fit that all the rows would give, in whatever order they came. Here stochastic "
        "descent is validated only on its predictions.",
        build_results_table("Every way to follow the stream", [*case.values()]),
    )


def build_standard_errors_section(run: Run) -> Section:
    case, candidate = _select_case(run, Scenario.STANDARD_ERRORS, "summarize")
    answer = (
        "For standard errors, and for nothing else. A fit only has to solve with XᵀX, but the "
        "diagonal of its inverse gives the sampling variance of each coefficient. Descent cannot "
        f"give that. On {format_problem_shape(candidate)}, a fit and gdperf.summarize took "
        f"**{format_duration(candidate.seconds)}**."
    )
    answer += _describe_baselines(case, candidate, ["statsmodels", "inverse by hand"])
    answer += describe_absent_baselines([case])
    return Section(
        "When is the inverse of XᵀX really needed?",
        answer,
        build_results_table("Every way to the standard errors", [*case.values()]),
    )


def _select_case(run: Run, scenario: Scenario, candidate: str) -> tuple[Case, Measurement]:
    """Return the scenario's single case, merging goals because descent has a different one."""
    case = {result.solver: result for result in run.select_measurements(scenario)}
    if not is_correct_in(case, candidate):
        raise NotMeasuredError
    return case, case[candidate]


def _format_single_fit_ratio(case: Case, candidate: Measurement) -> str:
    if not is_correct_in(case, _SINGLE_FIT):
        return ""
    ratio = estimate_ratio(candidate, case[_SINGLE_FIT]).format()
    return f", or **{ratio}** the time of a single fit"


def _describe_baselines(
    case: Case, candidate: Measurement, baselines: Sequence[str], prefix: str = "It was"
) -> str:
    """Return a sentence with a leading space, or "" if none of `baselines` was correct."""
    phrases = [
        Speedup(candidate, case[name]).describe_result(get_display_name(name))
        for name in baselines
        if is_correct_in(case, name)
    ]
    return f" {prefix} {join_phrases(phrases)}.".replace("**tied**", "tied") if phrases else ""


def _draw_case(case: Case, canvas: Canvas) -> None:
    (ax,) = canvas.create_panels(height=1 + 0.36 * len(case))
    measurements = rank_measurements(case.values())
    draw_timing_rows(ax, measurements)
    names = [
        "a single fit" if result.solver == _SINGLE_FIT else get_display_name(result.solver)
        for result in measurements
    ]
    ax.set_yticks(range(len(measurements)), names)
