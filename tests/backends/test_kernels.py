"""Boundary cases of the dense kernels: tiles, panels, stripes, batches and the int16 range."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gdperf.backends.column_scaling import ColumnScaling
from gdperf.backends.dense import numba_backend
from gdperf.backends.dense.cholesky import factor_cholesky
from gdperf.backends.dense.columns import ChunkedColumns
from gdperf.backends.dense.numba_backend import NumbaBackend
from gdperf.backends.dense.numpy_backend import NumpyBackend

INT16_ERROR = 4e-4  # relative to the product of two norms, if all rows have equal rounding errors


def to_chunks(X):
    """Return X as Chunks, with NaN between the column segments to expose out-of-bounds reads."""
    starts = np.unique([0, len(X) // 7, len(X) // 7 + 1, len(X) // 2, len(X)])
    segments = [np.append(np.nan, x) for part in np.split(X, starts[1:-1]) for x in part.T]
    segment_starts = np.cumsum([1, *map(len, segments[:-1])]).reshape(-1, X.shape[1])
    return ChunkedColumns(
        np.concatenate(segments, dtype=X.dtype), segment_starts - starts[:-1, None], starts
    )


def to_column_slice(X):
    return np.hstack([X, X + np.nan])[:, : X.shape[1]]


LAYOUTS = [np.ascontiguousarray, np.asfortranarray, to_column_slice, to_chunks]


def assert_gram_matrices_match(X, layout=np.asarray, thread_count=None):
    m, n = X.shape
    rng = np.random.default_rng(m)
    y, weights = rng.standard_normal(m), rng.random(m) if n % 2 else None
    backend = NumbaBackend(layout(X), y[None], weights, 0.0)
    backend.max_threads = thread_count
    scaling = ColumnScaling(np.zeros(n + 2), np.ones(n + 2))
    A = np.column_stack([X, np.ones(m)]) * np.sqrt(1 if weights is None else weights[:, None])
    norms = np.linalg.norm(A, axis=0) + 1e-100
    for statistics, tolerance in (
        (backend.compute_sufficient_statistics(scaling), 1e-13),
        (backend.compute_sketch(scaling, 1), INT16_ERROR),
    ):
        assert np.abs(np.triu(statistics.gram - A.T @ A) / np.outer(norms, norms)).max() < tolerance


@pytest.mark.parametrize("layout", LAYOUTS)
def test_gram_is_correct_for_widths_up_to_two_panels(layout):
    rng = np.random.default_rng(0)
    for n in [*range(1, 35), *range(92, 100), 191, 194]:
        assert_gram_matrices_match(rng.standard_normal((int(rng.integers(20, 1200)), n)), layout)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("m", "n", "thread_count"), [(30_011, 21, 3), (2_500, 411, 2), (9_000, 402, 5)]
)
def test_gram_is_correct_across_ranges_stripes_and_batches(monkeypatch, layout, m, n, thread_count):
    monkeypatch.setattr(numba_backend, "_MAX_TASK_PRODUCTS", n * n / 3)
    assert_gram_matrices_match(
        np.random.default_rng(n).standard_normal((m, n)), layout, thread_count
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("m", "n", "k"), [(30, 1, 9), (900, 95, 48), (1_301, 98, 49), (999, 301, 601)]
)
def test_cross_products_match_numpy(layout, order, m, n, k):
    rng = np.random.default_rng(m)
    X, Y = rng.standard_normal((m, n)), np.array(rng.standard_normal((k, m)) + 5, order=order)
    weights = rng.random(m) if n % 2 else None
    backend = NumbaBackend(layout(X), Y[:1].copy(), weights, 0.0)
    scaling, target_scaling = (
        ColumnScaling(np.zeros(n + 2), np.ones(n + 2)),
        ColumnScaling(Y.mean(1), np.full(k, 2.0)),
    )
    cross, squares = backend.compute_cross_products(scaling, Y, target_scaling)

    T, weights = 2 * (Y - Y.mean(1, keepdims=True)), 1 if weights is None else weights
    assert_allclose(cross, (T * weights) @ np.column_stack([X, np.ones(m)]), atol=1e-10)
    assert_allclose(squares, (T * T * weights).sum(1))


def test_worst_case_quantized_sums_do_not_overflow():
    rows = np.arange(2048)
    impulses = [rows == row for row in (0, 16, 255, 1023)]
    periodic = [rows % period == 0 for period in (1, 2, 8, 16, 32)]
    X = np.column_stack([*impulses, *periodic, (-1.0) ** rows, 0 * rows])
    assert_gram_matrices_match(np.hstack([X, X, -X]))


def test_quantization_keeps_null_eigenvalue_below_1e_7():
    X = np.random.default_rng(0).standard_normal((20_000, 40))
    X[:, 0] = X[:, 1] + X[:, 2]
    backend = NumbaBackend(X, np.ones((1, len(X))), None, 0.0)
    gram = backend.compute_sketch(ColumnScaling(np.zeros(42), np.ones(42)), 1).gram / len(X)
    assert 0 < np.linalg.eigvalsh(gram, "U")[0] < 3e-8


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-12)])
def test_cholesky_matches_numpy_at_boundary_sizes(dtype, tolerance):
    for n in [*range(1, 15), 47, 95, 96, 97, 203]:
        A = np.random.default_rng(n).standard_normal((3 * n, n)).astype(dtype)
        H = A.T @ A
        assert_allclose(factor_cholesky(np.triu(H), 1), np.linalg.cholesky(H), atol=tolerance)


@pytest.mark.parametrize("n", [512, 577, 671])
def test_cholesky_does_not_depend_on_thread_count(n):
    A = np.random.default_rng(n).standard_normal((2 * n, n))
    H = A.T @ A
    L = factor_cholesky(np.triu(H), 3)
    assert L.flags.f_contiguous
    assert_allclose(L, np.linalg.cholesky(H), atol=1e-11)
    assert np.array_equal(L, factor_cholesky(np.triu(H), 1))


@pytest.mark.parametrize("n", [1, 5, 49, 600])
def test_cholesky_refuses_indefinite_matrix(n):
    H = np.eye(n, dtype=np.float32)
    H[n // 2, n // 2] = -1
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        factor_cholesky(H, 2)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("weighted", [False, True])
def test_moments_of_long_rows_match_numpy_backend(dtype, weighted):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((21, 517)).astype(dtype), rng.standard_normal(21)
    weights = rng.random(21) if weighted else None
    scaling = ColumnScaling(rng.random(519), 2.0 ** rng.integers(-2, 2, 519))
    scaling.shift[517], scaling.scale[517] = 0, 1
    data = X, y[None], weights, 0.0
    expected = NumpyBackend(*data).compute_moments(scaling)
    assert_allclose(NumbaBackend(*data).compute_moments(scaling), expected, atol=1e-12)
