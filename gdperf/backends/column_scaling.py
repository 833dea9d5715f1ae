"""The affine column transformation that backends apply to the data."""

from typing import NamedTuple

import numpy as np

from gdperf.arrays import Array

_MAX_OFFSET = 4  # |mean| / spread at which shifting after a product cancels about one digit
_MAX_SCALE = 1e15  # so that squares in the original units stay within the range of float32


class ColumnScaling(NamedTuple):
    """The transformation of the columns (X, 1, Y) in every pass: (value - shift) scale √weight.

    Shifting before multiplying avoids cancellation when the mean is much larger than the spread.
    Scales are powers of two, so they are exact, and they bring any units into the float32 range.
    A is the first n + 1 of these columns, T is the last k, and t is one column of T.
    """

    shift: Array
    scale: Array

    def get_transform_to(self, other: ColumnScaling) -> tuple[Array, Array]:
        """Return (ratio, offset) such that a value v in this scaling is v ratio + offset there."""
        return other.scale / self.scale, (self.shift - other.shift) * other.scale

    def select_columns(self, columns: slice | Array) -> ColumnScaling:
        return ColumnScaling(self.shift[columns], self.scale[columns])

    def select_targets(self, n: int, targets: slice) -> ColumnScaling:
        """Return the scaling of A, for n features, and of `targets` only."""
        return ColumnScaling(*(np.append(row[: n + 1], row[n + 1 :][targets]) for row in self))


def can_scale_after_product(shift: Array, scale: Array) -> bool:
    """Return whether the raw columns can be multiplied first, and shifted and scaled afterward."""
    in_range = scale.min() > 1 / _MAX_SCALE and scale.max() < _MAX_SCALE
    return bool(in_range and np.abs(shift * scale).max() < _MAX_OFFSET)
