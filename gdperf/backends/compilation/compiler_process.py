"""The background process that runs one `CompilationJob`."""

import os
import pickle
import pkgutil
import sys
import time
from pathlib import Path

lazy import filelock

from gdperf.backends.compilation.jobs import JobFiles

# Even at a low priority the compiler slows a thread that shares its physical core, so it
# starts after a typical first fit has ended.
_START_DELAY_SECONDS = 2
_JOB_LOCK_TIMEOUT_SECONDS = 5  # a fit holds the lock for milliseconds, to test it
_POLL_SECONDS = 0.5
# About a tenth of a contended core. At the lowest priority a busy machine would never finish.
_NICENESS = 10


def run_job(directory: Path, name: str, function: str, pickled_argument: bytes) -> None:
    files = JobFiles.from_name(directory, name)
    time.sleep(_START_DELAY_SECONDS)
    if not files.launches.exists():  # the cache directory was temporary
        return
    with filelock.FileLock(files.lock, timeout=_JOB_LOCK_TIMEOUT_SECONDS):
        if hasattr(os, "nice"):  # on Windows, the priority is set when the process is created
            os.nice(_NICENESS)
        # Jobs run one at a time, and so reuse each other's kernels.
        with filelock.FileLock(directory / "compiler.lock", poll_interval=_POLL_SECONDS):
            pkgutil.resolve_name(function)(pickle.loads(pickled_argument))
            files.done.touch()


if __name__ == "__main__":
    directory, name, function, argument = sys.argv[1:]
    run_job(Path(directory), name, function, bytes.fromhex(argument))
