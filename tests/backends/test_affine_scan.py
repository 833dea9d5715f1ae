"""The prefix scan takes the same SGD steps as the loop over batches."""

import numpy as np
import pytest

from gdperf.backends.sgd import numpy_backend
from gdperf.backends.sgd.affine_scan import is_scan_faster, scan_steps
from gdperf.backends.sgd.protocol import StepParameters


@pytest.mark.parametrize("row_count", [1, 2, 7, 64, 1_461])
@pytest.mark.parametrize(("batch_size", "period"), [(1, 1), (4, 4), (4, 12), (5, 2_000)])
@pytest.mark.parametrize(("target_count", "ridge"), [(1, 0), (3, 0.01)])
def test_scan_matches_loop(row_count, batch_size, period, target_count, ridge, monkeypatch):
    rng, width = np.random.default_rng(0), 4
    Z, targets = rng.normal(size=(row_count, width)), rng.normal(size=(target_count, row_count))
    theta, step_sizes = rng.normal(size=(target_count, width)), rng.uniform(0, 0.05, row_count)
    parameters = StepParameters(0.05, 1.0, batch_size, period, 1 - ridge * rng.random(width))
    actual = scan_steps(theta, Z, targets, step_sizes, parameters)

    monkeypatch.setattr(numpy_backend, "is_scan_faster", lambda *_: False)
    block = numpy_backend._DenseBlock(Z)
    expected = numpy_backend._take_steps(theta, block, targets, step_sizes, parameters)
    np.testing.assert_allclose(actual, expected, rtol=1e-11, atol=1e-13)


def test_scan_is_selected_only_for_narrow_blocks_that_fit_in_memory():
    assert is_scan_faster(1_460, np.zeros((1, 2)), batch_size=4)
    assert not is_scan_faster(1_460, np.zeros((1, 100)), batch_size=4)
    assert not is_scan_faster(10**7, np.zeros((1, 2)), batch_size=4)
