"""`gdperf fit` shows its progress on a terminal, and reports a cluster that cannot continue."""

import json
import sys
import time

import numpy as np
import pandas as pd
import pytest

from gdperf.cli import main, progress
from gdperf.cli.progress import StatusLine

distributed = pytest.importorskip("distributed")

from gdperf.cli import dask_progress  # noqa: E402  (it imports distributed)
from gdperf.tables import parquet_parts  # noqa: E402

ERASE_LINE = "\x1b[2K"


@pytest.fixture(autouse=True)
def short_intervals(monkeypatch):
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    monkeypatch.setattr(dask_progress, "_POLL_SECONDS", 0.02)
    monkeypatch.setattr(dask_progress, "_STALL_SECONDS", 0.1)


@pytest.fixture
def command(tmp_path):
    x = np.arange(10.0)
    for index in range(4):
        pd.DataFrame({"x": x, "y": 2 * x + index}).to_parquet(tmp_path / f"{index}.parquet")
    return ["fit", str(tmp_path), "--target", "y", "--json"]


def emulate_terminal(monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    for name in ("TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)


def start_cluster(**options):
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None} | options
    return distributed.LocalCluster(host="127.0.0.1", protocol="tcp", processes=False, **options)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_goes_only_to_a_terminal(command, capsys, monkeypatch, is_terminal):
    if is_terminal:
        emulate_terminal(monkeypatch)
    assert main(command) == 0
    output = capsys.readouterr()
    assert json.loads(output.out)["rows"] == 40
    if is_terminal:
        assert "over the files: 100%" in output.err
        assert output.err.endswith(ERASE_LINE)
    else:
        assert output.err == ""


def test_status_text_is_not_interpreted(capsys, monkeypatch):
    emulate_terminal(monkeypatch)
    with StatusLine("[red]a\x1b[31m") as status_line:
        status_line._timer.join()
    assert "[red]a\\x1b[31m" in capsys.readouterr().err


def test_cluster_progress_counts_finished_parts(command, monkeypatch):
    fractions, read_columns = [], parquet_parts._read_columns

    def read_after_poll(part, names):
        """Read the third part only after the first two have been reported."""
        deadline = time.monotonic() + 30
        if part.row_groups and len(read_files) == 2:
            while 0.5 not in fractions and time.monotonic() < deadline:
                time.sleep(0.01)
            half_reported.append(0.5 in fractions)
        read_files.extend([part.file] * bool(part.row_groups))
        return read_columns(part, names)

    read_files, half_reported = [], []
    monkeypatch.setattr(parquet_parts, "_read_columns", read_after_poll)
    monkeypatch.setattr(dask_progress, "_describe_pass", lambda _, f: str(fractions.append(f)))
    with start_cluster() as cluster:
        assert main([*command, "--scheduler", cluster.scheduler_address]) == 0
    assert half_reported == [True]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"memory_limit": "1 MiB"}, "1 of 1 workers, paused at the memory limit of 1.00 MiB"),
        ({"n_workers": 0}, "the cluster has no workers"),
    ],
)
def test_stalled_cluster_is_reported(command, capsys, monkeypatch, options, expected):
    print_warning = StatusLine.print_warning

    def warn_and_resume(status_line, message):
        print_warning(status_line, message)
        cluster.scale(1)
        for worker in cluster.workers.values():
            worker.memory_manager.memory_limit = 1 << 50

    monkeypatch.setattr(StatusLine, "print_warning", warn_and_resume)
    with start_cluster(**options) as cluster:
        while options.get("memory_limit") and cluster.scheduler.running:
            time.sleep(0.01)  # until the worker's next check of its memory
        assert main([*command, "--scheduler", cluster.scheduler_address]) == 0
    output = capsys.readouterr()
    assert output.err.count(expected) == 1
    assert json.loads(output.out)["rows"] == 40


def test_killed_workers_give_a_one_line_error(command, capsys, monkeypatch):
    def raise_killed_worker(*_):
        raise distributed.KilledWorker("task", None, 3)

    monkeypatch.setattr(dask_progress, "_monitor_pass", raise_killed_worker)
    with start_cluster() as cluster:
        assert main([*command, "--scheduler", cluster.scheduler_address]) == 2
    assert "gdperf: workers died repeatedly" in capsys.readouterr().err
