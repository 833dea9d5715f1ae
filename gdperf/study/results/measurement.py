"""The measurement of one solver on one case."""

import math
import statistics
import sys
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, Self

import msgspec

from gdperf.study.goals import Goal, GoalKind
from gdperf.study.results.serialization import Key, NonNegative

Status = Literal["right", "wrong", "diverged", "not converged", "skipped", "failed", "timed out"]
_Seconds = Annotated[float, msgspec.Meta(gt=0, le=sys.float_info.max)]

WHOLE_CASE = "all"  # the solver name that marks a whole case as skipped or failed
INACCURATE_STATUSES = ("wrong", "not converged")  # it returned a solution that missed the goal
EPOCH_SECONDS_KEY = "epoch_seconds"  # in `extra_results`


@dataclass(frozen=True)
class DatasetInfo:
    """The values that identify a problem. None means unknown."""

    source: Annotated[str | None, Key("source")] = None
    m: Annotated[int | None, Key("m")] = None  # the rows that were fitted
    n: Annotated[int | None, Key("n")] = None
    condition: Annotated[float | None, Key("condition")] = None  # κ
    seed: Annotated[int | None, Key("seed")] = None

    def is_same_problem(self, other: DatasetInfo) -> bool:
        """Compare all known values except κ, whose measurement varies in its last digits."""
        pairs = [(getattr(self, key), getattr(other, key)) for key in ("source", "m", "n", "seed")]
        return all(a is None or b is None or a == b for a, b in pairs)

    def __str__(self) -> str:
        shape = f"{self.m:,} × {self.n:,}" if self.m and self.n else None
        seed = None if self.seed is None else f"seed {self.seed}"
        return ", ".join(filter(None, (self.source, shape, seed))) or "unknown data"


@dataclass
class Measurement:
    solver: Annotated[str, Key("solver")]
    status: Annotated[Status, Key("status")]  # under `goal`
    # Seconds for one call, in each round.
    rounds: Annotated[list[_Seconds], Key("rounds")] = field(default_factory=list)
    # Relative to an independent reference solution; None if not finite.
    error: Annotated[float | None, Key("error")] = None
    # Peak bytes above the usage before the call.
    memory: Annotated[float | None, Key("memory")] = None
    method: Annotated[str, Key("route")] = ""  # the estimator's `solver_`, if it has one
    reason: Annotated[str, Key("reason")] = ""  # why it is not correct, with the missed threshold
    # A `Scenario`, or in an old run a scenario that has been removed.
    scenario: Annotated[str, Key("scenario")] = ""
    # The parameters that distinguish the scenario's cases.
    case: Annotated[dict[str, Any], Key("case")] = field(default_factory=dict)
    # Results that are specific to the scenario.
    extra_results: Annotated[dict[str, Any], Key("facts")] = field(default_factory=dict)
    data: Annotated[DatasetInfo, Key("data")] = DatasetInfo()
    # The goal that the solver was configured for, and validated against.
    goal: Annotated[GoalKind, Key("goal")] = "coefficients"
    rmse: Annotated[float | None, Key("rmse")] = None  # on held-out rows
    exact_rmse: Annotated[float | None, Key("exact_rmse")] = None  # the exact fit's, on those rows
    epochs: Annotated[int | None, Key("epochs")] = None
    # The case was chosen from earlier timings, so runs need not share it.
    adaptive: Annotated[bool, Key("adaptive")] = False
    # Cores that other processes kept busy during its test.
    other_load: Annotated[NonNegative, Key("other_load")] = 0.0
    # The minimum seconds of a fixed calibration task that was timed beside its rounds.
    calibration_seconds: Annotated[NonNegative | None, Key("yardstick")] = None
    # The method that produced the solution: `method` without earlier attempts and the backend.
    final_method: Annotated[str, Key("final_method")] = ""

    def apply_goal(self, goal: Goal) -> Self:
        """Return a copy whose status and reason are validated against `goal`."""
        if self.status not in ("right", "wrong", "not converged"):
            return replace(self, goal=goal.kind)
        reason = goal.describe_violation(self.error, self.rmse, self.exact_rmse)
        failure_status: Status = "wrong" if self.is_correct else self.status
        status: Status = failure_status if reason else "right"
        return replace(self, goal=goal.kind, status=status, reason=reason)

    @property
    def is_correct(self) -> bool:
        return self.status == "right"

    @property
    def has_solution(self) -> bool:
        """Whether it has a time and a validated solution, which may have missed the goal."""
        return bool(self.rounds) and (self.is_correct or self.status in INACCURATE_STATUSES)

    @property
    def epoch_seconds(self) -> float | None:
        """The time of one epoch, where it was measured for a user's iterative solver."""
        return self.extra_results.get(EPOCH_SECONDS_KEY)

    @property
    def seconds(self) -> float:
        return statistics.median(self.rounds) if self.rounds else math.nan

    @property
    def digits(self) -> float:
        return 0.0 if self.error is None else max(0.0, -math.log10(max(self.error, 1e-16)))

    @property
    def m(self) -> int:
        """The row count, or 0 if it is unknown."""
        return self.data.m or 0

    @property
    def n(self) -> int:
        return self.data.n or 0

    @property
    def condition(self) -> float | None:
        return self.data.condition

    @property
    def case_label(self) -> str:
        case = self.case if self.goal == "coefficients" else self.case | {"goal": self.goal}
        return ", ".join(f"{name}={value}" for name, value in case.items())

    @property
    def name(self) -> str:
        return f"{self.scenario}[{self.case_label}] {self.solver}"
