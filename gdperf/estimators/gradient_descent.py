"""Full-batch gradient descent, as an estimator."""

from typing import ClassVar, Literal

import numpy as np

from gdperf.estimators import parameter_validation as rules
from gdperf.estimators.base import BackendName
from gdperf.estimators.iterative import IterativeModel
from gdperf.estimators.state import set_public_module
from gdperf.memory import require_gram_memory
from gdperf.solvers.iterative.gradient_descent import DescentOptions, solve_by_descent
from gdperf.solvers.iterative.prediction_goal import DEFAULT_TOL
from gdperf.solvers.iterative.progress import EpochCallback
from gdperf.solvers.method_selection import should_precompute_gram
from gdperf.solvers.solution import LeastSquaresProblem, Solution, SolverGoal

_DEFAULT_TOLS = {"coefficients": 1e-9, "predictions": DEFAULT_TOL}


@set_public_module
class GradientDescent(IterativeModel):
    """Least squares by full-batch gradient descent: w := w - learning_rate (2/m) Xᵀ(Xw - y).

    By default it uses momentum on standardized columns, with a rate derived from the Hessian.
    With a numeric rate, `momentum=False`, `standardize=False` and `tol=0` it is exactly that rule.

    Parameters
    ----------
    learning_rate : float or "auto", default="auto"
        A rate that is too large raises `DivergenceError`, which suggests a stable one.
    max_epochs : int, default=20_000
        Reaching this limit emits a `ConvergenceWarning`, unless `tol` is 0.
    tol : float or "auto", default="auto"
        The relative error of the coefficients at which to stop ("auto" is 1e-9), or the relative
        excess loss for `goal="predictions"` ("auto" is 0.002). 0 runs exactly `max_epochs`.
    momentum : bool, default=True
        Whether to use Nesterov momentum, restarted when it points in an ascent direction.
    standardize : bool, default=True
        Whether to run on centered and scaled columns.
    init : {"zeros", "random"}, default="zeros"
        "random" starts at a random point of X's row space.
    random_state : int or RandomState, optional
        The seed for `init="random"`.
    precompute : bool or "auto", default="auto"
        Whether to run the epochs on XᵀX. "auto" does if that is likely to be faster.
    backend : {"auto", "numpy", "numba"}, default="auto"
        The implementation of the passes over X. "auto" selects Numba, unless X is very small.
    fit_intercept : bool, default=True
        Whether to fit b.
    alpha : float, default=0.0
        The ridge penalty, scaled as in scikit-learn's `Ridge`. The intercept is not penalized.
    warm_start : bool, default=False
        Whether `fit` starts from the current `coef_` and `intercept_`.
    callback : callable, optional
        Called as `callback(epoch, coefficients, loss)` after each epoch, counted from 1.
        `coefficients` is `coef_` followed by `intercept_`. Returning True ends the fit.
    goal : {"coefficients", "predictions"}, default="coefficients"
        "predictions" stops once the remaining loss is measured to be under `tol`.
    precondition : bool, default=True
        Whether to finish with a preconditioned method when plain steps stall. It has no effect
        with a numeric `learning_rate` or with `standardize=False`, which take plain steps only.

    Attributes
    ----------
    coef_ : ndarray of shape (n,) or (k, n)
        w, in the units of X and y.
    intercept_ : float or ndarray of shape (k,)
        b.
    loss_curve_ : ndarray of shape (n_iter_,)
        The mean squared error after each epoch, including the penalty, summed over the targets.
    n_iter_ : int
        The number of epochs run. A preconditioned step counts as one.
    converged_ : bool
        Whether the measured error for `goal` is within `tol`.
    solver_ : str
        The methods and the backend that ran, starting with the method that gave the solution.
    rank_ : int or None
        The rank of X, if XᵀX was factored to measure the error.

    Examples
    --------
    >>> from gdperf import GradientDescent
    >>> X, y = [[5], [6], [7], [8]], [130, 160, 210, 270]
    >>> model = GradientDescent().fit(X, y)
    >>> model.coef_.round(3), round(model.intercept_, 3), model.converged_
    (array([47.]), -113.0, True)

    The textbook rule on the unscaled column is still far from that solution after 10,000 epochs:

    >>> plain = GradientDescent(0.001, 10_000, tol=0, momentum=False, standardize=False)
    >>> plain.fit(X, y).coef_.round()
    array([37.])
    """

    _rules: ClassVar = {
        "goal": rules.GOAL,
        "tol": rules.allow_auto(rules.NON_NEGATIVE),
        "momentum": rules.BOOLEAN,
        "init": rules.make_choice_rule("zeros", "random"),
        "precompute": rules.make_choice_rule("auto", True, False),
    }

    def __init__(
        self,
        learning_rate: float | Literal["auto"] = "auto",
        max_epochs: int = 20_000,
        tol: float | Literal["auto"] = "auto",
        momentum: bool = True,
        standardize: bool = True,
        init: Literal["zeros", "random"] = "zeros",
        random_state: int | np.random.RandomState | None = None,
        precompute: bool | Literal["auto"] = "auto",
        backend: BackendName = "auto",
        fit_intercept: bool = True,
        alpha: float = 0.0,
        warm_start: bool = False,
        callback: EpochCallback | None = None,
        goal: SolverGoal = "coefficients",
        precondition: bool = True,
    ) -> None:
        self.learning_rate = learning_rate
        self.max_epochs = max_epochs
        self.tol = tol
        self.momentum = momentum
        self.standardize = standardize
        self.init = init
        self.random_state = random_state
        self.precompute = precompute
        self.backend = backend
        self.fit_intercept = fit_intercept
        self.alpha = alpha
        self.warm_start = warm_start
        self.callback = callback
        self.goal = goal
        self.precondition = precondition

    def _solve_problem(self, problem: LeastSquaresProblem) -> Solution:
        shape = problem.backend.shape
        precompute = should_precompute_gram(shape) if self.precompute == "auto" else self.precompute
        if precompute:
            require_gram_memory(shape.n, alternative="GradientDescent(precompute=False)")
        self._require_memory(shape)
        options = DescentOptions(
            learning_rate=None if self.learning_rate == "auto" else float(self.learning_rate),
            max_epochs=int(self.max_epochs),
            tol=self._get_tol(),
            momentum=bool(self.momentum),
            standardize=bool(self.standardize),
            precompute=bool(precompute),
            random_start=self._get_random_state() if self.init == "random" else None,
            warm_start=self._get_warm_start_models(problem),
            callback=self._get_callback(),
            goal=self.goal,
            precondition=self._may_precondition,
        )
        return solve_by_descent(problem, options)

    def _get_tol(self) -> float:
        return _DEFAULT_TOLS[self.goal] if self.tol == "auto" else float(self.tol)
