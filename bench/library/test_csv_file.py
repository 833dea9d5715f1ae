"""From a CSV file to coefficients, timed as whole processes."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from gdperf.study.goals import COEFFICIENTS, GDPERF_DIGITS
from gdperf.study.harness.benchmark_context import (
    BenchmarkContext,
    require_correct,
    sweep_parameters,
)
from gdperf.study.harness.validation import validate_result
from gdperf.study.results.measurement import Measurement

PANDAS_SCRIPT = """
import json, sys, pandas
from sklearn.linear_model import LinearRegression
table = pandas.read_csv(sys.argv[1])
y = table.pop("y")
print(json.dumps({"coefficients": dict(zip(table, LinearRegression().fit(table, y).coef_))}))
"""
POLARS_SCRIPT = """
import json, sys, numpy as np, polars as pl
table = pl.read_csv(sys.argv[1])
X, y = table.drop("y").to_numpy(), table["y"].to_numpy()
w = np.linalg.solve(X.T @ X, X.T @ y)
print(json.dumps({"coefficients": dict(zip(table.columns, w))}))
"""
# A small intermediate process, since a child inherits the peak memory of its parent.
PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True)
unit = 1 if sys.platform == "darwin" else 1024
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit)
"""


def run_measured_process(*arguments: str | Path) -> bytes:
    return subprocess.check_output([sys.executable, "-c", PEAK_MEMORY_SCRIPT, *arguments])


@sweep_parameters(
    "m, n",
    quick=[],
    default=[],
    full=[(100_000, 50), (500_000, 50), (1_500_000, 14)] if os.name == "posix" else [],
)
def test_table(study: BenchmarkContext, m: int, n: int, tmp_path: Path) -> None:
    path = tmp_path / "table.csv"
    commands: dict[str, list[str | Path]] = {
        "gdperf fit": ["-m", "gdperf", "fit", path, "--target", "y", "--json"],
        "Polars and the one-liner": ["-c", POLARS_SCRIPT, path],
    }
    if m <= 100_000:  # it is the slowest by far
        commands["pandas and LinearRegression"] = ["-c", PANDAS_SCRIPT, path]
    calls = {name: partial(run_measured_process, *command) for name, command in commands.items()}
    study.skip_unless_selected(calls)
    problem = study.create_problem(m, n)
    coef = np.asarray(problem.coef)
    columns = {f"x{j}": column for j, column in enumerate(problem.X.T)}
    pyarrow.csv.write_csv(pa.table(columns | {"y": problem.y}), path)
    del problem, columns  # the processes need the memory
    pa.default_memory_pool().release_unused()
    os.sync()  # otherwise the file is flushed to disk during timing

    def validate_output(output: bytes, measurement: Measurement) -> None:
        result_json, peak_bytes = output.rsplit(maxsplit=1)
        actual = [*json.loads(result_json)["coefficients"].values()]
        validate_result(actual, coef, measurement, COEFFICIENTS)
        measurement.memory = float(peak_bytes)

    measurements = study.benchmark_calls(calls, validate_output, seconds=1.5)
    path.unlink()
    require_correct(measurements, ["gdperf fit"], GDPERF_DIGITS)
