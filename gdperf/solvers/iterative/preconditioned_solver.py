"""H⁻¹ by conjugate gradient, for a preconditioner M whose weakest directions are unreliable.

Quantization adds curvature, so M can hide a null or a much weaker direction of H. The gradient has
no component along such a direction, but a random right-hand side does: conjugate gradient solves
that one only after it has found them all.
"""

from collections.abc import Callable
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from gdperf import linalg
from gdperf.arrays import Array, compute_norm
from gdperf.solvers.factors import MAX_INVERSE_NORM, Solver
from gdperf.solvers.fallback import MethodNotApplicableError
from gdperf.solvers.iterative.conjugate_gradient import (
    CGIterate,
    iterate_conjugate_gradient,
    run_conjugate_gradient,
)
from gdperf.solvers.objective import Objective

CONTRACTION_FACTOR = 0.03  # the relative error of `solve_rows`

# A null vector v keeps rᵀM⁻¹r above (p·v)² / vᵀMv, for the probe p. Quantization gives it a
# curvature vᵀMv of about 1e-8, so it passes this threshold with a probability of about 1e-6.
_MAX_PROBE_RESIDUAL = 1e-4
# The probe's step limit keeps a failed attempt under about half the cost of the float64 XᵀX.
_MIN_PROBE_STEPS, _FEATURES_PER_PROBE_STEP = 12, 50
_STEPS_PER_PROBE_STEP = 3  # a solve gains about twice the probe's digits, plus a margin


class PreconditionedSolver(NamedTuple):
    objective: Objective
    precondition: Solver
    min_eigenvalue: float  # μ, of M⁻¹H, and at most 1
    sensitivity: Array  # an upper estimate of H⁻¹ times the probes
    max_steps: int

    @classmethod
    def from_probe(cls, objective: Objective, precondition: Solver, sensitivity: Array) -> Self:
        """Measure M⁻¹H, given M's `sensitivity`. Raises LinAlgError if H is nearly singular."""
        max_steps = _MIN_PROBE_STEPS + objective.n // _FEATURES_PER_PROBE_STEP
        H, probe, history = objective.apply_hessian, objective.probes[0], []
        for iterate in islice(iterate_conjugate_gradient(H, precondition, probe), max_steps):
            history.append(iterate)
            if not compute_norm(iterate.x) < MAX_INVERSE_NORM:
                break
            if iterate.rz <= _MAX_PROBE_RESIDUAL and len(history) > 1:
                min_eigenvalue = min(_estimate_min_eigenvalue(history), 1)
                solve_steps = _STEPS_PER_PROBE_STEP * max_steps
                sensitivity = sensitivity / min_eigenvalue
                return cls(objective, precondition, min_eigenvalue, sensitivity, solve_steps)
        message = f"CG did not solve a random system in {len(history)} steps, so H may be singular"
        raise MethodNotApplicableError(message)

    def solve_rows(self, rows: Array) -> Array:
        """Return H⁻¹ times each row, with a relative error of at most `CONTRACTION_FACTOR`."""
        if rows.ndim == 2:
            return np.array([self.solve_rows(row) for row in rows])
        inverse_norm = compute_norm(self.sensitivity)

        def is_converged(iterate: CGIterate) -> bool:
            # |z| can hide an error e along a weak direction, but eᵀHe ≤ rᵀz / μ cannot.
            error = np.sqrt(inverse_norm * np.abs(iterate.rz) / self.min_eigenvalue)
            return bool(error <= CONTRACTION_FACTOR * compute_norm(iterate.x))

        return self._solve_until(is_converged, rows)

    def compute_step(self, theta: Array, g: Array, tolerance: float) -> Array:
        """Return H⁻¹g, with an estimated error of `tolerance` relative to `theta` minus it."""
        compute_norms = self.objective.compute_norms

        def is_converged(iterate: CGIterate) -> bool:
            errors = compute_norms(iterate.z) / self.min_eigenvalue
            return bool((errors <= tolerance * compute_norms(theta - iterate.x)).all())

        return self._solve_until(is_converged, g)

    def _solve_until(self, is_converged: Callable[[CGIterate], bool], g: Array) -> Array:
        H = self.objective.apply_hessian
        last, converged = run_conjugate_gradient(
            H, self.precondition, is_converged, self.max_steps, g
        )
        if not converged:
            raise MethodNotApplicableError(f"CG did not converge in {self.max_steps} iterations")
        return last.x + last.z


def _estimate_min_eigenvalue(history: list[CGIterate]) -> float:
    """Return the smallest eigenvalue of the Lanczos matrix BᵀB, built from CG's coefficients."""
    step_sizes = np.array([iterate.step_size for iterate in history[1:]])
    rz = np.array([iterate.rz for iterate in history[:-1]])
    B = (np.eye(len(rz)) + np.diag(np.sqrt(rz[1:] / rz[:-1]), 1)) / np.sqrt(step_sizes)[:, None]
    return -linalg.compute_max_eigenvalue(-B.T @ B)
