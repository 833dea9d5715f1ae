"""The document model of a report section.

A section is a function from one run to a `Section`, listed in `experiment_registry`. It is
independent of the output format, the screen width and other runs: the report builder handles those.
"""

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from matplotlib.figure import Figure

from gdperf.study.report.canvas import Canvas, build_figure
from gdperf.study.results.measurement import Measurement
from gdperf.study.results.uncertainty import UNKNOWN_RATIO, describe_noise, is_mostly_unbounded

TOO_NOISY = "These timings are too noisy to tell"
_MAX_EXPANDED_CELLS = 24
_MAX_EXPANDED_LINES = 50  # about one screen


@dataclass(frozen=True)
class Chart:
    """A chart that is drawn on demand: in the wide and narrow layouts, and once for each run."""

    name: str  # the stem of its file names, and its name for `gdperf.chart`
    title: str  # the finding, as plain text
    caption: str  # what is plotted and how to read it, as plain text
    draw: Callable[[Canvas], None]
    # Whether several runs can be overlaid on the same axes, as one line each. True suits curves;
    # otherwise each run gets its own panels.
    overlay: bool = False
    # The measurements whose times it plots or quotes. Their noise is noted on the image.
    timings: Sequence[Measurement] = field(default=(), compare=False, repr=False)

    @property
    def noise_note(self) -> str:
        return describe_noise(self.timings)

    @property
    def alt_text(self) -> str:
        return f"{self.title.rstrip('.')}. {self.caption} {self.noise_note}".rstrip()

    def build_figure(self, source: str, narrow: bool = False) -> Figure:
        return build_figure(self.draw, self.title, source, narrow, self.noise_note)


@dataclass(frozen=True)
class Table:
    """Cells are plain text. A long or wide table is collapsed under its title."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    @property
    def is_collapsed(self) -> bool:
        return len(self.header) * len(self.rows) > _MAX_EXPANDED_CELLS


@dataclass(frozen=True)
class Listing:
    """Python source code. A long listing is collapsed under its title."""

    title: str  # plain text
    source: str

    @classmethod
    def from_objects(cls, title: str, *objects: Any) -> Self:
        """Read the source of modules or functions, as they are installed."""
        return cls(title, "\n\n\n".join(inspect.getsource(item).rstrip() for item in objects))

    @property
    def line_count(self) -> int:
        return len(self.source.splitlines())

    @property
    def is_collapsed(self) -> bool:
        return self.line_count > _MAX_EXPANDED_LINES


# A string is Markdown, so pass user-supplied names through `escape_markdown`.
type Block = str | Table | Listing | Chart


class Section:
    def __init__(self, title: str, answer: str, *blocks: Block, verdict: str = "") -> None:
        self.title = title  # a question, as plain text
        self.answer = answer  # Markdown: the sentences that open the section
        # "" stands for an omitted paragraph.
        self.blocks = [self._replace_unknown_title(block) for block in blocks if block]
        self.charts = [block for block in self.blocks if isinstance(block, Chart)]
        self.verdict = verdict  # Markdown: one sentence for the first screen, if it belongs there

    def _replace_unknown_title(self, block: Block) -> Block:
        """Give the section's question as title to a chart whose finding the noise forbids."""
        if not isinstance(block, Chart):
            return block
        if UNKNOWN_RATIO in block.title or is_mostly_unbounded(block.timings):
            return replace(block, title=f"{self.title} {TOO_NOISY}")
        return block


class NotMeasuredError(Exception):
    """The run has too few measurements for this section, which is then omitted."""


def require_measured[T](items: Iterable[T], min_count: int = 1) -> list[T]:
    item_list = list(items)
    if len(item_list) < min_count:
        raise NotMeasuredError
    return item_list


def select_correct(measurements: Iterable[Measurement]) -> list[Measurement]:
    return [result for result in measurements if result.is_correct]


def escape_markdown(text: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|&!#~$])", r"\\\1", " ".join(str(text).split()))
