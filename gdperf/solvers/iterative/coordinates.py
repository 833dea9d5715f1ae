"""Running column statistics, and the standardized coordinates that SGD derives from them."""

import math
from typing import NamedTuple, Self

import numpy as np

from gdperf.arrays import Array, divide_where, dot
from gdperf.backends.sgd.protocol import SGDScaling
from gdperf.solvers.objective import Objective
from gdperf.solvers.solution import LeastSquaresProblem


class RunningStatistics(NamedTuple):
    """Weighted statistics of the columns (X, 1, Y), in the user's units.

    They merge exactly over any batches, whereas `ColumnStatistics` merges only a bound on the
    spread, and `ColumnMoments` cancel if a batch is far from the shift of their fixed scaling.
    """

    row_count: int
    weight: float
    mean: Array
    std: Array  # the standard deviation; exactly 0 for a constant column

    @classmethod
    def from_objective(cls, objective: Objective) -> Self:
        """Derive the statistics from a standardized `objective` with an intercept and alpha=0."""
        n, weight = objective.n, objective.weight
        mean = objective.moments.compute_means(weight)
        norms = np.append(objective.column_norms, objective.target_norms)
        std = norms / math.sqrt(weight) / objective.scaling.scale
        mean[n], std[n] = 1, 0
        return cls(objective.backend.shape.m, weight, mean, std)

    def merge_with(self, other: Self) -> Self:
        weight = self.weight + other.weight
        p, q = self.weight / weight, other.weight / weight
        delta = other.mean - self.mean
        within_std = np.hypot(math.sqrt(p) * self.std, math.sqrt(q) * other.std)
        std = np.hypot(within_std, math.sqrt(p * q) * delta)
        return type(self)(self.row_count + other.row_count, weight, self.mean + q * delta, std)


class SGDCoordinates:
    """θ, in which the loss is the mean of (z·θ - t)², plus Σ penalty θ².

    With `standardize`, each column of z has mean 0, and mean square + penalty = 1. `Objective`
    cannot serve here: it describes its backend's rows and reads them again to test a column, but a
    stream is standardized by earlier rows too, which are gone.
    """

    def __init__(
        self, statistics: RunningStatistics, problem: LeastSquaresProblem, standardize: bool
    ) -> None:
        self.n = n = problem.backend.shape.n
        center = statistics.mean * (standardize and problem.fit_intercept)
        center[n] = 0
        rms = np.hypot(statistics.std, statistics.mean - center)
        rms[n] = problem.fit_intercept
        ridge = np.append(np.full(n, math.sqrt(problem.alpha) / math.sqrt(statistics.weight)), 0)
        nonconstant_mask = rms[: n + 1] > 0
        scale = nonconstant_mask.astype(np.float64)
        if standardize:
            scale[nonconstant_mask] /= np.hypot(rms[: n + 1], ridge)[nonconstant_mask]
        self.penalty = (ridge * scale) ** 2
        self.hessian_diagonal = (rms[: n + 1] * scale) ** 2 + self.penalty
        unit = np.where(rms[n + 1 :] > 0, rms[n + 1 :], 1.0)
        self.scaling = SGDScaling(scale, center[: n + 1] * scale, center[n + 1 :], unit)

    def to_models(self, theta: Array) -> Array:
        """Return a row (w, b) for each target, in the user's units."""
        scale, offset, center, unit = self.scaling
        models = theta * scale * unit[:, None]
        models[:, -1] += center - dot(theta, offset) * unit
        return models

    def to_theta(self, models: Array) -> Array:
        """Return θ for `models`: the inverse of `to_models`."""
        scale, offset, center, unit = self.scaling
        theta = divide_where(models / unit[:, None], scale, scale != 0)
        theta[:, -1] += (dot(theta, offset) - center / unit) * scale[-1]
        return theta
