"""The random split of rows into a training set and a test set."""

import numpy as np

TEST_FRACTION = 0.2


def split_row_indices(
    row_count: int, seed: int, test_fraction: float = TEST_FRACTION
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted training and test indices. There is at least one test index."""
    order = np.random.default_rng(seed).permutation(row_count)
    test_count = max(1, round(test_fraction * row_count))
    return np.sort(order[test_count:]), np.sort(order[:test_count])
