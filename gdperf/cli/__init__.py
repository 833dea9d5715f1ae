"""The `gdperf` command. Each subcommand is a module with `add_arguments` and `run_command`."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from gdperf.cli.terminal import install_encoding_fallback
from gdperf.errors import GdperfError

COMMANDS = {
    "run": "run the study, writing results/ and reports/ in the current directory",
    "report": "rebuild the report from a saved run, without benchmarking",
    "advise": "predict the best solver for your data or its shape, without benchmarking",
    "compare": "benchmark the solvers on a table or on a synthetic problem",
    "fit": "fit a table, print the coefficients, write predictions",
    "diff": "report regressions and speedups between two saved runs",
    "continuous": "time two git revisions of your solver in turns, and fail if it got slower",
    "history": "chart saved runs by commit or date",
}


def main(argv: Sequence[str] | None = None) -> int:
    install_encoding_fallback()
    tokens = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="gdperf", description="Least squares, measured.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if tokens[:1] == [name]:  # import only the selected command
            module = import_module(f"gdperf.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run_command=module.run_command)
    arguments, unknown = parser.parse_known_args(tokens, argparse.Namespace(argv=tokens[1:]))
    if unknown and "forwards_arguments" not in arguments:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    try:
        return arguments.run_command(arguments)
    except (GdperfError, OSError) as error:
        print(f"gdperf: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
