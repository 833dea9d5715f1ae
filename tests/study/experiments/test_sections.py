"""The text of the study's sections must match the measurements, for every outcome."""

import numpy as np
import pytest
from simulated import build_run

from gdperf.study.experiments.accuracy.error_curves import build_error_curves_section
from gdperf.study.experiments.crossover.section import build_crossover_section
from gdperf.study.experiments.cubic.steps import build_scaling_section
from gdperf.study.experiments.house_prices.fits import build_house_prices_section
from gdperf.study.experiments.house_prices.loss_curves import build_loss_curves_section
from gdperf.study.experiments.real_tables import build_real_tables_section
from gdperf.study.experiments.summaries.user_solvers import build_user_solvers_section
from gdperf.study.report.canvas import build_figure
from gdperf.study.results.measurement import DatasetInfo, Measurement


def build_measurement(scenario, solver, seconds, n=10, status="right", **fields):
    data = DatasetInfo("made up", 1_000, n, fields.get("case", {}).get("condition", 5))
    return Measurement(solver, status, [seconds] * 3, scenario=scenario, data=data, **fields)


def build_scaling_sweep(sizes, **laws):
    names = {"inverse": "numpy.linalg.inv", "epoch": "Numba epoch", "own": "mine:Solver"}
    return [
        build_measurement("scaling", names[name], law(n), n, case={"n": n, "m": 1_000})
        for name, law in laws.items()
        for n in sizes
    ]


def get_line_labels(chart):
    return {
        line.get_label()
        for ax in build_figure(chart.draw, chart.title, "").axes
        for line in ax.lines
    }


@pytest.mark.parametrize(
    ("sizes", "law", "expected"),
    [
        ([100, 1000], lambda n: n**3, "n³ held: from 100 to 1,000 features"),
        ([100, 300, 1000], lambda n: n**2, "too steep"),
        ([100, 500, 1000], lambda n: n**3 + 1e7, "held, but only from 500 features on"),
        ([100, 1000], lambda n: n**3.5, "even faster"),
        ([100, 104], lambda n: n**3, "too close together"),
    ],
)
def test_scaling_verdict_matches_inverse_timings(sizes, law, expected):
    section = build_scaling_section(build_run(build_scaling_sweep(sizes, inverse=law, epoch=float)))
    assert expected in section.verdict
    assert ("±" in section.answer) == (expected != "too close together")


def test_scaling_chart_draws_user_solver_from_two_sizes():
    section = build_scaling_section(
        build_run(build_scaling_sweep([7, 90], inverse=lambda n: n**3, own=float))
    )
    assert "Whole fit: mine:Solver" in get_line_labels(section.charts[0])


def build_crossover_measurements(**first_wins):
    """Simulate, for each goal, descent winning from given feature counts at κ = 3 and κ = 30."""
    return [
        build_measurement(
            "crossover", solver, seconds, n, goal=goal, case={"condition": condition, "n": n}
        )
        for goal, starts in first_wins.items()
        for condition, start in zip((3, 30), starts, strict=True)
        for n in (10, 100, 1000)
        for solver, seconds in (("solve", 1), ("momentum", 0.5 if n >= start else 2))
    ]


NEVER = np.inf


@pytest.mark.parametrize(
    ("predictions", "coefficients", "phrases"),
    [
        (
            (100, 1000),
            (NEVER, NEVER),
            ["only for predictions", "between 10 and 1,000", "never won"],
        ),
        (
            (100, 100),
            (1000, NEVER),
            ["mainly for predictions", "condition number, κ = 3, somewhere between 100 and 1,000"],
        ),
        ((100, 100), (1000, 1000), ["as the textbook says. "]),
        ((NEVER, 100), (NEVER, NEVER), ["not on all", "only at κ = 30"]),
        ((NEVER, NEVER), (NEVER, NEVER), ["did not overtake"]),
        ((10, 10), (10, 10), ["by 10 features"]),
    ],
)
def test_crossover_verdict_matches_timings(predictions, coefficients, phrases):
    run = build_run(
        build_crossover_measurements(predictions=predictions, coefficients=coefficients)
    )
    verdict = build_crossover_section(run).verdict
    assert [phrase for phrase in phrases if phrase not in verdict] == []


def test_user_solver_appears_in_crossover_chart_and_verdict():
    user_results = [
        build_measurement(
            "crossover", "mine:Solver", seconds, n, status, case={"condition": 3, "n": n}
        )
        for n, seconds, status in ((10, 0.25, "right"), (100, 4, "right"), (1000, 0.1, "wrong"))
    ]
    run = build_run(build_crossover_measurements(coefficients=(NEVER, NEVER)) + user_results)
    expected_labels = {
        f"mine:Solver: {outcome}" for outcome in ("fastest of all", "slower", "missed the goal")
    }
    assert expected_labels <= get_line_labels(build_crossover_section(run).charts[0])
    verdict = build_user_solvers_section(run).verdict
    assert "correct in **2 of 3** cases (1 wrong) and fastest or tied in **1**" in verdict


def test_error_curve_times_are_nondecreasing():
    checkpoints = [
        build_measurement(
            "time_to_accuracy", "lsqr", seconds, error=10.0**-k, case={"condition": 3, "epochs": k}
        )
        for k, seconds in ((1, 0.3), (4, 0.2), (8, 0.5))
    ]
    direct = build_measurement("time_to_accuracy", "solve", 1, error=1e-15, case={"condition": 3})
    section = build_error_curves_section(build_run([*checkpoints, direct]))
    (ax,) = build_figure(section.charts[0].draw, "", "").axes
    assert list(ax.lines[0].get_xdata()) == [0.3, 0.3, 0.5]
    assert "needed **500 ms**" in section.answer


def build_house_prices_measurement(solver, seconds, **fields):
    return build_measurement("house_prices", solver, seconds, case={"design": "one-hot"}, **fields)


def test_section_names_fallback_method_and_failure_reason():
    run = build_run(
        [
            build_house_prices_measurement(
                "solve",
                1,
                method="rank-revealing qr, after solve (numba)",
                final_method="rank-revealing qr",
                rmse=9.0,
            ),
            build_house_prices_measurement("momentum", 2, rmse=9.0),
            build_house_prices_measurement(
                "LinearRegression",
                0.1,
                status="wrong",
                error=0.02,
                rmse=8.0,
                reason="relative error 0.02, where the goal allows 10⁻⁶",
            ),
        ]
    )
    run.machine["scikit-learn"] = "1.9.1"
    section = build_house_prices_section(run)
    text = " ".join(block for block in section.blocks if isinstance(block, str))
    assert "**rank-revealing QR (in place of normal equation)**" in section.answer
    assert "error 0.02, where the goal allows 10⁻⁶" in text
    assert "here it predicts better" in text
    assert "scikit-learn 1.9.1" in text
    assert "fell back to rank-revealing QR" in build_real_tables_section(run).answer


@pytest.mark.parametrize("converged", [True, False])
def test_nonconvergence_is_reported(converged):
    facts = {"at": [1, 10, 20_000], "loss": [9, 1.001, 1], "converged": converged}
    run = build_run(
        [
            build_house_prices_measurement("solve", 1),
            build_house_prices_measurement("loss curve", 1, extra_results=facts),
        ]
    )
    assert ("had not converged" in build_loss_curves_section(run).answer) != converged
