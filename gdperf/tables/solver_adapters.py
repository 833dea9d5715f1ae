import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gdperf.arrays import Array
from gdperf.errors import InputError
from gdperf.fitting import fit as fitting
from gdperf.fitting.cross_validation import cross_validate
from gdperf.fitting.fit import FitInput, FitResult, open_data, translate_column_errors
from gdperf.fitting.folds import make_interleaved_folds
from gdperf.fitting.inference import Inference, compute_inference
from gdperf.fitting.level_effects import add_reserved_levels
from gdperf.fitting.translation import expand_origins
from gdperf.inputs import in_memory_input as local
from gdperf.inputs.in_memory_input import is_dask_collection, read_features
from gdperf.inputs.level_weights import LevelWeights, count_level_weights
from gdperf.inputs.prediction import predict
from gdperf.inputs.schema import Schema
from gdperf.memory import require_gram_memory
from gdperf.solvers.covariance import compute_covariance
from gdperf.solvers.cross_validation import DataSubset, compute_model_errors, solve_subset
from gdperf.solvers.normal_system import NormalSystem
from gdperf.solvers.solution import LeastSquaresProblem
from gdperf.tables.encoding import to_one_hot
lazy from gdperf.estimators.base import LinearModel

FOLD_COUNT = 5
# Copying a large table's folds row by row takes longer than its fit, so folds use row blocks.
_MIN_BLOCKED_CELLS, _MIN_BLOCKED_ROWS = 2_000_000, 10_000
_BLOCKS_PER_FOLD = 8  # enough that each fold spans the whole range of a sorted table
_UNCONVERGED = "the fit did not converge: nearly collinear columns; --exclude some or set --alpha"


@dataclass(frozen=True)
class TableFit:
    coefficients: Array  # one for each term
    intercept: float
    predict: Callable[[Any], Any]
    method: str | None
    rank: int | None
    alpha: float
    warnings: list[str] = field(default_factory=list)
    # Only the default solver sets the remaining fields.
    row_count: int | None = None
    rmse: float | None = None  # on the training rows
    cv_rmse: float | None = None
    determined: Array | None = None  # for each term and then the intercept; None if unknown
    inference: Inference | None = None


type Solver = Callable[[ArrayLike, ArrayLike], TableFit]


def fit_default(
    X: ArrayLike, y: ArrayLike, alpha: float | None, errors: bool = False, robust: bool = False
) -> TableFit:
    """Match `LeastSquaresCV` without importing scikit-learn. With alpha=None, select it by CV."""
    # For one file, loading the compiled kernels would take longer than the whole fit.
    data = open_data(X, y, kind="auto" if is_dask_collection(X) else "numpy", origins="auto")
    fit, all_rows, alpha, cv_rmse = _run_cv(data, alpha)
    solution, (m, n) = fit.solution, data.backend.shape[:2]
    determined = inference = None
    with translate_column_errors(data):
        rmse = compute_model_errors(solution.models[None], all_rows).compute_rmse(target_count=1)[0]
        is_dependent = not alpha and solution.rank is not None and solution.rank < n
        if errors or (is_dependent and all_rows.statistics is not None):
            origins, _ = expand_origins(data.origins, data.schema, target_count=1)
            covariance = compute_covariance(_build_system(all_rows), origins)
            determined = covariance.identifiable_mask
            if errors:
                inference = compute_inference(
                    covariance, solution.models, robust, intercepts=fit.intercept
                )
    notes = [] if solution.converged else [_UNCONVERGED]
    model = fit.coef, float(fit.intercept), fit.predict, fit.solver, solution.rank, alpha
    return TableFit(*model, notes, m, float(rmse), cv_rmse, determined, inference)


def _run_cv(
    data: FitInput, alpha: float | None
) -> tuple[FitResult, DataSubset, float, float | None]:
    """Return the fit, the unsplit data, alpha and the cross-validated RMSE."""
    m, n = data.backend.count_rows(), data.backend.shape.n
    if m < 2:
        if alpha is None:
            raise InputError("--alpha auto needs at least two rows, so that one can be held out")
        all_rows = DataSubset(data.backend, None)
        with translate_column_errors(data):
            fit = fitting.build_fit_result(data, solve_subset(all_rows, True, alpha))
        return fit, all_rows, alpha, None
    # A table may be sorted by a category, and then row blocks would hold out whole levels.
    blocked = m * n > _MIN_BLOCKED_CELLS and m > _MIN_BLOCKED_ROWS and not data.schema.levels
    folds = make_interleaved_folds(m, min(FOLD_COUNT, m), _BLOCKS_PER_FOLD if blocked else None)
    cv = cross_validate(data, folds, None if alpha is None else np.array([alpha]))
    return cv.fit, cv.all_rows, float(cv.alphas[cv.best_index]), float(cv.rmse[cv.best_index])


def _build_system(all_rows: DataSubset) -> NormalSystem:
    problem = LeastSquaresProblem(all_rows.backend)
    if all_rows.statistics is not None:
        return NormalSystem.from_statistics(problem, all_rows.statistics)
    require_gram_memory(all_rows.backend.shape.n, alternative="the fit without --errors")
    return NormalSystem.from_data(problem)


def fit_estimator(X: Any, y: ArrayLike, estimator: Any, alpha: float) -> TableFit:
    """Fit any estimator. Those from other libraries get one-hot encoded categories."""
    schema = Schema(0, None)
    level_weights: LevelWeights = {}
    has_lazy_numbers = is_dask_collection(X) and "category" not in map(str, X.dtypes)
    if not isinstance(estimator, LinearModel) and not has_lazy_numbers:
        X, y = local.compute_dask_collections(X, y)
        matrix, schema = read_features(X)
        X, level_weights = to_one_hot(X), count_level_weights(matrix, schema, None)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default", UserWarning)
        estimator.fit(X, y)
    coefficients, intercept = np.ravel(estimator.coef_), float(np.ravel(estimator.intercept_)[0])
    if not np.isfinite([*coefficients, intercept]).all():
        raise InputError("the solver returned non-finite coefficients; try another --solver")
    coef, levels = add_reserved_levels(coefficients, schema, level_weights)
    apply_model = partial(predict, coef=coef, intercept=intercept, levels=levels, origins={})
    predict_rows = estimator.predict if isinstance(estimator, LinearModel) else apply_model
    method, rank = getattr(estimator, "solver_", None), getattr(estimator, "rank_", None)
    rank = None if rank is None else int(rank)
    notes = [str(w.message) for w in caught if issubclass(w.category, UserWarning | RuntimeWarning)]
    return TableFit(coefficients, intercept, predict_rows, method, rank, alpha, notes)
