import csv
import gzip
import random
import re
from dataclasses import replace

import pytest

from gdperf.errors import InputError
from gdperf.study.cost_model.calibration import REFERENCE_COSTS_PATH, CostModel
from gdperf.study.experiment_registry import CHART_NAMES, Scenario
from gdperf.study.report.build import write_report
from gdperf.study.report.canvas import build_figure, draw_bare_axes
from gdperf.study.report.comparable import label_runs
from gdperf.study.report.document import Chart
from gdperf.study.report.findings import Findings
from gdperf.study.report.glossary import TERMS, TermTracker
from gdperf.study.report.method import list_cautions, merge_cautions
from gdperf.study.report.outline import build_report
from gdperf.study.report.page import render_markdown
from gdperf.study.report.publish import render_glossary_page, render_readme_summary
from gdperf.study.results.storage import load_run
from reports import ROOT, load_reference_run, scale_timings, select_scenarios


def test_readme_contains_reference_chart_and_verdict():
    assert render_readme_summary(load_reference_run()).count("(reports/scaling.png)") == 1
    assert render_readme_summary(load_reference_run()) in (ROOT / "README.md").read_text(
        encoding="utf-8"
    )


def test_shipped_cost_coefficients_and_glossary_are_current():
    shipped, fitted = CostModel.load_reference(), CostModel.from_run(load_reference_run())
    for solver, coefficients in fitted.seconds.items():
        assert shipped.seconds[solver] == pytest.approx(coefficients, rel=0.01, abs=1e-16), (
            REFERENCE_COSTS_PATH
        )
    assert (ROOT / "docs" / "glossary.md").read_text(encoding="utf-8") == render_glossary_page()


@pytest.mark.parametrize(
    "scenario", dict.fromkeys(result.scenario for result in load_reference_run().measurements)
)
def test_every_scenario_contributes_to_report(scenario):
    """Removing a scenario must change the report, so that a missing section is detected."""
    remaining = [
        measurement
        for measurement in load_reference_run().measurements
        if measurement.scenario != scenario
    ]
    reduced = replace(load_reference_run(), measurements=remaining)
    assert extract_section_text(reduced) != extract_section_text(
        load_reference_run()
    ) or count_chart_artists(reduced) != count_chart_artists(load_reference_run())


def render_pages(run):
    return "".join(map(render_markdown, build_report([run])))


def extract_section_text(run):
    """Return each section's answer, paragraphs, tables and chart descriptions."""
    findings = Findings([run])
    chapters = findings.study.chapters | findings.library.chapters
    return [
        (section.answer, [b.alt_text if isinstance(b, Chart) else b for b in section.blocks])
        for sections in chapters.values()
        for section in sections
    ]


def count_chart_artists(run):
    return {
        chart.name: sum(
            len(ax.lines + ax.collections + ax.patches) for ax in draw_bare_axes(chart.draw)
        )
        for chart in Findings([run]).charts
    }


def test_sections_have_answers_and_charts_are_registered():
    findings = Findings([load_reference_run()])
    assert all(answer for answer, _ in extract_section_text(load_reference_run()))
    names = [chart.name for chart in findings.charts]
    assert len(names) == len(set(names))
    assert set(names) <= set(CHART_NAMES)
    chapters = ["The textbook's question", "House Prices", "How descent works"]
    assert list(findings.study.chapters)[:3] == chapters


@pytest.mark.parametrize("seed", range(6))
def test_report_builds_from_random_subset_of_run(seed):
    """Simulate the subsets that -k, --only and the time limit produce."""
    rng = random.Random(seed)
    key = [
        lambda result: (result.scenario, result.case_label),
        lambda result: result.solver,
        lambda result: result.name,
    ][seed % 3]
    kept = {group: rng.random() < 0.7 for group in map(key, load_reference_run().measurements)}
    subset = replace(
        load_reference_run(),
        measurements=[result for result in load_reference_run().measurements if kept[key(result)]],
    )
    assert Findings([subset]).charts
    text_without_listings = re.sub(r"(?s)~~~~python.*?~~~~", "", render_pages(subset))
    assert not re.search(r"\b(nan|inf|None)\b", text_without_listings)
    assert all(count_chart_artists(subset).values())


def test_format_1_run_keeps_every_chart_and_measurement(tmp_path):
    path = tmp_path / "old.json"
    path.write_bytes(
        gzip.decompress((ROOT / "tests/study/results/format_1/run.json.gz").read_bytes())
    )
    run = load_run(path)
    drawn = {name for name, artist_count in count_chart_artists(run).items() if artist_count}
    assert drawn >= {
        *("cubic", "epoch", "break_even", "epochs", "time_to_accuracy", "crossover", "cost_model"),
        *("solvers", "loss_curves", "digits", "race", "roofline", "sparse"),
    }
    assert not re.search(r"\b(nan|inf|None)\b", render_pages(run))
    assert len(run.to_frame()) == len(run.measurements)


def test_term_is_defined_only_at_first_use():
    term_tracker = TermTracker(TERMS)
    assert term_tracker.pop_new_terms("It took 5 ms in `epochs`, and isn't slow.") == []
    first = term_tracker.pop_new_terms("At κ = 10 an epoch is cheap.")
    assert [term.name for term in first] == ["Condition number κ", "Epoch"]
    assert term_tracker.pop_new_terms("More epochs, at a higher condition number.") == []

    document, _ = build_report([load_reference_run()])
    assert "Normal equation" in [term.name for term in document.opening_terms]
    assert all(f"**{term.name}.**" in render_markdown(document) for term in document.opening_terms)


@pytest.mark.parametrize(
    ("method", "expected"), [("", "waited for Numba"), ("cholesky (numpy)", "runs in NumPy")]
)
def test_startup_section_describes_the_fit_that_was_timed(method, expected):
    run = select_scenarios(Scenario.START_UP)
    measurements = [replace(result, method=method) for result in run.measurements]
    assert expected in render_pages(replace(run, measurements=measurements))


def test_library_benchmarks_have_their_own_page():
    study, library = map(render_markdown, build_report([load_reference_run()]))
    assert "(scaling.png)" in study
    assert "(library.md)" in study
    assert "(race.png)" not in study
    assert "(race.png)" in library
    assert "(README.md)" in library
    (only_page,) = build_report([select_scenarios(Scenario.RACE)])
    assert (only_page.page.files.html, only_page.other_page) == ("index.html", None)


@pytest.mark.parametrize("page_index", [0, 1])
def test_markdown_links_resolve_to_headings(page_index):
    text = render_markdown(build_report([load_reference_run()])[page_index])
    headings = re.findall(r"(?m)^#+ (.*)", text)
    anchors = {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings}
    assert set(re.findall(r"\]\(#([^)]*)\)", text)) <= anchors


@pytest.mark.parametrize(("kernels", "warned"), [("Haswell", True), ("SkylakeX", False)])
def test_report_warns_about_older_blas_kernels(kernels, warned):
    machine = {"blas": f"openblas 0.3.30 {kernels}, 2 threads", "vector_bits": 512}
    assert (
        any(kernels in line for line in list_cautions(select_scenarios(machine=machine))) == warned
    )


def test_shared_caution_is_listed_once():
    idle = select_scenarios(complete=False, other_load={}, profile="default", machine={})
    first, second = merge_cautions({"calm": idle, "busy": replace(idle, other_load={"a": 1})})
    assert first.startswith("**This run is partial")
    assert second.startswith("busy: **The machine was busy")


def test_partial_run_preserves_complete_report(tmp_path):
    write_report(select_scenarios(Scenario.DIGITS, complete=True), tmp_path)
    before = (tmp_path / "index.html").read_bytes()
    partial = select_scenarios(Scenario.START_UP, complete=False, other_load={"a": 1.2})
    lines = write_report(partial, tmp_path)
    assert (tmp_path / "index.html").read_bytes() == before
    assert "partial" in lines[-1]
    assert "The machine was busy" in (tmp_path / "partial" / "README.md").read_text("utf-8")

    assert (tmp_path / "digits.png").exists()
    write_report(select_scenarios(Scenario.KAGGLE_SCORE, complete=True), tmp_path)
    assert not list(tmp_path.glob("*.png"))


def test_solver_names_are_escaped_in_markdown_and_csv(tmp_path):
    run, name = select_scenarios(Scenario.START_UP), "=<b>$x$|[a](b)"
    run.measurements[0].solver = name
    write_report(run, tmp_path)
    assert r"=\<b\>\$x\$\|\[a\](b)" in (tmp_path / "README.md").read_text("utf-8")
    with (tmp_path / "measurements.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert rows[0]["solver"] == f"'{name}"
    assert list(rows[0]) == list(run.to_frame())


def test_runs_are_labeled_by_distinguishing_attributes():
    run = select_scenarios(
        machine={"cpu": "M2", "cores": 8}, date="2027-03-01T09:00", commit={"id": "a" * 40}
    )

    def get_labels(**overrides):
        return list(label_runs([run, replace(run, **overrides)]))

    assert get_labels(machine={"cpu": "i5", "cores": 1}) == ["M2, 8 cores", "i5, 1 core"]
    assert get_labels(date="2027-03-02T10:00") == ["2027-03-01", "2027-03-02"]
    assert get_labels(commit={"id": "b" * 40}) == ["commit aaaaaaa", "commit bbbbbbb"]
    assert get_labels() == ["M2, 8 cores (run 1)", "M2, 8 cores (run 2)"]


def test_comparison_requires_same_solver_and_problem(tmp_path):
    first = select_scenarios(Scenario.DIGITS, Scenario.START_UP, Scenario.HOUSE_PRICES)
    second = scale_timings(select_scenarios(Scenario.DIGITS, Scenario.HOUSE_PRICES), 3)
    for measurement in second.select_measurements(Scenario.HOUSE_PRICES):
        measurement.data = replace(measurement.data, m=17)
    dropped = second.select_measurements(Scenario.DIGITS).pop()
    second.measurements.remove(dropped)

    findings = Findings([first, second])
    for run in findings.comparable_runs.values():
        assert [result.name for result in run.measurements] == [
            result.name for result in second.select_measurements(Scenario.DIGITS)
        ]
    assert {(exclusion.scenario, exclusion.reason) for exclusion in findings.exclusions} == {
        ("digits", "no other run measured it"),
        ("start_up", "no other run measured it"),
        ("house_prices", "another run measured it on different data"),
    }
    lines = write_report([first, second], tmp_path)
    assert any("Left out" in line and "house_prices" in line for line in lines)
    with (tmp_path / "measurements.csv").open(encoding="utf-8") as file:
        runs = [row["run"] for row in csv.DictReader(file)]
    assert runs.count("Old laptop, 2 cores") == len(second.measurements)


def test_short_run_does_not_exclude_other_scenarios():
    full_run = select_scenarios(Scenario.DIGITS, Scenario.START_UP)
    findings = Findings(
        [
            scale_timings(select_scenarios(Scenario.START_UP), 2, "Short"),
            full_run,
            scale_timings(full_run, 3),
        ]
    )
    assert "digits" in [chart.name for chart in findings.charts]
    assert findings.exclusions == []
    with pytest.raises(InputError, match="no measurement in common"):
        Findings([select_scenarios(Scenario.DIGITS), select_scenarios(Scenario.START_UP)])


def test_tight_bounding_box_includes_the_title():
    """Jupyter's inline backend crops every figure to this box."""
    figure = build_figure(lambda canvas: canvas.create_panels(), "A title", "")
    (title,) = (text for text in figure.texts if text.get_text() == "A title")
    assert figure.get_tightbbox().y1 * figure.dpi >= title.get_window_extent().y1 - 1
