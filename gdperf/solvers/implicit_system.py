"""What the methods that never form the whole of H have in common."""

import math

import numpy as np

from gdperf.arrays import Array
from gdperf.memory import fits_in_memory
from gdperf.solvers.direct.rank_revealing_qr import Equation
from gdperf.solvers.objective import Objective

_PEAK_COPY_COUNT = 8  # of the weak directions, in `compute_candidate_from_split`


def build_implicit_equation(objective: Objective) -> Equation:
    """Return Hθ = Zᵀt, with the right-hand sides and each gradient from a pass over the data."""
    origin = np.zeros((objective.backend.shape.target_count, objective.n + 1))
    right_hand_sides = -objective.compute_gradients(origin)[0]
    return Equation(objective, right_hand_sides, lambda V: objective.compute_gradients(V)[0])


def compute_centering_offsets(objective: Objective) -> Array:
    """Return μ such that Z + cμᵀ is Z before centering, for the constant column c of unit norm."""
    size, (shift, column_scale) = objective.n + 1, objective.scaling
    means = shift[:size] * column_scale[:size] + objective.mean
    return math.sqrt(objective.weight) * means * objective.scale


def has_memory_for_directions(direction_count: int, column_count: int) -> bool:
    """Return whether `direction_count` weak directions can be resolved within the memory limit."""
    return fits_in_memory(_PEAK_COPY_COUNT * 8.0 * direction_count * column_count)
