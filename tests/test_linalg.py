"""The blocked routines that avoid an OpenBLAS crash, with limits lowered to fit small matrices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import LinAlgError, lapack

from gdperf import linalg


@pytest.fixture(autouse=True)
def narrow_panels(monkeypatch):
    monkeypatch.setattr(linalg, "_MAX_UNBLOCKED_COLUMNS", 10)
    monkeypatch.setattr(linalg, "_MAX_UNBLOCKED_PIVOTED_COLUMNS", 10)
    monkeypatch.setattr(linalg, "_PANEL_COLUMNS", 4)


@pytest.fixture(params=[10, 11, 16, 23])
def A(request):
    return np.random.default_rng(0).normal(size=(60, request.param))


def mask_lower_triangle(H):
    return np.where(np.tri(len(H), k=-1, dtype=bool), np.nan, H)


@pytest.mark.parametrize("order", "CF")
def test_add_gram_updates_upper_triangle(A, order):
    total = np.ones((A.shape[1],) * 2)
    linalg.add_gram(total, A.copy(order))
    assert_allclose(total, 1 + np.triu(A.T @ A))


@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-13), ("f4", 1e-4)])
def test_cholesky_matches_numpy(A, dtype, tolerance):
    H = mask_lower_triangle(A.T @ A).astype(dtype)
    lower = linalg.factor_cholesky(H)
    assert (lower.dtype, lower.flags.f_contiguous) == (dtype, True)
    assert_allclose(np.tril(lower), np.linalg.cholesky(A.T @ A), atol=tolerance)
    assert_allclose(H, mask_lower_triangle(A.T @ A).astype(dtype), rtol=0)


def test_inverse_and_solution_match_numpy(A):
    H = A.T @ A
    assert_allclose(
        linalg.invert_positive_definite(mask_lower_triangle(H)), np.linalg.inv(H), atol=1e-14
    )
    assert_allclose(
        linalg.solve_positive_definite(mask_lower_triangle(H), A[:3].T),
        np.linalg.solve(H, A[:3].T),
        atol=1e-14,
    )


@pytest.mark.parametrize("function", [linalg.factor_cholesky, linalg.invert_positive_definite])
def test_indefinite_matrix_is_rejected(A, function):
    H = A.T @ A
    H[-1, -1] = -1
    with pytest.raises(LinAlgError):
        function(H)


@pytest.mark.parametrize("row_count", [3, 8, 60])
def test_pivoted_cholesky_matches_lapack(A, row_count):
    H = A[:row_count].T @ A[:row_count]
    lower, order, rank = linalg.factor_pivoted_cholesky(mask_lower_triangle(H), 1e-9)
    _, pivots, expected_rank, _ = lapack.dpstrf(H, 1e-9, lower=True)
    assert (rank, order[:rank].tolist()) == (expected_rank, (pivots[:rank] - 1).tolist())
    L = np.tril(lower)[:, :rank]
    assert_allclose(L @ L.T, H[np.ix_(order, order)], atol=1e-11)
