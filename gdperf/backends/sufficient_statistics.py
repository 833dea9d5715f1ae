"""The sufficient statistics of a set of rows for the normal equation, independent of alpha."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from gdperf import linalg
from gdperf.arrays import Array, sum_arrays
from gdperf.backends.column_scaling import ColumnScaling


class ColumnMoments(NamedTuple):
    """The weighted sums of the values and of the squares of each scaled column (X, 1, Y)."""

    scaling: ColumnScaling
    sums: Array
    squares: Array

    @property
    def moments(self) -> Self:
        return self

    def compute_means(self, total_weight: float) -> Array:
        """Return the column means in the user's units."""
        return self.scaling.shift + self.sums / total_weight / self.scaling.scale


class SufficientStatistics(NamedTuple):
    """Products of the scaled columns. TᵀT is omitted: its size is quadratic in the target count."""

    scaling: ColumnScaling
    gram: Array  # AᵀA; only the upper triangle is valid
    cross_products: Array  # TᵀA
    target_squares: Array  # the diagonal of TᵀT

    @classmethod
    def from_products(cls, scaling: ColumnScaling, products: Array, target_count: int) -> Self:
        """Build from the upper triangle of [A T]ᵀ[A T], which is fastest for a few targets."""
        size = len(products) - target_count
        squares = products.diagonal()[size:].copy()
        return cls(scaling, products[:size, :size], products[:size, size:].T, squares)

    @property
    def moments(self) -> ColumnMoments:
        sums = np.concatenate((self.gram[:, -1], self.cross_products[:, -1]))
        squares = np.concatenate((self.gram.diagonal(), self.target_squares))
        return ColumnMoments(self.scaling, sums, squares)

    def to_scaling(self, scaling: ColumnScaling) -> SufficientStatistics:
        """Convert to `scaling`. Moving the shift away from the mean causes no cancellation."""
        size, total_weight = len(self.gram), self.gram[-1, -1]
        ratio, offset = self.scaling.get_transform_to(scaling)
        _, sums, squares = self.moments
        sums = sums * ratio
        gram = np.multiply(self.gram * ratio[:size], ratio[:size, None], order="C")
        linalg.shift_gram(gram, sums[:size], total_weight, offset[:size])
        midpoint_sums = sums + offset * (total_weight / 2)  # as in `shift_gram`
        cross = offset[size:, None] * midpoint_sums[:size]
        cross += midpoint_sums[size:, None] * offset[:size]
        cross += self.cross_products * ratio[:size] * ratio[size:, None]
        squares = squares * ratio * ratio + 2 * offset * midpoint_sums
        return SufficientStatistics(scaling, gram, cross, squares[size:])


def merge_sufficient_statistics(parts: Sequence[SufficientStatistics]) -> SufficientStatistics:
    """Return the statistics of all the rows of `parts`, which must have the same scaling."""
    scalings, *products = zip(*parts, strict=True)
    return SufficientStatistics(scalings[0], *map(sum_arrays, products))
