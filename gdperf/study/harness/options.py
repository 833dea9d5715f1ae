"""The options of `pytest bench` and of `gdperf run`, which are the same."""

import argparse
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any, Self

from gdperf.errors import InputError
from gdperf.study.goals import GOAL_KINDS, GoalKind
from gdperf.study.solver_specs.registry import SOLVER_SPECS, is_user_solver, resolve_solver_name

PROFILES = ("quick", "default", "full")
DTYPES = ("float32", "float64")
_MAX_LABEL_LENGTH = 60  # a longer one would crowd out a chart's legend

# For one fit by a user's solver: several times what the slowest baseline takes in that profile.
TIME_LIMIT_SECONDS = {"quick": 5.0, "default": 20.0, "full": 60.0}


@dataclass(frozen=True)
class StudyOptions:
    """The options that select cases and solvers. A resumed run must have the same values."""

    profile: str = "default"
    solver: list[str] = field(default_factory=list)
    only: list[str] = field(default_factory=list)
    house_prices: Path | None = None
    features: list[int] | None = None
    rows: list[int] | None = None
    threads: list[int] | None = None
    dtype: list[str] | None = None
    condition: list[float] | None = None
    goal: GoalKind | None = None
    time_limit: float | None = None
    label: str | None = None
    files: list[str] = field(default_factory=list)  # the user's own scenarios, as given
    data: Path | None = None
    target: str | None = None
    log_target: bool = False
    table_options: dict[str, Any] = field(default_factory=dict)  # changed fields of `TableOptions`

    @property
    def requests_sweep(self) -> bool:
        """Whether a flag asks for more than the scaling scenario varies."""
        has_several_row_counts = len(self.rows or ()) > 1
        return has_several_row_counts or any((self.threads, self.dtype, self.condition, self.goal))

    @property
    def time_limit_seconds(self) -> float:
        return self.time_limit or TIME_LIMIT_SECONDS[self.profile]

    @classmethod
    def from_json(cls, settings: Mapping[str, Any]) -> Self:
        names = [option.name for option in fields(cls)]
        values = {name: settings[name] for name in names if settings.get(name)}
        for name in values.keys() & {"house_prices", "data"}:
            values[name] = Path(values[name])
        return cls(**values)

    def format_arguments(self) -> list[str]:
        """Return the arguments of `gdperf run` that select the same problems, for a saved run."""
        arguments = list(map(_shorten_path, self.files))
        for name in AXIS_PARSERS:
            if values := getattr(self, name):
                arguments.append(f"--{name}={','.join(map(str, values))}")
        settings: dict[str, object] = {"goal": self.goal, "time_limit": self.time_limit}
        if self.house_prices:
            settings["house_prices"] = _shorten_path(self.house_prices)
        if self.data:
            settings |= {"data": _shorten_path(self.data), "target": self.target}
            settings |= {"log_target": self.log_target or None, **self.table_options}
        for name, value in settings.items():
            arguments += _format_flag(name.replace("_", "-"), value)
        return arguments


def _shorten_path(path: str | Path) -> str:
    """Return `path` relative to the working directory, or its name alone if it lies outside."""
    absolute = Path(os.path.abspath(path))
    is_inside = absolute.is_relative_to(Path.cwd())
    return absolute.relative_to(Path.cwd()).as_posix() if is_inside else absolute.name


def _format_flag(name: str, value: object) -> list[str]:
    if isinstance(value, bool):
        return [f"--{name}" if value else f"--no-{name}"]
    if not isinstance(value, list):
        return [] if value is None else [f"--{name}={value}"]
    if name in ("exclude", "categories"):  # their values are rows of CSV
        value = ['"{}"'.format(item.replace('"', '""')) for item in value]
    return [f"--{name}={item}" for item in value]


def read_explicit_options(parsed: argparse.Namespace) -> dict[str, Any]:
    """Return the options that the user passed, validated and JSON-serializable."""
    # Only `gdperf run` has `files` and `table_options`.
    options: dict[str, Any] = {key.name: vars(parsed).get(key.name) for key in fields(StudyOptions)}
    if options["files"]:
        for name in ("threads", "dtype", "condition", "data"):
            if options[name]:
                raise InputError(f"--{name} adds to the built-in study, so pass it without a FILE")
    if bool(parsed.data) != bool(parsed.target) and not parsed.resume:
        raise InputError("--data FILE and --target COLUMN must be given together")
    if parsed.log_target and not (parsed.data or parsed.resume):
        raise InputError("--log-target requires --data FILE and --target COLUMN")
    if parsed.data:
        options["data"] = os.path.abspath(parsed.data)
    if parsed.house_prices:
        if not (parsed.house_prices / "train.csv").is_file():
            raise InputError(f"--house-prices: there is no train.csv in {parsed.house_prices}")
        options["house_prices"] = str(parsed.house_prices.resolve())
    for name in parsed.solver or ():
        if not is_user_solver(name):
            raise InputError(f"--solver takes MODULE:NAME; to time just {name}, use --only")
    options["only"] = [_resolve_only(name, bool(options["files"])) for name in parsed.only or ()]
    user_solvers = [*(parsed.solver or ()), *filter(is_user_solver, options["only"])]
    options["solver"] = list(dict.fromkeys(user_solvers))
    return {name: value for name, value in options.items() if value}


def _resolve_only(name: str, has_user_files: bool) -> str:
    try:
        return resolve_solver_name(name, list(SOLVER_SPECS))
    except InputError:
        if has_user_files:  # they name their own solvers
            return name
        raise


def make_range_parser(low: float, high: float, integer: bool = False) -> Callable[[str], float]:
    def parse_number(text: str) -> float:
        with suppress(ValueError):  # argparse would put this function's name in its message
            value = float(text)  # accepts 1e6 as an integer
            if low <= value <= high and (value.is_integer() or not integer):
                return int(value) if integer else value
        kind = "an integer" if integer else "a number"
        raise argparse.ArgumentTypeError(f"{text} is not {kind} from {low:g} to {high:g}")

    return parse_number


make_count_parser = partial(make_range_parser, integer=True)


def parse_names(text: str) -> list[str]:
    """Split `text` at its commas, except for those within a registered name."""
    patterns = [rf"\s*{re.escape(name)}" for name in SOLVER_SPECS if "," in name]
    names = re.findall("|".join([*patterns, "[^,]+"]), text, re.IGNORECASE)
    return [name.strip() for name in names if name.strip()]


def parse_label(text: str) -> str:
    label = text.strip()
    if not (label.isprintable() and 1 <= len(label) <= _MAX_LABEL_LENGTH):
        expected = f"one line of 1 to {_MAX_LABEL_LENGTH} characters"
        raise argparse.ArgumentTypeError(f"{text!r} is not {expected}")
    return label


def _parse_dtype(text: str) -> str:
    if text.strip() not in DTYPES:
        raise argparse.ArgumentTypeError(f"{text} is not {' or '.join(DTYPES)}")
    return text.strip()


def _parse_condition(text: str) -> float:
    condition = make_range_parser(1, 1e6)(text)
    return int(condition) if condition.is_integer() else condition  # as case labels print it


# The parser of one value of each axis of a sweep.
AXIS_PARSERS: dict[str, Callable[[str], Any]] = {
    "features": make_count_parser(1, 1e6),
    "rows": make_count_parser(3, 1e9),
    "threads": make_count_parser(1, 4096),
    "dtype": _parse_dtype,
    "condition": _parse_condition,
}


def _parse_axis(name: str, text: str) -> list[Any]:
    return sorted(set(map(AXIS_PARSERS[name], text.split(","))))


parse_sizes = partial(_parse_axis, "features")

# The keyword arguments of options that several commands have.
NAME_LIST: dict[str, Any] = {"type": parse_names, "action": "extend"}
TIME_LIMIT: dict[str, Any] = {"type": make_range_parser(1e-3, 1e6), "metavar": "SECONDS"}


def add_study_options(add: Callable[..., Any]) -> None:
    add("--profile", choices=PROFILES, help="up to 1, 5 or 30 minutes")
    add("--list", action="store_true", help="list the scenarios without running them")
    for name, metavar, help_text in (
        ("features", "N,N", "the feature counts to sweep"),
        ("rows", "M,M", "the row counts to sweep"),
        ("threads", "T,T", "the thread limits to sweep"),
        ("dtype", "TYPE,TYPE", "the precisions to sweep: float32 or float64"),
        ("condition", "K,K", "the condition numbers to sweep"),
    ):
        add(f"--{name}", type=partial(_parse_axis, name), metavar=metavar, help=help_text)
    add("--goal", choices=GOAL_KINDS, help="what counts as right in the sweep and in scaling")
    add("--label", type=parse_label, metavar="NAME", help="the run's name, in charts of many runs")
    add("--data", type=Path, metavar="FILE", help="a table of your own, to add to the run")
    add("--target", metavar="COLUMN", help="the column of that table to predict")
    add("--log-target", action="store_true", help="fit the logarithm of that column")
    add("--house-prices", type=Path, metavar="DIR", help="the directory of Kaggle's train.csv")
    add("--solver", action="append", metavar="MODULE:NAME", help="your own estimator or function")
    add("--only", **NAME_LIST, metavar="NAME,NAME", help="time only these solvers")
    time_limit_help = "for one fit by a solver of your own (default: 5, 20 or 60, by profile)"
    add("--time-limit", **TIME_LIMIT, help=time_limit_help)
    add("--resume", action="store_true", help="finish the last interrupted run")
    add("--output-dir", type=Path, metavar="DIR", help="where results/ and reports/ go")
