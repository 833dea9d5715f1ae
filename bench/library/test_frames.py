"""Does the speedup hold for DataFrames and for categorical columns?"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from numpy.typing import ArrayLike
from scipy import sparse

from gdperf import LeastSquares
from gdperf.arrays import Array
from gdperf.study.datasets.categorical import make_table_problem
from gdperf.study.datasets.synthetic import Problem
from gdperf.study.goals import COEFFICIENTS, GDPERF_DIGITS, Goal
from gdperf.study.harness.baselines import benchmark_against_baselines
from gdperf.study.harness.benchmark_context import (
    BenchmarkContext,
    require_correct,
    sweep_parameters,
)
from gdperf.study.harness.reference import ReferenceFit, compute_sparse_reference_fit
from gdperf.study.harness.solver_factory import Model
from gdperf.study.harness.validation import ExactFit, FitValidator, validate_result
from gdperf.study.results.measurement import Measurement

# Row count, numeric column count, and the level count of each categorical column.
TABLE_SHAPES = [
    (100_000, 10, "500,300,20"),
    (300_000, 10, "12,40,150,7,90"),
    (70_000, 6, "640,45,9,4"),
    (200_000, 30, "2,3,4,5,2,3"),
]
# One IRLS iteration solves a least-squares problem exactly.
FASTEST_GLUM_SETTINGS = {
    "drop_first": True,
    "solver": "irls-ls",
    "max_iter": 1,
    "check_input": False,
}
BATCH_ROWS = 20_000  # an Arrow table that was read from a file consists of batches


def fit_least_squares(X: ArrayLike, y: Array, weights: Array | None = None) -> Model:
    return LeastSquares().fit(X, y, weights)


def create_table_and_reference(
    m: int, numeric_count: int, levels: str
) -> tuple[Problem, ReferenceFit]:
    problem = make_table_problem(m, numeric_count, [int(count) for count in levels.split(",")])
    blocks = [sparse.csr_array(problem.X.select_dtypes("number"))]
    for _, category in problem.X.select_dtypes("category").items():
        blocks.append(sparse.csr_array((np.ones(m), (np.arange(m), category.cat.codes))))
    return problem, compute_sparse_reference_fit(sparse.hstack(blocks, format="csr"), problem.y)


@sweep_parameters("m, numbers, levels", quick=[], default=[], full=TABLE_SHAPES)
def test_categories(study: BenchmarkContext, m: int, numbers: int, levels: str) -> None:
    """A DataFrame with categorical columns."""
    baselines = ["pyfixest", "glum", "tabmat"]
    study.skip_unless_selected(["LeastSquares", *baselines, *study.user_solvers])
    problem, reference = create_table_and_reference(m, numbers, levels)
    fitted_value_validator = FitValidator(problem, COEFFICIENTS, ExactFit(reference.fitted, None))

    def validate_model(model: Model, measurement: Measurement) -> None:
        if measurement.solver in ("pyfixest", "tabmat"):
            expected = reference.coef[:numbers]
            validate_result(model.coef_[:numbers], expected, measurement, COEFFICIENTS)
        else:
            fitted_value_validator(model, measurement)

    overrides = {"glum": FASTEST_GLUM_SETTINGS}
    benchmark_against_baselines(study, problem, baselines, validate_model, overrides)


@sweep_parameters("m, numbers, levels", quick=[], default=[], full=TABLE_SHAPES[2:])
def test_one_hot(study: BenchmarkContext, m: int, numbers: int, levels: str) -> None:
    """Two of those tables, one-hot encoded: as an array, and as the output of `get_dummies`."""
    solver_names = ["LeastSquares", "gelsy on the Gram matrix", "one-liner", *study.user_solvers]
    study.skip_unless_selected(solver_names)
    table, reference = create_table_and_reference(m, numbers, levels)
    study.require_memory(8.0 * 3 * m * len(reference.coef))
    dummies = pd.get_dummies(table.X)
    array = replace(table, X=np.ascontiguousarray(dummies.to_numpy(float)))
    exact_fit = ExactFit(reference.fitted, None)

    calls = study.create_fits(array, solver_names)
    calls["get_dummies"] = partial(fit_least_squares, dummies, table.y)
    validators = dict.fromkeys(solver_names, FitValidator(array, COEFFICIENTS, exact_fit))
    validators["get_dummies"] = FitValidator(replace(table, X=dummies), COEFFICIENTS, exact_fit)
    measurements = study.benchmark_calls(calls, validators, seconds=0.7)
    require_correct(measurements, ["LeastSquares", "get_dummies"], GDPERF_DIGITS)


@sweep_parameters(
    "n, m",
    quick=[],
    default=[],
    full=[(16, 2_000_000), (100, 250_000), (1500, 24_000)],
)
def test_forms(study: BenchmarkContext, n: int, m: int) -> None:
    """The same values in different containers, layouts and dtypes."""
    study.skip_unless_selected(["array"])
    study.require_memory(8.0 * 9 * m * n)
    problem, rng = study.create_problem(m, n, 100), np.random.default_rng(0)
    X_float32 = problem.X.astype(np.float32)
    X = X_float32.astype(np.float64)
    y = X @ problem.coef  # with zero residual, weights do not change the solution
    problem = replace(problem, X=X, y=y)

    def copy_columns(rows: slice) -> dict[str, np.ndarray]:
        return {f"x{j}": column.copy() for j, column in enumerate(X[rows].T)}

    arrow = pa.table(copy_columns(slice(None)))
    batches = [pa.table(copy_columns(slice(i, i + BATCH_ROWS))) for i in range(0, m, BATCH_ROWS)]
    inputs: dict[str, tuple[Any, ...]] = {
        "array": (X, y),
        "column-major": (np.asfortranarray(X), y),
        "DataFrame": (pd.DataFrame(X), y),
        "Polars": (pl.from_arrow(arrow), y),
        "Arrow": (arrow, y),
        "Arrow in batches": (pa.concat_tables(batches), y),
        "float32": (X_float32, y),
        "weights": (X, y, rng.uniform(0.5, 2, m)),
    }
    calls = {name: partial(fit_least_squares, *data) for name, data in inputs.items()}
    validator = FitValidator(problem, Goal(GDPERF_DIGITS))
    require_correct(study.benchmark_calls(calls, validator, seconds=0.8), calls)
