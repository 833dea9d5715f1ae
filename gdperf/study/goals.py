"""The accuracy criteria that a correct solution must meet."""

from typing import Literal, NamedTuple, get_args

from gdperf.errors import InputError

type GoalKind = Literal["coefficients", "predictions"]
GOAL_KINDS: tuple[GoalKind, ...] = get_args(GoalKind.__value__)

# Held-out RMSE may exceed the exact fit's by this fraction. It varies more between random splits.
RMSE_MARGIN = 0.01
# The study's descents are not preconditioned, and stop when the measured loss is within this
# fraction of the minimum. That uses half of the RMSE margin, and leaves half for held-out rows.
PLAIN_LOSS_TOL = RMSE_MARGIN
GDPERF_DIGITS = 9  # that gdperf's exact estimators reach by default, and must in every benchmark


def validate_goal_kind(goal: str) -> None:
    if goal not in GOAL_KINDS:
        raise InputError(f"goal must be 'coefficients' or 'predictions', not {goal!r}")


class Goal(NamedTuple):
    """The required accuracy. Each iterative solver derives its tolerance from it."""

    digits: float = 6  # that must agree with the exact fit, if `kind` is "coefficients"
    condition: float = 100  # the condition number of X that the solvers are configured for
    kind: GoalKind = "coefficients"
    alpha: float = 0.0  # the ridge penalty

    @property
    def error(self) -> float:
        return 10.0**-self.digits

    def describe_violation(
        self, error: float | None, rmse: float | None = None, exact_rmse: float | None = None
    ) -> str:
        """Describe how a solution misses this goal, or return "". None means not finite."""
        # An exact fit meets both goals, although it is not unique if the columns are dependent.
        if error is not None and error <= self.error:
            return ""
        if self.kind == "coefficients" or exact_rmse is None:
            if error is None:
                return "its solution is not finite"
            return f"its relative error is {error:.2g}, and at most {self.error:.2g} is allowed"
        if rmse is None:
            return "its predictions are not finite"
        if rmse <= (1 + RMSE_MARGIN) * exact_rmse:
            return ""
        return (
            f"its held-out RMSE is {rmse:.5g}, and at most {RMSE_MARGIN:.0%} over the exact fit's "
            f"{exact_rmse:.5g} is allowed"
        )

    def __str__(self) -> str:
        if self.kind == "predictions":
            margin = f"{RMSE_MARGIN:.0%}"
            return f"the same predictions (held-out RMSE at most {margin} over the exact fit's)"
        return f"the same coefficients ({self.digits:g} digits)"


COEFFICIENTS = Goal()
PREDICTIONS = Goal(kind="predictions")
