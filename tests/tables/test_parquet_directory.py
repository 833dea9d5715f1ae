"""A Parquet directory is fitted with all its files and partition columns, or rejected."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gdperf import GradientDescent
from gdperf.cli import main

pytest.importorskip("distributed")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_fit(capsys):
    """Return the JSON of `gdperf fit`, or its error message."""

    def run_fit(*arguments, path="data"):
        status = main(["fit", path, "--target", "y", "--json", *arguments])
        output = capsys.readouterr()
        return output.err if status else json.loads(output.out)

    return run_fit


def write_part(name, intercept=0, **columns):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    x = np.arange(10.0)
    pd.DataFrame({"x": x, "y": 2 * x + intercept, **columns}).to_parquet(name)


def test_each_linked_file_is_read_once(run_fit):
    write_part("data/2023/a.parquet")
    write_part("elsewhere/b.parquet")
    write_part("data/_temporary/c.parquet")
    write_part("data/a.parquet.bak")
    for name, target in {"2024": "elsewhere", "latest": "data/2023", "cycle": "data"}.items():
        Path("data", name).symlink_to(Path(target).resolve())
    output = run_fit()
    assert output["rows"] == 20
    assert output["notes"] == ["skipped files with no Parquet suffix: a.parquet.bak"]
    message = run_fit("--predict", "data/2023/a.parquet", "--output", "elsewhere/b.parquet")
    assert "would change the input" in message
    Path("elsewhere").rename("moved")
    assert "2024 is a broken symbolic link" in run_fit()


@pytest.mark.parametrize("solver", ["LeastSquares", "GradientDescent", "lstsq"])
def test_partition_columns_are_features(run_fit, solver):
    for year, town in [(2023, "Ames"), (2024, "Ames"), (2024, "Des%20Moines")]:
        intercept = 100 * (year - 2023) + 30 * (town != "Ames")
        write_part(f"data/year={year}/town={town}/a.parquet", intercept)
    Path("test.csv").write_text("town,year,x\nDes Moines,2025,1\nBoone,2023,0\n")
    output = run_fit("--solver", solver, "--predict", "test.csv", "--output", "out.csv")
    assert output["columns_used"] == {"x": "numbers", "year": "numbers", "town": "categories"}
    assert (output["rows"], output["rmse"]) == (30, pytest.approx(0, abs=1e-4))
    assert pd.read_csv("out.csv")["y"].tolist() == pytest.approx([232, 10])


@pytest.mark.parametrize(
    ("values", "arguments", "expected"),
    [
        (["2024-01-01", "2024-01-02", "2024-01-03"], [], {"p": 6}),
        (["0.5", "1", "1.5"], [], {"p": 12}),
        (["a", "b", "c"], [], {"p=a": -6, "p=b": 0, "p=c": 6}),
        (["01", "02", "03"], ["--categories", "p"], {"p=01": -6, "p=02": 0, "p=03": 6}),
        (["1", "2", "3"], ["--exclude", "p"], {}),
    ],
)
def test_partition_values_use_text_type_inference(run_fit, values, arguments, expected):
    for index, value in enumerate(values):
        write_part(f"data/p={value}/a.parquet", 6 * index)
    assert run_fit(*arguments)["coefficients"] == pytest.approx({"x": 2, **expected}, abs=1e-8)


def test_stored_column_overrides_its_partition(run_fit):
    write_part("data/p=1/a.parquet", 0, p=10)
    write_part("data/p=2/a.parquet", 10, p=20)
    assert run_fit()["coefficients"] == pytest.approx({"x": 2, "p": 1})


@pytest.mark.parametrize("value", ["__HIVE_DEFAULT_PARTITION__", "unknown"])
def test_suggested_options_resolve_an_invalid_partition_value(run_fit, value):
    for index, name in enumerate(["1", "2", value]):
        write_part(f"data/p={name}/a.parquet", index)
    message = run_fit()
    assert f"p={value}" in message
    assert message.endswith("; name the column in --categories or --exclude\n")
    assert run_fit("--categories", "p")["rmse"] < 1e-9
    assert run_fit("--exclude", "p")["rows"] == 30


@pytest.mark.parametrize("path", ["lake", "lake/sales", "lake/sales/data"])
@pytest.mark.parametrize(
    ("name", "metadata"), [("Delta", "_delta_log/0.json"), ("Iceberg", "metadata/v1.metadata.json")]
)
def test_versioned_table_error_names_the_format(run_fit, name, metadata, path):
    write_part("lake/sales/data/a.parquet")
    Path("lake/sales", metadata).parent.mkdir()
    Path("lake/sales", metadata).write_text("{}")
    assert f"sales is a table in {name} format" in run_fit(path=path)


def test_worker_imports_only_what_its_pass_needs(run_fit):
    import dask.array as da
    from distributed import LocalCluster

    def get_loaded_modules(*names):
        (modules,) = client.run(lambda: list(sys.modules)).values()
        assert "gdperf.inputs.dask_input" in modules
        return set(names) & set(modules)

    never_needed = "polars", "sklearn", "narwhals", "matplotlib", "gdperf.cli", "gdperf.study"
    write_part("data/a.parquet")
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, cluster.get_client() as client:
        X = np.random.default_rng(0).random((20, 2))
        GradientDescent(backend="numpy").fit(da.from_array(X, 10), X[:, 0])
        assert not get_loaded_modules(*never_needed, "numba", "pandas", "pyarrow", "gdperf.tables")
        assert run_fit("--scheduler", cluster.scheduler_address)["rows"] == 10
        assert not get_loaded_modules(*never_needed, "gdperf.tables.column_types")
