"""The reference fit by eigenvectors, and the generator whose signal it locates."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from gdperf.errors import InputError
from gdperf.study.datasets.sampled import sample_problem
from gdperf.study.harness.reference import compute_reference_fit
from gdperf.study.harness.spectrum import compute_spectral_fit


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("alpha", [0.0, 0.3])
@pytest.mark.parametrize("seed", range(3))
def test_fit_matches_the_qr_reference(seed, alpha, convert):
    problem = sample_problem(500, 20, condition=1e4, seed=seed)
    X = np.c_[problem.X + 0.5, problem.X[:, 0], np.zeros(500)]  # a dependent and a constant column
    fit, _ = compute_spectral_fit(convert(X), problem.y, alpha)
    assert_allclose(fit.fitted, compute_reference_fit(X, problem.y, alpha).fitted, atol=1e-9)
    assert_allclose(X @ fit.coef + fit.intercept, fit.fitted, atol=1e-9)


def test_remaining_loss_is_that_of_a_truncated_svd():
    problem = sample_problem(400, 12, condition=50, signal_position=0)
    _, spectrum = compute_spectral_fit(problem.X, problem.y)
    Z, t = (problem.X - problem.X.mean(0)) / problem.X.std(0), problem.y - problem.y.mean()
    U, singular_values, _ = np.linalg.svd(Z, full_matrices=False)
    losses = t @ t - np.cumsum((t @ U) ** 2)
    assert_allclose(spectrum.weaknesses, singular_values[0] / singular_values)
    assert_allclose(spectrum.remaining_losses, losses / losses[-1] - 1, atol=1e-10)


def test_weaker_signal_and_higher_r_squared_raise_the_effective_condition():
    def measure(**options):
        problem = sample_problem(20_000, 60, condition=100, **options)
        return compute_spectral_fit(problem.X, problem.y)[1]

    default, precise, weak = measure(), measure(r_squared=0.98), measure(signal_position=1)
    assert default.effective_condition < precise.effective_condition < weak.effective_condition
    assert_allclose(default.weaknesses, weak.weaknesses)  # X is the same


@pytest.mark.parametrize(("position", "low", "high"), [(-1, 0, 0.03), (0, 0.3, 0.7), (1, 0.97, 1)])
def test_share_of_the_signal_in_the_weaker_half_of_the_directions(position, low, high):
    problem = sample_problem(5_000, 100, condition=100, r_squared=0.99, signal_position=position)
    losses = compute_spectral_fit(problem.X, problem.y)[1].remaining_losses
    assert low <= losses[49] / losses[0] <= high


def test_signal_position_out_of_range_is_rejected():
    with pytest.raises(InputError, match="signal_position must be from -1 to 1, not 2"):
        sample_problem(100, 5, signal_position=2)
