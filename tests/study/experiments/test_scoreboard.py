"""The scoreboard and roofline sections, on simulated timings."""

import pytest
from simulated import build_run

from gdperf.study.experiments.library.roofline import build_roofline_section
from gdperf.study.experiments.summaries.scoreboard import build_scoreboard_section
from gdperf.study.report.document import Table
from gdperf.study.results.measurement import DatasetInfo, Measurement


def build_case(scenario, timings, wrong=(), **parameters):
    return [
        Measurement(
            solver,
            "wrong" if solver in wrong else "right",
            [seconds],
            error=0.5 if solver in wrong else 1e-12,
            scenario=scenario,
            case=parameters,
            extra_results={"operations": 1e9},
            data=DatasetInfo("synthetic", 100_000, 100),
        )
        for solver, seconds in timings.items()
    ]


@pytest.fixture
def section():
    tall = {"LeastSquares": 1, "one-liner": 0.1, "Ridge": 3, "lstsq": 9, "solve": 0.5, "my:QR": 0.5}
    measurements = build_case("race", tall, wrong=["one-liner"])
    measurements += build_case("wide", {"LeastSquares": 2, "dual one-liner": 1})
    measurements += build_case("many_targets", {"LeastSquares": 1, "one-liner": 1.02})
    measurements += build_case("conditioned", {"LeastSquares": 1})
    return build_scoreboard_section(build_run(measurements))


def test_baseline_is_fastest_correct_third_party_solver(section):
    table = next(block for block in section.blocks if isinstance(block, Table))
    assert [row[:3] for row in table.rows] == [
        ["tall, dense arrays", "Ridge", "3.00×"],
        ["wide arrays", "dual one-liner", "0.50×"],
        ["many targets", "NumPy one-liner", "1.02×"],
    ]


def test_ties_and_losses_are_reported(section):
    assert "won 1 of 3 benchmarks, tied 1 and lost 1." in section.answer
    assert "The losses were in some cases of wide arrays." in section.answer
    assert any("lost to dual one-liner" in str(block) for block in section.blocks)


def test_roofline_bounds_every_measured_rate():
    timings = {"read": 0.08, "arithmetic": 1, "Numba epoch": 0.04, "float64 Gram": 0.25}
    answer = build_roofline_section(
        build_run(build_case("roofline", timings, threads="all"))
    ).answer
    assert "2 GB a second of reading and 4 billion operations" in answer
