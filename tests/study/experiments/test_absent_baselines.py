"""A baseline that was not installed is named beside each claim that it would have tested."""

import sys
from dataclasses import replace

import pytest

from gdperf.study.experiments.library.dense import build_dense_section, build_small_and_hard_section
from gdperf.study.experiments.one_pass.sections import build_standard_errors_section
from gdperf.study.experiments.summaries.user_solvers import build_user_solvers_section
from gdperf.study.goals import COEFFICIENTS
from gdperf.study.harness.solver_factory import SolverUnavailableError, make_solver_factory
from gdperf.study.harness.timing import classify_exception
from gdperf.study.report.publish import render_readme_summary
from reports import select_scenarios

NOTE = "**Not installed or not importable, so not compared:** "


def skip_solvers(run, *solvers, status="skipped", reason="it is not installed"):
    """Return `run` with only `solvers` skipped, whatever the reference machine had installed."""
    measurements = [
        replace(result, status=status, rounds=[], reason=reason)
        if result.solver in solvers
        else result
        for result in run.measurements
        if result.solver in solvers or result.status != "skipped"
    ]
    return replace(run, measurements=measurements)


@pytest.mark.parametrize(
    ("build_section", "scenario", "solver"),
    [
        (build_dense_section, "race", "scikit-learn-intelex"),
        (build_small_and_hard_section, "hard", "glum"),
        (build_standard_errors_section, "standard_errors", "statsmodels"),
    ],
)
def test_section_answer_names_absent_baseline(build_section, scenario, solver):
    run = select_scenarios(scenario)
    assert solver in build_section(skip_solvers(run, solver)).answer.partition(NOTE)[2]
    assert NOTE not in build_section(skip_solvers(run)).answer
    assert NOTE not in build_section(skip_solvers(run, solver, reason="out of memory")).answer


def test_readme_verdict_names_absent_baselines_of_an_input_with_no_speedup():
    run = select_scenarios("race", "wide", "categories")
    summary = render_readme_summary(skip_solvers(run, "pyfixest", "glum", "tabmat"))
    (score,) = [line for line in summary.splitlines() if line.startswith("- Against the fastest")]
    note = score.partition(NOTE)[2]
    assert "pyfixest (on frames with categories)" in note
    assert "tabmat and solve (on frames with categories)" in note
    assert "glum (on tall, dense arrays; frames with categories)" in note


def test_user_solver_verdict_names_absent_baseline():
    run = skip_solvers(select_scenarios("race"), "scikit-learn-intelex")
    run.measurements.append(replace(run.select_measurements("race")[0], solver="mine:Solver"))
    assert f"{NOTE}scikit-learn-intelex." in build_user_solvers_section(run).verdict


def test_report_recognizes_the_reason_that_the_harness_saves(monkeypatch):
    monkeypatch.setitem(sys.modules, "glum", None)
    with pytest.raises(SolverUnavailableError) as raised:
        make_solver_factory("glum", COEFFICIENTS)
    _, reason = classify_exception(raised.value)
    run = skip_solvers(select_scenarios("hard"), "glum", reason=reason)
    assert f"{NOTE}glum." in build_small_and_hard_section(run).answer


def test_baseline_that_fails_to_import_is_named():
    status, reason = classify_exception(ImportError("libjemalloc.so.2: cannot allocate memory"))
    run = skip_solvers(select_scenarios("hard"), "glum", status=status, reason=reason)
    assert f"{NOTE}glum." in build_small_and_hard_section(run).answer
