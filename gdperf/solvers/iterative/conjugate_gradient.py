"""Conjugate gradient."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from gdperf.arrays import Array, dot
from gdperf.solvers.factors import Solver


class CGIterate(NamedTuple):
    """An iterate, with the coefficients of the recurrence, which bound H and the error."""

    x: Array
    z: Array  # M⁻¹r, for the residual r and the preconditioner M; x + z is the solution if M = H
    step_size: Array | float  # of the step to this iterate; 0 at the start
    rz: Array | float  # rᵀM⁻¹r
    curvature: Array | float  # pᵀHp / pᵀp, for the direction p of that step


def run_conjugate_gradient(
    H: Solver,
    precondition: Solver,
    should_stop: Callable[[CGIterate], bool],
    max_iterations: int,
    b: Array,
) -> tuple[CGIterate, bool]:
    """Return the last iterate for Hx = b, and whether `should_stop` accepted it."""
    for iterate in islice(iterate_conjugate_gradient(H, precondition, b), max_iterations):
        if should_stop(iterate):
            return iterate, True
    return iterate, False


def iterate_conjugate_gradient(H: Solver, precondition: Solver, b: Array) -> Iterator[CGIterate]:
    """Yield iterates for Hx = b, from x = 0, with one product by H per iteration.

    If b has several rows, each is an independent system, and they share the products.
    """
    x, r = np.zeros(b.shape), b
    p = z = precondition(r)
    rz = _dot_rows(r, z)
    alpha: Array | float = 0.0
    curvature: Array | float = np.inf
    while True:
        yield CGIterate(x, z, alpha, rz, curvature)
        Hp = H(p)
        pHp = _dot_rows(p, Hp)
        if not np.any(pHp > 0):
            return
        alpha, curvature = rz / pHp, pHp / _dot_rows(p, p)
        x, r = x + alpha * p, r - alpha * Hp
        z = precondition(r)
        previous_rz, rz = rz, _dot_rows(r, z)
        p = z + rz / previous_rz * p


def _dot_rows(a: Array, b: Array) -> Array:
    """Return a·b for two vectors, or a column with the dot product of each pair of rows."""
    return dot(a, b) if a.ndim == 1 else np.einsum("kn,kn->k", a, b)[:, None]
