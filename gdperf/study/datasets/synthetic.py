"""Seeded problems whose exact least-squares solution is known."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import blas, cholesky, qr, solve_triangular

from gdperf.arrays import Array, split_range
from gdperf.errors import InputError


class HeldOut(NamedTuple):
    """Rows that are excluded from the fit, and used to validate predictions."""

    X: Any
    y: Array


@dataclass(frozen=True)
class Problem:
    X: Any
    y: Array
    coef: Array | None = None  # the least-squares solution, where it is known
    intercept: float = 0.0
    held_out: HeldOut | None = None
    condition: float | None = None  # κ of the standardized columns, if it was measured
    source: str = "synthetic"
    seed: int | None = None


def make_problem(
    rows: int,
    features: int,
    condition: float = 10.0,
    noise: float = 0.1,
    scale_ratio: float = 1.0,
    intercept: float = 0.0,
    seed: int = 0,
) -> Problem:
    """Return a problem with centered X and singular values spaced geometrically over `condition`.

    The columns are then multiplied by factors from 1 to `scale_ratio`. The residual has `noise`
    times the signal's standard deviation, and is orthogonal to X, so `coef` is the exact fit.
    """
    if not (rows > features + 1 >= 2 and condition >= 1 and noise >= 0 and scale_ratio > 0):
        raise InputError(
            "A synthetic problem needs rows > features + 1, features ≥ 1, condition ≥ 1, "
            "noise ≥ 0 and scale_ratio > 0; "
            f"got {rows=}, {features=}, {condition=}, {noise=}, {scale_ratio=}."
        )
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, features))
    X -= X.mean(axis=0)
    residual = rng.standard_normal(rows)
    residual -= residual.mean()
    upper = cholesky(blas.dsyrk(1, X.T), check_finite=False)  # X = QR, with Q never formed
    for _ in range(2):
        residual -= X @ solve_triangular(upper, solve_triangular(upper, residual @ X, trans="T"))

    rotation = qr(rng.standard_normal((features, features)), check_finite=False)[0]
    singular_values = np.sqrt(rows) * np.geomspace(1, 1 / condition, features)
    scales = np.geomspace(1, scale_ratio, features)
    mixing = solve_triangular(upper, singular_values[:, None] * rotation) * scales
    for block in split_range(0, rows, 1024 + (1 << 20) // features):
        X[block] = X[block] @ mixing

    coef = rng.standard_normal(features) / scales
    signal = X @ coef
    y = signal + intercept + residual * (noise * signal.std() / residual.std())
    return Problem(X, y, coef, intercept, seed=seed)


def make_sparse_problem(
    rows: int, features: int, entries: int, noise: float = 0.1, seed: int = 0
) -> Problem:
    """Return a problem like word counts: a column's frequency is proportional to 1 / rank."""
    rng = np.random.default_rng(seed)
    cumulative_frequencies = np.cumsum(1 / (np.arange(features) + 10))
    draws = rng.uniform(0, cumulative_frequencies[-1], entries)
    columns = np.searchsorted(cumulative_frequencies, draws).astype(np.int32)
    coordinates = (rng.integers(rows, size=entries, dtype=np.int32), columns)
    X = sparse.csr_array((rng.uniform(0.5, 1.5, entries), coordinates), (rows, features))
    signal = X @ rng.standard_normal(features)
    return Problem(X, signal + noise * signal.std() * rng.standard_normal(rows), seed=seed)
