"""A ridge is selected only where the unregularized fit overfits, in any units."""

import numpy as np
import pytest
from scipy import sparse

from gdperf.study.harness.ridge_selection import select_ridge


def make_noisy_problem(row_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 40))
    return X, X @ rng.normal(size=40) + 6 * rng.normal(size=row_count)


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_selected_ridge_is_near_the_bayes_optimum(scale, to_matrix):
    X, y = make_noisy_problem(90)
    selection = select_ridge(to_matrix(scale * X), y)
    optimal_alpha = (6 * scale) ** 2  # the variance of the noise over that of the coefficients
    assert optimal_alpha / 5 < selection.alpha < 5 * optimal_alpha
    assert selection.rmse_ratio > 1.1


def test_no_ridge_is_selected_with_many_rows():
    assert select_ridge(*make_noisy_problem(10_000)).alpha == 0


@pytest.mark.parametrize("X", [np.ones((30, 2)), np.eye(2)], ids=["constant", "two rows"])
def test_no_ridge_is_selected_for_degenerate_data(X):
    assert select_ridge(X, np.arange(len(X), dtype=float)).alpha == 0
