"""The regression gate, on simulated runs."""

import json
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from git_repository import commit_files, create_repository
from markdown_it import MarkdownIt
from simulated import build_run

from gdperf import InputError
from gdperf.cli import main
from gdperf.study.harness.options import StudyOptions
from gdperf.study.results.diff import compare_runs
from gdperf.study.results.measurement import DatasetInfo, Measurement
from gdperf.study.results.sign_test import compute_median_interval
from gdperf.study.results.storage import find_run, save_run


def simulate_run(seed, noise=0.02, factor=lambda solver, n: 1, cases=30):
    """Simulate drift per run, larger drift per case, and occasional outlier rounds."""
    rng = np.random.default_rng(seed)
    run_drift, measurements = rng.uniform(0.96, 1.04), []
    for n in range(1, cases + 1):
        for solver in ("solve", "lstsq", "mine:QR"):
            case_seconds = run_drift * rng.lognormal(0, 0.04) * factor(solver, n)
            rounds = case_seconds * (1 + rng.exponential(noise, 3) + (rng.random(3) < 0.05))
            measurement = Measurement(
                solver, "right", rounds.tolist(), 1e-14, scenario="race", case={"n": n}
            )
            measurements.append(replace(measurement, data=DatasetInfo("synthetic", 100, n)))
    return replace(build_run(measurements), user_solvers=["mine:QR"])


def make_slowdown(ratio, applies_to=lambda n: True):
    return lambda solver, n: ratio if solver == "mine:QR" and applies_to(n) else 1


def collect_verdicts(old, new, **options):
    return {
        (finding.verdict, finding.solver) for finding in compare_runs(old, new, **options).findings
    }


def drop_measurements(run, should_drop, **changes):
    return replace(
        run, measurements=[item for item in run.measurements if not should_drop(item)], **changes
    )


@pytest.mark.parametrize("seed", range(20))
def test_drift_passes_and_a_slowdown_fails(seed):
    old = simulate_run(seed)
    assert compare_runs(old, simulate_run(seed + 100)).outcome == "pass"
    assert collect_verdicts(old, simulate_run(seed + 100, factor=make_slowdown(1.5))) == {
        ("slower", "mine:QR")
    }
    assert collect_verdicts(simulate_run(seed + 100, factor=make_slowdown(1.5)), old) == {
        ("faster", "mine:QR")
    }


@pytest.mark.parametrize("noise", [0.1, 0.5, 3])
@pytest.mark.parametrize("cases", [5, 30])
@pytest.mark.parametrize("seed", range(20))
def test_noise_does_not_let_a_slowdown_pass(noise, cases, seed):
    old = simulate_run(seed, noise, cases=cases)
    new = simulate_run(seed + 100, noise, make_slowdown(1.5), cases)
    assert compare_runs(old, new, ["mine:QR"]).outcome != "pass"


def test_large_slowdown_in_one_case_is_reported():
    new = simulate_run(1, factor=make_slowdown(5, lambda n: n == 7))
    (finding,) = compare_runs(simulate_run(0), new).findings
    assert (finding.verdict, finding.cases) == ("slower", ["race[n=7]"])


def test_high_background_load_is_inconclusive():
    busy = simulate_run(1, factor=lambda solver, n: 2)
    busy.measurements = [replace(measurement, other_load=1.0) for measurement in busy.measurements]
    assert compare_runs(simulate_run(0), busy).outcome == "inconclusive"
    assert compare_runs(busy, simulate_run(0, factor=make_slowdown(2))).outcome == "inconclusive"


def set_load(run, cores=1.0):
    measurements = [replace(item, other_load=cores) for item in run.measurements]
    return replace(run, measurements=measurements)


def add_stalls(run, seed):
    """Simulate BLAS threads under load: most rounds of most cases are many times as long."""
    rng = np.random.default_rng(seed)
    for item in run.measurements:
        item.rounds = (rng.lognormal(2, 0.4) * rng.lognormal(0, 0.6, 3) * item.rounds).tolist()
    return set_load(run)


@pytest.mark.parametrize("cases", [4, 30])
@pytest.mark.parametrize("old_load", [0.0, 1.0])
def test_threefold_slowdown_fails_on_a_busy_machine(cases, old_load):
    old = set_load(simulate_run(0, cases=cases), old_load)
    new = set_load(simulate_run(1, factor=make_slowdown(3), cases=cases))
    assert collect_verdicts(old, new, solvers=["mine:QR"]) == {("slower", "mine:QR")}
    assert compare_runs(old, set_load(simulate_run(2, cases=cases))).outcome == "pass"


@pytest.mark.parametrize("seed", range(10))
def test_stalled_threads_are_not_a_slowdown_and_do_not_hide_one(seed):
    old, same = (add_stalls(simulate_run(seed + offset), seed + offset) for offset in (0, 100))
    slower = add_stalls(simulate_run(seed + 200, factor=make_slowdown(3)), seed + 200)
    assert compare_runs(simulate_run(seed), same).outcome == "inconclusive"
    assert compare_runs(old, same).outcome != "fail"
    assert ("slower", "mine:QR") in collect_verdicts(old, slower)


@pytest.mark.parametrize(
    ("count", "significance", "expected"),
    # P(Binomial(20, ½) ≤ k) is 0.006, 0.021 and 0.058 for k = 4, 5 and 6.
    [(20, 0.05, (6, 15)), (20, 0.01, (5, 16)), (5, 0.05, (1, 5)), (2, 0.05, (1, 2))],
)
def test_median_interval_has_the_order_statistics_of_the_sign_test(count, significance, expected):
    assert compute_median_interval(range(1, count + 1), significance) == expected


@pytest.mark.parametrize(
    ("old_bytes", "new_bytes", "verdicts"),
    [(50e6, 100e6, {"more memory"}), (1e6, 9e6, set()), (1e9, 1.1e9, set()), (None, 1e9, set())],
)
def test_memory_growth_is_reported_and_passes(old_bytes, new_bytes, verdicts):
    old, new = simulate_run(0), simulate_run(1)
    old.measurements[0].memory, new.measurements[0].memory = old_bytes, new_bytes
    diff = compare_runs(old, new)
    assert ({finding.verdict for finding in diff.findings}, diff.outcome) == (verdicts, "pass")


def test_uniform_machine_slowdown_is_inconclusive():
    def set_calibration(run, seconds):
        return replace(
            run,
            measurements=[
                replace(measurement, calibration_seconds=seconds)
                for measurement in run.measurements
            ],
        )

    slow_machine = set_calibration(simulate_run(1, factor=lambda solver, n: 1.5), 1.5)
    slow_solver = set_calibration(simulate_run(2, factor=make_slowdown(1.5)), 1.0)
    assert (
        compare_runs(set_calibration(simulate_run(0), 1.0), slow_machine).outcome == "inconclusive"
    )
    assert collect_verdicts(slow_machine, slow_solver) == {("inconclusive", "mine:QR")}


def test_only_the_same_problem_is_compared():
    new = simulate_run(1, factor=lambda solver, n: 13 if n == 1 else 1)
    for measurement in new.measurements[:3]:
        measurement.data = DatasetInfo("Ames", 200, 1)
    assert {verdict for verdict, _ in collect_verdicts(simulate_run(0), new)} == {"other data"}
    old = drop_measurements(simulate_run(0), lambda measurement: measurement.case["n"] > 1)
    assert compare_runs(old, new).outcome == "inconclusive"


def is_large_case(measurement):
    return measurement.case["n"] > 20


@pytest.mark.parametrize(
    ("should_drop", "changes", "verdict"),
    [
        (is_large_case, {}, "missing"),
        (is_large_case, {"case_filter": "-k early"}, "left out"),
        (is_large_case, {"unfinished": True}, "inconclusive"),
        (lambda item: item.solver == "solve", {"case_filter": "-k race"}, "missing"),
        (lambda item: item.solver == "solve", {"only": ["lstsq", "mine:QR"]}, "left out"),
        (
            lambda item: item.solver != "solve",
            {"only": ["solve", "lstsq"], "user_solvers": []},
            "missing",
        ),
        (
            lambda item: item.solver == "mine:QR",
            {"user_solvers": [], "case_filter": "-k race"},
            "missing",
        ),
    ],
)
def test_absent_measurements_are_classified_by_cause(should_drop, changes, verdict):
    new = drop_measurements(simulate_run(1), should_drop, **changes)
    assert {actual for actual, _ in collect_verdicts(simulate_run(0), new)} == {verdict}


def test_skipped_case_fails_despite_a_case_filter():
    new = drop_measurements(
        simulate_run(1), lambda measurement: measurement.case["n"] == 1, case_filter="-k race"
    )
    new.measurements.append(
        Measurement("all", "skipped", reason="no room", scenario="race", case={"n": 1})
    )
    assert compare_runs(simulate_run(0), new).outcome == "fail"


@pytest.mark.parametrize(
    ("changes", "verdicts"),
    [
        ({"status": "wrong"}, {"broken"}),
        ({"status": "timed out", "rounds": []}, {"broken"}),
        ({"status": "skipped", "rounds": []}, {"missing"}),
        ({"error": 1e-7}, {"less accurate"}),
        ({"error": 1e-11}, set()),
    ],
)
def test_status_and_accuracy_regressions_are_classified(changes, verdicts):
    new = simulate_run(1)
    new.measurements[0] = replace(new.measurements[0], **changes)
    assert {verdict for verdict, _ in collect_verdicts(simulate_run(0), new)} == verdicts


def test_prediction_goal_compares_rmse_and_ignores_digits():
    old = Measurement("stochastic", "right", [1.0], 1e-4, goal="predictions", rmse=0.9)
    for rmse, outcome in ((0.901, "pass"), (0.99, "fail")):
        new = replace(old, rmse=rmse, error=0.1)
        assert compare_runs(build_run([old]), build_run([new])).outcome == outcome


def test_adaptive_measurements_are_ignored():
    old = simulate_run(0)
    old.measurements.append(Measurement("lsqr", "right", [1.0], case={"epochs": 9}, adaptive=True))
    assert compare_runs(old, simulate_run(1)).outcome == "pass"


def test_diff_command_output_and_exit_status(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    partial = drop_measurements(
        simulate_run(3), is_large_case, case_filter="-k early", complete=False
    )
    partial.machine = partial.machine | {"cores": 4}
    for run in (
        simulate_run(0),
        partial,
        simulate_run(2, noise=3),
        simulate_run(1, factor=make_slowdown(1.5)),
    ):
        save_run(run, Path("results"), "run")

    def run_diff(arguments):
        return main(["diff", *arguments.split()]), capsys.readouterr().out

    status, text = run_diff("1 2")
    assert status == 0
    assert "(left out by -k early): 10 cases: race (10)" in text
    assert "cores: 2 → 4" in text
    status, text = run_diff("1 latest")
    assert status == 1
    assert len(text.splitlines()) < 10 < 90 < len(run_diff("1 latest --all")[1].splitlines())
    assert run_diff("1 3")[0] == run_diff("3 4")[0] == 3
    assert run_diff("1 4 --solver solve")[0] == run_diff("1 4 --threshold 1.9")[0] == 0
    assert run_diff("1 4 --solver other:QR")[0] == run_diff("4 latest")[0] == 2
    (finding,) = json.loads(run_diff("1 4 --json")[1])["findings"]
    assert finding["ratio"] == pytest.approx(1.5, rel=0.1)


@pytest.fixture
def save_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *runs: [save_run(run, Path("results"), "run") for run in runs]


def test_a_commit_names_its_latest_run_without_uncommitted_changes(tmp_path, save_runs):
    create_repository(tmp_path)
    untimed, parent, child = (commit_files(tmp_path, {}) for _ in range(3))
    commits = [(parent, False), (parent, False), (parent, True), (child, True)]
    commits += [("abcd1" * 8, False), ("abcd2" * 8, False)]  # not in the repository
    paths = save_runs(
        *(replace(build_run([]), commit={"id": id_, "dirty": dirty}) for id_, dirty in commits)
    )
    names = ["HEAD~", parent[:10], "main", "abcd1"]
    assert list(map(find_run, names)) == [paths[1], paths[1], paths[3], paths[4]]
    with pytest.raises(InputError, match="no saved run is of"):
        find_run(untimed)
    with pytest.raises(InputError, match="several commits"):
        find_run("abcd")


def test_suggested_command_keeps_the_options_of_the_run(save_runs, capsys, monkeypatch):
    expected = {"features": [5, 9], "rows": [99], "dtype": ["float32"], "goal": "predictions"}
    expected |= {"profile": "quick", "time_limit": 7.0}
    arguments = StudyOptions(**expected).format_arguments()
    fields = {"profile": "quick", "case_filter": "-k race and not 'x'", "arguments": arguments}
    save_runs(*(replace(simulate_run(seed, noise=3 * seed), **fields) for seed in (0, 2)))
    assert main(["diff", "1", "2", "--solver", "mine:QR"]) == 3
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "gdperf run" in line]

    parsed = []
    monkeypatch.setattr("gdperf.cli.run.run_command", parsed.append)
    main(shlex.split(line.partition("gdperf")[2]))
    expected |= {"only": ["mine:QR"], "k": "race and not 'x'"}
    assert expected.items() <= vars(parsed[0]).items()


def test_markdown_renders_user_text_literally(save_runs, capsys):
    text = "`<b>|*x*``` @someone [a](b) \\| #1"
    old = Measurement(f"m:{text}", "right", [1.0], scenario=text)
    new = replace(old, status="failed", reason=f"{text}\n# heading")
    save_runs(build_run([old]), replace(build_run([new]), machine={"cpu": "```\n<i>"}))
    assert main(["diff", "1", "2", "--markdown", "--all"]) == 1
    blocks = MarkdownIt().enable("table").parse(capsys.readouterr().out)
    inlines = [token for block in blocks for token in block.children or []]
    assert {token.type for token in inlines} == {"text", "code_inline"}
    assert {text, f"m:{text}"} <= {token.content for token in inlines if token.type != "text"}
    block_types = [block.type for block in blocks]
    assert [block_types.count(name) for name in ("heading_open", "td_open", "fence")] == [1, 10, 1]
    assert "<i>" in blocks[-1].content


def test_plain_pytest_benchmark_files_are_compared_by_time(save_runs, capsys):
    test_source = "def test_sum(benchmark):\n    benchmark.pedantic(sum, [range(9)], rounds=5)\n"
    Path("test_plain.py").write_text(test_source, "utf-8")
    command = [sys.executable, "-m", "pytest", "--benchmark-json=plain.json"]
    subprocess.run(command, check=True, capture_output=True)
    document = json.loads(Path("plain.json").read_bytes())
    (benchmark,) = document["benchmarks"]

    def write_file(name, stats):
        changes = {"benchmarks": [benchmark | {"stats": stats}] if stats else []}
        Path(name).write_text(json.dumps(document | changes), "utf-8")

    write_file("old.json", {"data": [1.0, 1.01, 1.02]})
    write_file("same.json", {"min": 1.0, "median": 1.01, "max": 5.0})  # as --benchmark-save writes
    write_file("slow.json", {"data": [3.0, 3.01, 3.02]})
    write_file("empty.json", None)
    write_file("damaged.json", {"data": ["x"]})
    save_runs(simulate_run(0))
    for new, status, message in (
        ("same.json", 0, "by time alone"),
        ("plain.json", 0, "1 result compared"),
        ("slow.json", 1, "test_sum"),
        ("empty.json", 1, "no such benchmark"),
        ("damaged.json", 2, "damaged"),
        ("1", 2, "the other run is not"),
    ):
        assert main(["diff", "old.json", new]) == status
        assert message in "".join(capsys.readouterr())
