"""The cost model: a cost coefficient for each kind of operation, fitted to a saved run.

gdperf's solvers run the same kernels, so they share their coefficients. Timing noise then cannot
reverse two solvers that do the same work, and a solver that a run did not time still has a price.
"""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from gdperf.study.cost_model import operation_counts
from gdperf.study.cost_model.dense_counts import OperationCounts
from gdperf.study.cost_model.query import CostQuery
from gdperf.study.experiment_registry import Scenario
from gdperf.study.results.regression import fit_cost_coefficients
from gdperf.study.results.run import Run
from gdperf.study.solver_specs.registry import COST_MODEL_SOLVERS, get_solver_spec

REFERENCE_COSTS_PATH = Path(__file__).with_name("reference_costs.json")

_CALIBRATION_SCENARIOS = {
    *(Scenario.CALIBRATION, Scenario.CROSSOVER, Scenario.STOCHASTIC, Scenario.RACE),
    *(Scenario.CONDITIONED, Scenario.WIDE, Scenario.MANY_TARGETS),
    *(Scenario.SPARSE, Scenario.CATEGORIES),
}
# Residuals of the fit below these values are negligible.
_NEGLIGIBLE_SECONDS, _NEGLIGIBLE_BYTES = 2e-3, 2e6
_MIN_SECONDS = 1e-5  # of a call from Python, since every coefficient of a fit may be 0


class CostPrediction(NamedTuple):
    seconds: float
    memory_bytes: float  # excluding X
    basis: str  # "" if it comes from this solver's own timings, otherwise its source


@dataclass(frozen=True)
class CostModel:
    # The coefficient of each operation count, by `_build_time_key` and by `_build_key`.
    seconds: dict[str, OperationCounts]
    bytes: dict[str, OperationCounts]
    ranges: dict[str, dict[str, list[float]]]  # calibrated [min, max] of each size, by data kind
    machine: dict[str, Any]

    @classmethod
    def from_run(cls, run: Run) -> Self:
        time_samples, memory_samples = defaultdict(list), defaultdict(list)
        problem_sizes: dict[str, list[OperationCounts]] = defaultdict(list)
        for item in run.measurements:
            if item.scenario not in _CALIBRATION_SCENARIOS or item.solver not in COST_MODEL_SOLVERS:
                continue
            query = CostQuery.from_measurement(item)
            if not (item.is_correct and query.m and query.n):
                continue
            counts = operation_counts.count_operations(item.solver, query, item.epochs)
            time_samples[_build_time_key(item.solver, query)].append((counts, item.seconds))
            element_counts = operation_counts.count_stored_elements(item.solver, query)
            memory_samples[_build_key(item.solver, query)].append(
                (element_counts, item.memory or 0)
            )
            problem_sizes[query.kind].append(_get_problem_sizes(query))

        time_coefficients, byte_coefficients = {}, {}
        for key in sorted(time_samples):
            time_coefficients[key] = _fit_samples(time_samples[key], _NEGLIGIBLE_SECONDS)
        for key in sorted(memory_samples):
            byte_coefficients[key] = _fit_samples(memory_samples[key], _NEGLIGIBLE_BYTES)
        ranges = {kind: _compute_ranges(kind_sizes) for kind, kind_sizes in problem_sizes.items()}
        return cls(time_coefficients, byte_coefficients, ranges, run.machine)

    @staticmethod
    @cache
    def load_reference() -> CostModel:
        """Load the model calibrated on the reference run, for users who have no run yet."""
        return CostModel(**json.loads(REFERENCE_COSTS_PATH.read_text(encoding="utf-8")))

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1, ensure_ascii=False) + "\n"

    def list_solvers(self, query: CostQuery) -> list[str]:
        """Return the applicable solvers that were timed on the query's data kind."""
        solvers = list_applicable_solvers(query)
        return [solver for solver in solvers if _build_key(solver, query) in self.bytes]

    def predict(self, solver: str, query: CostQuery) -> CostPrediction | None:
        """Predict time and memory, or return None if an operation has no cost coefficient."""
        spec, basis = get_solver_spec(solver), ""
        time_coefficients = self.seconds.get(_build_time_key(solver, query), {})
        byte_coefficients = self.bytes.get(_build_key(solver, query))
        if spec.is_gdperf and query.is_sparse:  # some steps are the same as on dense data
            time_coefficients = self.seconds.get("dense gdperf", {}) | time_coefficients
        if spec.is_gdperf and byte_coefficients is None:
            byte_coefficients = self.bytes.get(_build_key("LeastSquares", query))
            basis = (
                "not timed in the run, and estimated from other solvers that use the same kernels"
            )
        counts = operation_counts.count_operations(solver, query)
        if byte_coefficients is None or not counts.keys() <= time_coefficients.keys():
            return None

        element_counts = operation_counts.count_stored_elements(solver, query)
        matrix_elements = sum(element_counts.get(kind, 0) for kind in ("n²", "X", "sketch"))
        min_bytes = 8.0 * (matrix_elements + 10 * query.shape.n)
        memory_bytes = max(_compute_total_cost(byte_coefficients, element_counts), min_bytes)
        seconds = max(_compute_total_cost(time_coefficients, counts), _MIN_SECONDS)
        return CostPrediction(seconds, memory_bytes, basis)

    def find_extrapolated_sizes(self, query: CostQuery) -> list[str]:
        """Return the names of the query's sizes that are outside the calibrated ranges."""
        ranges = self.ranges.get(query.kind, {})
        return [
            name
            for name, size in _get_problem_sizes(query).items()
            if name not in ranges or not ranges[name][0] <= size <= ranges[name][1]
        ]


def list_applicable_solvers(query: CostQuery) -> list[str]:
    """Return the solvers whose counts cover the query's data, and that support its options."""
    if query.kind == "targets":
        return ["LeastSquares"]
    specs = map(get_solver_spec, COST_MODEL_SOLVERS)
    accepts_baselines = not query.levels and query.targets == 1
    return [
        spec.name
        for spec in specs
        if (query.goal == "predictions" or not spec.predictions_only)
        and (spec.supports_ridge or not query.alpha)
        and (spec.supports_sparse or not query.is_sparse)
        and (spec.is_gdperf or accepts_baselines)
    ]


def _build_time_key(solver: str, query: CostQuery) -> str:
    if not get_solver_spec(solver).is_gdperf:
        return _build_key(solver, query)
    return f"{'sparse' if query.is_sparse else query.kind} gdperf"


def _build_key(solver: str, query: CostQuery) -> str:
    return f"{query.kind} {solver}"


def _get_problem_sizes(query: CostQuery) -> OperationCounts:
    m, n, targets, _, entries, _ = query.shape
    sizes: OperationCounts = {"rows": m, "features": n, "size": entries or m * n}
    if query.kind == "dense":
        sizes |= {"condition": query.condition, "rows per feature": m / n}
    return sizes | ({"targets": targets} if query.kind == "targets" else {})


def _compute_ranges(problem_sizes: list[OperationCounts]) -> dict[str, list[float]]:
    sizes = {name: [problem[name] for problem in problem_sizes] for name in problem_sizes[0]}
    return {name: [min(values), max(values)] for name, values in sizes.items()}


def _compute_total_cost(coefficients: OperationCounts, counts: OperationCounts) -> float:
    return sum(coefficients.get(kind, 0) * count for kind, count in counts.items())


def _fit_samples(samples: list[tuple[OperationCounts, float]], floor: float) -> OperationCounts:
    kinds = sorted({kind for counts, _ in samples for kind in counts})
    coefficients = _fit_kinds(samples, kinds, floor)
    growing_kinds = [kind for kind in kinds if kind != "call"]
    if "call" in kinds and growing_kinds and not any(map(coefficients.get, growing_kinds)):
        # Too few sizes to tell a fixed cost from a growing one, and no solver takes constant time.
        return _fit_kinds(samples, growing_kinds, floor) | {"call": 0.0}
    return coefficients


def _fit_kinds(
    samples: list[tuple[OperationCounts, float]], kinds: list[str], floor: float
) -> OperationCounts:
    matrix = np.array([[counts.get(kind, 0) for kind in kinds] for counts, _ in samples], float)
    estimates = fit_cost_coefficients(matrix, np.array([cost for _, cost in samples]), floor)
    return {kind: float(f"{fit.value:.4g}") for kind, fit in zip(kinds, estimates, strict=True)}
