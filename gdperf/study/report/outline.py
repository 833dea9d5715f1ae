"""The report's pages in reading order, from which their HTML and Markdown are rendered."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gdperf.study.report import method
from gdperf.study.report.canvas import draw_bare_axes
from gdperf.study.report.document import Block, Chart, Section, Table
from gdperf.study.report.findings import Findings, ReportPart
from gdperf.study.report.glossary import Term, TermTracker, build_terms
from gdperf.study.report.output_directory import LIBRARY_FILES, STUDY_FILES, PageFiles
from gdperf.study.report.picker import Picker
from gdperf.study.results.run import Run
from gdperf.study.solver_specs.registry import SolverSpec, get_solver_spec


class Page(NamedTuple):
    files: PageFiles
    title: str
    question: str  # Markdown


_STUDY_PAGE = Page(
    STUDY_FILES,
    "Is gradient descent faster than the normal equation?",
    "Both fit a linear regression. Textbooks say that the normal equation must invert a matrix, in "
    "a time that grows as n³ for n features, so with many features you should use gradient "
    "descent.",
)
_USER_PAGE = Page(
    STUDY_FILES,
    "Your least-squares benchmarks",
    "Each solver was timed, and its solution was checked against the exact fit.",
)
_LIBRARY_PAGE = Page(
    LIBRARY_FILES,
    "How fast and accurate are gdperf's solvers?",
    "Each is timed beside the fastest code that an expert would write, on the same data and "
    "threads, and every solution is checked.",
)
_NO_VERDICT = "This run has none of the measurements that the answer requires."


class Legend(NamedTuple):
    solvers: list[SolverSpec]


class Glossary(NamedTuple):
    terms: list[Term]


type Content = Block | Picker | Legend | Glossary


class Passage(NamedTuple):
    content: Content
    terms: list[Term]  # those that first appear here
    opens_section: bool = False

    @property
    def kind(self) -> str:
        return "text" if isinstance(self.content, str) else type(self.content).__name__.lower()


@dataclass
class Heading:
    title: str
    level: int  # 2 for a chapter, 3 for a section, 4 inside one
    anchor: str
    passages: list[Passage] = field(default_factory=list)


@dataclass
class ReportDocument:
    findings: Findings
    answer: str  # Markdown
    opening_chart: Chart | None
    opening_terms: list[Term]  # those of the first screen
    cautions: list[str]  # Markdown
    headings: list[Heading]  # after the first screen
    terms: Sequence[Term]
    page: Page
    other_page: Page | None


def build_report(runs: Sequence[Run]) -> list[ReportDocument]:
    """Return the study's page, and that of gdperf's own benchmarks if the runs have both."""
    findings = Findings(runs)
    first_page = _USER_PAGE if all(map(method.is_user_study, runs)) else _STUDY_PAGE
    if findings.study.chapters and findings.library.chapters:
        return [
            _build_document(findings, findings.study, first_page, _LIBRARY_PAGE),
            _build_document(findings, findings.library, _LIBRARY_PAGE, first_page),
        ]
    if findings.library.chapters:
        only_page = _LIBRARY_PAGE._replace(files=STUDY_FILES)
        return [_build_document(findings, findings.library, only_page, None)]
    return [_build_document(findings, findings.study, first_page, None)]


def _build_document(
    findings: Findings, part: ReportPart, page: Page, other_page: Page | None
) -> ReportDocument:
    opening_chart = next(iter(part.charts), None)
    answer = part.answer or _NO_VERDICT
    cautions = method.merge_cautions(findings.runs)
    if findings.exclusions:
        cautions.append(method.summarize_exclusions(findings.exclusions))
    terms = build_terms(next(iter(findings.runs.values())))
    term_tracker = TermTracker(terms)
    chart_text = _get_visible_text(opening_chart) if opening_chart else ""
    opening_text = " ".join([page.question, answer, chart_text, *cautions])
    opening_terms = term_tracker.pop_new_terms(opening_text)

    writer = _OutlineWriter(term_tracker, opening_chart)
    writer.add_chapters(part)
    if page.files == STUDY_FILES:
        _write_picker(writer, Picker.from_runs(findings.runs))
    writer.add_heading("Method", 2)
    writer.add_section(method.build_timing_section(findings.runs))
    if len(findings.runs) > 1:
        writer.add_section(method.build_exclusions_section(findings.exclusions))
    _write_reference(writer, findings.comparable_runs.values(), terms)
    return ReportDocument(
        findings,
        answer,
        opening_chart,
        opening_terms,
        cautions,
        writer.headings,
        terms,
        page,
        other_page,
    )


class _OutlineWriter:
    """Accumulate headings and passages, and record where each term first appears."""

    def __init__(self, term_tracker: TermTracker, opening_chart: Chart | None) -> None:
        self._term_tracker, self._opening_chart = term_tracker, opening_chart
        self.headings: list[Heading] = []

    def add_heading(self, title: str, level: int) -> None:
        # GitHub's rule for anchors, so that one link serves the page and the Markdown.
        anchor = slug = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
        used_anchors, suffix = {heading.anchor for heading in self.headings}, 0
        while anchor in used_anchors:
            suffix += 1
            anchor = f"{slug}-{suffix}"
        self.headings.append(Heading(title, level, anchor))

    def add_content(self, content: Content, opens_section: bool = False) -> None:
        if isinstance(content, str) and content.startswith("#"):
            self.add_heading(content.lstrip("# "), 4)
            return
        if content is self._opening_chart:
            content = "The [chart at the top](#the-answer) shows these measurements."
        heading = self.headings[-1]
        text = ("" if heading.passages else f"{heading.title} ") + _get_visible_text(content)
        new_terms = self._term_tracker.pop_new_terms(text)
        heading.passages.append(Passage(content, new_terms, opens_section))

    def add_section(self, section: Section) -> None:
        self.add_heading(section.title, 3)
        if section.answer:
            self.add_content(section.answer, opens_section=True)
        for block in section.blocks:
            self.add_content(block)

    def add_chapters(self, part: ReportPart) -> None:
        for title, sections in part.chapters.items():
            self.add_heading(title, 2)
            for section in sections:
                self.add_section(section)


def _write_picker(writer: _OutlineWriter, picker: Picker) -> None:
    writer.add_heading("Which solver for my data?", 2)
    writer.add_content(
        "It depends on the size of your table, on its condition number κ, and on what you need "
        f"from the fit. These predictions are for dense data, and are based on {picker.basis}.",
        opens_section=True,
    )
    writer.add_content(picker)
    writer.add_content(
        "`gdperf advise --rows M --features N` answers for any size. `gdperf compare FILE --target "
        "COLUMN` benchmarks the solvers on your own table, and prints its κ."
    )


def _write_reference(writer: _OutlineWriter, runs: Iterable[Run], terms: Sequence[Term]) -> None:
    names = dict.fromkeys(result.solver for run in runs for result in run.measurements)
    if solvers := [spec for spec in map(get_solver_spec, names) if spec.description]:
        writer.add_heading("Key to the solvers", 2)
        writer.add_content(Legend(sorted(solvers, key=lambda spec: spec.display_name.casefold())))
    writer.add_heading("Glossary", 2)
    writer.add_content(Glossary(sorted(terms, key=lambda term: term.name.casefold())))


def _get_visible_text(content: Content) -> str:
    """Return the text of `content` that is visible while tables are collapsed."""
    if isinstance(content, Chart):
        legends = (ax.get_legend_handles_labels()[1] for ax in draw_bare_axes(content.draw))
        return " ".join([content.alt_text, *(label for legend in legends for label in legend)])
    if isinstance(content, Table):
        return content.title if content.is_collapsed else " ".join([content.title, *content.header])
    return content if isinstance(content, str) else ""
