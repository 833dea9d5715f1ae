"""The sections, charts and verdicts of one run, or of several runs side by side."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pkgutil import resolve_name

from gdperf.errors import InputError
from gdperf.study.experiment_registry import (
    LIBRARY_CHAPTERS,
    STUDY_CHAPTERS,
    Chapters,
    SectionEntry,
)
from gdperf.study.report.comparable import describe_machine, label_runs, select_comparable
from gdperf.study.report.document import Chart, NotMeasuredError, Section, escape_markdown
from gdperf.study.report.side_by_side import format_by_run, merge_sections
from gdperf.study.results.run import Run


def _describe_hardware(run: Run) -> str:
    return ", ".join(filter(None, [describe_machine(run), run.machine.get("instruction_set")]))


class Findings:
    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = label_runs(runs)
        self.comparable_runs, self.exclusions = (
            select_comparable(self.runs) if len(runs) > 1 else (self.runs, [])
        )
        if self.exclusions and not any(run.measurements for run in self.comparable_runs.values()):
            raise InputError(
                "these runs have no measurement in common: run the same profile, with the same "
                "--rows and --features, on each machine"
            )
        self.study = ReportPart(STUDY_CHAPTERS, self.comparable_runs)
        self.library = ReportPart(LIBRARY_CHAPTERS, self.comparable_runs)
        self.charts = self.study.charts + self.library.charts

    @property
    def source(self) -> str:
        """The machine and the date, as plain text."""
        machines = "; ".join(dict.fromkeys(map(_describe_hardware, self.runs.values())))
        dates = sorted({run.date[:10] for run in self.runs.values()})
        date_range = dates[0] if len(dates) == 1 else f"{dates[0]} to {dates[-1]}"
        return f"Measured by gdperf on {machines}, {date_range}."


class ReportPart:
    """The sections of the given chapters for which the runs have measurements."""

    def __init__(self, chapters: Chapters, runs: Mapping[str, Run]) -> None:
        self.chapters: dict[str, list[Section]] = {}
        self.charts: list[Chart] = []
        self._verdicts: dict[str, list[str]] = {}  # by run
        self._has_multiple_runs = len(runs) > 1
        for title, entries in chapters.items():
            for entry in entries:
                self._add_section(title, entry, runs)

    def _add_section(self, chapter: str, entry: SectionEntry, runs: Mapping[str, Run]) -> None:
        build_section = resolve_name(f"gdperf.study.experiments.{entry.module}:{entry.function}")
        sections: dict[str, Section] = {}
        for label, run in runs.items():
            with suppress(NotMeasuredError):
                sections[label] = build_section(run)
        if len(sections) < (2 if self._has_multiple_runs else 1):
            return
        first, *others = sections.values()
        merged = merge_sections(sections) if others else first
        self.chapters.setdefault(chapter, []).append(merged)
        self.charts += merged.charts
        for label, section in sections.items():
            if section.verdict:
                self._verdicts.setdefault(label, []).append(section.verdict)

    @property
    def verdicts(self) -> list[str]:
        """One line of Markdown for each verdict."""
        return [
            f"{escape_markdown(label)}: {line}" if self._has_multiple_runs else line
            for label, lines in self._verdicts.items()
            for line in lines
        ]

    @property
    def answer(self) -> str:
        """The verdicts as Markdown: a paragraph for each, or a list item for each run."""
        if self._has_multiple_runs:
            return format_by_run({run: " ".join(lines) for run, lines in self._verdicts.items()})
        return "\n\n".join(self.verdicts)
