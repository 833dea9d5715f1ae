"""The description of a problem that the cost model prices, and the range of what is unknown."""

import math
from typing import Literal, NamedTuple, Self

from gdperf.backends.shape import ProblemShape
from gdperf.study.goals import Goal, GoalKind
from gdperf.study.results.measurement import Measurement

type DataKind = Literal["dense", "targets", "sparse", "categories"]

# The best, typical and worst κ, if it is not given. Real dense data spans this range.
UNKNOWN_CONDITIONS = (3, 100, 1e5)
# Sparse columns are nearly orthogonal, apart from a few directions that cost CG a step each. So it
# converges as if κ were in this range, from independent word counts to nested categories.
SPARSE_CONDITIONS = (1.6, 3, 30)
# With isotropic coefficients, singular values below the largest divided by this have a negligible
# effect on predictions.
_TYPICAL_SIGNAL_CONDITION = 18
_BEST_SIGNAL_CONDITION = 3  # the target lies along the leading principal components
MIN_CHOLESKY_EIGENVALUE = 1e-9  # of H: a direction under it needs the rank-revealing QR


class CostQuery(NamedTuple):
    """A problem. H is XᵀX + alpha I, scaled to a unit diagonal, and κ² is its condition number."""

    m: int
    n: int  # the numeric columns
    condition: float = 100  # κ; if X is sparse, the κ that gives CG's rate of convergence
    digits: float = 6
    entries: int = 0  # if sparse
    goal: GoalKind = "coefficients"
    targets: int = 1
    levels: tuple[int, ...] = ()  # of each categorical column
    alpha: float = 0.0
    min_penalty: float = 0.0  # the ridge's smallest contribution to the diagonal of H
    # A probe measures the rest. None assumes singular values in geometric progression.
    signal_condition: float | None = None  # κ of the directions that predictions depend on
    max_eigenvalue: float | None = None  # of H
    null_count: int = 0  # linear dependencies among the columns
    column_norm_ratio: float = 1  # the largest norm of a centered column over the median one
    backend_shape: ProblemShape | None = None  # of the format that `LeastSquares` would use
    is_sparsified: bool = False  # X is dense, and only `LeastSquares` stores it as sparse

    @classmethod
    def from_measurement(cls, measurement: Measurement) -> Self:
        case = measurement.case
        query = cls(
            measurement.m,
            case.get("numbers", measurement.n),
            measurement.condition or cls._field_defaults["condition"],
            entries=case.get("entries", 0),
            goal=measurement.goal,
            targets=case.get("targets", 1),
            levels=tuple(int(count) for count in case.get("levels", "").split(",") if count),
        )
        if query.is_sparse:  # the study's sparse columns are independent
            query = query._replace(condition=SPARSE_CONDITIONS[0])
        return query.add_ridge(case.get("alpha", 0.0))

    @property
    def kind(self) -> DataKind:
        if self.levels:
            return "categories"
        return "sparse" if self.entries else "targets" if self.targets > 1 else "dense"

    @property
    def is_sparse(self) -> bool:
        return bool(self.entries or self.levels)

    @property
    def shape(self) -> ProblemShape:
        if self.backend_shape:
            return self.backend_shape
        if self.levels:
            entries = self.m * (self.n + len(self.levels))
            return ProblemShape(self.m, self.n + sum(self.levels), 1, "sparse", entries, self.n)
        storage: Literal["sparse", "in place"] = "sparse" if self.entries else "in place"
        return ProblemShape(self.m, self.n, self.targets, storage, self.entries)

    def to_goal(self) -> Goal:
        # A tolerance needs the true κ, and a sparse rate of convergence understates that.
        condition = max(self.condition, UNKNOWN_CONDITIONS[1] if self.is_sparse else 1)
        return Goal(self.digits, condition, self.goal, self.alpha)

    def adapt_to_solver(self, solver: str) -> Self:
        """Return the query for the format in which `solver` reads X."""
        if self.is_sparsified and not solver.startswith("LeastSquares"):
            return self._replace(entries=0, backend_shape=None, is_sparsified=False)
        return self

    def add_ridge(self, alpha: float) -> Self:
        """Return the query with a ridge, assuming that X's stored entries have unit variance."""
        if not alpha:
            return self
        mean_square_norm = self.entries / self.n if self.entries else self.m
        penalty = alpha / (alpha + mean_square_norm)
        max_eigenvalue, min_eigenvalue = (
            (1 - penalty) * eigenvalue + penalty
            for eigenvalue in (self.estimate_max_eigenvalue(), self.estimate_min_eigenvalue())
        )
        condition = math.sqrt(max_eigenvalue / min_eigenvalue)
        return self._replace(
            alpha=alpha, min_penalty=penalty, condition=condition, max_eigenvalue=max_eigenvalue
        )

    def estimate_max_eigenvalue(self) -> float:
        """Return λ_max of H. Its eigenvalues average 1, which fixes a geometric progression."""
        return self.max_eigenvalue or min(1 + 2 * math.log(self.condition), self.shape.n)

    def estimate_min_eigenvalue(self) -> float:
        return 0 if self.null_count else self.estimate_max_eigenvalue() / self.condition**2

    def estimate_signal_condition(self) -> float:
        return min(self.signal_condition or _TYPICAL_SIGNAL_CONDITION, self.condition)

    def estimate_weak_count(self) -> float:
        """Return the number of eigenvalues of H that are too small for a Cholesky factor."""
        resolved_range = math.log(self.estimate_max_eigenvalue() / MIN_CHOLESKY_EIGENVALUE)
        full_range = max(2 * math.log(self.condition), resolved_range)
        return max(min(self.m, self.n) * (1 - resolved_range / full_range), self.null_count)


class QueryRange(NamedTuple):
    """One problem, under three assumptions about what has not been measured."""

    best: CostQuery
    typical: CostQuery
    worst: CostQuery

    @classmethod
    def from_shape(cls, query: CostQuery, is_condition_known: bool = True) -> Self:
        """Vary the direction of the target, and κ if it is unknown or X is sparse."""
        conditions: tuple[float, ...] = (query.condition,) * 3
        if not is_condition_known:
            conditions = SPARSE_CONDITIONS if query.is_sparse else UNKNOWN_CONDITIONS
        elif query.is_sparse:  # κ only bounds the rate of convergence
            lower_conditions = (min(query.condition, value) for value in SPARSE_CONDITIONS[:2])
            conditions = (*lower_conditions, query.condition)
        signal_conditions = (_BEST_SIGNAL_CONDITION, _TYPICAL_SIGNAL_CONDITION, math.inf)
        queries = (
            query._replace(condition=condition, signal_condition=signal).add_ridge(query.alpha)
            for condition, signal in zip(conditions, signal_conditions, strict=True)
        )
        return cls(*queries)

    def replace_goal(self, goal: GoalKind) -> Self:
        return type(self)(*(query._replace(goal=goal) for query in self))
