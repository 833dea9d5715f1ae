"""Fits that start with a given method, whatever the shape of the data would select."""

import warnings
from functools import partial

from sklearn.exceptions import ConvergenceWarning

from gdperf import LeastSquares
from gdperf.fitting import fit as fitting
from gdperf.solvers.direct.schur_complement import compute_schur_candidate
from gdperf.solvers.fallback import MethodAttempt, solve_with_fallback
from gdperf.solvers.iterative.matrix_free import compute_matrix_free_candidate
from gdperf.solvers.method_sequence import solve_least_squares


class ForcedLeastSquares(LeastSquares):
    """`LeastSquares`, starting with the `SolverMethod` in `method`."""

    def __init__(self, method=None, fit_intercept=True, alpha=0.0):
        super().__init__(fit_intercept, alpha)
        self.method = method

    def _solve_problem(self, problem):
        return solve_least_squares(problem, self.method)


def solve_matrix_free(problem, max_passes=5000, defer_elimination=False):
    """Solve by the matrix-free method, with no fallback."""
    compute = partial(compute_matrix_free_candidate, problem, max_passes, defer_elimination)
    return solve_with_fallback([MethodAttempt("matrix-free", compute)])


def solve_by_schur_complement(problem):
    """Eliminate the longest range of disjoint columns, however short, with no fallback."""
    backend = problem.backend
    compute = partial(compute_schur_candidate, problem, backend, backend.find_disjoint_terms(1))
    return solve_with_fallback([MethodAttempt("schur complement", compute)])


class SchurLeastSquares(LeastSquares):
    """`LeastSquares` by `solve_by_schur_complement`, unless X is wide and was made dense."""

    def _solve_problem(self, problem):
        if problem.backend.shape.storage != "sparse":
            return super()._solve_problem(problem)
        return solve_by_schur_complement(problem)


def fit_with_method(method, estimator, X, problem, as_if_large):
    """Fit, and report any warning. `as_if_large` disables the full refinement of small problems.

    Either that or a `method` also selects the Numba backend, as a large X would.
    """
    model = (ForcedLeastSquares(method) if method else estimator).set_params(**problem.options)
    backend = model._get_backend_option()
    default_backend = "numba" if method or as_if_large else "auto"

    def solve_problem(task):
        return model._solve_problem(task._replace(allow_full_refinement=not as_if_large))

    with warnings.catch_warnings(record=True, action="always") as caught:
        result = fitting.fit_model(
            X,
            problem.Y,
            problem.weights,
            solve=solve_problem,
            backend=backend if backend in ("numpy", "numba") else default_backend,
            detect_sparsity=backend is None,
            origins=model._get_origins_option(),
            **problem.options,
        )
        model._set_fitted_attributes(result)
        model._finalize_fit(result.solution)
    assert all(warning.category is ConvergenceWarning for warning in caught)
    return model, bool(caught)
