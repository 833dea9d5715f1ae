"""Fallback from the fastest method to the most stable, until a solution passes verification."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from gdperf.errors import InputError
from gdperf.solvers.iterative_refinement import CandidateSolution, verify_candidate
from gdperf.solvers.solution import MethodHistory, Solution


class MethodNotApplicableError(LinAlgError):
    """A method cannot solve this problem. Callers treat LAPACK's `LinAlgError` in the same way."""


class MethodAttempt(NamedTuple):
    method: str
    compute_candidate: Callable[[], CandidateSolution]


def solve_with_fallback(attempts: Iterable[MethodAttempt]) -> Solution:
    """Return the first verified solution, or else the last finite one with `converged=False`."""
    attempted_methods: list[str] = []
    failures, unverified_solution = [], None
    for method, compute_candidate in attempts:
        history = MethodHistory(method, tuple(attempted_methods))
        attempted_methods.append(method)
        try:
            candidate = compute_candidate()
            models, passed = verify_candidate(candidate)
        except LinAlgError as error:
            failures.append(f"{method}: {error}")
            continue
        solution = Solution(models, history, passed, candidate.factor and candidate.factor.rank)
        if passed:
            return solution
        if np.isfinite(models).all():
            unverified_solution = solution
        else:
            failures.append(f"{method}: the solution overflowed")
    if unverified_solution is None:
        raise InputError(f"No method could fit X and y ({'; '.join(failures)}). Rescale them.")
    return unverified_solution
