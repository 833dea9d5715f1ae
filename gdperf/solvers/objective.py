"""The problem in standardized coordinates θ, where it is as well conditioned as scaling makes it.

The columns of Z are those of X, centered and of unit norm, and then a constant for the intercept.
The cost is |Zθ - t|² + Σ penalty θ², and H is half its Hessian. Z itself is never formed.
"""

import math
import sys
from functools import cached_property
from typing import Self

import numpy as np

from gdperf.arrays import EPSILON, TINY, Array, compute_row_norms, divide_where, dot
from gdperf.backends.column_scaling import ColumnScaling
from gdperf.backends.protocol import NO_TARGET, merge_r_factors
from gdperf.backends.sufficient_statistics import ColumnMoments
from gdperf.solvers.factors import get_probes
from gdperf.solvers.scaling_selection import run_scaled_pass
from gdperf.solvers.sentinels import compute_effective_precision, measure_extremes
from gdperf.solvers.significance_test import find_significant_directions
from gdperf.solvers.solution import ColumnError, LeastSquaresProblem

type TargetIndex = int | slice | Array  # one target for a vector θ, or several for rows of θ
ALL_TARGETS = slice(None)

_MAX_COLUMN_NOISE = 0.01  # so that no single column is discarded as rounding error
_NEGLIGIBLE_TERM = 1e-10  # relative to |t|: a term this small may underflow


class Objective:
    """The cost, and the conversions between θ, the backend's column scaling and the user's units.

    Attributes
    ----------
    mean, scale
        Z = (A - mean) scale, for the backend's scaled columns A. A constant column has scale 0.
    penalty
        The ridge on each entry of θ.
    noise
        The relative rounding error of each column of Z, due to the dtype of X.
    units
        w = θ units / target scale, in the user's units.
    """

    def __init__(
        self,
        problem: LeastSquaresProblem,
        moments: ColumnMoments,
        standardize: bool = True,
        cross: Array | None = None,
    ) -> None:
        """`cross` is TᵀA. If it is None, the rare fit that needs it takes an extra pass."""
        self.problem, self.backend, self.scaling = problem, problem.backend, moments.scaling
        self.moments = moments
        self.n = n = problem.backend.shape.n
        sums, squares = moments.sums[: n + 1], moments.squares[: n + 1]
        shift, column_scale = self.scaling.shift[: n + 1], self.scaling.scale[: n + 1]
        self.weight = squares[n]
        self.target_scales = self.scaling.scale[n + 1 :]
        # A sum of squares that was shifted after summation can round to a negative value.
        self.target_norms = np.sqrt(np.maximum(moments.squares[n + 1 :], 0))
        self.target_means = moments.sums[n + 1 :] / self.weight
        self.mean = np.zeros(n + 1)
        if standardize and problem.fit_intercept:
            self.mean[:n] = sums[:n] / self.weight

        column_norms = np.sqrt(np.maximum(squares - self.mean * sums, 0))
        centers = shift * column_scale + self.mean
        # A is scaled by a mean absolute deviation, so its mean square is the size of the nonzero
        # deviations. That exceeds `spread` when a few rows with large weights determine the mean.
        spread = column_norms / math.sqrt(self.weight)
        offsets = np.abs(centers) / (np.maximum(spread, spread * spread) + TINY)
        self.nonconstant_mask = column_norms > 0
        self.nonconstant_mask[n] = problem.fit_intercept
        if (mask := self.nonconstant_mask & (offsets > 0.5 / EPSILON)).any():  # nearly constant
            self.nonconstant_mask[mask] = self._find_significant_columns(mask, column_norms, cross)
        self.nonconstant_feature_count = int(np.count_nonzero(self.nonconstant_mask[:n]))

        root_ridge = np.minimum(math.sqrt(problem.alpha) * column_scale, sys.float_info.max)
        root_ridge[n] = 0
        norms = np.hypot(column_norms, root_ridge) if standardize else math.sqrt(self.weight)
        self.scale = np.divide(1, norms, out=np.zeros(n + 1), where=self.nonconstant_mask)
        self.penalty = (root_ridge * self.scale) ** 2
        self.units = self.scale * column_scale
        self.intercept_map = -centers * self.scale
        self.intercept_map[n] = self.scale[n]

        rounding = 2 * problem.backend.precision * np.hypot(1, offsets[:n])
        self.noise = np.zeros(n + 1)
        self.noise[:n] = np.minimum(rounding, _MAX_COLUMN_NOISE) * (column_norms * self.scale)[:n]
        self._may_have_sentinels = True

    @classmethod
    def from_moments(cls, problem: LeastSquaresProblem, standardize: bool = True) -> Self:
        """Build the objective from one pass over the data that forms no matrix."""

        def compute_moments(scaling: ColumnScaling) -> ColumnMoments:
            sums, _, squares = problem.backend.compute_moments(scaling)
            return ColumnMoments(scaling, sums, squares)

        return cls(problem, run_scaled_pass(problem, compute_moments, standardize), standardize)

    @property
    def probes(self) -> Array:
        """The rows of `get_probes`, restricted to the nonconstant columns."""
        return get_probes(self.n + 1) * self.nonconstant_mask

    @property
    def column_norms(self) -> Array:
        """The norms that Z divides the centered columns of A by, and 0 for a constant column."""
        return divide_where(1, self.scale, self.nonconstant_mask)

    @property
    def intercept_thetas(self) -> Array:
        """Each target's last entry of θ at the solution: that column is orthogonal to the rest."""
        return self.target_means * self.weight * self.scale[self.n]

    def exclude_sentinels_from_noise(self) -> bool:
        """Lower `noise` in columns that one value dominates, and return whether any changed.

        The first call on float32 or float16 data costs a pass, so call it only before a direction
        is discarded as rounding error.
        """
        precision = self.backend.precision
        if not (self._may_have_sentinels and np.max(precision) > EPSILON):
            return False
        self._may_have_sentinels = False
        extremes = measure_extremes(self.backend)
        if extremes is None:
            return False
        ratios = compute_effective_precision(extremes, precision) / np.maximum(precision, EPSILON)
        self.noise[:-1] *= ratios
        return bool((ratios < 1).any())

    def compute_gradient(self, theta: Array, target: int) -> tuple[Array, float]:
        """Return g = Hθ - Zᵀt, which is half the cost's gradient, and the cost, from one pass."""
        v, ridge = self.to_scaled_coefficients(theta), self.penalty * theta
        sums = self.backend.compute_gradient(self.scaling, v, target)
        return self.to_theta_gradient(sums[:-1]) + ridge, sums[-1] + dot(ridge, theta)

    def compute_gradients(self, thetas: Array) -> tuple[Array, Array]:
        """Return g and the cost for all the targets, each at its own row of `thetas`."""
        sums = self.backend.compute_gradients(self.scaling, self.to_scaled_coefficients(thetas))
        ridge = self.penalty * thetas
        return self.to_theta_gradient(sums[:, :-1]) + ridge, sums[:, -1] + (ridge * thetas).sum(1)

    def compute_costs(self, models: Array) -> Array:
        """Return each target's cost at its row (w, b), from one pass."""
        return self.compute_gradients(self.to_theta(models))[1]

    def compute_compensated_gradient(self, theta: Array, model: Array, target: int) -> Array:
        """Return g in doubled precision, evaluated at `model` as rounded in the user's units."""
        high, low = self.backend.compute_compensated_gradient(self.scaling, model, target)
        return self.to_theta_gradient(high + low) + self.compute_ridge_gradient(
            theta, model, target
        )

    def compute_ridge_gradient(self, theta: Array, model: Array, target: int) -> Array:
        """Return the ridge's part of g at `model`, or at `theta` where `model` underflows.

        The two round each step differently, and a tiny ridge would amplify their difference.
        """
        mask = (self.penalty > 0) & (np.abs(model) >= TINY) & (self.units > 0)
        theta = theta.copy()
        theta[mask] = model[mask] * self.target_scales[target] / self.units[mask]
        return self.penalty * theta

    def apply_hessian(self, v: Array) -> Array:
        """Return Hv."""
        return self.compute_gradient(v, NO_TARGET)[0]

    def apply_hessian_to_rows(self, V: Array) -> Array:
        """Return VH."""
        VAtA = self.backend.apply_hessian(self.scaling, self.to_scaled_coefficients(V))
        return self.to_theta_gradient(VAtA) + self.penalty * V

    def compute_r_factor(self, V: Array) -> Array:
        """Return R such that RᵀR = VHVᵀ, by QR, which does not square the condition number."""
        R = self.backend.compute_r_factor(self.scaling, self.to_scaled_coefficients(V))
        return merge_r_factors([R, (V * np.sqrt(self.penalty)).T]) if self.problem.alpha else R

    def to_scaled_coefficients(self, theta: Array) -> Array:
        """Return v such that Av = Zθ."""
        v = theta * self.scale
        v[..., -1] -= dot(v, self.mean)
        return v

    def to_theta_gradient(self, gradient: Array) -> Array:
        """Return Zᵀr, given Aᵀr."""
        result = -self.mean * gradient[..., -1:]
        result += gradient
        result *= self.scale
        return result

    def to_theta(self, models: Array, targets: TargetIndex = ALL_TARGETS) -> Array:
        """Return θ for (w, b) in the user's units: the inverse of `to_model`."""
        v = to_scaled_models(self.scaling, models, targets)
        v[..., -1] += dot(v, self.mean)
        return divide_where(v, self.scale, self.nonconstant_mask)

    def to_rmses(self, costs: Array) -> Array:
        """Return the root of each target's loss, in the units of y."""
        return np.sqrt(costs / self.weight) / self.target_scales

    def to_model(self, theta: Array, targets: TargetIndex = ALL_TARGETS) -> Array:
        """Return (w, b) in the user's units."""
        model = self.to_model_step(theta, targets)
        model[..., -1] += self.scaling.shift[self.n + 1 :][targets]
        return model

    def to_model_step(self, step: Array, targets: TargetIndex = ALL_TARGETS) -> Array:
        """Return the change in (w, b) for a `step` in θ."""
        change = step * self.units
        change[..., -1] = dot(step, self.intercept_map)
        change /= self.target_scales[targets, None]
        return change

    def require_in_range(self, thetas: Array, models: Array) -> None:
        """Raise ColumnError if (w, b) overflows or underflows float64 in the user's units."""
        is_finite = np.isfinite(models).all()
        min_unit = self.units[self.nonconstant_mask].min(initial=1)
        if is_finite and min_unit > 1e-250 * self.target_scales.max():
            return
        is_significant = np.abs(thetas) > _NEGLIGIBLE_TERM * self.target_norms[:, None]
        is_out_of_range = ~np.isfinite(models) | (is_significant & (np.abs(models) < TINY))
        for column in np.flatnonzero(is_out_of_range[:, :-1].any(0)):
            reason = "needs a coefficient that overflows or underflows float64."
            raise ColumnError(int(column), f"{reason} Express it in a unit nearer to that of y.")
        if not is_finite:
            raise ColumnError(self.n + 1, "needs an intercept that overflows float64. Rescale it.")

    def compute_norms(self, thetas: Array, target_offsets: Array | float = 0.0) -> Array:
        """Return the norms in θ, w and (w, b), as rows. Divide an error's by the solution's.

        The norm in θ alone would understate the error for a column in small units.
        """
        max_unit, relative_units = self._relative_units
        slopes = thetas[..., :-1]
        w = compute_row_norms(slopes * relative_units)
        b = dot(thetas, self.intercept_map) + target_offsets
        return np.array([compute_row_norms(slopes), w, np.hypot(w * max_unit, b)])

    def compute_solution_norms(self, thetas: Array, targets: TargetIndex = ALL_TARGETS) -> Array:
        """Return the denominators of relative errors. A solution with |θ| < ε|t| counts as 0."""
        target_offsets = (self.scaling.shift[self.n + 1 :] * self.target_scales)[targets]
        norms = self.compute_norms(thetas, target_offsets)
        norms[0] += EPSILON * self.target_norms[targets] + TINY
        norms[norms == 0] = np.inf
        return norms

    def compute_relative_error(self, error: Array, theta: Array, target: int) -> float:
        """Return the largest of the three relative norms of `error`."""
        errors = self.compute_norms(error) / self.compute_solution_norms(theta, target)
        return float(errors.max())

    @cached_property
    def _relative_units(self) -> tuple[float, Array]:
        """The largest unit, and `units` divided by it, since their own squares may overflow."""
        max_unit = self.units[:-1].max() or 1.0
        return max_unit, self.units[:-1] / max_unit

    def _find_significant_columns(self, mask: Array, norms: Array, cross: Array | None) -> Array:
        """Test whether a target depends on each column in `mask`, which varies only by rounding."""
        if cross is None:
            origin = np.zeros((len(self.target_norms), self.n + 1))
            cross = -self.backend.compute_gradients(self.scaling, origin)[:, :-1]
        components = (cross - self.mean * cross[:, -1:])[:, mask] / norms[mask]
        costs = self.target_norms**2 - self.weight * self.target_means**2
        d = self.backend.shape.m - 1
        return np.hstack([find_significant_directions(c[:, None], costs, d) for c in components.T])


def to_scaled_direction(scaling: ColumnScaling, models: Array) -> Array:
    """Return v such that Av = Xw + b."""
    shift, scale = (values[: models.shape[-1]] for values in scaling)
    v = models / scale
    v[..., -1] += (models * shift).sum(axis=-1)
    return v


def to_scaled_models(
    scaling: ColumnScaling, models: Array, targets: TargetIndex = ALL_TARGETS
) -> Array:
    """Return, for each target, v such that Av - t is its residual times the target's scale."""
    shift, scale = (values[models.shape[-1] :] for values in scaling)
    v = to_scaled_direction(scaling, models)
    v[..., -1] -= shift[targets]
    return v * scale[targets, None]
