"""`gdperf compare`, on a table or on a synthetic problem."""

import argparse
import math
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from gdperf.api.compare import compare, describe_overfitting
from gdperf.cli.shape_options import add_shape_options
from gdperf.cli.table_options import add_table_options, build_table_options
from gdperf.cli.terminal import escape_text, print_json, print_lines, print_table
from gdperf.errors import InputError, OverfittingWarning
from gdperf.study.datasets.sampled import MAX_CONDITION, sample_problem
from gdperf.study.datasets.synthetic import Problem, make_problem
from gdperf.study.goals import RMSE_MARGIN, Goal
from gdperf.study.harness.comparison import CUTOFF_RATIO
from gdperf.study.harness.options import NAME_LIST, TIME_LIMIT, make_count_parser
from gdperf.study.harness.ridge_selection import RidgeSelection
from gdperf.study.harness.user_data import require_comparison_memory
from gdperf.study.harness.user_table import read_table_problem
from gdperf.study.results.formatting import format_duration, format_memory, format_shape
from gdperf.study.results.measurement import Measurement
from gdperf.tables.writing import check_output
lazy from gdperf.study.report.charts import save_timing_chart

_JSON_NAMES = {"correct_digits": "digits", "held_out_rmse": "rmse", "memory_bytes": "memory"}


class ProblemInput(NamedTuple):
    problem: Problem
    lines: list[str]  # the description, as text
    fields: dict[str, Any]  # the description, as JSON fields


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", type=Path, metavar="FILE", help="a table; or give --rows M --features N")
    add_shape_options(parser, required=False)
    add("--alpha", type=float, default=0.0, help="the ridge penalty (default: none)")
    add("--log-target", action="store_true", help="fit the logarithm of the table's target")
    add("--solver", action="append", default=[], metavar="MODULE:NAME", help="an additional solver")
    add("--only", **NAME_LIST, default=[], metavar="A,B", help="only these solvers")
    add("--time-limit", **TIME_LIMIT, default=10, help="the timeout of one fit (default: 10)")
    add(
        "--no-stop-early",
        dest="stop_early",
        action="store_false",
        help=f"let a solver finish although it is over {CUTOFF_RATIO} times as slow as the fastest",
    )
    add(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show the current step on stderr (default: if it is a terminal)",
    )
    add("--plot", type=Path, metavar="FILE", help="plot the times as .png, .svg or .pdf")
    add_table_options(parser)


def run_command(arguments: argparse.Namespace) -> int:
    if arguments.plot:
        if arguments.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"--plot {arguments.plot}: the suffix must be .png, .svg or .pdf")
        check_output(arguments.plot, filter(None, [arguments.file]), "--plot")
    source = _read_table_input(arguments) if arguments.file else _build_synthetic_input(arguments)
    if not arguments.json:
        print_lines(source.lines)
    with warnings.catch_warnings(action="ignore", category=OverfittingWarning):  # in the output
        results = compare(
            source.problem,
            goal=arguments.goal,
            digits=arguments.digits,
            alpha=arguments.alpha,
            solvers=arguments.solver,
            only=arguments.only,
            time_limit=arguments.time_limit,
            stop_early=arguments.stop_early,
            progress=arguments.progress,
        )
    if arguments.json:
        solvers = [_to_json(row) for row in results.to_dict("records")]
        best = next(iter(results.attrs["winners"][arguments.goal]), None)
        print_json({"solvers": solvers, "recommendation": best} | results.attrs | source.fields)
    else:
        print_lines([*_format_problem(results, source.problem), ""])
        _print_rows(results)
        print_lines(
            ["", *_format_reasons(results), *_format_recommendation(results, arguments.digits)]
        )
        print_lines(_format_overfitting(results))
    if arguments.plot:  # last, so that a failed write does not lose the timings
        _plot_results(results, arguments)
    return 0


def _build_synthetic_input(arguments: argparse.Namespace) -> ProblemInput:
    try:
        (features,) = arguments.features
        m, n = int(arguments.rows), int(make_count_parser(1, 1e12)(features))
    except TypeError, ValueError, argparse.ArgumentTypeError:
        raise InputError(
            "pass a FILE and --target, or integers for --rows and --features"
        ) from None
    if arguments.log_target:
        raise InputError("--log-target requires a FILE: a synthetic target may be negative")
    require_comparison_memory(m, n)
    condition = arguments.condition or 100
    if m <= n + 1:  # underdetermined, so solutions are validated by their fitted values
        tall = make_problem(n + 3, m, condition)
        problem = Problem(tall.X[:n].T.copy(), tall.y[:m])
    elif condition <= MAX_CONDITION:
        problem = sample_problem(m, n, condition)
    else:  # with more noise, rounding errors alone would change the exact solution
        problem = make_problem(m, n, condition, noise=1e3 / condition**2)
        problem = replace(problem, condition=condition)
    line = f"Synthetic problem: {format_shape(m, n)}, condition number {condition:g}"
    return ProblemInput(problem, [line], {"rows": m, "features": n})


def _read_table_input(arguments: argparse.Namespace) -> ProblemInput:
    if arguments.rows or arguments.condition:
        raise InputError("--rows and --condition describe a synthetic problem: give them or a FILE")
    options = build_table_options(arguments)
    problem, report = read_table_problem(arguments.file, options, arguments.log_target)
    return ProblemInput(problem, report.format_lines(), report.to_json())


def _format_problem(results: pd.DataFrame, problem: Problem) -> list[str]:
    metadata = results.attrs
    line = f"Benchmarked on {format_shape(*metadata['shape'])}"
    if problem.held_out:
        line += f", with {len(problem.held_out.y):,} rows held out"
    rank = [f"rank {metadata['rank']:,}"] if metadata["rank"] else []
    if metadata["condition"]:
        condition = f"condition number κ = {metadata['condition']:.3g} after standardization"
        lines = [f"{line}: {', '.join([*rank, condition])}."]
    else:
        lines = [f"{line}, too many columns to measure the condition number κ."]
    if metadata["shape"] != problem.X.shape:
        lines.append("gdperf's solvers got categories; the others, a precomputed one-hot matrix.")
    return lines


def _to_json(row: dict[str, Any]) -> dict[str, Any]:
    return {_JSON_NAMES.get(name, name): _replace_nan(value) for name, value in row.items()}


def _replace_nan(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value


def _format_time(seconds: float, min_seconds: float) -> str:
    if math.isnan(min_seconds):
        return format_duration(seconds)
    return f"> {format_duration(min_seconds)}"


def _print_rows(results: pd.DataFrame) -> None:
    def format_number(value: float, spec: str) -> str:
        return "–" if math.isnan(value) else format(value, spec)

    columns = {
        "solver": results.solver,
        "time": map(_format_time, results.seconds, results.min_seconds, strict=True),
        "digits": [format_number(digits, ".1f") for digits in results.correct_digits],
        "memory": [format_memory(_replace_nan(peak)) for peak in results.memory_bytes],
        "held-out RMSE": [format_number(rmse, ",.6g") for rmse in results.held_out_rmse],
        "status": results.status,
        "method": results.route,
    }
    if results.held_out_rmse.isna().all():
        del columns["held-out RMSE"]
    rows = zip(*columns.values(), strict=True)
    print_table(list(columns), rows, right_aligned=["time", "digits", "memory", "held-out RMSE"])


def _format_reasons(results: pd.DataFrame) -> list[str]:
    lines = []
    if stopped_names := ", ".join(results.solver[results.status == "stopped"]):
        lines += [
            f"Stopped at {CUTOFF_RATIO} or more times the fastest correct time: {stopped_names}.",
            "A stopped solver's time is a lower bound; --no-stop-early lets it finish.",
        ]
    best_correct_rmse = results.held_out_rmse[results.status == "right"].min()
    for row in results[~results.status.isin(["right", "stopped"])].itertuples():
        lines.append(f"{row.solver}, {row.status}: {row.reason}.")
        if row.held_out_rmse < 0.9999 * best_correct_rmse:  # by more than rounding
            lines[-1] += " It is not the least-squares fit, though it predicts these rows better."
    max_rmse = (1 + RMSE_MARGIN) * (results.attrs["exact_rmse"] or math.inf)
    exact_but_worse = (results.status == "right") & (results.held_out_rmse > max_rmse)
    lines += [
        f"{solver} is exact too: with dependent columns, exact fits can differ on unseen rows."
        for solver in results.solver[exact_but_worse]
    ]
    return [*lines, ""] if lines else []


def _format_recommendation(results: pd.DataFrame, digits: float) -> list[str]:
    goal, winners = results.attrs["goal"], results.attrs["winners"]
    labels = results.attrs["winners_ran"]
    if not winners[goal]:
        hint = ": raise --time-limit" if (results.status == "timed out").any() else ""
        lines = [f"No solver reached {Goal(digits, kind=goal)}{hint}."]
    else:
        best, *tied = labels[goal]
        lines = [f"Recommendation: {best}, the fastest to {Goal(digits, kind=goal)}."]
        if tied:
            lines.append(f"Tied within timing noise: {', '.join(tied)}.")
        lines += [f"    {line}" for line in results.python[0].splitlines()]
    for other_goal, fastest in winners.items():
        if other_goal != goal and fastest and not set(fastest) & set(winners[goal]):
            names = " or ".join(labels[other_goal])
            lines.append(
                f"For {Goal(digits, kind=other_goal)}, the fastest was {names}: "
                f"see --goal {other_goal}."
            )
    return lines


def _format_overfitting(results: pd.DataFrame) -> list[str]:
    if not results.attrs["overfitting"]:
        return []
    ridge = RidgeSelection(**results.attrs["overfitting"])
    return [
        "",
        describe_overfitting(ridge),
        f"The ranking may differ there: add --alpha {ridge.alpha:g} to compare at that ridge.",
    ]


def _plot_results(results: pd.DataFrame, arguments: argparse.Namespace) -> None:
    # The chart prints the status of a solver that has no correct time.
    bounds = "stopped after " + results.min_seconds.map(format_duration)
    results = results.assign(status=results.status.mask(results.status == "stopped", bounds))
    measurements = [
        Measurement(
            row.solver,
            row.status,
            row.round_seconds,
            _replace_nan(10**-row.correct_digits),
            final_method=row.final_method,
        )
        for row in results.itertuples()
    ]
    name = escape_text(arguments.file.name) if arguments.file else "a synthetic problem"
    title = f"Solvers on {name} ({format_shape(*results.attrs['shape'])})"
    save_timing_chart(measurements, title, arguments.plot)
