"""Every backend selects rows through its protocol, and keeps its kind and thread limit."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from gdperf.backends.column_scaling import ColumnScaling
from gdperf.backends.partitioned import SubsetBackend
from gdperf.backends.selection import make_backend
from gdperf.fitting.fit import open_data

CONTAINERS = {
    "array": np.asarray,
    "frame": pd.DataFrame,
    "sparse": sparse.csr_array,
    "dask": lambda X: da.from_array(X, chunks=(70, -1)),
}
INDICES = np.r_[5:60, 120:190]


@pytest.mark.parametrize(
    "rows", [INDICES, [slice(5, 60), slice(120, 190)]], ids=["indices", "slices"]
)
@pytest.mark.parametrize("target_count", [1, 12])
@pytest.mark.parametrize("kind", ["numpy", "numba"])
@pytest.mark.parametrize("container", CONTAINERS)
def test_subset_has_the_statistics_of_its_rows(container, kind, target_count, rows):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 9)) * (rng.random((200, 9)) < 0.3)
    Y, weights = rng.standard_normal((200, target_count)), rng.random(200)
    backend = open_data(CONTAINERS[container](X), Y, weights, kind).backend
    scaling = ColumnScaling(np.zeros(10 + target_count), np.ones(10 + target_count))
    A = np.column_stack([X, np.ones(200)])[INDICES]
    weighted = A * weights[INDICES, None]

    for subset in backend.select_rows(rows), SubsetBackend(backend, rows):
        statistics = subset.compute_sufficient_statistics(scaling)
        assert (subset.name, subset.count_rows()) == (backend.name, len(INDICES))
        assert_allclose(np.triu(statistics.gram), np.triu(A.T @ weighted), atol=1e-12)
        assert_allclose(statistics.cross_products, Y[INDICES].T @ weighted, atol=1e-12)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_subset_keeps_the_thread_limit(convert):
    backend = make_backend("numba", convert(np.eye(20)), np.ones((1, 20)), None, 0.0, 1)
    assert backend.take_rows(slice(3, 9)).max_threads == 1
