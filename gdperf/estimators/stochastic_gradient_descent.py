"""Mini-batch stochastic gradient descent, as an estimator."""

from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from gdperf.backends.protocol import Backend
from gdperf.backends.sgd.protocol import SGDBackendFactory
from gdperf.backends.sgd.selection import make_sgd_backend_factory
from gdperf.errors import InputError
from gdperf.estimators import parameter_validation as rules
from gdperf.estimators.base import BackendName
from gdperf.estimators.iterative import IterativeModel
from gdperf.estimators.state import set_public_module
from gdperf.fitting import fit as fitting
from gdperf.solvers.iterative.prediction_goal import DEFAULT_TOL
from gdperf.solvers.iterative.progress import EpochCallback
from gdperf.solvers.iterative.stochastic_descent import SGDOptions, continue_stream, solve_by_sgd
from gdperf.solvers.solution import LeastSquaresProblem, Solution

_VISIT_VALUES_PER_ROW = 10  # weights, squared norms and visit order, as measured with tracemalloc


@set_public_module
class StochasticGradientDescent(IterativeModel):
    """Least squares by mini-batch stochastic gradient descent with iterate averaging.

    It targets the exact solution's test error, which it reaches in a few passes over X, and not
    the precision of the coefficients. The rows may be raw, unscaled and sorted.

    Parameters
    ----------
    learning_rate : float or "auto", default="auto"
        A number is ε in w := w - ε (2/b) Xᵀ(Xw - y), for the b rows of a batch. "auto" takes a
        stable rate from the data, and splits the steps of outlying rows.
    max_epochs : int, default=1_000
        Reaching this limit emits a `ConvergenceWarning`, unless `tol` is 0.
    tol : float, default=0.002
        It stops when the loss is measured to be within this fraction of the minimum.
        0 runs exactly `max_epochs`.
    batch_size : int, default=4
        The number of rows per step. Multiples of 4 are fastest.
    average : bool, default=True
        Whether the solution is an average of the iterates, weighted toward later ones. If not, it
        is the last iterate, and the automatic rate decays as 1 / epoch.
    standardize : bool, default=True
        Whether to run on centered and scaled columns.
    random_state : int or RandomState, optional
        The seed for the order of the rows in each epoch.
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
    precondition : bool, default=True
        Whether `fit` finishes with preconditioned steps when plain ones stall. It has no effect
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
        Whether the remaining loss was measured to be under `tol`.
    solver_ : str
        The methods and the backend that ran, starting with the method that gave the solution.
    rank_ : None
        It does not report the rank.

    Examples
    --------
    >>> import numpy as np
    >>> from gdperf import StochasticGradientDescent
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal([1_000, 0], [50, 0.01], (5_000, 2))
    >>> y = X @ [0.1, 300] + rng.normal(size=5_000)
    >>> model = StochasticGradientDescent(random_state=0).fit(X, y)
    >>> round(model.score(X, y), 2), model.converged_
    (0.97, True)
    """

    _rules: ClassVar = {"batch_size": rules.POSITIVE_INTEGER, "average": rules.BOOLEAN}

    def __init__(
        self,
        learning_rate: float | Literal["auto"] = "auto",
        max_epochs: int = 1_000,
        tol: float = DEFAULT_TOL,
        batch_size: int = 4,
        average: bool = True,
        standardize: bool = True,
        random_state: int | np.random.RandomState | None = None,
        backend: BackendName = "auto",
        fit_intercept: bool = True,
        alpha: float = 0.0,
        warm_start: bool = False,
        callback: EpochCallback | None = None,
        precondition: bool = True,
    ) -> None:
        self.learning_rate = learning_rate
        self.max_epochs = max_epochs
        self.tol = tol
        self.batch_size = batch_size
        self.average = average
        self.standardize = standardize
        self.random_state = random_state
        self.backend = backend
        self.fit_intercept = fit_intercept
        self.alpha = alpha
        self.warm_start = warm_start
        self.callback = callback
        self.precondition = precondition

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Run one epoch over a new batch of rows, continuing from any earlier fit.

        Standardization and `alpha` are relative to all the rows so far. Later rows have more
        influence, so batches should be in random order. While there are few rows, the model is
        shrunk toward the mean according to its prediction error on new batches.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. Every batch needs the same columns, and its categories the same levels.

        Returns
        -------
        self
            With the loss on this batch appended to `loss_curve_`. The model is unchanged if the
            batch is rejected or if its `sample_weight` is all 0.

        Examples
        --------
        >>> import numpy as np
        >>> from gdperf import StochasticGradientDescent
        >>> model, rng = StochasticGradientDescent(random_state=0), np.random.default_rng(0)
        >>> for _ in range(10):
        ...     X = rng.normal(size=(500, 2))
        ...     model = model.partial_fit(X, X @ [2, -3] + rng.normal(size=500))
        >>> model.coef_.round()
        array([ 2., -3.])
        """
        self._check_options()
        self._run_fit(lambda: self._add_batch(X, y, sample_weight))
        return self

    def _add_batch(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None) -> None:
        stream, losses = getattr(self, "_sgd_stream", None), []
        origins = self._get_origins_option() if stream is None else self._translation.origins
        is_resumed = stream is not None
        data = fitting.open_data(
            X, y, sample_weight, self.backend, allow_zero_total_weight=is_resumed, origins=origins
        )
        factory = self._make_sgd_backend_factory(data.backend)
        if is_resumed:
            self._require_same_terms(data)
            if sample_weight is not None and not np.asarray(sample_weight, np.float64).any():
                return
            losses = self.loss_curve_.tolist()
        problem = fitting.build_problem(data, bool(self.fit_intercept), float(self.alpha))
        with fitting.translate_column_errors(data):
            options = self._build_options(earlier_epochs=len(losses))
            solution, self._sgd_stream = continue_stream(problem, factory, options, stream, losses)
        self._set_fitted_attributes(fitting.build_fit_result(data, solution))
        self._store_losses(solution)

    def _make_sgd_backend_factory(self, backend: Backend) -> SGDBackendFactory:
        factory = make_sgd_backend_factory(backend)
        m, _, target_count, _, entry_count, dense_count = backend.shape
        # A scaled copy of the targets and of the sparse entries, each with its int32 index.
        copied_per_row = target_count + 1.5 * (entry_count / m - dense_count)
        self._require_memory(backend.shape, _VISIT_VALUES_PER_ROW + copied_per_row)
        return factory

    def _build_options(self, earlier_epochs: int = 0) -> SGDOptions:
        seed = self._get_random_state().randint(2**31 - 1)
        return SGDOptions(
            learning_rate=None if self.learning_rate == "auto" else float(self.learning_rate),
            batch_size=int(self.batch_size),
            max_epochs=int(self.max_epochs),
            tol=float(self.tol),
            average=bool(self.average),
            standardize=bool(self.standardize),
            rng=np.random.default_rng([seed, earlier_epochs]),
            callback=self._get_callback(),
            precondition=self._may_precondition,
        )

    def _require_same_terms(self, data: fitting.FitInput) -> None:
        self._check_columns(data.schema)
        categorical = data.schema.levels or self._schema.levels
        if categorical and data.schema.get_term_names() != self._schema.get_term_names():
            raise InputError(
                "The categorical levels of X differ from those of the first batch. Declare all the "
                "levels in every batch, in the same order, as with pandas.CategoricalDtype(levels)."
            )
        self._require_same_shape(data.backend.shape)

    def _solve_problem(self, problem: LeastSquaresProblem) -> Solution:
        factory = self._make_sgd_backend_factory(problem.backend)
        start = self._get_warm_start_models(problem)
        solution, self._sgd_stream = solve_by_sgd(problem, factory, self._build_options(), start)
        return solution
