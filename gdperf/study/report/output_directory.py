"""Write a report into a directory that may also contain the user's files.

`contents.json` stores a digest of each file that gdperf wrote. A file is replaced or deleted only
if it still matches its digest, so the user's edits are preserved. A lock keeps the digests
consistent with the files when several processes use one directory.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from gdperf.errors import InputError
from gdperf.files import (
    remove_on_exit,
    require_writable_directory,
    require_writable_file,
    write_atomically,
)
from gdperf.study.experiment_registry import CHART_NAMES


class PageFiles(NamedTuple):
    html: str
    markdown: str


STUDY_FILES = PageFiles("index.html", "README.md")
LIBRARY_FILES = PageFiles("library.html", "library.md")

_INDEX_NAME = "contents.json"
_LOCK_NAME = ".gdperf.lock"
# The lock is held only to write files that are already rendered, which takes well under a second.
_LOCK_TIMEOUT_SECONDS = 15.0

# Every possible file, so that a name conflict is detected before the benchmarks run.
_FILE_NAMES = (
    *(*STUDY_FILES, *LIBRARY_FILES, "measurements.csv"),
    *(f"{chart}.{extension}" for chart in CHART_NAMES for extension in ("png", "svg")),
)

# Version 0.1 stored no digests, so its files are identified by a signature near their start.
_LEGACY_SIGNATURES = {
    ".md": b"# Least squares on ",
    ".html": b"<title>gdperf: least squares, measured</title>",
    ".csv": b"scenario,setting,solver,status,",
    ".png": b"Matplotlib version",
    ".svg": b"Matplotlib v",
}
_SIGNATURE_SEARCH_BYTES = 1000


@dataclass(frozen=True)
class _FileIndex:
    complete: bool = False
    digests: dict[str, str] = field(default_factory=dict)  # of gdperf's unmodified files


def check_output_directory(directory: Path) -> None:
    """Raise InputError unless any report, complete or partial, can be written to `directory`."""
    require_writable_directory(directory)
    if directory.exists():
        with _lock_directory(directory):
            if _check_replaceable(directory, _FILE_NAMES).complete:
                _check_replaceable(directory / "partial", _FILE_NAMES)


def write_files(directory: Path, files: dict[str, bytes], complete: bool) -> Path:
    """Replace the report in `directory` with `files`, and return the directory that was written.

    The report of a partial run goes into a subdirectory if `directory` holds a complete one.
    """
    require_writable_directory(directory)
    directory.mkdir(parents=True, exist_ok=True)
    with _lock_directory(directory):
        keeps_existing_report = not complete and _read_index(directory).complete
        output_directory = directory / "partial" if keeps_existing_report else directory
        _replace_report(output_directory, files, complete)
    return output_directory


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """The operating system releases the lock of a killed process, but not of a suspended one."""
    lock_path = directory / _LOCK_NAME
    try:
        # The file is deleted before the lock is released; filelock then retries on a new file.
        with FileLock(lock_path, timeout=_LOCK_TIMEOUT_SECONDS), remove_on_exit(lock_path):
            yield
    except Timeout:
        raise InputError(
            f"another gdperf process has held the lock on {directory} for over "
            f"{_LOCK_TIMEOUT_SECONDS:g} s: let it finish, or choose another directory with "
            "--output-dir"
        ) from None


def _replace_report(directory: Path, files: dict[str, bytes], complete: bool) -> None:
    previous_digests = _check_replaceable(directory, files).digests
    directory.mkdir(parents=True, exist_ok=True)
    digests = {name: _compute_digest(content) for name, content in files.items()}
    # Index both the old and the new digests first, so an interruption leaves no file unlisted.
    _write_index(directory, complete, [*previous_digests.items(), *digests.items()])
    for name, content in files.items():
        with write_atomically(directory / name) as temporary_path:
            temporary_path.write_bytes(content)
    # Stale charts would appear to belong to this run.
    for name in previous_digests.keys() - files.keys():
        (directory / name).unlink()
    _write_index(directory, complete, digests.items())


def _check_replaceable(directory: Path, names: Iterable[str]) -> _FileIndex:
    require_writable_directory(directory)
    index = _read_index(directory)
    for name in names:
        if name not in index.digests and os.path.lexists(directory / name):
            raise _build_overwrite_error(directory / name)
    for name in (_INDEX_NAME, *index.digests):
        require_writable_file(directory / name, "--output-dir")
    return index


def _build_overwrite_error(path: Path) -> InputError:
    return InputError(
        f"the report would replace {path}, which gdperf did not write or which has been changed "
        "since: move it, or choose another directory with --output-dir"
    )


def _read_index(directory: Path) -> _FileIndex:
    path = directory / _INDEX_NAME
    if not os.path.lexists(path):
        return _FileIndex()
    try:
        match json.loads(path.read_bytes()):
            case {"written by": "gdperf", "complete": bool(complete), "files": list(entries)}:
                current_digests = _compute_digests(directory, [name for name, _ in entries])
                owned_digests = {
                    name: digest for name, digest in entries if current_digests.get(name) == digest
                }
                return _FileIndex(complete, owned_digests)
            case {"complete": bool(complete), "charts": list(charts), **rest} if not rest:
                if owned_digests := _find_legacy_files(directory, charts):
                    return _FileIndex(complete, owned_digests)
    except OSError, TypeError, ValueError:
        pass
    raise _build_overwrite_error(path)


def _find_legacy_files(directory: Path, charts: list[str]) -> dict[str, str]:
    image_names = [f"{chart}.{extension}" for chart in charts for extension in ("png", "svg")]
    current_digests = _compute_digests(
        directory, ["README.md", "index.html", "measurements.csv", *image_names]
    )
    owned_digests = {
        name: digest
        for name, digest in current_digests.items()
        if _LEGACY_SIGNATURES[Path(name).suffix]
        in (directory / name).read_bytes()[:_SIGNATURE_SEARCH_BYTES]
    }
    # A user's images may also come from Matplotlib, so require one of gdperf's text files too.
    return owned_digests if owned_digests.keys() - image_names else {}


def _compute_digests(directory: Path, names: list[str]) -> dict[str, str]:
    """Hash the existing files in `names`. Matching against `iterdir` prevents path traversal."""
    paths = [path for path in directory.iterdir() if path.name in names and path.is_file()]
    return {path.name: _compute_digest(path.read_bytes()) for path in paths}


def _compute_digest(content: bytes) -> str:
    """Hash `content` with CRLF normalized to LF, since Git converts line endings on Windows."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]


def _write_index(directory: Path, complete: bool, digests: Iterable[tuple[str, str]]) -> None:
    index = {"written by": "gdperf", "complete": complete, "files": list(digests)}
    with write_atomically(directory / _INDEX_NAME) as temporary_path:
        temporary_path.write_text(json.dumps(index) + "\n", encoding="utf-8")
