"""A container-independent description of the columns of X."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gdperf.arrays import EPSILON, Array

type Levels = Mapping[int, Sequence[Hashable]]  # by the index of each categorical column

_PRECISION_BY_BYTES = {2: float(np.finfo(np.float16).eps), 4: float(np.finfo(np.float32).eps)}


class Schema(NamedTuple):
    """A numeric column is one term of the model, and a categorical column is one term per level.

    Terms are ordered by column, and within a categorical column by level.
    """

    column_count: int
    names: Sequence[Hashable] | None = None
    precision: Array | float = EPSILON  # a scalar for all columns, or one value per column
    levels: Levels | None = None

    def get_term_names(self) -> list[str]:
        """Return a name for each coefficient, such as `area`, `town=Ames` or `x3`."""
        terms = []
        for column in range(self.column_count):
            name = f"x{column}" if self.names is None else str(self.names[column])
            if self.levels and column in self.levels:
                terms += [f"{name}={level}" for level in self.levels[column]]
            else:
                terms.append(name)
        return terms

    def count_terms_per_column(self) -> Array:
        counts = np.ones(self.column_count, np.intp)
        for column, levels in (self.levels or {}).items():
            counts[column] = len(levels)
        return counts

    def iterate_categories(self) -> Iterator[tuple[int, slice]]:
        """Yield the index of each categorical column, in ascending order, and its terms."""
        bounds = [0, *self.count_terms_per_column().cumsum().tolist()]
        for column in sorted(self.levels or ()):
            yield column, slice(bounds[column], bounds[column + 1])

    def get_term_precision(self) -> Array | float:
        if self.levels and isinstance(self.precision, np.ndarray):
            return np.repeat(self.precision, self.count_terms_per_column())
        return self.precision

    def describe_term_column(self, term: int) -> str:
        column = int(self.count_terms_per_column().cumsum().searchsorted(term, side="right"))
        return describe_column(column if self.names is None else self.names[column])


def describe_column(column: Hashable) -> str:
    """Return the subject of an error message about one column."""
    return f"X, in column {column!r},"


def get_precision(dtype: object) -> float:
    """Return a NumPy or pandas dtype's machine epsilon. Integers and booleans get float64's."""
    storage_dtype = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
    if isinstance(storage_dtype, np.dtype) and storage_dtype.kind == "f":
        return _PRECISION_BY_BYTES.get(storage_dtype.itemsize, EPSILON)
    return EPSILON
