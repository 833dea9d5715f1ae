"""`gdperf run`: runs bench/, or the user's own scenarios, under pytest.

It parses its own flags and forwards only the rest, so none can clash with a flag of the same name
in another pytest plugin or in the user's `conftest.py`.
"""

import argparse
import os
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path

lazy import pytest

import gdperf
from gdperf.cli.table_options import add_table_options, build_table_options
from gdperf.errors import InputError
from gdperf.study.harness.options import add_study_options
from gdperf.tables.options import TableOptions
lazy from gdperf.study.session import StudySession

_FLAGS_OF_TEST_FILES = ("--deselect", "--ignore", "--ignore-glob")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [FILE ...]"
    parser.conflict_handler = "resolve"  # the study's --features are counts, not a table's columns
    add_study_option = parser.add_argument_group("study").add_argument
    add_table_options(parser)
    add_study_options(add_study_option)
    add_study_option("-k", metavar="EXPRESSION", help="run only matching cases, as in pytest")
    parser.epilog = (
        "A FILE is a test file or directory with scenarios of your own, which run in place of the "
        "study. Other flags go to pytest, such as --benchmark-min-rounds 10."
    )
    parser.allow_abbrev = False  # an abbreviation could be one of pytest's flags
    parser.set_defaults(forwards_arguments=True)


def run_command(arguments: argparse.Namespace) -> int:
    package = Path(gdperf.__file__).parent
    scenarios = package / "bench" if (package / "bench").is_dir() else package.parent / "bench"
    options, forwarded = _parse_arguments(arguments.argv)
    paths = _find_test_paths(forwarded)
    options.files = [path for path in paths if not Path(path).resolve().is_relative_to(scenarios)]
    options.table_options = _read_table_options(options)
    if options.files:
        # The user's configuration applies, except where it would turn the timing off.
        is_disabled = {"--benchmark-disable", "--benchmark-skip"} & set(forwarded)
        defaults = [] if is_disabled else ["--benchmark-enable", "--benchmark-only"]
    else:
        defaults = [
            *([] if paths else [str(scenarios)]),
            *(f"--rootdir={scenarios}", f"--confcutdir={scenarios}"),
            *("-c", os.devnull, "-p", "no:cacheprovider"),
        ]
    keyword = [f"-k={options.k}"] if options.k else []
    session = StudySession(options, scenarios.resolve(), Path.cwd())
    return pytest.main([*defaults, "--no-header", *keyword, *forwarded], plugins=[session])


def _parse_arguments(tokens: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """Return gdperf's options and pytest's arguments, with any `@file` among those expanded."""
    parser = argparse.ArgumentParser(prog="gdperf run")
    add_arguments(parser)
    options, forwarded = parser.parse_known_args(tokens)
    parser.fromfile_prefix_chars = "@"  # only now, since a column's name may begin with @
    return parser.parse_known_args(forwarded, options)


def _find_test_paths(forwarded: list[str]) -> list[str]:
    """Return those of pytest's arguments that select tests, and are not the value of a flag."""
    paths = []
    for previous, token in pairwise(["", *forwarded]):
        if token.startswith("-") or previous in _FLAGS_OF_TEST_FILES:
            continue
        may_be_value = previous.startswith("--") and "=" not in previous
        is_test_file = token.partition("::")[0].endswith(".py")
        if is_test_file or (os.path.isdir(token) and not may_be_value):
            paths.append(token)
    return paths


def _read_table_options(options: argparse.Namespace) -> dict[str, object]:
    """Return the fields of `TableOptions` that the user changed, as JSON values."""
    columns = argparse.Namespace(**vars(options) | {"features": None, "target": "unused"})
    defaults = asdict(TableOptions("unused"))
    changed = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in asdict(build_table_options(columns)).items()
        if value != defaults[name]
    }
    if changed and not (options.data or options.resume):
        flag = next(iter(changed)).replace("_", "-")
        raise InputError(f"--{flag} describes a table: pass one with --data FILE --target COLUMN")
    return changed
