"""Passes over partitioned row blocks. Only sums of size n and n x n are transferred."""

from abc import abstractmethod
from collections.abc import Callable
from operator import methodcaller

from gdperf.arrays import Array, sum_arrays
from gdperf.backends import protocol
from gdperf.backends.column_scaling import ColumnScaling
from gdperf.backends.protocol import Backend, ColumnStatistics, InMemoryBackend, Merge, RowSelection
from gdperf.backends.row_subsets import reduce_subsets
from gdperf.backends.shape import ProblemShape
from gdperf.backends.sufficient_statistics import SufficientStatistics, merge_sufficient_statistics
from gdperf.errors import InputError


class PartitionedBackend(Backend):
    """Runs each pass on every block, as its own backend, and merges the results."""

    def __init__(self, name: str, precision: Array | float, n: int, target_count: int) -> None:
        self.name, self.precision, self._n, self._target_count = name, precision, n, target_count

    @abstractmethod
    def _get_known_row_count(self) -> int:
        """Return the row count, or 0 while it is unknown."""

    def _sample_column_statistics(self) -> ColumnStatistics | None:
        """Return an estimate from the first block, or None if all blocks must be read."""
        return None

    @property
    def shape(self) -> ProblemShape:
        return ProblemShape(self._get_known_row_count(), self._n, self._target_count, "remote")

    def select_rows(self, rows: RowSelection) -> Backend:
        return SubsetBackend(self, rows)

    def reduce_with_offsets[Result](
        self, work: Callable[[int, InMemoryBackend], Result], merge: Merge[Result]
    ) -> Result | None:
        raise NotImplementedError(f"{type(self).__name__} does not track its blocks' row offsets.")

    def compute_column_statistics(self, use_sample: bool) -> ColumnStatistics:
        if use_sample and (statistics := self._sample_column_statistics()):
            return statistics._replace(covers_all_rows=False)
        return self._run_pass(protocol.merge_column_statistics, "compute_column_statistics", False)

    def compute_moments(self, scaling: ColumnScaling) -> Array:
        return self._run_pass(sum_arrays, "compute_moments", scaling)

    def compute_sufficient_statistics(self, scaling: ColumnScaling) -> SufficientStatistics:
        return self._run_pass(merge_sufficient_statistics, "compute_sufficient_statistics", scaling)

    def compute_gradients(self, scaling: ColumnScaling, V: Array) -> Array:
        return self._run_pass(sum_arrays, "compute_gradients", scaling, V)

    def compute_gradient(self, scaling: ColumnScaling, v: Array, target: int) -> Array:
        return self._run_pass(sum_arrays, "compute_gradient", scaling, v, target)

    def compute_compensated_gradient(
        self, scaling: ColumnScaling, model: Array, target: int
    ) -> Array:
        merge = protocol.merge_compensated_gradients
        return self._run_pass(merge, "compute_compensated_gradient", scaling, model, target)

    def compute_r_factor(self, scaling: ColumnScaling, basis: Array) -> Array:
        return self._run_pass(protocol.merge_r_factors, "compute_r_factor", scaling, basis)

    def apply_hessian(self, scaling: ColumnScaling, basis: Array) -> Array:
        return self._run_pass(sum_arrays, "apply_hessian", scaling, basis)

    def _run_pass[Result](self, merge: Merge[Result], method: str, *arguments: object) -> Result:
        result = self.reduce_blocks(methodcaller(method, *arguments), merge)
        if result is None:
            raise InputError("There is nothing to fit: X has no rows.")
        return result


class SubsetBackend(PartitionedBackend):
    """A lazy subset. Rows are read or copied only during a pass, one batch at a time."""

    def __init__(self, parent: Backend, rows: RowSelection) -> None:
        super().__init__(parent.name, parent.precision, parent.shape.n, parent.shape.target_count)
        self._parent, self._rows = parent, rows

    def _get_known_row_count(self) -> int:
        if isinstance(self._rows, list):
            return sum(span.stop - span.start for span in self._rows)
        return len(self._rows)

    def reduce_blocks[Result](
        self, work: Callable[[InMemoryBackend], Result], merge: Merge[Result]
    ) -> Result | None:
        return reduce_subsets(self._parent, [self._rows], work, merge)[0]


class ConcatenatedBackend(PartitionedBackend):
    """The rows of `first` and then those of `second`, whose name and precision it takes."""

    def __init__(self, first: InMemoryBackend, second: Backend) -> None:
        super().__init__(second.name, second.precision, second.shape.n, second.shape.target_count)
        self._first, self._second = first, second

    def _get_known_row_count(self) -> int:
        return self._first.shape.m + self._second.shape.m

    def _sample_column_statistics(self) -> ColumnStatistics:
        return self._first.compute_column_statistics(use_sample=True)

    def reduce_blocks[Result](
        self, work: Callable[[InMemoryBackend], Result], merge: Merge[Result]
    ) -> Result:
        first, second = work(self._first), self._second.reduce_blocks(work, merge)
        if second is None:
            raise InputError("There is nothing to fit: X has no rows.")
        return merge([first, second])
