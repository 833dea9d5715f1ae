"""Reference solutions that share no code with gdperf."""

import decimal
from fractions import Fraction

import numpy as np


def solve_minimum_norm(X, y, weights=None, alpha=0.0, intercept=True, rcond=1e-11):
    """Return the minimum-norm (w, b), by the SVD of the standardized columns."""
    X, y = np.array(X, np.longdouble), np.array(y, np.longdouble)
    s = np.ones(len(X)) if weights is None else np.asarray(weights, float)
    shift = X[s.argmax()] * intercept
    x_mean = (shift + s @ (X - shift) / s.sum()) * intercept
    y_mean = s @ y / s.sum() * intercept
    Z, t = (X - x_mean) * np.sqrt(s)[:, None], (y - y_mean) * np.sqrt(s)
    if alpha:
        Z, t = np.vstack([Z, alpha**0.5 * np.eye(X.shape[1])]), np.append(t, 0 * X[0])
    column_norms = np.sqrt((Z * Z).sum(0))
    column_norms[column_norms == 0] = 1
    w = np.linalg.lstsq((Z / column_norms).astype(float), t.astype(float), rcond)[0] / column_norms
    return w.astype(float), float(y_mean - x_mean @ w)


def solve_in_rationals(X, y):
    """Return (w, b) for a small full-rank problem, in rational arithmetic."""
    rows = np.array(
        [[*map(Fraction, x), Fraction(1), Fraction(t)] for x, t in zip(X, y, strict=True)]
    )
    system = rows[:, :-1].T @ rows
    for i, pivot_row in enumerate(system):
        pivot_row /= pivot_row[i]
        other_rows = np.arange(len(system)) != i
        system[other_rows] -= np.outer(system[other_rows, i], pivot_row)
    solution = system[:, -1].astype(float)
    return solution[:-1], solution[-1]


def assert_matches_reference(model, X, y, weights=None, tolerance=1e-7, **options):
    """Compare each coefficient times its column's spread, so that units cannot mask an error."""
    w, b = solve_minimum_norm(X, y, weights, model.alpha, model.fit_intercept, **options)
    X = np.asarray(X, float)
    spread = np.ptp(X, axis=0) if model.fit_intercept else np.abs(X).max(0)
    scale = np.abs(w * spread).max() + np.abs(y - np.mean(y) * model.fit_intercept).max() + 1e-12
    assert np.abs((model.coef_ - w) * spread).max() <= tolerance * scale
    rounding = 1e-14 * (np.abs(X) @ np.abs(w) + abs(b)).max()
    assert (
        np.abs(X @ model.coef_ + model.intercept_ - X @ w - b).max() <= tolerance * scale + rounding
    )


def solve_in_decimals(X, Y, weights=None, alpha=0.0, intercept=True):
    """Return a row (w, b) for each target, and the rank of X, by elimination in 300 digits.

    A ridge of 1e-100 on standardized columns selects the minimum norm, and has no other effect.
    """
    with decimal.localcontext(prec=300):
        to_decimal = np.frompyfunc(decimal.Decimal, 1, 1)
        m, n = X.shape
        s = to_decimal(np.ones(m) if weights is None else weights)
        columns = to_decimal(np.column_stack([X, Y]).astype(float))
        shift = columns[s.argmax()] * int(intercept)  # so that a constant is exactly zero
        means = (shift + s @ (columns - shift) / s.sum()) * int(intercept)
        centered = columns - means
        system = (centered[:, :n].T * s) @ centered
        rank, ridge = 0, decimal.Decimal(float(alpha))
        squared_norms = system.diagonal().copy()
        for j in range(n):
            system[j, j] += ridge or squared_norms[j] * decimal.Decimal("1e-100") or 1
        for j, row in enumerate(system):
            rank += bool(squared_norms[j]) and row[j] > squared_norms[j] * decimal.Decimal("1e-70")
            row /= row[j]
            other_rows = np.arange(n) != j
            system[other_rows] -= np.outer(system[other_rows, j], row)
        w = system[:, n:].T
        return np.column_stack([w, means[n:] - w @ means[:n]]).astype(float), rank
