"""The normal equation, as an estimator."""

from typing import ClassVar, Literal

from gdperf.estimators import parameter_validation as rules
from gdperf.estimators.base import BackendName, LinearModel
from gdperf.estimators.state import set_public_module
from gdperf.solvers.method_sequence import solve_normal_equation
from gdperf.solvers.solution import LeastSquaresProblem, Solution


@set_public_module
class NormalEquation(LinearModel):
    """Least squares by the normal equation, w = (XᵀX)⁻¹Xᵀy.

    Use it to study the formula; `LeastSquares` gives the same solution faster. The solution is
    verified against the data, and refined if the formula loses accuracy. If the formula cannot be
    accurate, it falls back to rank-revealing QR, which `solver_` reports. With more features than
    rows the formula is applied to the smaller matrix XXᵀ.

    Parameters
    ----------
    method : {"solve", "inverse"}, default="solve"
        Solve by LAPACK's Cholesky routines, or form the inverse and multiply by it.
    backend : {"auto", "numpy", "numba"}, default="auto"
        The implementation of the passes over X. An explicit choice is never overridden.
    fit_intercept : bool, default=True
        Whether to fit a constant term b.
    alpha : float, default=0.0
        The ridge penalty, scaled as in scikit-learn's `Ridge`. The intercept is not penalized.

    Attributes
    ----------
    coef_ : ndarray of shape (n_terms,) or (n_targets, n_terms)
        The coefficients, in the units of X and y.
    intercept_ : float or ndarray of shape (n_targets,)
        The constant term.
    terms_ : ndarray of str
        The name of each coefficient. A category has one for each level, such as ``town=Ames``.
    rank_ : int
        The rank of X, centered if there is an intercept. It is full if `alpha` is positive.
    solver_ : str
        The method that gave the solution, any that were tried before it, and the backend.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of str
        Their names, if X had any.

    Examples
    --------
    >>> from gdperf import NormalEquation
    >>> model = NormalEquation("inverse").fit([[1], [2], [4]], [3, 5, 9])
    >>> model.coef_.round(9), round(model.intercept_, 9)
    (array([2.]), 1.0)
    >>> model.solver_
    'inverse (numpy)'
    """

    _rules: ClassVar = {
        "method": rules.make_choice_rule("solve", "inverse"),
        "backend": rules.BACKEND,
    }

    def __init__(
        self,
        method: Literal["solve", "inverse"] = "solve",
        backend: BackendName = "auto",
        fit_intercept: bool = True,
        alpha: float = 0.0,
    ) -> None:
        self.method = method
        self.backend = backend
        self.fit_intercept = fit_intercept
        self.alpha = alpha

    def _get_backend_option(self) -> BackendName:
        return self.backend

    def _solve_problem(self, problem: LeastSquaresProblem) -> Solution:
        return solve_normal_equation(problem, self.method)
