"""The compiled SGD passes. Each update depends on the previous, so a target uses one thread."""

import math
from functools import cached_property

import numpy as np

from gdperf.arrays import Array, split_range
from gdperf.backends.dense.columns import DenseData
from gdperf.backends.dense.strided_views import StridedViewProvider, to_read_only
from gdperf.backends.kernels.vectors import WIDE_LANES
from gdperf.backends.sgd.epoch_kernel import SGDKernelData, copy_rows, run_sgd_epoch
from gdperf.backends.sgd.numpy_backend import NumpySGDBackend
from gdperf.backends.sgd.protocol import EpochResult, EvaluationResult, StepParameters
from gdperf.backends.threads import map_in_threads

_TASK_ELEMENTS = 1 << 21  # per task, in a parallel pass that does not update θ


class NumbaSGDBackend(NumpySGDBackend):
    def run_epoch(
        self,
        row_indices: Array,
        weights: Array,
        parameters: StepParameters,
        initial_theta: Array,
        evaluated: Array,
    ) -> EpochResult:
        data, indices = self._kernel_data, self._kernel_indices
        squared_norms = np.zeros(len(weights))
        parameters = parameters._replace(shrink=self._to_kernel_layout(parameters.shrink))
        theta, evaluated = self._to_kernel_layout(initial_theta), self._to_kernel_layout(evaluated)
        theta_sum = np.zeros(theta.shape)

        def run_target_epoch(k: int) -> float:
            norms = squared_norms if k == 0 else np.empty(len(weights))
            state = theta[k], evaluated[k], theta_sum[k]
            return run_sgd_epoch(data, row_indices, weights, parameters, k, *state, norms)

        squared_errors = map_in_threads(run_target_epoch, range(len(theta)))
        evaluation = EvaluationResult(np.array(squared_errors), squared_norms)
        return EpochResult(theta[:, indices], theta_sum[:, indices] / len(row_indices), evaluation)

    def evaluate_model(self, weights: Array, evaluated: Array) -> EvaluationResult:
        """Run an epoch with a learning rate of zero, which can be parallelized over rows."""
        data, squared_norms = self._kernel_data, np.zeros(len(weights))
        evaluated = self._to_kernel_layout(evaluated)
        width = evaluated.shape[1]

        def compute_squared_errors(rows: slice) -> list[float]:
            row_indices = np.arange(rows.start, rows.stop)
            no_update = StepParameters(0.0, math.inf, 4, len(row_indices), np.ones(width))
            theta, theta_sum = np.zeros((2, width))
            return [
                run_sgd_epoch(
                    data, row_indices, weights, no_update, k, theta, model, theta_sum, squared_norms
                )
                for k, model in enumerate(evaluated)
            ]

        parts = map_in_threads(compute_squared_errors, self._split_rows(self.row_length))
        return EvaluationResult(np.sum(parts, axis=0), squared_norms)

    def _copy_scaled_rows(self, X: DenseData, out: Array) -> None:
        views = StridedViewProvider(X, self.targets, None)

        def copy_range(rows: slice) -> None:
            first = rows.start
            for view in views.iterate_views(rows):
                copy_rows(view, self.scale, self.offset, out[first:])
                first += view.stop - view.start

        map_in_threads(copy_range, self._split_rows(X.shape[1]))

    def _split_rows(self, row_length: int) -> list[slice]:
        return split_range(0, self.targets.shape[1], 1 + _TASK_ELEMENTS // row_length)

    @cached_property
    def _kernel_data(self) -> SGDKernelData:
        padding = np.zeros(-len(self.scale) % WIDE_LANES)
        return SGDKernelData(
            to_read_only(self.dense),
            np.append(self.scale, padding),
            np.append(-self.offset, padding),
            self.entries.data,
            self.entries.indices.astype(np.int32, copy=False),
            self.entries.indptr.astype(np.int64),
            self.sparse_offset,
            self.targets,
        )

    @cached_property
    def _kernel_indices(self) -> Array:
        """The index of each term's coefficient in the kernel's layout."""
        dense_count, sparse_count = len(self.dense_terms), len(self.sparse_terms)
        indices = np.empty(dense_count + sparse_count, np.intp)
        indices[self.dense_terms] = np.arange(dense_count)
        indices[self.sparse_terms] = len(self._kernel_data.scale) + np.arange(sparse_count)
        return indices

    def _to_kernel_layout(self, values: Array) -> Array:
        width = len(self._kernel_data.scale) + len(self.sparse_terms)
        padded = np.zeros((*values.shape[:-1], width))
        padded[..., self._kernel_indices] = values
        return padded
