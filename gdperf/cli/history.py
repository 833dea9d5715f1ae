"""`gdperf history`."""

import argparse
from pathlib import Path
from typing import get_args

from gdperf.cli.terminal import print_lines, print_table
from gdperf.errors import InputError
from gdperf.study.harness.options import NAME_LIST
from gdperf.study.report.history_chart import build_history_figure
from gdperf.study.report.images import save_figure
from gdperf.study.results.formatting import format_ratio
from gdperf.study.results.history import (
    HistoryOrder,
    SolverHistory,
    build_solver_history,
    format_commit,
    list_solvers,
    parse_run_date,
    sort_runs,
)
from gdperf.study.results.run import Run
from gdperf.study.results.storage import RESULTS_DIRECTORY, iterate_saved_runs, open_run
from gdperf.study.solver_specs.registry import resolve_solver_name
from gdperf.tables.writing import check_output

_MAX_DEFAULT_SOLVERS = 6  # more panels do not fit on a screen


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("saved", nargs="*", metavar="RUN", help="as in `gdperf diff` (default: all in results/)")
    add(
        "--by",
        choices=get_args(HistoryOrder.__value__),
        help="the order of the runs (default: commit, if every run has one)",
    )
    add("--solver", **NAME_LIST, metavar="NAME", help="chart these solvers")
    add("--scenario", **NAME_LIST, metavar="NAME", help="use only these scenarios' cases")
    add(
        "--plot",
        type=Path,
        default=Path("history.png"),
        metavar="FILE",
        help="the chart, as .png, .svg or .pdf (default: %(default)s)",
    )


def run_command(arguments: argparse.Namespace) -> int:
    if arguments.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--plot {arguments.plot}: the suffix must be .png, .svg or .pdf")
    check_output(arguments.plot, [], "--plot")
    runs, order = sort_runs(_load_runs(arguments.saved, arguments.scenario), arguments.by)
    known_solvers = list_solvers(runs)
    if not known_solvers:
        raise InputError("no solver has a correct, timed result for one case in two of these runs")
    solvers = [resolve_solver_name(name, known_solvers) for name in arguments.solver or ()]
    if unknown_solvers := [name for name in solvers if name not in known_solvers]:
        raise InputError(f"--solver: no two runs timed {unknown_solvers[0]} on the same case")
    solvers = list(dict.fromkeys(solvers)) or known_solvers[:_MAX_DEFAULT_SOLVERS]

    histories = [build_solver_history(runs, solver) for solver in solvers]
    _print_histories(runs, histories)
    if not arguments.solver and (omitted_count := len(known_solvers) - len(solvers)):
        print_lines([f"Not shown: {omitted_count} more solvers, which --solver selects."])
    save_figure(build_history_figure(runs, histories, order), arguments.plot)
    print_lines([f"Chart: {arguments.plot}"])
    return 0


def _load_runs(names: list[str], scenarios: list[str] | None) -> list[Run]:
    runs = [open_run(name, allow_plain=True) for name in names] or list(iterate_saved_runs())[::-1]
    if len(runs) < 2:
        source = "given" if names else f"in {RESULTS_DIRECTORY}/"
        raise InputError(f"a history needs two or more saved runs, not the {len(runs)} {source}")
    if scenarios:
        known_scenarios = {item.scenario for run in runs for item in run.measurements}
        if unknown_scenarios := [name for name in scenarios if name not in known_scenarios]:
            choices = ", ".join(sorted(known_scenarios))
            raise InputError(f"--scenario: {unknown_scenarios[0]} is not one of {choices}")
        for run in runs:
            run.measurements = [item for item in run.measurements if item.scenario in scenarios]
    return runs


def _print_histories(runs: list[Run], histories: list[SolverHistory]) -> None:
    def format_cell(history: SolverHistory, index: int) -> str:
        ratio = history.median_ratios.get(index)
        text = "–" if ratio is None else format_ratio(ratio)
        count = history.failure_counts.get(index)
        return f"{text} ({count} not right)" if count else text

    solvers = [history.solver for history in histories]
    rows = [
        [run.name, format_commit(run), f"{parse_run_date(run):%Y-%m-%d %H:%M}"]
        + [format_cell(history, index) for history in histories]
        for index, run in enumerate(runs)
    ]
    print_table(["run", "commit", "date (UTC)", *solvers], rows, right_aligned=solvers)
    print_lines(["", "Each ratio is the median time over the cases, relative to the first run."])
