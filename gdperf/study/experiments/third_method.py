"""The section on sketch-and-precondition, against the fastest other solver of each case."""

from collections.abc import Mapping
from functools import partial

from gdperf.study.experiments import Canvas, Case, Chart, Run, Scenario, Section, Table
from gdperf.study.experiments.real_wide.datasets import select_wide_results
from gdperf.study.experiments.shared import comparison
from gdperf.study.experiments.shared.pairwise import PRACTICAL, THIRD_METHOD
from gdperf.study.experiments.shared.result_tables import build_results_table
from gdperf.study.experiments.shared.speedups import Speedup, Speedups, compute_speedups
from gdperf.study.report.charts import GUIDE_STYLE, get_style, set_log_axis, set_row_labels
from gdperf.study.report.document import require_measured
from gdperf.study.results.formatting import format_outcome

_NAME = '`LeastSquares(goal="predictions")`'


def build_third_method_section(run: Run) -> Section:
    real = {result.name: result.predictions for result in select_wide_results(run)}
    large_cases = [c for c in run.group_by_case(Scenario.THIRD_METHOD) if THIRD_METHOD in c]
    large = {f"synthetic {_format_shape(case)}": case for case in large_cases}
    real = {name: case for name, case in real.items() if THIRD_METHOD in case}
    cases = real | large
    speedups = {
        name: speedup
        for name, case in cases.items()
        for speedup in compute_speedups([case], THIRD_METHOD, [*PRACTICAL.solvers, "one-liner"])
    }
    require_measured(speedups)
    real_speedups = Speedups(speedups[name] for name in real if name in speedups)
    sentences = [_describe_real(real_speedups, len(real))] if real else []
    over_one_liner = [
        f"{speedup.describe_result('the NumPy one-liner')} at {_format_shape(case)}"
        for case in large_cases[-2:]
        for speedup in compute_speedups([case], THIRD_METHOD, ["one-liner"])
    ]
    if over_one_liner:
        sentences.append(f"On synthetic data it was {comparison.join_phrases(over_one_liner)}.")
    verdict = f"The textbook leaves out a third method, {_NAME}. {' '.join(sentences)}"
    win_count = sum(speedup.result == "faster" for speedup in speedups.values())
    return Section(
        "Is there a third method?",
        verdict,
        Chart(
            "third_method",
            f"For predictions, the third method won on {win_count} of {len(cases)} datasets",
            "The speedup of LeastSquares for predictions over the fastest other solver that met "
            "the goal by its own stopping rule. That solver is named beside each mark.",
            partial(_draw_speedups, speedups),
            timings=Speedups(speedups.values()).timings,
        ),
        "Sketch-and-precondition takes one half from each side. It adds the rows of X together "
        "at random, into a sketch of a few rows for each feature, and solves the normal equation "
        "of that. The answer is rough, but the sketch has nearly the same directions as X, strong "
        "and weak. So it rescales each step of conjugate gradient on all the rows as if κ were "
        "about 2, and a few steps suffice whatever κ is. The same steps measure the loss that is "
        "left, and the fit stops when that is under 1% of the minimum.",
        "A sketch of sparse rows is dense, and would cost more than it saves. On sparse data the "
        "same loop rescales by the diagonal of XᵀX instead, and its steps do grow with κ.",
        _build_table(cases, speedups),
        *(
            build_results_table(f"Every solver on {name}", [*large[name].values()])
            for name in large
        ),
        verdict=verdict,
    )


def _format_shape(case: Case) -> str:
    return comparison.format_problem_shape(case[THIRD_METHOD])


def _describe_real(speedups: Speedups, dataset_count: int) -> str:
    text = f"It met the goal on {len(speedups)} of {dataset_count} real wide datasets"
    if not speedups:
        return f"{text}."
    text += f", where it was {speedups.describe_mean('the fastest other solver')}"
    loss_count = sum(speedup.result == "slower" for speedup in speedups)
    return f"{text}, and slower on {loss_count}." if loss_count else f"{text}."


def _build_table(cases: Mapping[str, Case], speedups: Mapping[str, Speedup]) -> Table:
    rows = []
    for name, case in cases.items():
        fit, speedup = case[THIRD_METHOD], speedups.get(name)
        excess = f"{fit.rmse / fit.exact_rmse - 1:+.2%}" if fit.rmse and fit.exact_rmse else "–"
        row = [name, fit.final_method, "–" if fit.epochs is None else fit.epochs, excess]
        other = comparison.format_solver_name(speedup.baseline) if speedup else "–"
        rows.append([*row, format_outcome(fit), other, speedup or "–"])
    header = ["data", "method", "steps", "RMSE against the exact fit's", "time"]
    return Table("The third method on each dataset", [*header, "fastest other", "speedup"], rows)


def _draw_speedups(speedups: Mapping[str, Speedup], canvas: Canvas) -> None:
    (ax,) = canvas.create_panels(height=1.0 + (0.62 if canvas.narrow else 0.4) * len(speedups))
    style = get_style(THIRD_METHOD, label=None, markersize=8)
    for row, speedup in enumerate(speedups.values()):
        ax.hlines(row, 1, speedup.ratio, color=style["color"])
        ax.plot(speedup.ratio, row, **style)
        text = (
            f"{speedup.estimate.format()} against {comparison.format_solver_name(speedup.baseline)}"
        )
        text = canvas.wrap_text(text, 9.5, width_fraction=0.33 if canvas.narrow else 0.5)
        position = max(speedup.ratio, 1), row
        ax.annotate(text, position, (9, 0), textcoords="offset points", size=9.5, va="center")
    ratios = [1, *(speedup.ratio for speedup in speedups.values())]
    low, high = min(ratios) / 1.15, max(ratios)
    ax.set_xlim(low, high * (high / low) ** 1.3)  # leaves room for the labels
    ax.axvline(1, **GUIDE_STYLE)
    set_row_labels(ax, list(speedups))
    set_log_axis(ax, "x", "speedup, to the same predictions", lambda value: f"{value:g}×")
