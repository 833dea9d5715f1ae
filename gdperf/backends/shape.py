"""The properties of the data that method selection may depend on."""

from typing import Literal, NamedTuple

# In order: dense rows that compiled passes read without a copy; dense rows that must be copied one
# block at a time; compressed sparse rows; rows stored in other processes.
type Storage = Literal["in place", "blocks", "sparse", "remote"]

# Up to this size of X, NumPy fits within about a millisecond of the kernels, which take half a
# second to load and, once after installation, several to compile. The choice depends only on size,
# so that the same data always gives bitwise identical results.
MAX_TINY_ELEMENTS = 20_000


class ProblemShape(NamedTuple):
    m: int
    n: int
    target_count: int = 1
    storage: Storage = "in place"
    entry_count: int = 0  # stored entries, for sparse storage
    dense_column_count: int = 0  # each contributes m of those entries

    @property
    def is_wide(self) -> bool:
        return self.m <= self.n and self.storage in ("in place", "blocks")

    def describe_size(self) -> str:
        """Return the dimensions, for an error message."""
        return f"{self.n:,} features and {self.target_count:,} target(s)"
