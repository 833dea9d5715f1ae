"""A status line on a terminal's stderr, for commands that take long."""

import sys
import time
from datetime import timedelta
from threading import Timer
from typing import Self

lazy from rich.console import Console
lazy from rich.live import Live
lazy from rich.text import Text

from gdperf.cli.terminal import escape_text

_DELAY_SECONDS = 1.0  # a shorter command shows nothing, and does not import Rich's renderer


class StatusLine:
    """Shows the elapsed time and `text`, which any thread may set. It is erased on exit."""

    def __init__(self, text: str) -> None:
        self.text, self._start_time = text, time.monotonic()
        self._timer = Timer(_DELAY_SECONDS, self._show_line)
        self._live: Live | None = None

    def __enter__(self) -> Self:
        self._timer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        self._timer.join()
        if self._live:
            self._live.stop()

    def print_warning(self, message: str) -> None:
        """Print above the line, and also if stderr is not a terminal."""
        print(f"gdperf: {escape_text(message)}", file=sys.stderr, flush=True)

    def _show_line(self) -> None:
        if sys.stderr and sys.stderr.isatty() and (console := Console(stderr=True)).is_interactive:
            self._live = Live(
                console=console,
                get_renderable=self._render_line,
                transient=True,
                redirect_stdout=False,
            )
            self._live.start(refresh=True)

    def _render_line(self) -> Text:
        elapsed = timedelta(seconds=int(time.monotonic() - self._start_time))
        return Text(f"{elapsed}  {escape_text(self.text)}", no_wrap=True, overflow="crop")
