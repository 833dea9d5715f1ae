"""The registry of everything that is timed. To add a solver, add its `SolverSpec` here.

The colors are from the palettes of Okabe and Ito, and of Paul Tol. Each solver also has a marker,
so that color is never the only distinction.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Literal

from gdperf.errors import InputError
from gdperf.study.goals import COEFFICIENTS, PLAIN_LOSS_TOL, Goal
from gdperf.study.solver_specs import baselines, snippets, textbook
from gdperf.study.solver_specs.snippets import EstimatorSnippet, FunctionSnippet, SnippetSettings

# Selects the formula that counts a solver's operations: see cost_model/operation_counts.py.
type CostKind = Literal[
    "automatic", "sketch", "gram", "descent", "momentum", "stochastic", "svd", "krylov"
]


@dataclass(frozen=True)
class SolverSpec:
    name: str  # in saved runs and on the command line
    display_name: str  # in charts
    description: str  # "" omits it from the report's key to the solvers
    color: str = "#666666"
    marker: str = "x"
    code: snippets.Snippet | None = None  # None: it is in bench/
    cost_kind: CostKind | None = None  # None excludes it from the cost model
    method_keyword: str = ""  # the substring of `solver_` that shows it used its own method
    predictions_only: bool = False  # it targets held-out RMSE, not coefficient accuracy
    supports_sparse: bool = True
    companion: str = ""  # the solver whose cases record it, which `--only` also selects

    @property
    def supports_ridge(self) -> bool:
        return self.code is not None and self.code.supports_ridge

    @property
    def is_gdperf(self) -> bool:
        return isinstance(self.code, EstimatorSnippet) and self.code.path.startswith("gdperf.")

    def render_code(self, goal: Goal = COEFFICIENTS) -> str:
        """Return the source code that is timed, or "" for a user's or a scenario's code."""
        return self.code.render_code(goal) if self.code else ""


def _build_krylov_settings(goal: Goal) -> SnippetSettings:
    """Return a gradient tolerance, given that the gradient understates w's error by up to κ²."""
    if goal.kind == "predictions":  # for fitted values the factor is κ, and one digit suffices
        tolerance = min(0.1 / goal.condition, 1e-3)
    else:
        tolerance = goal.error / goal.condition**2 / 10
    return {"tol": float(f"{max(tolerance, 1e-16):.1e}"), "max_iter": 100_000}


def _build_ridge_settings(goal: Goal) -> SnippetSettings:
    """Return Ridge's settings. It uses Cholesky for dense X, and CG to `tol` for sparse X."""
    return {"alpha": 0, **_build_krylov_settings(goal)}


def _build_gdperf_snippet(name: str, **settings: object) -> EstimatorSnippet:
    return EstimatorSnippet(f"gdperf.{name}", lambda goal: settings)


def _build_matrix_free_descent(**settings: object) -> EstimatorSnippet:
    def build_settings(goal: Goal) -> SnippetSettings:
        # The solver can underestimate its error by a small factor.
        stopping_settings: SnippetSettings = {"tol": goal.error / 4}
        if goal.kind == "predictions":
            stopping_settings = {"goal": goal.kind, "tol": PLAIN_LOSS_TOL}
        return {"precompute": False, "precondition": False, **settings, **stopping_settings}

    return EstimatorSnippet("gdperf.GradientDescent", build_settings)


def _build_numpy_variant(original: SolverSpec) -> SolverSpec:
    code = original.code
    assert isinstance(code, EstimatorSnippet)
    return replace(
        original,
        name=f"{original.name} (NumPy)",
        display_name=f"{original.display_name}, NumPy",
        description=f"{original.description} This one runs on NumPy alone, with no compiled code.",
        code=EstimatorSnippet(
            code.path, lambda goal: {**code.build_settings(goal), "backend": "numpy"}
        ),
        cost_kind=None,
    )


# fmt: off
_SOLVERS = [
    SolverSpec(
        "LeastSquares", "LeastSquares",
        "gdperf's own solver, which selects its method from the data.",
        "#000000", "o", _build_gdperf_snippet("LeastSquares"), "automatic",
    ),
    SolverSpec(
        "LeastSquares (predictions)", "LeastSquares for predictions",
        "gdperf's LeastSquares(goal='predictions'): conjugate gradient, preconditioned by a sketch "
        "or on sparse data by the diagonal, until the loss is within 1% of its minimum.",
        "#EE3377", "D", _build_gdperf_snippet("LeastSquares", goal="predictions"), "sketch",
        method_keyword="conjugate gradient preconditioned", predictions_only=True,
    ),
    _solve := SolverSpec(
        "solve", "normal equation",
        "gdperf's NormalEquation: it forms XᵀX and solves with it, without inverting it.",
        "#0072B2", "s", _build_gdperf_snippet("NormalEquation"), "gram", method_keyword="solve",
    ),
    _inverse := SolverSpec(
        "inverse", "normal equation by inverse",
        "gdperf's NormalEquation with the explicit inverse of XᵀX, as textbooks write it.",
        "#56B4E9", "D", _build_gdperf_snippet("NormalEquation", method="inverse"), "gram",
        method_keyword="inverse",
    ),
    _descent := SolverSpec(
        "GradientDescent", "GradientDescent",
        "gdperf's descent with its defaults: momentum, run on XᵀX where that is cheaper.",
        "#D55E00", "^", _build_gdperf_snippet("GradientDescent"), "descent",
        method_keyword="momentum",
    ),
    SolverSpec(
        "momentum", "descent with momentum",
        "Gradient descent with momentum, which reads all of X in every epoch.",
        "#E69F00", "v", _build_matrix_free_descent(), "momentum",
    ),
    SolverSpec(
        "plain descent", "plain descent",
        "The textbook's gradient descent, which reads all of X in every epoch.",
        "#CC79A7", "<", _build_matrix_free_descent(momentum=False),
    ),
    SolverSpec(
        "stochastic", "stochastic descent",
        "gdperf's StochasticGradientDescent, which steps after each small batch of rows.",
        "#009E73", "*", _build_gdperf_snippet("StochasticGradientDescent", random_state=0),
        "stochastic", method_keyword="stochastic descent", predictions_only=True,
    ),
    SolverSpec(
        "StochasticGradientDescent", "StochasticGradientDescent",
        "gdperf's stochastic descent with its defaults: preconditioned steps follow a stall.",
        "#117733", "P", _build_gdperf_snippet("StochasticGradientDescent", random_state=0),
        method_keyword="stochastic descent", predictions_only=True,
    ),
    *map(_build_numpy_variant, (_solve, _inverse, _descent)),
    *(SolverSpec(*row, supports_sparse=False) for row in textbook.TEXTBOOK_ROWS),
    SolverSpec(
        "bare inverse", "textbook formula",
        "(XᵀX)⁻¹Xᵀy in NumPy, with no safeguard.",
        "#CC6677", "d", FunctionSnippet(baselines.fit_bare_inverse), supports_sparse=False,
    ),
    SolverSpec(
        "bare solve", "NumPy's solve",
        "numpy.linalg.solve on XᵀX, with no safeguard.",
        "#44AA99", "P", FunctionSnippet(baselines.fit_bare_solve), supports_sparse=False,
    ),
    SolverSpec(
        "one-liner", "NumPy one-liner",
        "solve(X.T @ X, X.T @ y), with no intercept and no safeguard.",
        "#44AA99", "*", FunctionSnippet(baselines.fit_one_liner), supports_sparse=False,
    ),
    SolverSpec(
        "lstsq", "SciPy's lstsq",
        "LAPACK's solver by the singular value decomposition.",
        "#999933", "p",
        FunctionSnippet(baselines.fit_lstsq, ridge_function=baselines.fit_ridge_lstsq),
        "svd", supports_sparse=False,
    ),
    SolverSpec(
        "lsqr", "SciPy's lsqr",
        "An iteration related to conjugate gradient, on centered columns.",
        "#332288", "P",
        FunctionSnippet(baselines.fit_lsqr, _build_krylov_settings, baselines.fit_lsqr), "krylov",
    ),
    SolverSpec(
        "lsmr", "SciPy's lsmr",
        "A variant of lsqr, on centered columns.",
        "#AA4499", "X",
        FunctionSnippet(baselines.fit_lsmr, _build_krylov_settings, baselines.fit_lsmr),
    ),
    SolverSpec(
        "scaled lsmr", "lsmr on scaled columns",
        "SciPy's lsmr on centered columns of equal variance, as an expert would run it.",
        "#AA4499", "H", FunctionSnippet(baselines.fit_scaled_lsmr, _build_krylov_settings),
    ),
    SolverSpec(
        "LinearRegression", "LinearRegression",
        "scikit-learn's usual solver.",
        "#882255", "h",
        EstimatorSnippet("sklearn.linear_model.LinearRegression", supports_ridge=False), "svd",
    ),
    SolverSpec(
        "Ridge", "Ridge",
        "scikit-learn's Ridge, by Cholesky, or by conjugate gradient on sparse data, with no "
        "penalty unless one is requested.",
        "#117733", "8", EstimatorSnippet("sklearn.linear_model.Ridge", _build_ridge_settings),
    ),
    SolverSpec(
        "tuned SGDRegressor", "tuned SGDRegressor",
        "scikit-learn's StandardScaler, and its SGDRegressor with a tuned step and averaging.",
        "#EE8866", "X", FunctionSnippet(baselines.fit_tuned_sgd),
        predictions_only=True, supports_sparse=False,
    ),
    SolverSpec(
        "scikit-learn-intelex", "scikit-learn-intelex",
        "Intel's faster LinearRegression.",
        "#6699CC", "o",
        EstimatorSnippet("sklearnex.linear_model.LinearRegression", supports_ridge=False),
    ),
    SolverSpec(
        "glum", "glum",
        "A fast library of generalized linear models.",
        "#997700", "H",
        EstimatorSnippet(
            "glum.GeneralizedLinearRegressor",
            lambda goal: {"family": "normal", "alpha": 0},
            supports_ridge=False,
        ),
    ),
]

# Baselines that are specialized for one kind of data, and are benchmarked only on it.
# Columns: name, display name, color, marker, function and description.
_SPECIALIZED_BASELINES: list[tuple[str, str, str, str, Callable[..., object], str]] = [
    ("Cholesky one-liner", "Cholesky one-liner", "#0072B2", "d", baselines.fit_cholesky,
     "The NumPy one-liner, with SciPy's Cholesky solver in place of solve."),
    ("dual one-liner", "dual one-liner", "#44AA99", "<", baselines.fit_dual,
     "X.T @ solve(X @ X.T, y), for more features than rows, with no intercept."),
    ("dual Cholesky", "dual Cholesky one-liner", "#0072B2", "<", baselines.fit_dual_cholesky,
     "The dual one-liner, with SciPy's Cholesky solver in place of solve."),
    ("sparse one-liner", "sparse one-liner", "#44AA99", ">", baselines.fit_sparse_gram,
     "SciPy's sparse XᵀX, centered, and then NumPy's solve."),
    ("gelsy", "lstsq by gelsy", "#999933", "D", baselines.fit_gelsy,
     "SciPy's lstsq with its fastest driver, a QR with pivoting."),
    ("NumPy lstsq", "NumPy's lstsq", "#999933", "s", baselines.fit_numpy_lstsq,
     "The same LAPACK solver as SciPy's lstsq, with less Python overhead."),
    ("gelsy on the Gram matrix", "XᵀX and gelsy", "#CC6677", "D", baselines.fit_gram_gelsy,
     "The one-liner for dependent columns, in which lstsq by gelsy replaces solve."),
    ("pyfixest", "pyfixest", "#AA4499", "s", baselines.fit_pyfixest,
     "A fast library for regression with categories, whose coefficients are not validated."),
    ("tabmat", "tabmat and solve", "#997700", "d", baselines.fit_tabmat,
     "XᵀX from tabmat, glum's library of matrices with categories, and then NumPy's solve."),
]

# Operations whose code is in the scenario that times them, so these rows have no function.
_SCENARIO_OPERATIONS = [
    ("numpy.linalg.inv", "inverting XᵀX", "#56B4E9", "D", "NumPy's matrix inverse."),
    ("scipy.linalg.solve", "solving with XᵀX", "#0072B2", "s", "SciPy's Cholesky solve."),
    ("X.T @ X", "forming XᵀX, NumPy", "#999933", "o", "NumPy's matrix product."),
    ("Numba X.T @ X", "forming XᵀX, Numba", "#117733", "o", "gdperf's compiled product."),
    ("Numba epoch", "one epoch, Numba", "#D55E00", "^", "One compiled pass over X."),
    ("NumPy epoch", "one epoch, NumPy", "#E69F00", "v", "X.T @ (X @ w - y)."),
    ("conjugate gradient", "conjugate gradient", "#882255", ">",
     "A descent that never undoes an earlier step."),
    ("dask one-liner", "Dask one-liner", "#44AA99", "*",
     "solve(*dask.compute(X.T @ X, X.T @ y)), with no intercept."),
    ("Polars and the one-liner", "Polars and the one-liner", "#44AA99", "*",
     "A process that reads a file with Polars' read_csv, and runs the NumPy one-liner."),
    ("pandas and LinearRegression", "pandas and LinearRegression", "#882255", "h",
     "A process that reads a file with pandas, and fits it with scikit-learn."),
    ("LeastSquares, compiling", "LeastSquares, just installed", "#000000", "s",
     "A new process with nothing compiled yet."),
    ("dask lstsq", "Dask's lstsq", "#999933", "p", "Dask's own solver, by QR."),
    ("SGDRegressor", "untuned SGDRegressor", "#EE8866", "x",
     "scikit-learn's SGDRegressor with its defaults, as older runs timed it."),
    # Workloads of many fits.
    ("LeastSquaresCV", "LeastSquaresCV", "#0072B2", "s",
     "gdperf's search for the ridge penalty, from one pass over the data."),
    ("fold Grams", "NumPy by hand", "#44AA99", "P",
     "XᵀX for each fold and eigh of the rest, with no safeguard."),
    ("RidgeCV leave-one-out", "RidgeCV (leave-one-out)", "#117733", "8",
     "scikit-learn's search for the ridge penalty, in its default mode."),
    ("RidgeCV 5-fold", "RidgeCV (5 folds)", "#117733", "h",
     "scikit-learn's search for the ridge penalty, with a fit for each fold and penalty."),
    ("warm momentum", "descent with momentum", "#E69F00", "v",
     "Descent on the data, with each fit started from the last."),
    ("warm stochastic", "stochastic descent", "#009E73", "*",
     "Stochastic descent, with each fit started from the last."),
    ("partial_fit", "LeastSquares.partial_fit", "#0072B2", "s",
     "gdperf's exact fit of a stream of batches."),
    ("stochastic partial_fit", "stochastic descent", "#009E73", "*",
     "One epoch over each incoming batch."),
    ("refitting", "refitting after each batch", "#882255", "h",
     "LeastSquares on all the rows so far, which must all be kept."),
    ("running Gram", "NumPy by hand", "#44AA99", "P",
     "A running sum of XᵀX, solved after each batch, with no safeguard."),
    ("summarize", "gdperf.summarize", "#0072B2", "s", "A fit, and its standard errors."),
    ("statsmodels", "statsmodels", "#999933", "p", "Its OLS, with standard errors."),
    ("inverse by hand", "NumPy by hand", "#44AA99", "P",
     "Standard errors from inv(XᵀX), with no safeguard."),
]
# fmt: on

# Results that the report shows beside another solver's, by the name of that solver.
_COMPANION_RESULTS = {
    "Numba epoch": ["read", "arithmetic", "float64 Gram", "int16 Gram"],  # the roofline
    # LeastSquares, on other containers.
    "array": [
        *("column-major", "float32", "weights"),
        *("DataFrame", "Polars", "Arrow", "Arrow in batches"),
    ],
    "gelsy on the Gram matrix": ["get_dummies"],
    # Untimed curves and their data.
    "GradientDescent": ["loss curve"],
    "plain descent": ["sales", "tutorial", "too small", "right", "too large"],
}

_SPECIALIZED_SPECS = [
    SolverSpec(name, display_name, description, color, marker, FunctionSnippet(function))
    for name, display_name, color, marker, function, description in _SPECIALIZED_BASELINES
]
_SCENARIO_SPECS = [
    SolverSpec(name, display_name, description, color, marker)
    for name, display_name, color, marker, description in _SCENARIO_OPERATIONS
]
_STANDALONE_RESULTS = ["array", "gdperf fit", *textbook.OPTIMIZATION_STEPS, *textbook.SERIAL_LIMITS]
_AUXILIARY_SPECS = [
    SolverSpec(name, name, "", companion=companion)
    for companion, names in {"": _STANDALONE_RESULTS, **_COMPANION_RESULTS}.items()
    for name in names
]
SOLVER_SPECS = {
    spec.name: spec for spec in _SOLVERS + _SPECIALIZED_SPECS + _SCENARIO_SPECS + _AUXILIARY_SPECS
}
GDPERF_SOLVERS = [spec.name for spec in _SOLVERS if spec.is_gdperf]
BASELINE_SOLVERS = [spec.name for spec in _SOLVERS if not spec.is_gdperf]
COST_MODEL_SOLVERS = [spec.name for spec in _SOLVERS if spec.cost_kind]  # those that `advise` ranks

# The markers are convex, so that a hollow one is plainly hollow.
USER_SOLVER_STYLES = [
    *[("#EE3377", "o"), ("#8C564B", "s"), ("#7B3FE4", "D"), ("#00A0B0", "p")],
    *[("#4D9221", "h"), ("#B8860B", "d"), ("#B2182B", "^"), ("#555555", "v")],
]


def is_user_solver(name: str) -> bool:
    """Return whether `name` has the form of a user's solver, `module:name`."""
    return ":" in name


def get_solver_spec(name: str) -> SolverSpec:
    """Return the spec for `name`, or a default spec if the name is not registered."""
    if name in SOLVER_SPECS:
        return SOLVER_SPECS[name]
    if is_user_solver(name):
        color, marker = USER_SOLVER_STYLES[zlib.crc32(name.encode()) % len(USER_SOLVER_STYLES)]
        code = snippets.UserSnippet(name)
        return SolverSpec(name, name, "A solver of your own.", color, marker, code)
    return SolverSpec(name, name, "")


def resolve_solver_name(name: str, known_names: list[str] | None = None) -> str:
    """Return the case-insensitive match in `known_names`, or `name` if it is a user's solver.

    `known_names` defaults to the general-purpose solvers.
    """
    known_names = known_names or GDPERF_SOLVERS + BASELINE_SOLVERS
    for known_name in known_names:
        if known_name.casefold() == name.casefold():
            return known_name
    if is_user_solver(name):
        return name
    closest_name = get_close_matches(name, known_names, n=1, cutoff=0)[0]
    raise InputError(f"there is no solver {name!r}: try {closest_name!r}, or module:name")
