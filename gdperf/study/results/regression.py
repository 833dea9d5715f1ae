"""Regression on noisy timings, with 95% confidence intervals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.special import stdtrit
lazy from scipy.stats import linregress

from gdperf.arrays import Array


class IntervalEstimate(NamedTuple):
    value: float
    margin: float

    def __str__(self) -> str:
        return f"{self.value:.2f} ± {self.margin:.2f}"


def _compute_margins(design: Array, residuals: Array) -> Array:
    degrees_of_freedom = len(design) - design.shape[1]
    if degrees_of_freedom < 1:
        return np.full(design.shape[1], np.inf)
    deviations = np.linalg.norm(np.linalg.pinv(design), axis=1) * np.linalg.norm(residuals)
    return stdtrit(degrees_of_freedom, 0.975) * deviations / np.sqrt(degrees_of_freedom)


def fit_exponent(sizes: Sequence[float], seconds: Sequence[float]) -> IntervalEstimate:
    """Fit p in seconds ∝ size^p to 3 or more sizes, one time each: rounds are correlated."""
    line = linregress(np.log(sizes), np.log(seconds))
    return IntervalEstimate(line.slope, stdtrit(len(sizes) - 2, 0.975) * line.stderr)


def fit_cost_coefficients(
    counts: Array, costs: Array, floor: float = 0.0
) -> list[IntervalEstimate]:
    """Fit counts @ coefficients ≈ costs, with coefficients ≥ 0 and errors ∝ costs + floor."""
    scale = np.linalg.norm(counts, axis=0) + 1e-300
    expected = costs
    for _ in range(3):  # reweight by the fitted costs: weights from noisy costs would be biased
        design, ratios = counts / scale / (expected + floor)[:, None], costs / (expected + floor)
        coefficients = nnls(design, ratios, maxiter=1000)[0]
        expected = np.maximum(counts / scale @ coefficients, costs / 2)
    margins, nonzero_mask = np.zeros(len(coefficients)), coefficients > 0
    if nonzero_mask.any():
        residuals = design @ coefficients - ratios
        margins[nonzero_mask] = _compute_margins(design[:, nonzero_mask], residuals)
    return list(map(IntervalEstimate, coefficients / scale, margins / scale, strict=True))
