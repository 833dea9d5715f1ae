"""Write reports/ from saved runs: the charts, the HTML and Markdown pages, and a CSV file."""

import csv
import io
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

from gdperf.study.report.images import render_png, render_svg
from gdperf.study.report.outline import ReportDocument, build_report
from gdperf.study.report.output_directory import write_files
from gdperf.study.report.page import ChartImages, render_html, render_markdown, to_plain_text
from gdperf.study.results.data_frame import COLUMN_DTYPES, build_tidy_rows
from gdperf.study.results.run import Run
from gdperf.tables.writing import escape_cell


def write_report(runs: Run | Sequence[Run], output_directory: Path) -> list[str]:
    """Write the report, and return its cautions, verdicts and path as lines for a terminal."""
    runs = [runs] if isinstance(runs, Run) else runs
    documents = build_report(runs)
    findings = documents[0].findings
    complete = all(run.complete for run in runs)
    with warnings.catch_warnings():
        # Matplotlib's font may lack glyphs for a user's solver name; browsers still render them.
        warnings.filterwarnings("ignore", "Glyph .* missing from", UserWarning)
        files = _render_files(documents)
    written_directory = write_files(output_directory, files, complete)
    note = "" if written_directory == output_directory else " (the complete report is unchanged)"
    verdicts = findings.study.verdicts + findings.library.verdicts
    lines = [to_plain_text(line) for line in documents[0].cautions + verdicts]
    return [*lines, f"Report: {written_directory / 'index.html'}{note}"]


def _render_files(documents: Sequence[ReportDocument]) -> dict[str, bytes]:
    findings = documents[0].findings
    files, images = {}, {}
    for chart in findings.charts:
        figure = chart.build_figure(findings.source)
        narrow_figure = chart.build_figure(findings.source, narrow=True)
        images[chart.name] = ChartImages(render_svg(figure), render_svg(narrow_figure))
        files[f"{chart.name}.svg"] = images[chart.name].wide
        files[f"{chart.name}.png"] = render_png(figure)
    files["measurements.csv"] = _format_measurements_csv(findings.runs)
    for document in documents:
        names = document.page.files
        files[names.markdown] = render_markdown(document).encode()
        files[names.html] = render_html(document, images, files["measurements.csv"]).encode()
    return files


def _format_measurements_csv(runs: Mapping[str, Run]) -> bytes:
    rows = build_tidy_rows(result for run in runs.values() for result in run.measurements)
    if len(runs) > 1:
        labels = [label for label, run in runs.items() for _ in run.measurements]
        rows = [{"run": label} | row for label, row in zip(labels, rows, strict=True)]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(escape_cell, rows[0] if rows else COLUMN_DTYPES))
    writer.writerows(map(escape_cell, row.values()) for row in rows)
    return text.getvalue().encode()
