"""The flags of pytest-benchmark: how they apply to interleaved trials, and their validation."""

import argparse
import glob
import math
import os
import shlex
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from gdperf.errors import InputError
from gdperf.files import require_writable_file
from gdperf.study.harness.options import StudyOptions
from gdperf.study.harness.timing import PROFILE_BUDGETS, SINGLE_CALL_BUDGET, TimingBudget
from gdperf.study.results.storage import get_run_path, require_writable_results

_DEFAULT_STORAGE = "file://./.benchmarks"
_UNSUPPORTED_FLAGS = ("--benchmark-timer", "--benchmark-cprofile", "--benchmark-precision")
_DURATION_FLAGS = ("--benchmark-min-time", "--benchmark-max-time")


def is_timing_enabled(config: pytest.Config, arguments: argparse.Namespace) -> bool:
    """Return whether this run times any solver. Otherwise it writes no files."""
    option = config.option
    skipped = option.benchmark_skip and not option.benchmark_only
    is_query = option.collectonly or option.help or arguments.list
    return not (skipped or _is_disabled(config) or is_query)


def get_results_directory(config: pytest.Config, output_directory: Path) -> Path:
    storage: str = config.option.benchmark_storage
    if storage == _DEFAULT_STORAGE:
        return output_directory / "results"
    if "://" in storage.removeprefix("file://"):
        raise InputError(f"--benchmark-storage must be a local directory, not {storage}")
    return Path(storage.removeprefix("file://")).resolve()


def read_run_flags(config: pytest.Config) -> dict[str, Any]:
    """Return the values, by flag, that the user gave for the run's budget and name.

    `config.option` cannot tell a default from the same value given explicitly, so the arguments
    are parsed again, with `@file` arguments expanded as pytest does.
    """
    parser = argparse.ArgumentParser(
        add_help=False,
        allow_abbrev=False,
        fromfile_prefix_chars="@",
        argument_default=argparse.SUPPRESS,
    )
    add = parser.add_argument
    for flag in (*_UNSUPPORTED_FLAGS, *_DURATION_FLAGS, "--benchmark-save"):
        add(flag, dest=flag)
    add("--benchmark-min-rounds", dest="--benchmark-min-rounds", type=int)
    add("--benchmark-disable-gc", dest="--benchmark-disable-gc", action="store_true")
    arguments = [  # in ascending precedence
        *config.getini("addopts"),
        *shlex.split(os.environ.get("PYTEST_ADDOPTS", "")),
        *map(str, config.invocation_params.args),
    ]
    flags = vars(parser.parse_known_args(arguments)[0])
    for flag, value in flags.items():
        if flag in _UNSUPPORTED_FLAGS:
            raise InputError(f"{flag} is not supported: each case times several calls, not one")
        if flag in _DURATION_FLAGS and not 0 <= float(value) < math.inf:
            raise InputError(f"{flag} must be a finite number of seconds, 0 or more, not {value}")
    return flags


def build_budget(
    config: pytest.Config, options: StudyOptions, flags: Mapping[str, Any]
) -> TimingBudget:
    """Return the profile's budget, overridden by `flags`. pytest-benchmark's would take hours."""
    if _is_disabled(config):
        return SINGLE_CALL_BUDGET
    budget = PROFILE_BUDGETS[options.profile]
    min_seconds = float(flags.get("--benchmark-min-time", 0))
    budget = replace(
        budget,
        min_rounds=flags.get("--benchmark-min-rounds", budget.min_rounds),
        min_round_seconds=max(budget.min_round_seconds, min_seconds),
        collect_garbage="--benchmark-disable-gc" not in flags,
    )
    if "--benchmark-max-time" in flags:
        budget = replace(budget, rounds=None, seconds=float(flags["--benchmark-max-time"]))
    return budget


def _is_disabled(config: pytest.Config) -> bool:
    return config.option.benchmark_disable and not config.option.benchmark_enable


def validate_output_flags(config: pytest.Config, results_directory: Path, run_name: str) -> None:
    """Raise InputError for a flag or an output path that would fail only after all timing."""
    option = config.option
    flag = "--output-dir" if option.benchmark_storage == _DEFAULT_STORAGE else "--benchmark-storage"
    require_writable_results(results_directory, flag)
    unused_path = get_run_path(results_directory, 0, f"{run_name}_partial")  # no run has number 0
    require_writable_file(unused_path, "--benchmark-save")
    if option.benchmark_json:
        require_writable_file(option.benchmark_json, "--benchmark-json")
    if junit_path := getattr(option, "xmlpath", None):  # absent with -p no:junitxml
        require_writable_file(Path(os.path.expandvars(junit_path)).expanduser(), "--junit-xml")
    _validate_histogram_prefixes(option.benchmark_histogram)
    _validate_group_by(config)
    if isinstance(option.benchmark_compare, str):
        pattern = Path(option.benchmark_compare)  # a file, or a glob of the form [PLATFORM/]NAME
        if len(pattern.parts) > 2 and not pattern.is_file():
            raise InputError(f"--benchmark-compare: there is no file {pattern}")


def validate_comparison(config: pytest.Config) -> None:
    """Raise InputError if --benchmark-compare-fail has no run to compare with.

    Call it once pytest-benchmark is configured, which is when it loads that run.
    """
    session: Any = config.pluginmanager.get_plugin("pytest-benchmark")
    if session.compare_fail and not session.compared_mapping:
        raise InputError(
            "--benchmark-compare-fail needs --benchmark-compare, and a run that it matches in "
            f"{session.storage.path / session.machine_id}"
        )


def _validate_histogram_prefixes(prefixes: list[str]) -> None:
    if len(prefixes) > 1:
        raise InputError(f"--benchmark-histogram takes one prefix, not {', '.join(prefixes)}")
    for prefix in prefixes:
        # Each group is written to PREFIX-GROUP.svg, and an unnamed group to PREFIX.svg.
        for path in (f"{prefix}.svg", *glob.glob(f"{glob.escape(prefix)}-*.svg")):
            require_writable_file(Path(path), "--benchmark-histogram")


def _validate_group_by(config: pytest.Config) -> None:
    """Group a placeholder benchmark, since other plugins may add labels of their own."""
    group_by = config.option.benchmark_group_by
    placeholder: dict[str, Any] = defaultdict(str, params=defaultdict(str))
    try:
        config.hook.pytest_benchmark_group_stats(
            config=config, benchmarks=[placeholder], group_by=group_by
        )
    except NotImplementedError:
        raise InputError(
            f"--benchmark-group-by={group_by} is not supported: use group, name, fullname, func, "
            "fullfunc, param or param:NAME"
        ) from None
