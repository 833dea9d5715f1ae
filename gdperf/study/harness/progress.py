"""A line of progress for a terminal, a notebook or a log. It never writes to a process's stdout.

The line changes only between fits: an animation's thread would compete with the timed code.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from rich.cells import set_cell_size

from gdperf.study.harness.printable_text import to_printable

type ProgressCallback = Callable[[str], None]

_DEFAULT_COLUMN_COUNT = 80
_BAR_WIDTH = 20  # characters


def format_progress_bar(finished_count: int, total_count: int) -> str:
    bar = "#" * (_BAR_WIDTH * finished_count // total_count)
    return f"[{bar:.<{_BAR_WIDTH}}] {finished_count}/{total_count}"


def ignore_progress(text: str) -> None:
    """Show nothing."""


@contextmanager
def open_progress(enabled: bool | None) -> Iterator[ProgressCallback]:
    """Yield a function that shows the current step. The line is erased on exit.

    If `enabled` is None, only a terminal or a notebook shows it. If it is True and stderr is
    redirected, each step gets its own line.
    """
    draw_line = ignore_progress if enabled is False else _select_display(is_forced=bool(enabled))
    current_text = ""

    def show_progress(text: str) -> None:
        nonlocal current_text
        if text != current_text:
            current_text = text
            draw_line(to_printable(text))

    try:
        yield show_progress
    finally:
        show_progress("")


def _select_display(is_forced: bool) -> ProgressCallback:
    ipython = sys.modules.get("IPython")  # a notebook has already imported it
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        handle = ipython.display.display({"text/plain": ""}, raw=True, display_id=True)
        return partial(_update_cell_output, handle)
    if sys.stderr is None:
        return ignore_progress
    if sys.stderr.isatty():
        return _redraw_terminal_line
    return _append_log_line if is_forced else ignore_progress


def _update_cell_output(handle: Any, text: str) -> None:
    handle.update({"text/plain": text}, raw=True)


def _redraw_terminal_line(text: str) -> None:
    column_count = _DEFAULT_COLUMN_COUNT
    with suppress(OSError):
        column_count = os.get_terminal_size(sys.stderr.fileno()).columns or column_count
    line = set_cell_size(text, column_count - 1)  # a full line would wrap, and could not be erased
    print(f"\r{line}\r", end="", file=sys.stderr, flush=True)


def _append_log_line(text: str) -> None:
    if text:
        print(text, file=sys.stderr, flush=True)
