"""Solver recommendations from the cost model."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

from gdperf import memory
from gdperf.solvers.method_selection import select_method
from gdperf.study.cost_model import dense_counts, operation_counts, sparse_counts
from gdperf.study.cost_model.calibration import CostModel, CostPrediction, list_applicable_solvers
from gdperf.study.cost_model.query import CostQuery, QueryRange
from gdperf.study.solver_specs.registry import get_solver_spec

_MAX_EPOCHS = 20_000  # GradientDescent's default
_MIN_RELATIVE_SINGULAR_VALUE = 1e-6  # scikit-learn's cutoff, relative to the largest
_ROUNDING_ERROR_FACTOR = 1e-18  # times κ²: the error of a solver without iterative refinement
_MAX_COLUMN_NORM_RATIO = 30  # its square exceeds the reciprocal of lsqr's loosest tolerance

_METHOD_DESCRIPTIONS = {
    "gram": "one pass forms XᵀX, and a Cholesky factor solves it",
    "sketch": "a quantized int16 XᵀX costs a third of the exact one, and a few passes refine it",
    "dual": "with more features than rows it factors the smaller XXᵀ",
    "quantized dual": (
        "a quantized int16 XXᵀ is smaller and cheaper than XᵀX; a few passes refine it"
    ),
    "matrix-free": "XᵀX would cost too much, so conjugate gradient runs on X itself",
}


@dataclass(frozen=True)
class Advice:
    solver: str
    seconds: float  # in the typical case
    min_seconds: float
    max_seconds: float
    regret: float  # the largest ratio of its time to the fastest usable solver's, over the range
    memory: float
    usable: bool
    reason: str
    python: str
    basis: str  # "" if `seconds` comes from this solver's own timings in the calibration run


class _CaseEstimate(NamedTuple):
    prediction: CostPrediction
    unusable_reason: str

    @property
    def usable_seconds(self) -> float:
        return math.inf if self.unusable_reason else self.prediction.seconds


def drops_small_singular_values(scikit_learn_version: str) -> bool:
    """Return whether LinearRegression truncates small singular values in that version."""
    return [int(part) for part in re.findall(r"\d+", scikit_learn_version)[:2]] >= [1, 9]


def rank_solvers(
    model: CostModel, query: CostQuery | QueryRange, scikit_learn_version: str | None = None
) -> list[Advice]:
    """Return the solver with the least regret first, the rest by time, and unusable ones last.

    A `CostQuery` stands for its range of targets. `scikit_learn_version` defaults to the version
    in the calibration run.
    """
    version = scikit_learn_version or str(model.machine.get("scikit-learn", ""))
    queries = query if isinstance(query, QueryRange) else QueryRange.from_shape(query)
    typical = queries.typical
    estimates = {}
    for solver in list_applicable_solvers(typical):
        adapted_queries = (case.adapt_to_solver(solver) for case in queries)
        results = [_estimate_case(model, solver, case, version) for case in adapted_queries]
        if None not in results:
            estimates[solver] = [result for result in results if result]
    fastest_seconds = [
        min(case.usable_seconds for case in cases)
        for cases in zip(*estimates.values(), strict=True)
    ]

    advice = []
    for solver, cases in estimates.items():
        (seconds, memory_bytes, basis), unusable_reason = cases[1]
        times = [case.prediction.seconds for case in cases]
        regrets = [
            case.usable_seconds / fastest
            for case, fastest in zip(cases, fastest_seconds, strict=True)
            if math.isfinite(fastest)
        ]
        reason = unusable_reason or _describe_solver(solver, typical.adapt_to_solver(solver))
        if not unusable_reason and (risk := cases[-1].unusable_reason):
            reason += f"; in the worst case {risk}"
        item = Advice(
            solver,
            seconds,
            min(times),
            max(times),
            max(regrets, default=math.inf),
            memory_bytes,
            not unusable_reason,
            reason,
            get_solver_spec(solver).render_code(typical.to_goal()),
            basis,
        )
        advice.append(item)
    safest = min(advice, key=lambda item: (not item.usable, item.regret), default=None)
    return sorted(advice, key=lambda item: (not item.usable, item is not safest, item.seconds))


def _estimate_case(
    model: CostModel, solver: str, query: CostQuery, scikit_learn_version: str
) -> _CaseEstimate | None:
    prediction = _predict_cost(model, solver, query)
    if prediction is None:
        return None
    reason = _find_unusable_reason(solver, query, prediction.memory_bytes, scikit_learn_version)
    return _CaseEstimate(prediction, reason)


def _predict_cost(model: CostModel, solver: str, query: CostQuery) -> CostPrediction | None:
    if prediction := model.predict(solver, query):
        return prediction
    reference_prediction = CostModel.load_reference().predict(solver, query)
    basis = "not timed in the run, and calibrated on another machine"
    return reference_prediction and reference_prediction._replace(basis=basis)


def _find_unusable_reason(
    solver: str, query: CostQuery, memory_bytes: float, scikit_learn_version: str
) -> str:
    cost_kind = get_solver_spec(solver).cost_kind
    gram_order = query.m if query.shape.is_wide else query.shape.n
    gram_bytes = memory.estimate_gram_peak_bytes(gram_order)
    if cost_kind == "gram" and not memory.fits_in_memory(gram_bytes):
        matrix = "XXᵀ" if query.shape.is_wide else "XᵀX"
        return f"{matrix} alone would need {memory.format_bytes(8.0 * gram_order**2)}"
    if not memory.fits_in_memory(memory_bytes):
        return f"it would need {memory.format_bytes(memory_bytes)} of memory"
    if solver == "momentum" and _estimate_epochs(solver, query) > _MAX_EPOCHS:
        return f"it would need about {_estimate_epochs(solver, query):,.0f} epochs"
    if cost_kind == "krylov" and query.column_norm_ratio > _MAX_COLUMN_NORM_RATIO:
        spread = f"a column's scale is {query.column_norm_ratio:,.0f} times the median"
        return f"{spread}, so its stopping rule would ignore the smaller columns"
    # Small singular values barely affect predictions.
    if query.kind != "dense" or query.goal == "predictions":
        return ""
    truncates = solver == "LinearRegression" and drops_small_singular_values(scikit_learn_version)
    if truncates and query.condition * _MIN_RELATIVE_SINGULAR_VALUE > 1:
        return "from scikit-learn 1.9 on, it drops singular values under 1e-6 of the largest"
    is_unrefined = cost_kind in ("svd", "krylov")
    if is_unrefined and query.condition**2 * _ROUNDING_ERROR_FACTOR > query.to_goal().error:
        return "rounding errors would exceed the tolerance"
    return ""


def _estimate_epochs(solver: str, query: CostQuery) -> float:
    """Return the epochs of "momentum" or "GradientDescent", to two significant digits."""
    epochs = dense_counts.estimate_goal_epochs(query)
    if solver != "momentum":
        epochs, _ = dense_counts.estimate_default_epochs(query)
    return float(f"{epochs:.2g}")


def _describe_solver(solver: str, query: CostQuery) -> str:
    cost_kind = get_solver_spec(solver).cost_kind
    if cost_kind == "automatic":
        return _describe_least_squares_method(query)
    if cost_kind == "sketch":
        return _describe_prediction_method(query)
    if cost_kind == "gram" and query.shape.is_wide:
        return "it forms XXᵀ exactly, in m²n operations, and then spends m³"
    if cost_kind == "gram":
        return "it forms XᵀX exactly, in mn² operations, and then spends n³"
    if operation_counts.forms_gram_matrix(solver, query):
        return "it forms XᵀX, and then runs gradient descent on it"
    if cost_kind == "stochastic":
        steps = _describe_finishing_steps(query)
        return f"it takes about {dense_counts.STOCHASTIC_EPOCHS} epochs, and finishes with {steps}"
    if cost_kind == "krylov" or (cost_kind == "svd" and query.entries):
        return "it only reads X, in a number of passes that grows with the condition number"
    if cost_kind == "svd":
        return "it copies X and factors the copy"
    return f"it only reads X, about {_estimate_epochs(solver, query):,.0f} times"


def _describe_finishing_steps(query: CostQuery) -> str:
    if sparse_counts.is_matrix_free(query):
        return "conjugate gradient"
    if query.is_sparse or not dense_counts.select_sketch_ratio(query):
        return "an exact solve"
    return "steps that a sketch of X preconditions"


def _describe_prediction_method(query: CostQuery) -> str:
    if query.is_sparse and sparse_counts.is_matrix_free(query):
        if query.alpha:
            return "the ridge bounds the remaining loss, so conjugate gradient stops early"
        return "only a ridge bounds the remaining loss, so conjugate gradient runs to the end"
    ratio = None if query.is_sparse else dense_counts.select_sketch_ratio(query)
    is_quantized = dense_counts.is_float32_accurate(query)
    if not ratio or sparse_counts.is_matrix_free(query) or (ratio == 1 and not is_quantized):
        return "no sketch is cheaper here, so it solves exactly"
    if ratio == 1:
        return "a quantized int16 XᵀX gives the predictions, and a pass over X confirms them"
    sketch = "an int16 sketch" if is_quantized else "int16 is too inaccurate, so a float64 sketch"
    return f"{sketch} of 1/{ratio} of the rows preconditions a few passes over X"


def _describe_least_squares_method(query: CostQuery) -> str:
    method = select_method(query.shape).name
    if method == "gram" and query.levels:
        return "one pass sums the rows of each level, and no one-hot matrix is built"
    if sparse_counts.uses_schur_complement(query):
        return "it eliminates the largest category exactly, and factors only the other columns"
    if method == "gram" and query.targets > 1:
        return "one factor of XᵀX solves for all the targets at once"
    if method in ("sketch", "quantized dual") and not dense_counts.is_int16_accurate(query):
        return "a quantized int16 matrix is too inaccurate here, so it falls back to the exact one"
    return _METHOD_DESCRIPTIONS[method]
