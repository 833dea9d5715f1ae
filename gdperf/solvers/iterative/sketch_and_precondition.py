"""The third method: solve a sketch of the rows, and let that sketch precondition a few CG steps.

Like the normal equation it factors an n x n matrix, but forms it from a fraction of the rows. Like
descent it then iterates on all of them, but its step count does not depend on the condition number.
Sparse and wide data have no cheap sketch, and are preconditioned by the diagonal instead. A strong
ridge needs no sketch either: its penalties are the preconditioner.
"""

from dataclasses import replace

from gdperf.solvers.iterative.preconditioners import (
    select_preconditioner,
    select_ridge_preconditioner,
)
from gdperf.solvers.iterative.remaining_loss import iterate_preconditioned_steps, scale_tol_to_rows
from gdperf.solvers.method_sequence import solve_least_squares
from gdperf.solvers.solution import LeastSquaresProblem, MethodHistory, Solution

LOSS_TOL = 0.01  # of the minimum loss, which is 0.5% of the training RMSE


def solve_for_predictions(problem: LeastSquaresProblem) -> Solution:
    """Stop once the remaining loss is measured under `LOSS_TOL`, or solve exactly if cheaper."""
    preconditioner = select_ridge_preconditioner(problem) or select_preconditioner(problem)
    if preconditioner is None:
        return solve_least_squares(problem)

    objective, tol = preconditioner.objective, scale_tol_to_rows(LOSS_TOL, problem)
    bounds = iterate_preconditioned_steps(preconditioner, preconditioner.initial_thetas, tol)
    for step_count, bound in enumerate(bounds):
        if bound.is_within(tol):
            objective.require_in_range(objective.to_theta(bound.models), bound.models)
            return Solution(
                bound.models, MethodHistory(preconditioner.method), step_count=step_count
            )

    method = preconditioner.method
    del preconditioner, bounds  # frees the factor
    solution = solve_least_squares(problem)
    final_method, previous_methods = solution.method_history
    return replace(
        solution, method_history=MethodHistory(final_method, (method, *previous_methods))
    )
