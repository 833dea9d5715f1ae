"""The contract that every backend must satisfy, for every storage format of X."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gdperf.backends.dense.columns import ColumnList
from gdperf.backends.protocol import NO_TARGET, ColumnScaling
from gdperf.backends.sparse.numba_backend import CompiledSparseBackend
from gdperf.backends.sparse.numpy_backend import SparseBackend
from gdperf.backends.sparse.sparsity_detection import split_if_sparse
from gdperf.backends.sparse.split_matrix import CategoryCodes, from_categories
from gdperf.errors import InputError
from gdperf.fitting.fit import open_data
from gdperf.inputs.in_memory_input import open_in_memory_backend

SPARSE_BACKENDS = [SparseBackend, CompiledSparseBackend]


def to_dask_array(X):
    da = pytest.importorskip("dask.array")
    chunk_rows = len(X) // 3
    return da.from_array(X, chunks=((chunk_rows, 0, len(X) - chunk_rows), 2))


CONTAINERS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "float32 columns": lambda X: np.asfortranarray(X, np.float32),
    "int32": lambda X: X.astype(np.int32),
    "every other row": lambda X: X.repeat(2, axis=0)[::2],
    "every other column": lambda X: X.repeat(2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "frame": lambda X: pd.concat([pd.Series(column.copy()) for column in X.T], axis=1),
    "csr": sparse.csr_array,
    "csc": sparse.csc_matrix,
    "dask": to_dask_array,
}


@pytest.mark.parametrize(("m", "n"), [(1, 1), (6, 9), (531, 3), (2101, 53), (40_003, 27)])
@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("backend_name", ["numpy", "numba"])
def test_passes_match_reference_formulas(backend_name, container, m, n):
    rng = np.random.default_rng(m)
    X = rng.integers(-9, 10, (m, n)) * (rng.random((m, n)) < 0.4) + 1000.0 * (np.arange(n) == 1)
    Y = rng.standard_normal((m, 2))
    weights = rng.random(m) if len(container) % 2 == n // 2 % 2 else None
    assert_backend_contract(
        open_data(CONTAINERS[container](X), Y, weights, backend_name).backend, X, Y, weights
    )


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("m", "numeric_count", "target_count"), [(7, 2, 2), (900, 0, 11), (50_001, 3, 2)]
)
@pytest.mark.parametrize("backend", SPARSE_BACKENDS)
def test_categories_match_one_hot_columns(backend, m, numeric_count, target_count, weighted):
    rng = np.random.default_rng(m)
    dense = rng.standard_normal((m, numeric_count)) + 1000
    categories = [
        CategoryCodes(
            0, rng.integers(-1, 5, m), 6
        ),  # some rows have no level, and a level has no row
        # One level is in 99% of the rows.
        CategoryCodes(numeric_count + 1, (rng.random(m) < 0.99).astype(np.int8), 2),
        CategoryCodes(numeric_count + 2, np.full(m, -1), 0),
        CategoryCodes(numeric_count + 3, rng.integers(0, 30, m), 30),
    ]
    first, *rest = (
        codes[:, None] == np.arange(level_count) for _, codes, level_count in categories
    )
    X, split = np.column_stack([first, dense, *rest]), from_categories(dense, categories)
    Y, weights = rng.standard_normal((m, target_count)), rng.random(m) if weighted else None
    assert_backend_contract(backend(split, Y.T.copy(), weights, 0.0), X, Y, weights)

    coefficients = rng.standard_normal((X.shape[1], 2))
    assert_allclose(split @ coefficients, X @ coefficients)
    assert_allclose(split[1::3] @ coefficients[:, 0], X[1::3] @ coefficients[:, 0])
    assert_allclose(split[:5].toarray(), X[:5])


@pytest.mark.parametrize(
    "container", ["rows", "columns", "float32", "int32", "reversed", "column list"]
)
def test_sparsity_detection_preserves_values(container):
    rng = np.random.default_rng(0)
    X = rng.integers(1, 9, (70_001, 60)) * (rng.random((70_001, 60)) < 0.02) * 1.0
    X[:, [3, 40]] += 7
    matrix = (
        ColumnList(list(X.T.copy())) if container == "column list" else CONTAINERS[container](X)
    )
    split = split_if_sparse(matrix)
    assert split.dense_terms.tolist() == [3, 40]
    assert_array_equal(split.toarray(), X)


@pytest.mark.parametrize("order", "CF")
def test_matrix_stays_dense_if_only_sampled_rows_are_sparse(order):
    X = np.ones((20_000, 60), order=order)
    assert split_if_sparse(X) is X
    X[:: len(X) // 4 | 1] = X[:: len(X) // 256 | 1] = 0
    assert split_if_sparse(X) is X


@pytest.mark.parametrize("code", [-2, 3])
def test_out_of_range_category_code_is_rejected(code):
    with pytest.raises(InputError, match="column 1, has a code outside its 3 levels"):
        from_categories(np.ones((2, 1)), [CategoryCodes(1, np.array([0, code]), 3)])


@pytest.mark.parametrize("backend", SPARSE_BACKENDS)
def test_sparse_columns_support_extreme_magnitudes(backend):
    rng = np.random.default_rng(0)
    units = 2.0 ** np.array([-1000, -530, 0, 660, 1000])
    X = rng.standard_normal((300, 5)) * (rng.random((300, 5)) < 0.3)
    Y, weights = rng.standard_normal((300, 2)), rng.random(300)
    scaled = backend(sparse.csr_array(X * units), Y.T.copy(), weights, 0.0)
    assert_backend_contract(scaled, X, Y, weights, units)


@pytest.mark.parametrize("container", ["rows", "csr"])
@pytest.mark.parametrize("backend_name", ["numpy", "numba"])
def test_compensated_gradient_is_accurate_under_cancellation(backend_name, container):
    """At the minimum the gradient is 1e-16 of its terms, so float64 gets no digit correct."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 4)) * (rng.random((200, 4)) < [0.3, 0.3, 1, 1]) + [0, 0, 0, 1e3]
    y, weights = X.sum(1) + rng.standard_normal(200), rng.random(200)
    A, sqrt_weights = np.c_[X, np.ones(200)], np.sqrt(weights)
    model = np.linalg.lstsq(A * sqrt_weights[:, None], y * sqrt_weights)[0]
    scaling = ColumnScaling(np.r_[X.mean(0), 0, y.mean()], np.ones(6))

    to_fractions = np.vectorize(Fraction)
    residuals = (to_fractions(A) @ to_fractions(model) - to_fractions(y)) * to_fractions(weights)
    expected = residuals @ (to_fractions(A) - to_fractions(scaling.shift[:5]))
    backend = open_data(CONTAINERS[container](X), y, weights, backend_name).backend
    error = to_fractions(backend.compute_compensated_gradient(scaling, model, 0)).sum(0) - expected
    assert np.abs(error).max() < 1e-20


def assert_backend_contract(backend, X, Y, weights, units=1.0):
    """Compare each pass with its formula, for a `backend` that stores X times `units`."""
    (m, n), k, rng = X.shape, Y.shape[1], np.random.default_rng(0)
    s = np.ones(m) if weights is None else weights
    columns = np.column_stack([X, np.ones(m), Y])
    shift, scale = columns.mean(0) + 0.1, 2.0 ** rng.integers(-2, 2, n + 1 + k)
    shift[n], scale[n] = 0, 1
    units = np.r_[units * np.ones(n), np.ones(1 + k)]
    scaling = ColumnScaling(shift * units, scale / units)
    transformed = (columns - shift) * scale * np.sqrt(s)[:, None]
    A, T = transformed[:, : n + 1], transformed[:, n + 1 :]
    v, basis = rng.standard_normal(n + 1), rng.standard_normal((k, n + 1))

    def assert_close(actual, expected):
        assert_allclose(actual, expected, rtol=0, atol=1e-10 * np.abs(expected).max())

    assert_close(
        np.delete(backend.compute_column_statistics(False).mean / units, n),
        np.delete(s @ columns / s.sum(), n),
    )
    assert_close(
        backend.compute_moments(scaling)[::2],
        [transformed[:, n] @ transformed, (transformed**2).sum(0)],
    )
    statistics = backend.compute_sufficient_statistics(scaling)
    assert_close(np.triu(statistics.gram), np.triu(A.T @ A))
    assert_close(statistics.cross_products, T.T @ A)
    assert_close(statistics.target_squares, (T * T).sum(0))
    residuals = A @ basis.T - T
    assert_close(
        backend.compute_gradients(scaling, basis), np.c_[residuals.T @ A, (residuals**2).sum(0)]
    )
    for target, r in ((1, A @ v - T[:, 1]), (NO_TARGET, A @ v)):
        assert_close(backend.compute_gradient(scaling, v, target), np.append(r @ A, r @ r))
    r = (columns[:, : n + 1] @ v - Y[:, 1]) * scale[n + 2] * np.sqrt(s)
    assert_close(backend.compute_compensated_gradient(scaling, v / units[: n + 1], 1).sum(0), r @ A)
    for rows in (basis, basis[:1]):
        assert_close(backend.apply_hessian(scaling, rows), rows @ A.T @ A)
        R = backend.compute_r_factor(scaling, rows)
        assert_close(R.T @ R, rows @ A.T @ A @ rows.T)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("m", "n"), [(30_001, 30), (3_001, 450)])
def test_sketch_approximates_gram_matrix(order, m, n):
    X = np.array(np.random.default_rng(0).standard_normal((m, n)), order=order)
    backend = open_in_memory_backend(X, X[:, 0], None, "numba")
    scaling = ColumnScaling(np.zeros(n + 2), np.ones(n + 2))
    exact = np.triu(backend.compute_sufficient_statistics(scaling).gram)
    assert_allclose(exact[:n, :n], np.triu(X.T @ X), atol=1e-9)
    assert_allclose(np.triu(backend.compute_sketch(scaling, 1).gram), exact, atol=5e-4 * m)
    assert_allclose(np.triu(backend.compute_sketch(scaling, 3).gram), exact, atol=14 * m**0.5)


def open_for_mixing(X, y, weights, max_threads=None):
    backend = open_in_memory_backend(X, y, weights, "numba")
    backend.max_threads = max_threads
    return backend


@pytest.mark.parametrize("ratio", [2, 7, 32])
@pytest.mark.parametrize(("m", "n"), [(50, 9), (2_003, 301), (40_001, 19)])
def test_mixed_rows_are_the_same_for_every_layout_and_thread_count(m, n, ratio):
    rng = np.random.default_rng(0)
    X, Y, weights = rng.normal(5, 1, (m, n)).astype(np.float32), rng.random((m, 2)), rng.random(m)
    scaling = ColumnScaling(np.append(X[0], [0, 0.5, 0.5]), np.r_[np.full(n, 0.5), 1, 2, 4])
    layouts = [X, X.astype(float), np.asfortranarray(X)]
    expected, *sketches = (
        open_for_mixing(layout, Y, weights, thread_count)
        .mix_rows(scaling, ratio)
        .read_block(scaling, slice(None))
        for layout, thread_count in zip(layouts, [1, 2, 3], strict=True)
    )
    assert len(expected) == -(-m // ratio)
    for sketch in sketches:
        assert_allclose(sketch, expected, atol=1e-11)


@pytest.mark.parametrize("dtype", [np.float64, np.int16])  # integers are read in copied blocks
@pytest.mark.parametrize("order", "CF")
def test_each_row_is_mixed_into_exactly_one_row(order, dtype):
    m = 2_101
    backend = open_for_mixing(np.eye(m, dtype=dtype, order=order), np.zeros(m), None)
    scaling = ColumnScaling(np.zeros(m + 2), np.ones(m + 2))
    sketch = backend.mix_rows(scaling, 5).read_block(scaling, slice(None))
    S = sketch[:, :m]
    assert (np.count_nonzero(S, axis=0) == 1).all()
    assert np.count_nonzero(S, axis=1).max() <= 10
    assert np.square(S).sum() == pytest.approx(m, rel=0.1)
    assert_allclose(sketch[:, m], S.sum(axis=1), atol=1e-12)
