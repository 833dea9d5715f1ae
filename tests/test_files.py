"""Atomic writes, and validation of output paths."""

import errno
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from gdperf.errors import InputError
from gdperf.files import require_writable_file, write_atomically

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and pipes")

SIGNAL_DURING_WRITE = """
import pathlib, signal, sys
from gdperf.files import write_atomically
number = signal.Signals[sys.argv[1]]
signal.signal(number, signal.SIG_DFL)
with (
    write_atomically(pathlib.Path("outer")) as outer,
    write_atomically(pathlib.Path("inner")) as inner,
):
    outer.write_text("new")
    inner.write_text("new")
    signal.raise_signal(number)
"""


def write_text(path, text, error=None):
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text)
        if error:
            raise error


def read_files(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


def test_read_only_file_is_refused(tmp_path):
    path = tmp_path / "output.csv"
    path.write_text("original")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match=r"read-only.*output\.csv"):
        write_text(path, "new")
    assert read_files(tmp_path) == {"output.csv": "original"}


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "disk full"), OSError("disk full")])
def test_write_error_names_the_output_path(tmp_path, error):
    path = tmp_path / "output.csv"
    path.write_text("original")
    with pytest.raises(OSError, match=r"output\.csv") as raised:
        write_text(path, "new", error)
    assert (raised.value.errno, "disk full" in str(raised.value)) == (error.errno, True)
    assert read_files(tmp_path) == {"output.csv": "original"}


def test_error_about_another_file_keeps_its_path(tmp_path):
    with (
        pytest.raises(FileNotFoundError, match=r"input\.csv'$"),
        write_atomically(tmp_path / "output"),
    ):
        (tmp_path / "input.csv").read_text()


def test_missing_directory_error_names_the_output_path(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"output\.csv'$"):
        write_text(tmp_path / "missing" / "output.csv", "new")


@posix_only
@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGHUP"])
def test_termination_signal_removes_temporary_files(tmp_path, signal_name):
    (tmp_path / "outer").write_text("original")
    result = subprocess.run([sys.executable, "-c", SIGNAL_DURING_WRITE, signal_name], cwd=tmp_path)
    assert result.returncode == -signal.Signals[signal_name]
    assert read_files(tmp_path) == {"outer": "original"}


@pytest.mark.parametrize("handler", [signal.SIG_DFL, signal.default_int_handler])
def test_write_preserves_the_sigterm_handler(tmp_path, handler):
    previous_handler = signal.signal(signal.SIGTERM, handler)
    try:
        write_text(tmp_path / "output.csv", "new")
        assert signal.getsignal(signal.SIGTERM) == handler
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def test_threads_use_distinct_temporary_paths(tmp_path):
    barrier = Barrier(2)

    def write_concurrently(text):
        with write_atomically(tmp_path / "output.csv") as temporary_path:
            temporary_path.write_text(text)
            barrier.wait(60)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write_concurrently, ["first", "second"]))
    assert read_files(tmp_path) in ({"output.csv": "first"}, {"output.csv": "second"})


@posix_only
def test_name_of_maximum_length_is_written(tmp_path):
    name = "x" * os.pathconf(tmp_path, "PC_NAME_MAX")
    write_text(tmp_path / name, "new")
    assert read_files(tmp_path) == {name: "new"}


@posix_only
def test_pipe_is_written_and_not_replaced(tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_text(path, "new")
        assert (reader.read(), path.is_fifo()) == ("new", True)


@pytest.mark.parametrize(
    "name",
    ["read_only", "directory", "read_only/child", "x" * 300, "new/" + "x" * 300],
    ids=lambda name: name[:16],
)
def test_unwritable_path_is_refused(tmp_path, name):
    (tmp_path / "read_only").touch(0o444)
    (tmp_path / "directory").mkdir()
    with pytest.raises(InputError, match=r"cannot write.*--flag"):
        require_writable_file(tmp_path / name, "--flag")


def test_validation_creates_nothing(tmp_path):
    require_writable_file(tmp_path / "new" / "output.csv", "--flag")
    assert not list(tmp_path.iterdir())
