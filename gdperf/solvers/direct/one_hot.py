"""The known null space of one-hot encoding: in each row, a category's columns sum to 1.

So XᵀX is singular along known directions. After deflating those it is usually positive definite,
and Cholesky factorization applies, at a fraction of the cost of rank-revealing QR.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from gdperf import linalg
from gdperf.arrays import Array, divide_where
from gdperf.backends.protocol import SparseProtocol
from gdperf.solvers.direct.cholesky import iterate_direct_attempts
from gdperf.solvers.fallback import MethodAttempt, solve_with_fallback
from gdperf.solvers.iterative_refinement import CandidateSolution
from gdperf.solvers.normal_system import NormalSystem
from gdperf.solvers.objective import Objective
from gdperf.solvers.projections import combine_rows, project_onto, project_out
from gdperf.solvers.solution import Solution


class OneHotNullSpace:
    """The changes of θ that add a constant to all of a category's levels, and alter no prediction.

    The intercept absorbs that constant, or another category does if there is no intercept.
    """

    def __init__(self, objective: Objective) -> None:
        backend, self._objective = objective.backend, objective
        groups = backend.get_one_hot_groups() if isinstance(backend, SparseProtocol) else []
        w_directions = np.zeros((len(groups), objective.n + 1))
        for shift, terms in zip(w_directions, groups, strict=True):
            shift[terms] = objective.nonconstant_mask[terms]
        w_directions = w_directions[w_directions.any(axis=1)]
        if not objective.problem.fit_intercept:
            w_directions = w_directions[1:] - w_directions[:1]
        self.basis = self._orthonormalize_rows(self._to_theta(w_directions))
        self._w_basis = self._orthonormalize_rows(w_directions)

    def minimize_norm(self, thetas: Array) -> Array:
        """Return the equivalent solution that minimizes |θ|, or |w| if alpha > 0."""
        if not (self._objective.problem.alpha and len(self.basis)):
            return project_out(self.basis, thetas)
        coordinates = project_onto(self._w_basis, thetas * self._objective.units)
        return thetas - self._to_theta(combine_rows(self._w_basis, coordinates))

    def _to_theta(self, changes: Array) -> Array:
        return divide_where(changes, self._objective.units, changes != 0)

    @staticmethod
    def _orthonormalize_rows(rows: Array) -> Array:
        """Orthonormalize `rows`, keeping zero columns exactly 0: their coefficients may be huge."""
        nonzero_columns = rows.any(axis=0)
        result = np.zeros(rows.shape)
        result[:, nonzero_columns] = linalg.orthonormalize_rows(rows[:, nonzero_columns])
        return result


def solve_system(system: NormalSystem) -> Solution:
    """Return the first verified solution of `iterate_gram_attempts`."""
    return solve_with_fallback(iterate_gram_attempts(system))


def iterate_gram_attempts(system: NormalSystem) -> Iterator[MethodAttempt]:
    """Yield the direct attempts, after deflating any one-hot null space of H in place.

    For orthonormal rows N in H's null space, (H + NᵀN)⁺ = H⁺ + NᵀN, so the solution is unchanged.
    """
    objective, H, _ = system
    may_be_singular = objective.backend.shape.storage == "sparse" and not objective.problem.alpha
    null_space = OneHotNullSpace(objective).basis if may_be_singular else H[:0]
    if len(null_space):
        linalg.add_gram(H, null_space)
    for method, compute in iterate_direct_attempts(system, "cholesky"):
        if len(null_space):
            compute = partial(compute_deflated_candidate, compute, null_space)
        yield MethodAttempt(method, compute)


def compute_deflated_candidate(
    compute_candidate: Callable[[], CandidateSolution], N: Array
) -> CandidateSolution:
    """Convert a candidate that ignores the null space N, such as one for H + NᵀN, to one for H."""
    candidate = compute_candidate()
    deflated = candidate.factor
    assert deflated is not None
    factor = deflated._replace(
        solve=lambda rows: project_out(N, deflated.solve(rows)),
        rank=None if deflated.rank is None else deflated.rank - len(N),
        null_space=N if deflated.null_space is None else np.vstack([N, deflated.null_space]),
    )
    return candidate._replace(thetas=project_out(N, candidate.thetas), factor=factor)
