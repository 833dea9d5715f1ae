"""Saved runs and journals, in the current format and in that of version 0.1."""

import gzip
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from threading import Barrier
from typing import Annotated

import pytest
from simulated import build_run

from gdperf import InputError
from gdperf.cli import main
from gdperf.study.experiment_registry import Scenario
from gdperf.study.harness.options import StudyOptions
from gdperf.study.results.diff import compare_runs
from gdperf.study.results.formatting import format_solver_label
from gdperf.study.results.journal import Journal, JournalEntry
from gdperf.study.results.measurement import DatasetInfo, Measurement
from gdperf.study.results.migrations import FORMAT_VERSION, migrate_run
from gdperf.study.results.serialization import Key, decode_dataclass, encode_dataclass
from gdperf.study.results.storage import find_run, load_run, require_writable_results, save_run
from gdperf.study.results.timing_statistics import find_winners

FORMAT_1 = Path(__file__).with_name("format_1")
FORMAT_2 = Path(__file__).with_name("format_2")
SETTINGS = {"profile": "quick", "solver": [], "machine": {}}


@pytest.fixture
def format_1_run(tmp_path):
    path = tmp_path / "results" / "Linux" / "0001_old.json"
    path.parent.mkdir(parents=True)
    path.write_bytes(gzip.decompress((FORMAT_1 / "run.json.gz").read_bytes()))
    return path


def test_saved_run_round_trips(tmp_path):
    correct = Measurement(
        "a", "right", [1.0, 2.0], 1e-9, 5.0, "route", "", "s", {"n": 1}, {"x": [1]}
    )
    measurements = [
        replace(
            correct, data=DatasetInfo("table", 9, 1, 2.5, 0), goal="predictions", rmse=1.0, epochs=3
        ),
        Measurement("b", "wrong", [1.0], None, scenario="s"),
        Measurement("c", "skipped", reason="why", scenario="s"),
    ]
    run = replace(
        build_run(measurements), user_solvers=["a:b"], peak_memory=1e9, test_seconds={"t": 1.0}
    )
    first = save_run(run, tmp_path, "name")
    later = save_run(build_run([], complete=False), tmp_path, "later")
    assert load_run(first) == run
    assert find_run(None, tmp_path) == find_run("1", tmp_path) == first
    assert find_run("latest", tmp_path) == later


@pytest.mark.parametrize(
    ("corrupt_text", "message"),
    [
        (lambda text: text[:-30], "truncated"),
        (lambda text: "[1]", "not a run saved by gdperf"),
        (lambda text: '{"benchmarks": []}', "not a run saved by gdperf"),
        (lambda text: '{"gdperf": 3}', "damaged"),
        (lambda text: text.replace(f'"format": {FORMAT_VERSION}', '"format": 99'), "newer"),
        (lambda text: text.replace('"profile"', '"other"'), "damaged"),
        (lambda text: text.replace('"data": [1.0]', '"data": ["x"]'), "damaged"),
        (lambda text: text.replace('"data": [1.0]', '"data": [Infinity]'), "damaged"),
        (lambda text: text.replace('"route"', '"rout"'), "damaged"),
        (lambda text: text.replace('"status": "right"', '"status": 7'), "damaged"),
        (lambda text: text.replace('{"case": 0.0}', '{"case": "x"}'), "damaged"),
    ],
)
def test_invalid_file_is_skipped_unless_requested(tmp_path, caplog, corrupt_text, message):
    valid_path, corrupt_path = (
        save_run(build_run([Measurement("a", "right", [1.0])]), tmp_path, "name") for _ in "ab"
    )
    corrupt_path.write_text(corrupt_text(corrupt_path.read_text("utf-8")), "utf-8")
    assert find_run(None, tmp_path) == find_run("latest", tmp_path) == valid_path
    assert "0002_name.json" in caplog.text
    with pytest.raises(InputError, match=f"0002_name.json.*{message}"):
        load_run(find_run("2", tmp_path))


def test_unwritable_results_directory_is_rejected(tmp_path):
    (tmp_path / "results").touch()
    with pytest.raises(InputError, match="--output-dir"):
        require_writable_results(tmp_path / "results")


def test_concurrent_saves_get_distinct_numbers(tmp_path):
    thread_count, save_count = 4, 40
    barrier = Barrier(thread_count)

    def save_after_barrier(index):
        barrier.wait(60)
        return save_run(
            build_run([Measurement(str(index), "right", [1.0])]), tmp_path, f"name{index % 2}"
        )

    with ThreadPoolExecutor(thread_count) as pool:
        paths = list(pool.map(save_after_barrier, range(save_count)))
    assert len({path.name[:4] for path in paths}) == save_count
    assert [int(load_run(path).measurements[0].solver) for path in paths] == list(range(save_count))
    assert not list(tmp_path.rglob(".*"))


def test_number_reserved_by_a_killed_process_is_skipped(tmp_path):
    (tmp_path / ".0001.reserved").touch()
    assert save_run(build_run([]), tmp_path, "name").name == "0002_name.json"


def test_numbers_continue_after_9999(tmp_path):
    first = save_run(build_run([]), tmp_path, "name")
    first.rename(first.with_name("9999_name.json"))
    paths = [save_run(build_run([]), tmp_path, "name") for _ in range(2)]
    assert [path.name for path in paths] == ["10000_name.json", "10001_name.json"]
    assert find_run("latest", tmp_path) == paths[-1]


def test_journal_faults_do_not_prevent_saving(tmp_path):
    journal = Journal.start_run(tmp_path, SETTINGS)
    journal.add_entry("first", JournalEntry([Measurement("a", "right", [1.0])], 0))
    with pytest.raises(ValueError, match="JSON"):
        journal.add_entry(
            "not finite", JournalEntry([Measurement("b", "right", [float("nan")])], 0)
        )
    journal.path.unlink()
    saved = load_run(save_run(journal.to_run(), tmp_path, "name"))
    assert [measurement.solver for measurement in saved.measurements] == ["a"]


def test_truncated_journal_loses_only_its_last_entry(tmp_path):
    journal = Journal.start_run(tmp_path, SETTINGS)
    for case in "ab":
        journal.add_entry(case, JournalEntry([Measurement(case, "right", [1.0])], 0))
    journal.path.write_bytes(journal.path.read_bytes()[:-9])
    (tmp_path / "travel.journal").write_bytes(b"Day one.\n")
    Journal.resume_run(tmp_path).add_entry("c", JournalEntry([], 0))
    assert list(Journal.resume_run(tmp_path).entries) == ["a", "c"]
    assert (tmp_path / "travel.journal").read_bytes() == b"Day one.\n"


def test_format_1_run_loads_without_data_loss(format_1_run, tmp_path):
    document, run = json.loads(format_1_run.read_bytes()), load_run(format_1_run)
    saved = [
        benchmark["extra_info"]
        | {"rounds": benchmark["stats"]["data"], "case": benchmark["params"]}
        for benchmark in document["benchmarks"]
    ]
    for fields, measurement in zip(
        saved + document["gdperf"]["unranked"], run.measurements, strict=True
    ):
        extra_results = measurement.extra_results | {
            "rmse": measurement.rmse,
            "epochs": measurement.epochs,
        }
        assert fields.pop("facts").items() <= extra_results.items()
        assert Scenario(measurement.scenario) == fields.pop("scenario").replace(
            "fixed_rows", "scaling"
        )
        if fields["status"] != "right" and not fields["reason"]:
            del fields["reason"]  # the migration derives it from the error
        assert fields.items() <= encode_dataclass(measurement).items()
    (house_prices,) = run.select_measurements(Scenario.HOUSE_PRICES, "lstsq", design="one-hot")
    assert house_prices.data == DatasetInfo("Kaggle's House Prices training file", 1168, 300)
    assert {(item.m, item.n) for item in run.select_measurements(Scenario.SCALING, n=4000)} == {
        (8000, 4000)
    }
    assert load_run(save_run(run, tmp_path, "again")) == run
    assert not {finding.verdict for finding in compare_runs(run, run).findings} - {"inconclusive"}


def test_format_1_migration_adds_reasons_and_convergence(format_1_run):
    run = load_run(format_1_run)
    (wrong,) = run.select_measurements(Scenario.DIGITS, "bare inverse", exponent=6)
    assert wrong.reason == "its relative error is 4.4e-05, and at most 1e-06 is allowed"
    assert all(item.reason for item in run.measurements if item.status == "wrong")
    assert not any(item.reason for item in run.measurements if item.is_correct)
    curves = [item for item in run.measurements if item.solver == "loss curve"]
    assert [curve.extra_results["converged"] for curve in curves] == [True] * 4


def test_format_1_journal_loads_and_resumes(tmp_path):
    path = Path(shutil.copy(FORMAT_1 / "interrupted.journal", tmp_path))
    run = load_run(path)
    assert (run.unfinished, run.user_solvers, len(run.measurements)) == (True, ["fuse:Linear"], 14)
    assert {(item.m, item.n, item.condition) for item in run.measurements} == {
        (120, 8, 1),
        (120, 8, 1e4),
    }
    Journal.resume_run(tmp_path).add_entry("next", JournalEntry([Measurement("a", "right")], 0))
    assert load_run(path).measurements[:-1] == run.measurements


def read_as_format_2(text):
    """Parse JSON of the current format, without the keys that later formats added."""

    def downgrade_object(fields):
        if "route" in fields:
            assert fields["route"].startswith(fields.pop("final_method"))
        if "format" in fields:
            assert fields["format"] == FORMAT_VERSION
            fields["format"] = 2
            assert not fields.pop("label", None)
            assert not fields.pop("arguments", None)
        return fields

    return json.loads(text, object_hook=downgrade_object)


def test_format_2_run_is_rewritten_with_the_same_keys_and_values(tmp_path):
    stored = json.loads((FORMAT_2 / "run.json").read_bytes())
    run = load_run(FORMAT_2 / "run.json")
    rewritten = read_as_format_2(save_run(run, tmp_path, "again").read_bytes())
    assert (run.profile, run.only) == ("quick", ["LeastSquares", "bare inverse"])
    assert run.measurements[0].data == DatasetInfo("synthetic", 120, 8, 1.0, 0)
    assert rewritten.keys() == stored.keys()
    for key in ("machine_info", "commit_info", "datetime", "gdperf"):
        assert rewritten[key] == stored[key]
    for actual, expected in zip(rewritten["benchmarks"], stored["benchmarks"], strict=True):
        assert actual["extra_info"] == expected["extra_info"]
        assert actual["params"] == expected["params"]
        assert actual["stats"]["data"] == expected["stats"]["data"]


def test_format_2_journal_is_rewritten_with_the_same_keys_and_values(tmp_path):
    path = Path(shutil.copy(FORMAT_2 / "run.journal", tmp_path))
    stored = [*map(json.loads, path.read_bytes().splitlines())]
    journal = Journal.resume_run(tmp_path)
    assert [*map(read_as_format_2, path.read_bytes().splitlines())] == stored
    assert len(journal.to_run().measurements) == len(load_run(FORMAT_2 / "run.json").measurements)


def test_journal_settings_have_the_keys_of_format_2():
    settings = Journal.read_file(FORMAT_2 / "run.journal").settings
    options = StudyOptions("quick", only=["LeastSquares", "bare inverse"], time_limit=9.0)
    assert StudyOptions.from_json(settings) == options
    del settings["machine"]
    assert settings == {key: asdict(options)[key] for key in settings}


def test_stored_keys_do_not_depend_on_field_names():
    @dataclass
    class Inner:
        row_count: Annotated[int, Key("m")]

    @dataclass
    class Outer:
        children: Annotated[list[Inner], Key("items")]
        transient: str = ""

    document = {"items": [{"m": 3}]}
    assert encode_dataclass(Outer([Inner(3)], "not stored")) == document
    assert decode_dataclass(Outer, document) == Outer([Inner(3)])


def test_the_commands_read_format_1(format_1_run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    journal = str(FORMAT_1 / "interrupted.journal")
    assert main(["advise", "--rows", "9999", "--features", "99"]) == 0
    assert "0001_old.json" in capsys.readouterr().out
    assert main(["advise", "--rows", "9999", "--features", "99", "--run", journal]) == 0
    assert main(["diff", journal, "1", "--solver", "fuse:Linear"]) == 1
    assert "not given" in capsys.readouterr().out
    assert main(["report", journal]) == 0
    assert "fuse:Linear" in Path("reports/measurements.csv").read_text("utf-8")


def test_a_winner_within_noise_of_the_next_is_a_tie():
    rounds = {"a": [1.0, 1.1, 1.2], "b": [1.05, 1.3, 1.4], "c": [1.2, 1.2, 1.2], "d": [0.1]}
    measurements = [Measurement(k, "wrong" if k == "d" else "right", v) for k, v in rounds.items()]
    assert [measurement.solver for measurement in find_winners(measurements)] == ["a", "b"]


@pytest.mark.parametrize(
    ("method", "name"),
    [
        ("inverse (numba)", "inverse"),
        ("rank-revealing qr (numba)", "rank-revealing QR (in place of inverse)"),
        ("rank-revealing qr, after inverse (numba)", "rank-revealing QR (in place of inverse)"),
    ],
)
def test_solver_label_names_the_fallback_method(method, name):
    stored = {"solver": "inverse", "status": "right", "route": method}
    (migrated,) = migrate_run({"records": [stored], "other_load": {}}, 2)["records"]
    assert format_solver_label(decode_dataclass(Measurement, migrated)) == name


@pytest.mark.parametrize(
    ("kernels", "bits", "is_outdated"),
    [("Haswell", 512, True), ("Haswell", 256, False), ("SkylakeX", 512, False)],
)
def test_outdated_blas_kernels_are_detected(kernels, bits, is_outdated):
    machine = {"blas": f"openblas 0.3.30 {kernels}, 2 threads", "vector_bits": bits}
    assert replace(build_run([]), machine=machine).outdated_blas_kernels == (
        kernels if is_outdated else None
    )
