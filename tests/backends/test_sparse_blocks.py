"""The sparse blocks' products and searches, against dense formulas."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gdperf.backends.column_scaling import ColumnScaling
from gdperf.backends.kernels import sparse as kernels
from gdperf.backends.sparse import blocks, split_matrix
from gdperf.backends.sparse.numba_backend import CompiledSparseBackend
from gdperf.backends.sparse.numpy_backend import SparseBackend
from gdperf.backends.sparse.split_matrix import CategoryCodes, from_categories


def make_rows_of_every_length(m=1_100, n=120, max_length=40):
    rng = np.random.default_rng(0)
    is_stored = rng.permuted(np.arange(n) < rng.integers(max_length, size=(m, 1)), axis=1)
    return rng.standard_normal((m, n)) * is_stored


def to_kernel_rows(X, start, stop):
    S = sparse.csr_array(X)
    order = kernels.sort_rows_by_length(S.indptr)
    return kernels.CsrRows(S.data, S.indices, S.indptr, order, start, stop)


@pytest.mark.parametrize(("start", "stop"), [(0, 1_100), (3, 1_024), (256, 512), (300, 310)])
@pytest.mark.parametrize("max_length", [20, 40], ids=["sorted tiles", "sequential tiles"])
def test_gram_product_covers_each_row_once(start, stop, max_length):
    X = make_rows_of_every_length(max_length=max_length)
    v = np.random.default_rng(1).standard_normal(X.shape[1])
    pairs = np.column_stack([v, np.ones(len(v))])
    kernels.add_gram_product(to_kernel_rows(X, start, stop), pairs.ravel())
    assert_array_equal(pairs[:, 0], v)
    assert_allclose(pairs[:, 1], 1 + X[start:stop].T @ (X[start:stop] @ v), atol=1e-11)


def test_only_tiles_of_short_rows_are_sorted():
    lengths = np.concatenate([np.tile([9, 3], 128), np.tile([30, 20], 128)])
    order = kernels.sort_rows_by_length(np.append(0, lengths.cumsum()).astype(np.int32))
    assert_array_equal(order[:256], np.argsort(lengths[:256], kind="stable"))
    assert_array_equal(order[256:], np.arange(256))


@pytest.mark.parametrize("vector_count", [1, 3, 4])
@pytest.mark.parametrize("n", [60_000, kernels.MAX_CACHED_COEFFICIENTS + 1])
def test_prefetching_passes_match_scipy(n, vector_count):
    rng, m = np.random.default_rng(0), 10_000
    X = sparse.random_array((m, n), density=20 / n, format="csr", rng=rng)
    Y, V = rng.standard_normal((vector_count, m)), rng.standard_normal((vector_count, n))
    backend = CompiledSparseBackend(X, Y, None, 0.0)
    scaling = ColumnScaling(np.zeros(n + 1 + len(Y)), np.ones(n + 1 + len(Y)))
    apply_gram = backend.make_sparse_gram_operator(scaling, np.ones(n))
    assert_allclose(apply_gram(V), V @ X.T @ X, atol=1e-12)
    gradients_at_zero = backend.compute_gradients(scaling, np.zeros((len(Y), n + 1)))
    assert_allclose(gradients_at_zero[:, :n], -Y @ X, atol=1e-12)


@pytest.mark.parametrize("row", [0, 57, 99])
def test_duplicate_entry_is_summed_in_any_span(row, monkeypatch):
    monkeypatch.setattr(split_matrix, "_SCAN_ENTRIES", 16)
    X = sparse.csr_array(np.ones((100, 3)))
    X.indices[3 * row + 1] = 0
    block = split_matrix.from_scipy(X).sparse
    assert block.entry_count == 299
    assert_array_equal(block.toarray()[row], [2, 0, 1])


def test_row_loop_counts_no_references():
    """Atomic updates of the arrays' reference counts would take most of a pass over short rows."""
    X = make_rows_of_every_length()
    compiled = numba.njit(kernels.add_column_sums.py_func)  # cached code cannot be inspected
    compiled(to_kernel_rows(X, 0, len(X)), np.empty(0), np.zeros((X.shape[1], 4)))
    kernel_body = compiled.inspect_llvm(compiled.signatures[0]).split("\ndefine ")[1]
    assert "add_column_sums" in kernel_body
    assert "call void @NRT_incref" not in kernel_body


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("container", ["csr", "codes"])
@pytest.mark.parametrize("backend_class", [SparseBackend, CompiledSparseBackend])
def test_gram_columns_match_dense_formula(backend_class, container, weighted):
    rng, m = np.random.default_rng(0), 50_001
    categories = [CategoryCodes(i, rng.integers(-1, 9, m), 9) for i in range(3)]
    matrix = from_categories(np.empty((m, 0)), categories)
    X = matrix.toarray()
    if container == "csr":
        X *= rng.random(X.shape)
        matrix = sparse.csr_array(X)
    weights, n = rng.random(m) if weighted else None, X.shape[1]
    backend = backend_class(matrix, np.zeros((1, m)), weights, 0.0)
    scaling, scale = ColumnScaling(np.zeros(n + 2), rng.random(n + 2)), rng.random(n)
    terms = np.r_[1:9, 18:n]

    S = X * scaling.scale[:n] * scale
    expected = S.T @ (S[:, terms] * (weights[:, None] if weighted else 1))
    products = backend.compute_sparse_gram_columns(scaling, scale, terms)[:n]
    for columns in (products, expected):
        columns[terms] = np.triu(columns[terms])
    assert_allclose(products, expected, rtol=1e-11)


@pytest.mark.parametrize("seed", range(40))
def test_disjoint_columns_are_the_longest_range(seed, monkeypatch):
    monkeypatch.setattr(blocks, "_SCAN_ENTRIES", 1)  # scan in several spans
    rng, n = np.random.default_rng(seed), 15
    is_stored = rng.random((rng.integers(1, 60), n)) < rng.choice([0, 0.03, 0.1, 0.3])
    max_count = max(
        stop - start
        for start in range(n)
        for stop in range(start + 1, n + 1)
        if is_stored[:, start:stop].sum(axis=1).max() <= 1
    )
    block = blocks.CsrBlock(sparse.csr_array(is_stored * 1.0))
    columns = block.find_disjoint_columns(max_count)
    assert columns.stop - columns.start == max_count
    assert is_stored[:, columns].sum(axis=1).max() <= 1
    assert block.find_disjoint_columns(max_count + 1) is None
