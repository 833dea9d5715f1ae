"""The estimator that selects its method automatically."""

from typing import ClassVar, Self

from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if

from gdperf.estimators import parameter_validation as rules
from gdperf.estimators.base import LinearModel
from gdperf.estimators.state import set_public_module
from gdperf.fitting.streaming import StreamState, add_batch
from gdperf.solvers.iterative.sketch_and_precondition import solve_for_predictions
from gdperf.solvers.method_sequence import solve_least_squares
from gdperf.solvers.solution import LeastSquaresProblem, Solution, SolverGoal

_NO_STREAM_MESSAGE = (
    "partial_fit cannot update a model trained by fit, which stores no statistics of its rows. "
    "Create a new LeastSquares, and give the first batch to partial_fit too."
)


@set_public_module
class LeastSquares(LinearModel):
    """Least squares by the fastest method that is accurate for the data.

    If the solution is not unique, all gdperf estimators return the one of minimum norm in
    standardized columns, and `rank_` is below the number of terms.

    Parameters
    ----------
    fit_intercept : bool
        Whether to fit b.
    alpha : non-negative float
        The ridge penalty, scaled as in scikit-learn's `Ridge`. The intercept is not penalized.
    goal : {"coefficients", "predictions"}
        "coefficients" gives the exact solution. "predictions" stops as soon as the loss is measured
        to be within 1% of its minimum, which is several times as fast on large data. Its
        coefficients can then be far from the exact ones. `partial_fit` is exact for either goal.

    Attributes
    ----------
    coef_ : array of shape (terms,) or (k, terms)
        One for each numeric column, and one for each level of a categorical column.
    intercept_ : float or array of shape (k,)
    terms_ : array of str
        A name for each coefficient.
    rank_ : int or None
        The number of linearly independent terms, if the method determined it.
    solver_ : str
        The method that gave the solution, any that were tried before it, and the backend.
    n_iter_ : int or None
        The conjugate gradient steps that reached `goal="predictions"`, or None for an exact fit.
    n_features_in_ : int
    feature_names_in_ : array of str
        Set if X was a data frame whose column names are all strings.

    See Also
    --------
    LeastSquaresCV : Chooses alpha by cross-validation.
    summarize : Gives the standard errors of a fit.

    Examples
    --------
    >>> from gdperf import LeastSquares
    >>> model = LeastSquares().fit([[1, 0], [2, 1], [3, 5], [4, 2]], [3, 4, 2, 7])
    >>> model.coef_.round(6).tolist(), round(model.intercept_, 6), model.rank_
    ([2.0, -1.0], 1.0, 2)
    """

    _qr_stream: StreamState  # only while the model comes from `partial_fit`

    _rules: ClassVar = {"goal": rules.GOAL}

    def __init__(
        self, fit_intercept: bool = True, alpha: float = 0.0, *, goal: SolverGoal = "coefficients"
    ) -> None:
        self.fit_intercept = fit_intercept
        self.alpha = alpha
        self.goal = goal

    @available_if(lambda model: "_qr_stream" in vars(model) or "coef_" not in vars(model))
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add a batch of rows. The model is then the exact fit of all the batches so far.

        It stores about n² values, regardless of the row count. `alpha` and `fit_intercept` may
        change between batches, and apply to all the rows. A model trained by `fit` has no
        `partial_fit`, because `fit` stores no state to update.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`, with the columns of the first batch. A batch may introduce new levels.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If the batch is invalid. The model is then unchanged.

        Examples
        --------
        >>> from gdperf import LeastSquares
        >>> model = LeastSquares().partial_fit([[1], [2]], [1, 3]).partial_fit([[3], [4]], [2, 4])
        >>> model.coef_.round(6).tolist(), round(model.intercept_, 6)
        ([0.8], 0.5)
        """
        self._check_options()
        stream = vars(self).get("_qr_stream")
        options = bool(self.fit_intercept), float(self.alpha)
        self._qr_stream, fit = self._run_fit(
            lambda: add_batch(stream, X, y, sample_weight, self._check_columns, *options)
        )
        self._set_fitted_attributes(fit)
        self.n_iter_: int | None = None
        super()._finalize_fit(fit.solution)
        return self

    def __getattr__(self, name: str) -> object:
        """Explain why `partial_fit` is unavailable. Python calls this only for missing names."""
        if name == "partial_fit":
            raise AttributeError(_NO_STREAM_MESSAGE)
        return object.__getattribute__(self, name)

    def _solve_problem(self, problem: LeastSquaresProblem) -> Solution:
        if self.goal == "predictions":
            return solve_for_predictions(problem)
        return solve_least_squares(problem)

    def _finalize_fit(self, solution: Solution) -> None:
        self.__dict__.pop("_qr_stream", None)  # `fit` discards the earlier batches
        self.n_iter_ = solution.step_count
        super()._finalize_fit(solution)
