"""Storage of runs as pytest-benchmark's JSON, with a `gdperf` section for the other fields."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

lazy import pytest_benchmark
lazy from pytest_benchmark.stats import Metadata
lazy from pytest_benchmark.utils import get_machine_id

from gdperf.errors import InputError
from gdperf.files import remove_on_exit, require_writable_directory, write_atomically
from gdperf.study.results import git
from gdperf.study.results.journal import Journal
from gdperf.study.results.measurement import Measurement
from gdperf.study.results.migrations import FORMAT_VERSION, migrate_run, require_known_format
from gdperf.study.results.plain_benchmarks import decode_plain_run
from gdperf.study.results.run import Run
from gdperf.study.results.serialization import JsonObject, decode_dataclass, encode_dataclass

RESULTS_DIRECTORY = Path("results")
_NUMBERED_NAME = re.compile(r"[0-9]{4,}_.*")

# The keys of a Run that pytest-benchmark defines. The others go in the `gdperf` section.
_TOP_LEVEL_KEYS = ("machine_info", "commit_info", "datetime")

_log = logging.getLogger("gdperf")


def is_ranked(measurement: Measurement) -> bool:
    """Return whether it is stored under `benchmarks`, where tools must see only correct results."""
    return measurement.is_correct and bool(measurement.rounds)


def to_benchmark(measurement: Measurement) -> Metadata:
    """Convert to pytest-benchmark's `Metadata`. Its own fixture times only one call per test."""
    extra_info = encode_dataclass(measurement)
    fixture = SimpleNamespace(
        name=measurement.name,
        fullname=measurement.name,
        group=f"{measurement.scenario}[{measurement.case_label}]",
        param=measurement.case_label,
        params=extra_info.pop("case"),
        extra_info=extra_info,
        cprofile_stats=None,
        has_error=False,
    )
    benchmark = Metadata(fixture, iterations=1, options={"timer": "perf_counter"})
    for seconds in extra_info.pop("rounds"):
        benchmark.update(seconds)
    return benchmark


def _encode_run(run: Run) -> JsonObject:
    unranked = [item for item in run.measurements if not is_ranked(item)]
    section = encode_dataclass(replace(run, measurements=unranked))
    top_level = {key: section.pop(key) for key in _TOP_LEVEL_KEYS}
    section["unranked"] = section.pop("records")
    return {
        **top_level,
        "version": pytest_benchmark.__version__,
        "gdperf": {"format": FORMAT_VERSION, **section},
        "benchmarks": [to_benchmark(m).as_dict() for m in filter(is_ranked, run.measurements)],
    }


def require_writable_results(results_directory: Path, flag: str = "--output-dir") -> None:
    """Raise InputError unless a run can be saved in `results_directory`, which `flag` sets."""
    for directory in (results_directory, get_run_path(results_directory, 1, "").parent):
        require_writable_directory(directory, flag)


def get_run_path(results_directory: Path, number: int, name: str) -> Path:
    """Return the path of a run with this number and name that is saved on this platform."""
    return results_directory / get_machine_id() / f"{number:04}_{name}.json"


def save_run(run: Run, results_directory: Path, name: str) -> Path:
    """Save `run` under the next free number, and return its path."""
    with _reserve_number(results_directory) as number:
        path = get_run_path(results_directory, number, name)
        path.parent.mkdir(exist_ok=True)
        write_run(run, path)
    return path


def write_run(run: Run, path: Path) -> None:
    """Write `run` to `path` atomically, in the format that `load_run` reads."""
    text = json.dumps(_encode_run(run), allow_nan=False) + "\n"
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


@contextmanager
def _reserve_number(results_directory: Path) -> Iterator[int]:
    """Yield a run number that no other process can take during the block.

    A reservation is an exclusively created file. Unlike a lock it blocks no other process, so a
    suspended or killed one cannot keep a run from being saved.
    """
    results_directory.mkdir(parents=True, exist_ok=True)
    number = 0
    while True:
        number = 1 + max(number, _find_highest_number(results_directory))
        reservation = results_directory / f".{number:04}.reserved"
        try:
            reservation.touch(exist_ok=False)
        except FileExistsError:
            continue
        with remove_on_exit(reservation):
            # Another process may have saved this number and released it since the last scan.
            if _find_highest_number(results_directory) < number:
                yield number
                return


def _find_highest_number(results_directory: Path) -> int:
    return max(map(_parse_run_number, _list_run_files(results_directory)), default=0)


def load_run(path: Path, allow_plain: bool = False) -> Run:
    """Load a saved run, the output of `--benchmark-json`, or an unfinished run's journal.

    With `allow_plain`, also load the timings of a file that pytest-benchmark wrote without gdperf.
    """
    if path.suffix == ".journal":
        return Journal.read_file(path).to_run()
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is truncated, or is not JSON: {error}") from None
    sections = document if isinstance(document, dict) else {}
    is_plain = "gdperf" not in sections
    if is_plain and not (allow_plain and "benchmarks" in sections):
        raise InputError(f"{path} is not a run saved by gdperf: it has no 'gdperf' section")
    try:
        return decode_plain_run(document, path) if is_plain else _decode_run(document, path)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is damaged: a field is missing or invalid ({error})") from None


def _decode_run(document: JsonObject, path: Path) -> Run:
    section = dict(document["gdperf"])
    saved_format = require_known_format(section.pop("format"), path)
    ranked = [
        {"rounds": item["stats"]["data"], "case": item["params"], **item["extra_info"]}
        for item in document["benchmarks"]
    ]
    section["records"] = ranked + section.pop("unranked")
    section |= {key: document[key] for key in _TOP_LEVEL_KEYS}
    return replace(decode_dataclass(Run, migrate_run(section, saved_format)), path=path)


def iterate_saved_runs(results_directory: Path = RESULTS_DIRECTORY) -> Iterator[Run]:
    """Yield the saved runs, latest first. Skip unrelated or corrupt files with a warning."""
    for path in _list_run_files(results_directory):
        try:
            yield load_run(path)
        except (InputError, OSError) as error:
            _log.warning("Skipped: %s", error)


def find_run(name: str | None, results_directory: Path = RESULTS_DIRECTORY) -> Path | None:
    """Resolve a path, "latest", or a run's number, name or commit.

    None selects the latest run, complete if any is.
    """
    if name is None:
        latest = None
        for run in iterate_saved_runs(results_directory):
            if run.complete:
                return run.path
            latest = latest or run.path
        return latest
    if name == "latest":
        return next((run.path for run in iterate_saved_runs(results_directory)), None)
    if Path(name).is_file():
        return Path(name)
    for path in _list_run_files(results_directory):
        if name == path.stem or (name.isdecimal() and int(name) == _parse_run_number(path)):
            return path
    runs = list(iterate_saved_runs(results_directory))
    if matches := [run for run in runs if run.name == name] or _select_by_commit(runs, name):
        return matches[0].path
    raise InputError(
        f"{name} is neither a file, nor `latest`, nor a run's number, name or commit in "
        f"{results_directory}/"
    )


def _select_by_commit(runs: list[Run], revision: str) -> list[Run]:
    """Return the runs of a git revision or hash prefix, those with uncommitted changes last."""
    commit_id = git.resolve_commit(revision)
    prefix = commit_id or revision.lower()
    if not git.is_commit_id(prefix):
        return []
    matches = [run for run in runs if str(run.commit.get("id")).startswith(prefix)]
    if commit_id and not matches:
        raise InputError(
            f"no saved run is of {revision} (commit {git.abbreviate_commit(commit_id)}): check it "
            "out and use `gdperf run`, or compare revisions with `gdperf continuous`"
        )
    if len({run.commit["id"] for run in matches}) > 1:
        raise InputError(f"{revision} matches the runs of several commits: give more of the hash")
    return sorted(matches, key=lambda run: bool(run.commit.get("dirty")))


def open_run(
    name: str | None, results_directory: Path = RESULTS_DIRECTORY, allow_plain: bool = False
) -> Run:
    if (path := find_run(name, results_directory)) is None:
        raise InputError(
            f"there is no saved run in {results_directory}/: make one with `gdperf run`"
        )
    return load_run(path, allow_plain)


def _list_run_files(results_directory: Path) -> list[Path]:
    paths = results_directory.glob("*/*.json")
    numbered_paths = [path for path in paths if _NUMBERED_NAME.fullmatch(path.name)]
    return sorted(numbered_paths, key=_parse_run_number, reverse=True)


def _parse_run_number(path: Path) -> int:
    return int(path.name.partition("_")[0])
