"""The scenarios and sections on the textbook solvers and on where the speed comes from."""

import inspect
import runpy
import warnings
from dataclasses import replace

import pytest
from simulated import build_run

from gdperf import textbook
from gdperf.backends.threads import get_thread_limit
from gdperf.study.datasets.synthetic import make_problem
from gdperf.study.experiments.optimization_steps.analysis import STEP_NAMES, build_steps
from gdperf.study.experiments.optimization_steps.section import build_optimization_section
from gdperf.study.experiments.textbook import build_textbook_section
from gdperf.study.harness.benchmark_context import BenchmarkContext
from gdperf.study.harness.options import StudyOptions
from gdperf.study.harness.timing import SINGLE_CALL_BUDGET
from gdperf.study.harness.worker_pool import WorkerPool
from gdperf.study.report.canvas import draw_bare_axes
from gdperf.study.report.document import Listing, NotMeasuredError, Table
from gdperf.study.report.findings import Findings
from gdperf.study.report.outline import build_report
from gdperf.study.report.page import render_html, render_markdown
from gdperf.study.results.measurement import DatasetInfo, Measurement
from reports import ROOT, scale_timings


def load_scenario(name):
    with warnings.catch_warnings(action="ignore", category=pytest.PytestUnknownMarkWarning):
        return runpy.run_path(str(ROOT / "bench" / f"test_{name}.py"))


def create_context():
    return BenchmarkContext(StudyOptions(), SINGLE_CALL_BUDGET, WorkerPool([], 1))


def build_scenario_run(study, scenario):
    return build_run([replace(result, scenario=scenario) for result in study.measurements])


@pytest.fixture(scope="module")
def textbook_run():
    study = create_context()
    load_scenario("textbook")["test_textbook"](study, 50, 3)
    return build_scenario_run(study, "textbook")


def build_step(solver, workload, seconds, m=1_000, passes=None):
    return Measurement(
        solver,
        "right",
        [seconds] * 3,
        scenario="optimization_steps",
        case={"workload": workload},
        data=DatasetInfo("made up", m, 10),
        epochs=passes,
    )


def build_step_measurements():
    epoch_seconds = dict(zip(STEP_NAMES, (80, 4, 8, 4, 2, 1), strict=False))
    limits = {"serial read": 1, "serial arithmetic": 0.5, "read": 0.25, "arithmetic": 0.75}
    return [
        *(build_step(name, "epoch", time) for name, time in (epoch_seconds | limits).items()),
        build_step("Python loops", "fit", 16, m=10, passes=20),
        *(build_step(name, "fit", 10 * epoch_seconds[name], passes=10) for name in STEP_NAMES[1:6]),
        build_step("GradientDescent", "fit", 2, passes=99),
    ]


def test_textbook_scenario_checks_every_solver(textbook_run):
    assert len(textbook_run.measurements) == 9
    assert all(result.digits >= 6 for result in textbook_run.measurements)


def test_report_shows_the_module_source_as_text(textbook_run):
    (document,) = build_report([textbook_run])
    assert inspect.getsource(textbook).rstrip() in render_markdown(document)
    assert "if np.linalg.norm(gradient) &lt;= threshold:" in render_html(document, {}, b"")


def test_comparison_of_runs_keeps_the_listings(textbook_run):
    (section,) = next(
        iter(Findings([textbook_run, scale_timings(textbook_run, 2)]).study.chapters.values())
    )
    assert sum(isinstance(block, Listing) for block in section.blocks) == 2


def test_steps_scenario_checks_every_step_and_makes_equal_passes():
    study = create_context()
    problem, small_problem = make_problem(2_000, 11, 1.5), make_problem(20, 11, 1.5)
    load_scenario("optimization_steps")["benchmark_steps"](study, problem, small_problem)
    run = build_scenario_run(study, "optimization_steps")
    epochs, fits = build_steps(run, "epoch"), build_steps(run, "fit")
    assert [step.name for step in fits] == list(STEP_NAMES)
    assert [step.measured.m for step in epochs] == [20, *[2_000] * 5]
    assert all(step.min_seconds for step in epochs)
    assert len({step.measured.epochs for step in fits[1:6]}) == 1


def test_only_the_last_step_uses_threads():
    limit_threads = load_scenario("optimization_steps")["limit_threads"]
    thread_counts = [limit_threads(name, get_thread_limit)() for name in STEP_NAMES[:6]]
    assert thread_counts == [1, 1, 1, 1, 1, get_thread_limit()]


def test_table_has_each_gain_and_roofline_share():
    section = build_optimization_section(build_run(build_step_measurements()))
    (table,) = (block for block in section.blocks if isinstance(block, Table))
    assert [row[1:] for row in table.rows[6:]] == [
        ["≈800 s", "–", "1%"],
        ["40 s", "20.0×", "25%"],
        ["80 s", "0.50×", "12%"],
        ["40 s", "2.00×", "25%"],
        ["20 s", "2.00×", "50%"],
        ["10 s", "2.00×", "75%"],  # arithmetic is the limit here
        ["2 s", "5.00×", "–"],
    ]
    assert any("their fit ran on 10 rows, in 16 s" in str(block) for block in section.blocks)
    assert "20.0× as fast as Python loops" in section.charts[0].title
    _, fit_axes = draw_bare_axes(section.charts[0].draw)
    hollow_lines = [line for line in fit_axes.lines if line.get_markerfacecolor() == "white"]
    assert [list(line.get_xdata()) for line in hollow_lines] == [[800]]


@pytest.mark.parametrize("name", [*STEP_NAMES, "read", "serial arithmetic"])
def test_wrong_step_is_listed_and_not_charted(name):
    measurements = [
        replace(result, status="wrong") if result.solver == name else result
        for result in build_step_measurements()
    ]
    section = build_optimization_section(build_run(measurements))
    for ax in draw_bare_axes(section.charts[0].draw):
        assert name not in [label.get_text() for label in ax.get_yticklabels()]
    _, unranked = (block for block in section.blocks if isinstance(block, Table))
    assert {row[1] for row in unranked.rows} == {name}


@pytest.mark.parametrize("build_section", [build_textbook_section, build_optimization_section])
@pytest.mark.parametrize("solver", ["", "threads", "GradientDescent"])
def test_section_is_omitted_without_enough_measurements(build_section, solver):
    measurements = [result for result in build_step_measurements() if result.solver == solver]
    with pytest.raises(NotMeasuredError):
        build_section(build_run(measurements))
