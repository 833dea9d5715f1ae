import importlib
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gdperf import GradientDescent, InputError, LeastSquares, NormalEquation
from gdperf.study.datasets.synthetic import make_problem

distributed = pytest.importorskip("distributed")
dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")

PROBLEM = make_problem(3_000, 6, intercept=2)
X, y = np.c_[PROBLEM.X, PROBLEM.X[:, 0] + 5], PROBLEM.y


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        distributed.LocalCluster(host="127.0.0.1", **options) as cluster,
        cluster.get_client() as client,
    ):
        yield client


def make_layouts():
    lazy, frame = da.from_array(X, ((700, 0, 1, 2_299), 3)), pd.DataFrame(X).add_prefix("x")
    table = dd.from_pandas(frame.assign(y=y), npartitions=4)
    all_rows_mask = lazy[:, 0] < np.inf
    return {
        "uneven, empty and split": (lazy, da.from_array(y, 1_000)),
        "unknown sizes": (lazy[all_rows_mask], da.from_array(y, lazy.chunks[:1])[all_rows_mask]),
        "unknown sizes and a local y": (lazy[all_rows_mask], y),
        "frame": (table.drop(columns="y"), table.y),
        "frame and an array": (table.drop(columns="y"), da.from_array(y, 1_100)),
    }


@pytest.mark.parametrize("Estimator", [LeastSquares, NormalEquation, GradientDescent])
@pytest.mark.parametrize("layout", make_layouts())
def test_dask_fit_matches_in_memory_fit(Estimator, layout):
    lazy_X, lazy_y = make_layouts()[layout]
    weights = np.arange(3_000) % 3
    model, in_memory = Estimator().fit(lazy_X, lazy_y, weights), Estimator().fit(X, y, weights)
    assert model.rank_ == 6
    assert_allclose(model.coef_, in_memory.coef_, rtol=1e-8)
    predicted = model.predict(lazy_X)
    assert dask.is_dask_collection(predicted)
    assert_allclose(predicted.compute(), in_memory.predict(X), rtol=1e-7)
    assert model.score(lazy_X, lazy_y, weights) == pytest.approx(in_memory.score(X, y, weights))


def test_well_conditioned_data_takes_one_pass():
    block_sizes = []

    def record_read(block):
        block_sizes.append(len(block))
        return block

    problem = make_problem(40_000, 5)
    table = da.from_array(np.c_[problem.X, problem.y], (4_000, -1)).map_blocks(
        record_read, meta=X[:0]
    )
    assert_allclose(LeastSquares().fit(table[:, :-1], table[:, -1]).coef_, problem.coef)
    assert sum(block_sizes) == 40_000


def test_error_identifies_invalid_input():
    with pytest.raises(InputError, match="3000 rows but y has 2999"):
        LeastSquares().fit(da.from_array(X, 500), y[1:])
    table = dd.from_pandas(pd.DataFrame({"a": y, "b": np.where(y > 4, np.nan, y)}), npartitions=3)
    with pytest.raises(InputError, match=r"column 'b'.*NaN"):
        LeastSquares().fit(table, y)


def test_ill_conditioned_data_on_a_cluster(client):
    problem = make_problem(3_000, 6, condition=1e9, noise=1e-6)
    model = LeastSquares().fit(da.from_array(problem.X, (500, 6)), da.from_array(problem.y, 500))
    assert_allclose(model.coef_, LeastSquares().fit(problem.X, problem.y).coef_, rtol=1e-9)


def test_persisted_blocks_share_tasks_and_give_the_same_bits(client):
    problem = make_problem(3_000, 6)
    lazy_X, lazy_y = da.from_array(problem.X, (250, 6)), da.from_array(problem.y, 250)
    expected = LeastSquares().fit(lazy_X, lazy_y)
    persisted = client.persist([lazy_X * 1, lazy_y * 1])
    distributed.wait(persisted)
    with distributed.get_task_stream(client) as stream:
        model = LeastSquares().fit(*persisted)
    names = [task["key"][0] for task in stream.data]
    assert 1 <= max(map(names.count, names)) <= 2  # in each pass, one task for each worker
    assert_array_equal(model.coef_, expected.coef_)
    assert model.score(*persisted) == expected.score(lazy_X, lazy_y)


def test_only_persisted_blocks_are_multiplied_in_int16(client, monkeypatch):
    monkeypatch.setattr("gdperf.solvers.persisted_blocks._ROUND_TRIP_OPERATIONS", -np.inf)
    monkeypatch.setattr("gdperf.inputs.dask_input.resolve_backend_kind", lambda *_, **__: "numba")
    problem = make_problem(3_000, 6)
    lazy_X = da.from_array(problem.X, (500, 6)) * 1
    assert "int16" not in LeastSquares().fit(lazy_X, problem.y).solver_
    persisted_X = client.persist(lazy_X)
    distributed.wait(persisted_X)
    model = LeastSquares().fit(persisted_X, problem.y)
    assert model.solver_ == "iterative refinement on an int16 gram (dask numba)"
    assert_allclose(model.coef_, problem.coef, rtol=1e-9)


def test_blocks_that_may_be_spilled_do_not_count_as_in_memory():
    from gdperf.inputs.dask_placement import Worker, count_holding_threads

    worker = Worker("a", thread_count=2, max_task_blocks=1, max_unspilled_blocks=3)
    counts = [count_holding_threads([worker] * block_count) for block_count in (1, 3, 4)]
    assert counts == [1, 2, 0]
    assert count_holding_threads([worker, None]) == 0


def test_block_groups_respect_threads_and_memory():
    from gdperf.inputs.dask_placement import Worker, group_by_worker

    threaded, small = Worker("a", 2, max_task_blocks=9), Worker("b", 1, max_task_blocks=2)
    workers = [threaded] * 4 + [small] * 3 + [None] * 2
    expected = [(0, 2), (1, 3), (4, 6), (5,), (7,), (8,)]
    assert sorted(group_by_worker(range(9), workers)) == expected


def test_reduction_tree_keeps_the_order_of_blocks():
    from gdperf.inputs.dask_blocks import RowBlocks

    blocks = RowBlocks(da.arange(150, chunks=2), {})  # three levels, at a fan-in of 8
    with dask.config.set(scheduler="sync"):
        assert_array_equal(blocks.reduce_rows(np.copy, np.concatenate), np.arange(150))


def test_fit_recovers_from_killed_worker(client, tmp_path):
    marker = str(tmp_path / "killed")

    def exit_once(block, block_id):
        if block_id[0] == 4 and not Path(marker).exists():
            Path(marker).touch()
            os._exit(1)
        return block

    model = LeastSquares().fit(da.from_array(X, (500, -1)).map_blocks(exit_once, meta=X[:0]), y)
    assert Path(marker).exists()
    assert_allclose(model.coef_, LeastSquares().fit(X, y).coef_, rtol=1e-10)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnknownMarkWarning")
def test_benchmark_cluster_preserves_thread_settings(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench" / "library")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with importlib.import_module("test_cluster").start_cluster(1):
        pass
    assert "OMP_NUM_THREADS" not in os.environ


def make_merged_frame():
    rng, m = np.random.default_rng(0), 20_000
    left = pd.DataFrame({"key": np.arange(m), "a": rng.normal(size=m)})
    right = pd.DataFrame({"key": rng.permutation(m), "b": rng.normal(size=m)})
    left["y"] = 2 * left.a
    return dd.from_pandas(left, npartitions=6).merge(dd.from_pandas(right, npartitions=6), on="key")


def test_rows_stay_aligned_after_shuffle():
    joined = make_merged_frame()
    lazy_X, lazy_y = joined[["a", "b"]], 2 * joined.a + 3 * joined.b
    for weights in (None, joined.a.abs(), np.ones(20_000)):
        model = LeastSquares().fit(lazy_X, lazy_y, weights)
        assert_allclose(model.coef_, [2, 3])
        assert model.score(lazy_X, lazy_y, weights) == pytest.approx(1)


@pytest.mark.parametrize("method", ["disk", "p2p"])
def test_arrays_from_separate_shuffles_are_rejected_on_cluster(client, method):
    with dask.config.set({"dataframe.shuffle.method": method}):
        for joined in (make_merged_frame(), make_merged_frame().persist().shuffle("key")):
            frame = joined[["a", "b"]]
            for data in (frame.values, joined.y.values), (frame, joined.y.values):
                with pytest.raises(InputError, match="separate runs"):
                    LeastSquares().fit(*data)
            assert_allclose(LeastSquares().fit(frame, joined.y).coef_, [2, 0], atol=1e-12)
        persisted = make_merged_frame().persist()
        model = LeastSquares().fit(persisted[["a", "b"]].values, persisted.y.values)
    assert_allclose(model.coef_, [2, 0], atol=1e-12)


@pytest.mark.parametrize("sizes", [(1_500, 1_600), (1_000, 700), (3_000, 11)])
def test_frames_may_be_partitioned_differently(sizes):
    lazy_X = dd.from_pandas(pd.DataFrame(X), chunksize=sizes[0])
    lazy_y = dd.from_pandas(pd.Series(y), chunksize=sizes[1])
    assert_allclose(LeastSquares().fit(lazy_X, lazy_y).coef_, LeastSquares().fit(X, y).coef_)


@pytest.mark.parametrize("target", ["in the frame", "in other files", "in memory"])
def test_only_selected_columns_are_read(tmp_path, monkeypatch, target):
    from dask.dataframe.io.parquet.arrow import ArrowDatasetEngine

    frame = pd.DataFrame(X).add_prefix("x").assign(y=X[:, 1] - X[:, 2])
    dd.from_pandas(frame, npartitions=8).to_parquet(tmp_path / "all", write_index=False)
    dd.from_pandas(frame[["y"]], npartitions=8).to_parquet(tmp_path / "y", write_index=False)
    table, columns_read, original = (
        dd.read_parquet(tmp_path / "all"),
        set(),
        ArrowDatasetEngine._read_table,
    )

    def spy(path, fs, row_groups, columns, *rest, **options):
        columns_read.update(columns)
        return original(path, fs, row_groups, columns, *rest, **options)

    monkeypatch.setattr(ArrowDatasetEngine, "_read_table", spy)
    lazy_y = {"in the frame": table.y, "in other files": dd.read_parquet(tmp_path / "y").y}
    with dask.config.set(scheduler="threads"):
        model = LeastSquares().fit(table[["x1", "x2"]], lazy_y.get(target, frame.y))
    assert_allclose(model.coef_, [1, -1])
    assert columns_read - {"y"} == {"x1", "x2"}


@pytest.mark.parametrize(
    ("block", "message"),
    [
        (X[:1_500, :6], "6 columns, where Dask declares 7"),
        (np.c_[X, X][:1_500], "14 columns"),
        (X[:1_500, 0], "2D"),
        (X[:1_400], "1400 rows"),
        (X[:1_500].astype(str), "text"),
    ],
)
def test_block_that_contradicts_metadata_is_rejected(block, message):
    blocks = [da.from_delayed(dask.delayed(part), (1_500, 7), float) for part in (X[:1_500], block)]
    with pytest.raises(InputError, match=message):
        LeastSquares().fit(da.concatenate(blocks), y)


def test_block_is_read_with_its_actual_dtype():
    rounded = X.round()
    parts = rounded[:1_500], rounded[1_500:].astype("i1")
    blocks = [da.from_delayed(dask.delayed(part), (1_500, 7), float) for part in parts]
    model = LeastSquares().fit(da.concatenate(blocks), y)
    assert_allclose(model.coef_, LeastSquares().fit(rounded, y).coef_)


def test_masked_targets_are_rejected_with_dask_input():
    masked = np.ma.masked_greater(y, 4)
    for data in ((da.from_array(X, 500), masked), (X, da.from_array(masked, 500))):
        with pytest.raises(InputError, match=r"^y contains NaN"):
            LeastSquares().fit(*data)


def test_unknown_dask_categories_are_collected():
    frame = pd.DataFrame({"x": X[:, 0], "k": np.repeat(["b", "a", "c", "a"], 750)})
    lazy = dd.from_pandas(frame, npartitions=3).astype({"k": "category"})
    model, in_memory = LeastSquares().fit(lazy, y), LeastSquares().fit(lazy.compute(), y)
    assert list(model.terms_) == list(in_memory.terms_) == ["x", "k=a", "k=b", "k=c"]
    assert_allclose(model.coef_, in_memory.coef_)
