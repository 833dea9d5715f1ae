"""`gdperf report`."""

import argparse
from pathlib import Path

from gdperf.api.runs import load_run
from gdperf.cli.terminal import print_lines
from gdperf.study.report.build import write_report
from gdperf.study.report.output_directory import check_output_directory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "saved",
        nargs="*",
        metavar="RUN",
        help="a file, or a run's number or name; several are shown side by side (default: the "
        "latest complete run)",
    )
    parser.add_argument(
        "--output-dir", type=Path, default=Path(), metavar="DIR", help="the parent of reports/"
    )


def run_command(arguments: argparse.Namespace) -> int:
    runs = [load_run(name) for name in arguments.saved or [None]]
    directory = arguments.output_dir / "reports"
    check_output_directory(directory)
    print_lines(write_report(runs, directory))
    return 0
