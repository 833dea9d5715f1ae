"""Atomic file writes, and validation of output paths before long work."""

import errno
import os
import shutil
import signal
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

from gdperf.errors import InputError

# By default these end the process without running `finally` blocks. Windows has no SIGHUP.
_TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
_TEMPORARY_SUFFIX = ".draft"
_WRITE_BITS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH

_temporary_paths: list[Path] = []


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `path` only if the block succeeds.

    As with a plain write, an existing file keeps its mode, a read-only file is refused, and a
    symbolic link, a device or a pipe is written through.

    Raises
    ------
    OSError
        If the write fails. The error names `path`.
    """
    with attribute_errors_to(path):
        _reject_read_only_file(path)
        if path.exists() and not path.is_file():
            yield path
            return
        target = Path(os.path.realpath(path))
        # The name omits target.name, which may already have the maximum length.
        temporary_path = target.with_name(f".gdperf-{os.urandom(8).hex()}{_TEMPORARY_SUFFIX}")
        with remove_on_exit(temporary_path):
            if target.exists():
                temporary_path.touch(0o600)  # the existing file may be private
            yield temporary_path
            if target.exists():
                shutil.copymode(target, temporary_path)
            temporary_path.replace(target)


@contextmanager
def attribute_errors_to(path: Path) -> Iterator[None]:
    """Make an OSError in the block name `path`: one from `write` or `close` names no file."""
    try:
        yield
    except OSError as error:
        if error.filename and not str(error.filename).endswith(_TEMPORARY_SUFFIX):
            raise  # it already names a path that the user knows
        if error.errno is None:
            raise OSError(f"cannot write {path}: {error}") from error
        raise OSError(error.errno, error.strerror, str(path)) from error


@contextmanager
def remove_on_exit(path: Path) -> Iterator[None]:
    """Delete `path` when the block ends, or when SIGTERM or SIGHUP ends the process within it.

    The handlers are installed only for the duration of the block, because a Python handler defers
    a signal until the current native call returns. The application's own handlers are kept.
    """
    handled_signals = []
    if threading.current_thread() is threading.main_thread():  # required by signal.signal
        handled_signals = [s for s in _TERMINATION_SIGNALS if signal.getsignal(s) == signal.SIG_DFL]
    _temporary_paths.append(path)
    try:
        for number in handled_signals:
            signal.signal(number, _remove_temporary_paths_and_exit)
        yield
    finally:
        with suppress(OSError):
            path.unlink()
        _temporary_paths.remove(path)
        for number in handled_signals:
            signal.signal(number, signal.SIG_DFL)


def _remove_temporary_paths_and_exit(signal_number: int, frame: FrameType | None) -> None:
    for path in list(_temporary_paths):
        with suppress(OSError):
            path.unlink()
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)
    raise SystemExit(128 + signal_number)  # PID 1 of a container ignores the default action


def require_writable_directory(directory: Path, flag: str = "--output-dir") -> None:
    """Raise InputError unless files can be created in `directory`, which need not exist yet."""
    try:
        _probe_directory(directory)
    except OSError as error:
        raise InputError(
            f"cannot write in {directory} ({error.strerror}): choose another directory with {flag}"
        ) from None


def require_writable_file(path: Path, flag: str) -> None:
    """Raise InputError unless `write_atomically(path)` can succeed once its parents exist."""
    try:
        if path.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        _reject_read_only_file(path)
        if path.is_file() or not path.exists():
            target = Path(os.path.realpath(path))
            _probe_directory(target.parent, target.name)
    except OSError as error:
        raise InputError(
            f"cannot write {path} ({error.strerror}): choose another path with {flag}"
        ) from None


def _probe_directory(directory: Path, *file_names: str) -> None:
    """Raise the OSError that creating `directory` and these files would, and create nothing."""
    ancestor = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
    tempfile.TemporaryFile(dir=ancestor).close()
    for name in (*directory.relative_to(ancestor).parts, *file_names):
        with suppress(FileNotFoundError):
            os.lstat(ancestor / name)  # raises for a name that is too long


def _reject_read_only_file(path: Path) -> None:
    """A rename needs no permission on the file that it replaces, and os.access exempts root."""
    if path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & _WRITE_BITS):
        raise PermissionError(errno.EACCES, "The file is read-only", str(path))
