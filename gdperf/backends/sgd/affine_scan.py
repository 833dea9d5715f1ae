"""The SGD steps on a few dense columns, as a prefix scan with no Python loop over the batches.

A batch Z, with targets t and step sizes s, maps the row θ to θ (I - Zᵀ diag(s) Z) + t diag(s) Z.
That map is affine and does not depend on θ, so all the batches' maps can be built and composed at
once. It takes more arithmetic than the steps themselves, and gives the same iterates.
"""

import math

import numpy as np

from gdperf.arrays import Array
from gdperf.backends.sgd.protocol import StepParameters

_MIN_BATCH_COUNT = 8  # the scan's fixed cost is that of about this many steps in Python
_MAX_PRODUCTS_PER_BATCH = 30_000  # which take about as long as one step in Python
_MAX_MAP_ELEMENTS = 1 << 20  # of all the batches' maps together, to bound the memory


def is_scan_faster(row_count: int, theta: Array, batch_size: int) -> bool:
    """Return whether `scan_steps` is faster than a loop over the batches of `row_count` rows."""
    (target_count, width), batch_count = theta.shape, math.ceil(row_count / batch_size)
    map_elements = (width + target_count) * width
    return (
        batch_count >= _MIN_BATCH_COUNT
        and map_elements * (batch_size + 2 * width) <= _MAX_PRODUCTS_PER_BATCH
        and map_elements * batch_count <= _MAX_MAP_ELEMENTS
    )


def scan_steps(
    theta: Array, Z: Array, targets: Array, step_sizes: Array, parameters: StepParameters
) -> tuple[Array, Array]:
    """Return θ after all the rows of Z, and the sum over the rows of θ at the end of its period."""
    (row_count, width), batch_size = Z.shape, parameters.batch_size
    batch_count = math.ceil(row_count / batch_size)

    def split_into_batches(rows: Array) -> Array:
        padded = np.zeros((batch_count * batch_size, rows.shape[1]))  # zero rows take no step
        padded[:row_count] = rows
        return padded.reshape(batch_count, batch_size, -1)

    scaled_rows = split_into_batches(Z * step_sizes[:, None])
    matrices = np.eye(width) - split_into_batches(Z).mT @ scaled_rows
    offsets = split_into_batches(targets.T).mT @ scaled_rows

    period_starts = np.arange(0, row_count, parameters.period)
    period_stops = np.minimum(period_starts + parameters.period, row_count)
    last_batches = (period_stops - 1) // batch_size
    if (parameters.shrink != 1).any():
        matrices[last_batches] *= parameters.shrink
        offsets[last_batches] *= parameters.shrink
    iterates = _solve_recurrence(theta, matrices, offsets)
    period_lengths = period_stops - period_starts
    return iterates[-1], np.einsum("p,pki->ki", period_lengths, iterates[last_batches + 1])


def _solve_recurrence(start: Array, matrices: Array, offsets: Array) -> Array:
    """Return all of x[0] = start and x[i + 1] = x[i] matrices[i] + offsets[i].

    Composing the maps in pairs leaves a recurrence of half the length, for the even iterates.
    """
    iterates = np.empty((len(matrices) + 1, *start.shape))
    if len(matrices) == 1:
        iterates[0] = start
    else:
        first, second = slice(0, -1, 2), slice(1, None, 2)
        pair_matrices = matrices[first] @ matrices[second]
        pair_offsets = offsets[first] @ matrices[second] + offsets[second]
        iterates[::2] = _solve_recurrence(start, pair_matrices, pair_offsets)
    iterates[1::2] = iterates[:-1:2] @ matrices[::2] + offsets[::2]
    return iterates
