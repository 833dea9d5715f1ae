"""Charts note the noise in their timings, and quote only the ratios that it allows."""

from dataclasses import replace

import pytest
from simulated import build_run

import gdperf
from gdperf.study.experiments.cubic.steps import build_scaling_section
from gdperf.study.experiments.shared.speedups import Speedup, Speedups
from gdperf.study.report.charts import save_timing_chart
from gdperf.study.report.document import TOO_NOISY
from gdperf.study.report.findings import Findings
from gdperf.study.report.images import render_svg
from gdperf.study.report.side_by_side import merge_sections
from gdperf.study.results.measurement import DatasetInfo, Measurement
from gdperf.study.results.uncertainty import UNKNOWN_RATIO, describe_noise, estimate_ratio

UNTIMED_CHARTS = {
    "memory",
    *("loss_curves", "moving_line", "descent_paths", "learning_rate", "epochs", "digits"),
    "spectra",
}


def build_timing(*rounds, other_load=0.0, n=10):
    return Measurement(
        "numpy.linalg.inv",
        "right",
        list(rounds),
        scenario="scaling",
        case={"n": n},
        data=DatasetInfo("made up", 2_000, n),
        other_load=other_load,
    )


def build_scaling_run(*large_rounds, other_load=0.0):
    small = build_timing(0.001, 0.001, 0.001, n=100)
    return build_run([small, build_timing(*large_rounds, other_load=other_load, n=1_000)])


@pytest.mark.parametrize(
    ("numerator", "denominator", "expected"),
    [
        (build_timing(6, 6.1, 5.9), build_timing(2, 2, 2), "3.00×"),
        (build_timing(6, 6, 6, 6, 90), build_timing(2, 2, 2), "3.00×"),
        (build_timing(6), build_timing(2), "3.00×"),
        (build_timing(6, 6, 6), build_timing(0.5), "12.0× to 24.0×"),
        (build_timing(4, 8, 8), build_timing(1, 1, 1), "2.00× to 8.00×"),
        (build_timing(6, 6, 6), build_timing(2, 2, 2, other_load=1), "at least 3.00×"),
        (build_timing(6, 6, 6, other_load=1), build_timing(2, 2, 2), UNKNOWN_RATIO),
        (build_timing(1, 25, 30), build_timing(2, 2, 2), UNKNOWN_RATIO),
    ],
)
def test_ratio_states_what_the_rounds_support(numerator, denominator, expected):
    assert estimate_ratio(numerator, denominator).format() == expected
    speedups = Speedups([Speedup(denominator, numerator)] * 2)
    assert speedups.format_mean() == expected


@pytest.mark.parametrize(
    ("timing", "expected"),
    [
        (build_timing(1, 1.1, 1.2), ""),
        (build_timing(40), ""),
        (replace(build_timing(0.1), status="wrong"), ""),
        (build_timing(0.1), "1 of 1 had only one short round"),
        (build_timing(1, 1, 3), "1 of 1 had rounds up to 3.0× apart"),
        (build_timing(1, 1, other_load=0.4), "1 of 1 ran on a busy machine (0.4 cores)"),
    ],
)
def test_note_names_the_cause(timing, expected):
    assert describe_noise([timing, timing]) == (expected and f"Noisy timings: {expected}.")


@pytest.mark.parametrize(
    "run", [build_scaling_run(0.2, 5.03, 6), build_scaling_run(5.03, 5.03, 5.03, other_load=1.5)]
)
def test_disturbed_scaling_run_quotes_neither_ratio_nor_exponent(run):
    section = build_scaling_section(run)
    assert "5,030" not in section.charts[0].title + section.answer + section.verdict
    assert "too noisy" in section.verdict
    assert "to the power" not in section.answer
    assert b"Noisy timings" in render_svg(gdperf.chart(run, "scaling"))


def test_quiet_run_has_ratio_and_no_note_until_merged_with_noisy_run():
    quiet = build_scaling_section(build_scaling_run(0.2, 0.2, 0.21))
    assert "took 200× as long" in quiet.charts[0].title
    assert b"Noisy" not in render_svg(quiet.charts[0].build_figure(""))
    noisy = build_scaling_section(build_scaling_run(0.2, 5, 6))
    assert merge_sections({"a": quiet, "b": noisy}).charts[0].noise_note


def test_every_timed_chart_of_a_busy_run_has_a_note():
    """A new chart must pass `timings` to `Chart`, or be listed in `UNTIMED_CHARTS`."""
    run = gdperf.load_run()
    busy = replace(run, measurements=[replace(item, other_load=2) for item in run.measurements])
    charts = {chart.name: chart for chart in Findings([busy]).charts}
    without_note = {name for name, chart in charts.items() if not chart.noise_note}
    assert without_note == UNTIMED_CHARTS
    for name in charts.keys() - without_note:
        assert charts[name].title.endswith(TOO_NOISY)


def test_comparison_chart_has_note(tmp_path):
    save_timing_chart([build_timing(1, 9, 9)], "Times", tmp_path / "chart.svg")
    assert "Noisy timings" in (tmp_path / "chart.svg").read_text(encoding="utf-8")
