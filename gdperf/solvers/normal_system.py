"""The normal equation Hθ = Zᵀt, built from sufficient statistics and alpha."""

from typing import NamedTuple, Self

import numpy as np

from gdperf import linalg
from gdperf.arrays import Array, split_range
from gdperf.backends.protocol import NO_TARGET
from gdperf.backends.sufficient_statistics import SufficientStatistics
from gdperf.solvers.objective import Objective
from gdperf.solvers.solution import LeastSquaresProblem
from gdperf.solvers.statistics_merging import compute_statistics_by_block

_BLOCK_ELEMENTS = 1 << 15  # elements of H that are centered and scaled at a time, in cache


class NormalSystem(NamedTuple):
    objective: Objective
    H: Array  # only its upper triangle is to be read
    right_hand_sides: Array  # a row Zᵀt for each target

    @classmethod
    def from_data(cls, problem: LeastSquaresProblem, standardize: bool = True) -> Self:
        """Build the system from one pass over the data."""
        statistics = compute_statistics_by_block(problem, standardize)
        return cls.from_statistics(problem, statistics, standardize)

    @classmethod
    def from_statistics(
        cls,
        problem: LeastSquaresProblem,
        statistics: SufficientStatistics,
        standardize: bool = True,
        dtype: type = np.float64,
    ) -> Self:
        """Build the system without modifying `statistics`, so that other alphas can reuse them.

        `linalg.shift_gram` would center a float64 copy in a pass of its own, whereas this loop
        centers, scales and casts each block in cache, and allocates only H.
        """
        objective = Objective(problem, statistics.moments, standardize, statistics.cross_products)
        mean, scale, size = objective.mean, objective.scale, objective.n + 1
        sums = statistics.gram[:, -1].copy()  # every block reads it, and strided reads are slow
        H: Array = np.zeros((size, size), dtype)
        for rows in split_range(0, size, 1 + _BLOCK_ELEMENTS // size):
            columns = slice(rows.start, size)
            block = statistics.gram[rows, columns] - mean[rows, None] * sums[columns]
            block *= scale[columns]
            np.multiply(block, scale[rows, None], out=H[rows, columns], casting="same_kind")
        # A constant column gets a 1 on the diagonal, so that it does not make H singular.
        H.flat[:: size + 1] += objective.penalty + ~objective.nonconstant_mask
        return cls(objective, H, objective.to_theta_gradient(statistics.cross_products))

    def apply_hessian(self, v: Array) -> Array:
        """Return Hv."""
        return linalg.multiply_symmetric(self.H, v)

    def compute_gradient(self, theta: Array, target: int) -> tuple[Array, float]:
        """Return the same as `Objective.compute_gradient`, in n² operations."""
        H_theta = self.apply_hessian(theta)
        if target == NO_TARGET:
            return H_theta, float(H_theta @ theta)
        b = self.right_hand_sides[target]
        cost = theta @ (H_theta - 2 * b) + self.objective.target_norms[target] ** 2
        return H_theta - b, max(cost, 0.0)

    def compute_gradients(self, thetas: Array) -> Array:
        """Return Hθ - Zᵀt for all the targets."""
        return self.apply_hessian(thetas[0] if len(thetas) == 1 else thetas) - self.right_hand_sides
