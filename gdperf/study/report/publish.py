"""For maintainers: `python -m gdperf.study.report.publish [RUN]` makes a run the reference.

It regenerates reports/, the default cost coefficients of `advise`, the README's verdict and the
glossary.
"""

import re
import sys
from pathlib import Path

from gdperf.errors import InputError
from gdperf.files import write_atomically
from gdperf.study.cost_model.calibration import REFERENCE_COSTS_PATH, CostModel
from gdperf.study.report.build import write_report
from gdperf.study.report.comparable import describe_machine
from gdperf.study.report.document import escape_markdown
from gdperf.study.report.findings import Findings
from gdperf.study.report.glossary import TERMS
from gdperf.study.results.run import Run
from gdperf.study.results.storage import open_run

_BETWEEN_MARKERS = re.compile(r"(?s)(?<=<!-- verdict -->\n).*(?=<!-- end of verdict -->)")


def render_readme_summary(run: Run) -> str:
    """Return the report's opening chart and verdicts, as Markdown for the README."""
    findings = Findings([run])
    chart = findings.charts[0]
    paragraphs = [
        f"![{escape_markdown(chart.alt_text)}](reports/{chart.name}.png)",
        findings.study.answer,
        "\n".join(f"- {line}" for line in findings.library.verdicts),
        "These figures are from the [reference run](reports/README.md), on "
        f"{escape_markdown(describe_machine(run))}. The [glossary](docs/glossary.md) explains the "
        "terms.",
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def render_glossary_page() -> str:
    terms = sorted(TERMS, key=lambda term: term.name.casefold())
    paragraphs = [
        "# Glossary",
        "<!-- Made from gdperf/study/report/glossary.py by `python -m "
        "gdperf.study.report.publish`. -->",
        "These are the terms of the report and the docs. The report explains each one where it "
        "first appears, and ends with a key to the solvers' names.",
        *(f"**{escape_markdown(name)}.** {escape_markdown(text)}" for name, _, text in terms),
    ]
    return "\n\n".join(paragraphs) + "\n"


def publish_run(run: Run, project_root: Path) -> None:
    readme = project_root / "README.md"
    text, replacement_count = _BETWEEN_MARKERS.subn(
        lambda _: render_readme_summary(run), readme.read_text("utf-8")
    )
    if not replacement_count:
        raise InputError(f"{readme} has no <!-- verdict --> and <!-- end of verdict --> markers")
    _write_text(REFERENCE_COSTS_PATH, CostModel.from_run(run).to_json())
    write_report(run, project_root / "reports")
    _write_text(readme, text)
    _write_text(project_root / "docs" / "glossary.md", render_glossary_page())


def _write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    publish_run(open_run(sys.argv[1] if sys.argv[1:] else None), Path())
