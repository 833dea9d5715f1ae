"""A significance test for the dependence of a target on a direction."""

import math

import numpy as np

from gdperf.arrays import Array

# A false positive rate of about one per million fits. With many rows, that is 5.3 sigma.
_LOG_SIGNIFICANCE_LEVEL = math.log(1e-6)


def find_significant_directions(components: Array, costs: Array, degrees_of_freedom: int) -> Array:
    """Return a mask of the orthonormal directions on which any target depends significantly.

    `components` has a row for each target: the projections of its residual r on the directions.
    `costs` holds each |r|², and r lies in a space of dimension d = `degrees_of_freedom`. A random
    vector in that space has a fraction s of its squared norm along one direction with probability
    p ≤ (1 - s)^((d - 1) / 2), a closed-form bound for Student's t-test.
    """
    squares = components * components
    significant = np.zeros(squares.shape, bool)
    while True:  # a large effect masks a smaller one, so remove the significant ones and retest
        remaining_costs = costs[:, None] - (squares * significant).sum(1, keepdims=True)
        d = degrees_of_freedom - significant.sum(1, keepdims=True)
        with np.errstate(divide="ignore", invalid="ignore"):
            s = np.where(squares > 0, squares / np.maximum(remaining_costs, squares), 0)
            log_p = (d - 1) / 2 * np.log1p(-s)
        newly_significant = (log_p < _LOG_SIGNIFICANCE_LEVEL) & ~significant
        if not newly_significant.any():
            return np.logical_or.reduce(significant)
        significant |= newly_significant
