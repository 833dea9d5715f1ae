"""Opening and saving a run."""

import os
from pathlib import Path

from gdperf.errors import InputError
from gdperf.files import require_writable_file
from gdperf.study.results.run import Run
from gdperf.study.results.storage import open_run, write_run


def load_run(name_or_path: str | int | os.PathLike[str] | None = None) -> Run:
    """Open a run that `gdperf run` or `pytest bench` saved.

    Parameters
    ----------
    name_or_path : str, int or path, optional
        A file, or the number or name of a run in ``results/``. The default is the latest complete
        run there, or else the latest.

    Returns
    -------
    Run
        Its ``to_frame()`` gives the measurements as a DataFrame, and its ``machine``, ``date`` and
        ``profile`` say where they came from.

    Raises
    ------
    InputError
        If there is no such run, or the file is not one.

    Examples
    --------
    >>> import gdperf
    >>> frame = gdperf.load_run().to_frame()
    >>> list(frame[["solver", "m", "n", "condition", "seconds"]])
    ['solver', 'm', 'n', 'condition', 'seconds']
    """
    return open_run(None if name_or_path is None else str(name_or_path))


def save_run(run: Run, path: str | os.PathLike[str]) -> None:
    """Write a run to a JSON file, which `load_run`, `gdperf report` and `gdperf diff` open.

    Parameters
    ----------
    run : Run
        From `sweep` or `load_run`.
    path : str or path
        The file, which is replaced if it exists. Its name labels a run that has no label.

    Raises
    ------
    InputError
        If `run` is not a run, or the file cannot be written.
    """
    if not isinstance(run, Run):
        raise InputError(f"expected a run from gdperf.sweep or gdperf.load_run, not {run!r:.60}")
    file = Path(path)
    require_writable_file(file, "path")
    file.parent.mkdir(parents=True, exist_ok=True)
    write_run(run, file)
