"""Starting a compiler process for a job, at most once across all the processes that need it."""

import os
import pickle
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

lazy import filelock

from gdperf.backends.compilation.directory import find_state_directory

_COMPILER_MODULE = "gdperf.backends.compilation.compiler_process"
_WINDOWS_CREATION_FLAGS = "CREATE_NO_WINDOW", "BELOW_NORMAL_PRIORITY_CLASS"
_STARTUP_SECONDS = 10  # within which a new compiler process is expected to lock its job
# A process may be killed with its container. After this many, the job is assumed to fail always.
_MAX_LAUNCH_COUNT = 3


class JobFiles(NamedTuple):
    lock: Path  # held by the job's compiler process, and released by the system if that is killed
    launches: Path  # grows by one byte for each compiler process that is started
    done: Path

    @classmethod
    def from_name(cls, directory: Path, name: str) -> JobFiles:
        return cls(*(directory / f"{name}.{suffix}" for suffix in cls._fields))


class CompilationJob(NamedTuple):
    """A call that fills the kernel cache."""

    name: str  # a file name that identifies the call
    function: str  # as "module:attribute"
    argument: object

    def is_done(self) -> bool:
        directory = find_state_directory()
        return bool(directory and os.path.exists(JobFiles.from_name(directory, self.name).done))


def submit_job(job: CompilationJob) -> bool:
    """Start a process for `job` unless it has one. Return False if no process can run it."""
    directory = find_state_directory()
    if directory is None or not _has_python_executable():
        return False
    files = JobFiles.from_name(directory, job.name)
    try:
        with filelock.FileLock(files.lock, timeout=0), files.launches.open("ab") as launches:
            status = os.fstat(launches.fileno())
            if status.st_size and abs(time.time() - status.st_mtime) < _STARTUP_SECONDS:
                return True
            if status.st_size >= _MAX_LAUNCH_COUNT:
                return False
            _start_process(job, directory)
            launches.write(b".")
    except filelock.Timeout:
        return True
    except OSError, NotImplementedError:  # the latter if the file system has no locks
        return False
    return True


def _has_python_executable() -> bool:
    """Return False for a frozen or embedded interpreter, whose executable is the application."""
    is_python = Path(sys.executable or "").name.lower().startswith("python")
    return is_python and not getattr(sys, "frozen", False)


def _start_process(job: CompilationJob, directory: Path) -> None:
    """Start a process that outlives this one, and shares neither its streams nor its Ctrl-C."""
    import_path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    # The argument stays pickled until the process holds its locks, since it may import Numba.
    arguments = str(directory), job.name, job.function, pickle.dumps(job.argument).hex()
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", _COMPILER_MODULE, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": import_path, "OMP_NUM_THREADS": "1"},
        process_group=0,  # not a new session, which Linux would give a full share of the CPU
        creationflags=sum(getattr(subprocess, flag, 0) for flag in _WINDOWS_CREATION_FLAGS),
    )
    with suppress(RuntimeError):  # no thread can start at shutdown, or above the system's limit
        threading.Thread(target=process.wait, name="gdperf-reaper", daemon=True).start()
