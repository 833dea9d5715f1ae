"""On a cluster, the cost is the number of passes over the data and the bytes transferred."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from gdperf import LeastSquares
from gdperf.arrays import Array
from gdperf.study.experiments.library.cluster import OutOfCoreFit, Traffic
from gdperf.study.goals import GDPERF_DIGITS, Goal
from gdperf.study.harness.benchmark_context import (
    BenchmarkContext,
    require_correct,
    sweep_parameters,
)
from gdperf.study.harness.solver_factory import make_solver_factory
from gdperf.study.harness.timing import TimedCall
from gdperf.study.harness.validation import make_array_validator

BLOCK_COUNT = 16
DISTINCT_FILE_COUNT = 8  # the others are copies: as slow to read, and much faster to write


@contextmanager
def start_cluster(worker_count: int, **options: Any) -> Iterator[Any]:
    distributed = pytest.importorskip("distributed", reason="needs the extra `dask`")
    options |= {"threads_per_worker": 1, "dashboard_address": None, "silence_logs": logging.ERROR}
    import dask

    with (
        # Dask leaves variables such as OMP_NUM_THREADS=1 set, which would slow later scenarios.
        patch.dict(os.environ),
        # Work stealing transfers whole blocks between workers nondeterministically.
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        distributed.LocalCluster(n_workers=worker_count, host="127.0.0.1", **options) as cluster,
        cluster.get_client() as client,
    ):
        yield client


def count_block_reads(key: str | tuple[Any, ...]) -> int:
    """Return how many blocks of X a task reads. The key of a gdperf task lists their indices."""
    name, *indices = (key,) if isinstance(key, str) else key
    return len(indices) if name.startswith("_process_block") else int(name.startswith("qr-"))


def count_traffic(client: Any, call: TimedCall) -> tuple[int, int]:
    """Return the number of block reads, and the bytes sent between workers and to the client."""
    from distributed import get_task_stream

    def count_sent_bytes() -> int:
        totals = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
        return sum(totals.values())

    initial_bytes = count_sent_bytes()
    with get_task_stream(client) as stream:
        call()
    read_count = sum(count_block_reads(task["key"]) for task in stream.data)
    return read_count, count_sent_bytes() - initial_bytes


@sweep_parameters(
    "workers, m, n",
    quick=[],
    default=[],
    full=[(2, 1_600_000, 50), (2, 320_000, 170), (2, 96_000, 400)],
)
def test_cluster(study: BenchmarkContext, workers: int, m: int, n: int) -> None:
    """The workers are processes on this machine, with one thread each."""
    gdperf_solvers = ["LeastSquares", "solve", "GradientDescent"]
    baselines = ["dask one-liner"]
    if (workers, n) == (2, 50):  # these take seconds, so they run in one case only
        gdperf_solvers, baselines = [*gdperf_solvers, "momentum"], [*baselines, "dask lstsq"]
    elif n == 400:  # the other solvers form the same XᵀX as at n = 170
        gdperf_solvers = ["LeastSquares"]
    study.skip_unless_selected(gdperf_solvers + baselines)
    study.require_memory(6 * 8.0 * m * n)
    study.describe_data("synthetic", m, n, seed=0)
    with start_cluster(workers) as client:
        import dask
        import dask.array as da
        from distributed import wait

        X = da.random.default_rng(0).standard_normal((m, n), chunks=(m // BLOCK_COUNT, n))
        w = np.linspace(1, 2, n)
        X, y = client.persist([X, X @ w])
        wait([X, y])  # exclude data generation from the solvers' traffic

        def fit_solver(name: str) -> Array:
            return make_solver_factory(name, Goal())().fit(X, y).coef_

        calls: dict[str, TimedCall] = {name: partial(fit_solver, name) for name in gdperf_solvers}
        calls["dask one-liner"] = lambda: np.linalg.solve(*dask.compute(X.T @ X, X.T @ y))
        calls["dask lstsq"] = lambda: da.linalg.lstsq(X, y)[0].compute()
        calls = {
            name: calls[name] for name in gdperf_solvers + baselines if study.is_selected(name)
        }
        traffic = {}
        for name, call in calls.items():  # this warms up the workers too
            with suppress(Exception):  # the trials record the error
                traffic[name] = count_traffic(client, call)
        measurements = study.benchmark_calls(calls, make_array_validator(w), seconds=1)
    for name, (task_count, transferred_bytes) in traffic.items():
        counts = Traffic(task_count / BLOCK_COUNT, transferred_bytes, BLOCK_COUNT)
        counts.attach_to(measurements[name])
    for measurement in measurements.values():
        measurement.memory = None  # it excludes the workers' memory
    require_correct(measurements, gdperf_solvers)
    require_correct(measurements, ["LeastSquares"], GDPERF_DIGITS)


@sweep_parameters("limit_mb", quick=[], default=[], full=[600])
def test_larger_than_memory(study: BenchmarkContext, limit_mb: int, tmp_path: Path) -> None:
    """Parquet files of four times the two workers' memory."""
    rows_per_file, n, rng = 60_000, 40, np.random.default_rng(0)
    w, file_count = np.linspace(1, 2, n), -(-8 * limit_mb * 10**6 // (8 * rows_per_file * (n + 1)))
    study.skip_unless_selected(["LeastSquares"])
    study.describe_data("synthetic", file_count * rows_per_file, n, seed=0)
    with start_cluster(2, memory_limit=limit_mb * 10**6) as client:
        import dask.dataframe as dd

        try:
            for file_index in range(file_count):
                path = tmp_path / f"{file_index}.parquet"
                if file_index >= DISTINCT_FILE_COUNT:
                    shutil.copyfile(tmp_path / f"{file_index % DISTINCT_FILE_COUNT}.parquet", path)
                    continue
                table = pd.DataFrame(rng.random((n, rows_per_file)).T).add_prefix("x")
                table["y"] = np.einsum("ij,j", table, w)
                table.to_parquet(path, compression=None, use_dictionary=False)
            dataframe = dd.read_parquet(tmp_path)

            task_count = 0

            def fit_files(files: Any) -> Array:
                return LeastSquares().fit(files.drop(columns="y"), files["y"]).coef_

            def fit_and_count_reads() -> Array:
                """Count during the timed call, since a separate fit would double the time."""
                nonlocal task_count
                coefficients = []
                task_count, _ = count_traffic(
                    client, lambda: coefficients.append(fit_files(dataframe))
                )
                return coefficients[0]

            fit_files(dataframe.partitions[:DISTINCT_FILE_COUNT])  # warms up the workers
            validator = make_array_validator(w, GDPERF_DIGITS)
            measurements = study.benchmark_calls({"LeastSquares": fit_and_count_reads}, validator)
        finally:
            for path in tmp_path.glob("*.parquet"):
                path.unlink()
    data_bytes = file_count * 8 * rows_per_file * (n + 1)
    counts = OutOfCoreFit(data_bytes, task_count / dataframe.npartitions)
    counts.attach_to(measurements["LeastSquares"])
    require_correct(measurements, measurements)
