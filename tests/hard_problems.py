"""Seeded problems that combine many edge cases. `GDPERF_PROBLEMS` sets the number of seeds."""

import os
from typing import NamedTuple

import numpy as np

DEFAULT_SEED_COUNT = 150
# Rare kinds of problem that the first seeds do not include.
REGRESSION_SEEDS = (
    *(283, 569, 693, 892, 1209, 2073, 2369, 2518, 2625),
    *(3120, 3449, 3489, 3627, 3633, 5731, 6899),
)
SEED_COUNT = int(os.environ.get("GDPERF_PROBLEMS", DEFAULT_SEED_COUNT))
SEEDS = sorted({*range(SEED_COUNT), *REGRESSION_SEEDS})


class RandomProblem(NamedTuple):
    X: np.ndarray
    Y: np.ndarray
    weights: np.ndarray | None
    options: dict
    traits: list


def make_hard_problem(seed):
    """Return a problem whose column dependences are exact or far above rounding error."""
    rng = np.random.default_rng(seed)
    m, n = [(3, 1), (4, 9), (9, 3), (12, 20), (40, 7), (40, 14), (400, 5), (400, 12)][seed % 8]
    traits = []

    def draw_trait(trait, probability):
        if is_drawn := rng.random() < probability:
            traits.append(trait)
        return is_drawn

    X = rng.integers(-999, 1000, (m, n)).astype(float)
    if draw_trait("mostly zero", 0.25):
        X *= rng.random((m, n)) < 0.3
    if n > 4 and draw_trait("one-hot", 0.2):
        X[:, -3:] = np.eye(3)[rng.integers(3, size=m)]
    if n > 2 and draw_trait("sum", 0.2):
        X[:, 2] = X[:, 0] + X[:, 1]
    if draw_trait("constant", 0.1):
        X[:, rng.integers(n)] = rng.choice([0, 7])
    if draw_trait("repeated row", 0.2):
        X[-1] = X[0]
    signal = X @ rng.standard_normal(n) / 500
    is_float32 = draw_trait("float32", 0.15)
    if not is_float32:
        if n > 1 and m > n and draw_trait("near twins", 0.25):
            X[:, 1] += X[:, 0] * 2.0 ** rng.integers(5, 36)
        elif draw_trait("offset", 0.3):
            X[:, 0] += 2.0 ** rng.integers(10, 36)
    max_exponent = 0
    if draw_trait("scales", 0.4):
        max_exponent = 20 if is_float32 else rng.choice([10, 40])
        X *= 2.0 ** rng.integers(-max_exponent, max_exponent, n)

    k = rng.choice([1, 1, 2, 10])
    Y = (
        signal[:, None]
        + rng.choice([0, 1e-3, 1]) * rng.standard_normal((m, k))
        + rng.choice([0, 99])
    )
    weights = None
    if draw_trait("weights", 0.4):
        weights = rng.integers(0, 4, m) + 1.0 * (np.arange(m) == 1)
        if draw_trait("a heavy row", 0.2):
            weights[1] = 10.0 ** rng.integers(4, 12)
        if draw_trait("extreme weights", 0.3):
            weights *= 2.0 ** rng.choice([-1040, -400, -90, 90, 400, 950])
    alpha = rng.choice([1e-9, 1e-3, 1, 1e6]) if draw_trait("ridge", 0.4) else 0.0
    if "extreme weights" in traits:
        alpha = min(alpha, 1) * weights.max()
    elif not is_float32 and draw_trait("extreme magnitudes", 0.2):
        x_unit, y_unit = 2.0 ** rng.choice([-700, -450, 0, 450, 700], 2)
        X, Y = X * x_unit, Y * y_unit
        alpha *= x_unit**2 if 1e-140 < x_unit < 1e140 else x_unit < 1
    options = {"alpha": float(alpha), "fit_intercept": not draw_trait("no intercept", 0.25)}
    return RandomProblem(X.astype(np.float32) if is_float32 else X, Y, weights, options, traits)


def compute_relative_error(model, problem, expected):
    """Return the largest error of any term, relative to the target plus the largest term."""
    X, Y = problem.X.astype(float), problem.Y
    rows = slice(None) if problem.weights is None else problem.weights > 0
    origin = X[rows][0] * model.fit_intercept
    spreads = np.abs(X[rows] - origin).max(0)
    w, b = expected[:, :-1], expected[:, -1]
    scale = np.abs(w * spreads).max(1) + np.abs(Y - Y[0] * model.fit_intercept).max(0)
    # The intercept's accuracy is limited by the rounding error of the terms that it cancels.
    rounding = 1e-14 * (np.abs(w) @ np.abs(origin) + np.abs(b))
    intercept_error = np.abs((model.coef_ - w) @ origin + (model.intercept_ - b))
    max_errors = np.maximum(np.abs((model.coef_ - w) * spreads).max(1), intercept_error - rounding)
    return (max_errors / (scale + rounding + 1e-300)).max()
