"""Seeded problems whose signal lies in low-variance directions, where descent converges slowly."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.signal import lfilter


class SplitProblem(NamedTuple):
    family: str
    X: object
    y: np.ndarray
    X_test: object
    y_test: np.ndarray
    alpha: float


def make_lags(rng, m, n):
    """Return lags of a seasonal autoregressive series, from white noise to a random walk."""
    pole, period = 1 - 10 ** rng.uniform(-4, 0), rng.uniform(5, 400)
    series = lfilter([1], [1, -pole], rng.normal(size=m + n))
    series += 10 ** rng.uniform(-1, 2) * np.sin(2 * np.pi * np.arange(m + n) / period) + 100
    windows = rng.permutation(np.lib.stride_tricks.sliding_window_view(series, n + 1))
    return windows[:, :-1], windows[:, -1]


def make_polynomials(rng, m, n):
    """Return unscaled powers of a variable with a large offset, such as a year."""
    degree, offset = min(n, rng.integers(2, 5)), rng.choice([0, 3, 60])
    x = rng.uniform(-1, 1, m)
    X = np.c_[np.vander(x + offset, degree + 1)[:, :-1], rng.normal(size=(m, n - degree))]
    y = np.polyval(rng.normal(size=degree + 1), x) + X[:, degree:].sum(1) / np.sqrt(n)
    return X, y + 10 ** rng.uniform(-2, 0) * rng.normal(size=m)


def make_near_duplicates(rng, m, n):
    """The target depends on the small differences within some pairs of columns."""
    X, pair_count = rng.normal(size=(m, n)), rng.integers(1, min(n // 2, 5) + 1)
    y = X @ rng.normal(size=n) / np.sqrt(n) + rng.normal(size=m)
    for pair in range(pair_count):
        difference = rng.normal(size=m)
        X[:, 2 * pair + 1] = X[:, 2 * pair] + 10 ** rng.uniform(-9, -1) * difference
        y += 10 ** rng.uniform(-1, 1) * difference
    return X, y


def make_high_r_squared(rng, m, n):
    """Use little noise, so that even the lowest-variance direction affects the RMSE."""
    spectrum = np.geomspace(1, 10 ** rng.uniform(-4, 0), n)
    X = (rng.normal(size=(m, n)) * spectrum) @ np.linalg.qr(rng.normal(size=(n, n)))[0]
    signal = X @ rng.normal(size=n)
    return X, signal + signal.std() * 10 ** rng.uniform(-7, -2) * rng.normal(size=m)


def make_heavy_tails(rng, m, n):
    """Use correlated lognormal columns and Student's t noise, so some test rows are outliers."""
    shared = rng.uniform(0, 1) * rng.normal(size=(m, 1))
    X = np.exp(rng.uniform(0.5, 1.5) * (shared + rng.normal(size=(m, n))))
    signal = X @ rng.normal(size=n)
    return X, signal + signal.std() * 10 ** rng.uniform(-2, 0) * rng.standard_t(3, m)


def make_rare_levels(rng, m, n):
    """Return two Zipf-distributed categories and two numeric columns, in 1 of 3 containers."""
    numbers, level_count = rng.normal(size=(m, 2)) * [1, 100] + [0, 1e4], n // 2 + 2
    codes = (rng.zipf(rng.uniform(1.3, 2), (2, m)) - 1) % level_count
    effects = 10 ** rng.uniform(-0.5, 1) * rng.normal(size=(2, level_count))
    y = numbers @ [1, 0.01] + effects[0, codes[0]] + effects[1, codes[1]] + rng.normal(size=m)
    container = rng.choice(["frame", "sparse", "dense"][: 3 if n < 1_000 else 2])
    if container == "frame":
        columns = {"a": pd.Categorical(codes[0]), "b": pd.Categorical(codes[1])}
        return pd.DataFrame(numbers, columns=["u", "v"]).assign(**columns), y
    X = sparse.hstack([numbers, *(sparse.eye_array(level_count).tocsr()[c] for c in codes)], "csr")
    return X if container == "sparse" else X.toarray(), y


FAMILIES = [
    make_lags,
    make_polynomials,
    make_near_duplicates,
    make_high_r_squared,
    make_heavy_tails,
    make_rare_levels,
]


def make_weak_signal_problem(seed):
    """One seed in five is large enough to be sketched; the others are measured exactly."""
    rng, make_data = np.random.default_rng(seed), FAMILIES[seed % len(FAMILIES)]
    if seed % 5:
        n = int(10 ** rng.uniform(0.35, 2))
        m = int(n * 10 ** rng.uniform(0.7, 2)) + 200
    else:
        n = int(rng.integers(300, 400))
        m = int(n * rng.uniform(23, 40))
        if make_data is make_rare_levels and seed % 4 == 1:  # too many levels to factor cheaply
            n *= 8
    X, y = make_data(rng, m + 3_000, n)
    alpha = 0.0 if rng.random() < 0.75 else 10 ** rng.uniform(-3, 1)
    return SplitProblem(make_data.__name__, X[:m], y[:m], X[m:], y[m:], alpha)
