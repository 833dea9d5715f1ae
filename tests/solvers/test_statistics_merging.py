"""Statistics of Dask blocks that each have their own scaling."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gdperf import InputError
from gdperf.fitting.fit import open_data, translate_column_errors
from gdperf.solvers.scaling_selection import compute_statistics
from gdperf.solvers.solution import LeastSquaresProblem
from gdperf.solvers.statistics_merging import compute_statistics_by_block

da = pytest.importorskip("dask.array")

ROW_COUNT, BLOCK_ROWS = 600, 100
BLOCK_INDICES = np.arange(ROW_COUNT) // BLOCK_ROWS


def make_features():
    """Return columns that are ordinary, offset, constant, constant by block, and tiny."""
    noise = np.random.default_rng(0).normal(size=(ROW_COUNT, 3))
    offset, tiny = noise[:, 1] + 1e9 * BLOCK_INDICES, 1e-200 * noise[:, 2] * BLOCK_INDICES
    return np.c_[noise[:, 0], offset, np.full(ROW_COUNT, 0.1), BLOCK_INDICES, tiny]


def compute_by_block(X, weights, fit_intercept=True):
    """Return the statistics, and the number of block reads."""
    reads = []

    def record_read(block):
        reads.append(len(block))
        return block

    lazy_X = da.from_array(X, (BLOCK_ROWS, -1)).map_blocks(record_read, meta=X[:0])
    data = open_data(lazy_X, np.arange(ROW_COUNT) / 7, weights, kind="numpy")
    with translate_column_errors(data):
        statistics = compute_statistics_by_block(LeastSquaresProblem(data.backend, fit_intercept))
    return statistics, len(reads)


@pytest.fixture(autouse=True)
def local_scheduler():
    with pytest.importorskip("dask").config.set(scheduler="sync"):
        yield


def assert_matches_in_memory(statistics, X, weights):
    backend = open_data(X, np.arange(ROW_COUNT) / 7, weights, kind="numpy").backend
    expected = backend.compute_sufficient_statistics(statistics.scaling)
    tolerance = 1e-14 * expected.moments.squares.max()
    assert_allclose(np.triu(statistics.gram), np.triu(expected.gram), rtol=0, atol=tolerance)
    assert_allclose(statistics.cross_products, expected.cross_products, rtol=0, atol=tolerance)
    is_constant = compute_statistics(LeastSquaresProblem(backend)).moments.squares == 0
    assert (statistics.moments.squares > 0)[~is_constant].all()


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("weights", [None, BLOCK_INDICES % 2 * 3.0], ids=["none", "zero blocks"])
def test_each_block_is_read_once(weights, fit_intercept):
    statistics, read_count = compute_by_block(make_features(), weights, fit_intercept)
    assert read_count == ROW_COUNT // BLOCK_ROWS
    assert_matches_in_memory(statistics, make_features(), weights)
    assert (statistics.gram[2, 2] == 0) == fit_intercept


def test_block_with_underflowing_weights_uses_shared_scaling():
    weights = np.where(BLOCK_INDICES == 2, 1e-250, 1.0)
    assert_matches_in_memory(
        compute_by_block(make_features(), weights)[0], make_features(), weights
    )


@pytest.mark.parametrize("weights", [None, BLOCK_INDICES % 2 * 1.0], ids=["none", "zero blocks"])
def test_nan_is_reported_with_its_column(weights):
    X = make_features()
    X[250, 1] = np.nan
    with pytest.raises(InputError, match=r"column 1\b.*NaN"):
        compute_by_block(X, weights)


@pytest.mark.parametrize(("weight", "message"), [(0.0, "is zero"), (5e197, "sums to 3e\\+200")])
def test_total_weight_out_of_range_is_rejected(weight, message):
    with pytest.raises(InputError, match=message):
        compute_by_block(make_features(), np.full(ROW_COUNT, weight))
