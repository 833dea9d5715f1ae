"""The baselines that are a few lines of NumPy and SciPy, with all checks omitted.

Each function is both timed and printed: see `FunctionSnippet`. Comments on a function go above it,
since its body is printed.
"""

import math
from typing import Any

lazy import numpy as np
lazy import pyfixest
lazy import scipy.linalg
lazy import tabmat
lazy from scipy.linalg import cho_factor, cho_solve, lstsq
lazy from scipy.sparse.linalg import LinearOperator, lsmr, lsqr
lazy from sklearn.linear_model import SGDRegressor
lazy from sklearn.preprocessing import StandardScaler

lazy from gdperf.arrays import Array

type Fit = tuple[Array, float | None]  # coef and intercept
type IterativeFit = tuple[Array, float, int]  # coef, intercept and epochs


def fit_bare_inverse(X: Array, y: Array) -> Fit:
    A = np.column_stack([X, np.ones(len(X))])
    w = np.linalg.inv(A.T @ A) @ (A.T @ y)
    coef, intercept = w[:-1], w[-1]
    return coef, intercept


def fit_bare_solve(X: Array, y: Array) -> Fit:
    A = np.column_stack([X, np.ones(len(X))])
    w = np.linalg.solve(A.T @ A, A.T @ y)
    coef, intercept = w[:-1], w[-1]
    return coef, intercept


def fit_one_liner(X: Array, y: Array) -> Fit:
    coef, intercept = np.linalg.solve(X.T @ X, X.T @ y), 0.0
    return coef, intercept


def fit_cholesky(X: Array, y: Array) -> Fit:
    gram, right_side = X.T @ X, X.T @ y
    factor = cho_factor(gram.T, overwrite_a=True, check_finite=False)
    coef, intercept = cho_solve(factor, right_side, check_finite=False), 0.0
    return coef, intercept


def fit_dual(X: Array, y: Array) -> Fit:
    coef, intercept = X.T @ np.linalg.solve(X @ X.T, y), 0.0
    return coef, intercept


def fit_dual_cholesky(X: Array, y: Array) -> Fit:
    factor = cho_factor((X @ X.T).T, overwrite_a=True, check_finite=False)
    coef, intercept = X.T @ cho_solve(factor, y, check_finite=False), 0.0
    return coef, intercept


def fit_sparse_gram(X: Any, y: Array) -> Fit:
    mean = X.mean(axis=0)
    gram = (X.T @ X).toarray() - len(y) * np.outer(mean, mean)
    coef = np.linalg.solve(gram, X.T @ (y - y.mean()))
    intercept = y.mean() - mean @ coef
    return coef, intercept


# With the default cutoff, ε, rounding errors inflate the numerical rank of one-hot columns.
def fit_lstsq(X: Array, y: Array) -> Fit:
    A = np.column_stack([X, np.ones(len(X))])
    w = scipy.linalg.lstsq(A, y, cond=4 * np.finfo(float).eps * max(A.shape) ** 0.5)[0]
    coef, intercept = w[:-1], w[-1]
    return coef, intercept


def fit_ridge_lstsq(X: Array, y: Array, *, alpha: float) -> Fit:
    m, n = X.shape
    A = np.vstack([np.column_stack([X, np.ones(m)]), alpha**0.5 * np.eye(n, n + 1)])
    w = scipy.linalg.lstsq(A, np.append(y, np.zeros((n, *y.shape[1:])), axis=0))[0]
    coef, intercept = w[:-1], w[-1]
    return coef, intercept


def fit_gelsy(X: Array, y: Array) -> Fit:
    A = np.column_stack([X, np.ones(len(X))])
    w = scipy.linalg.lstsq(A, y, cond=1e-12, check_finite=False, lapack_driver="gelsy")[0]
    coef, intercept = w[:-1], w[-1]
    return coef, intercept


def fit_numpy_lstsq(X: Array, y: Array) -> Fit:
    w = np.linalg.lstsq(np.column_stack([X, np.ones(len(X))]), y)[0]
    coef, intercept = w[:-1], w[-1]
    return coef, intercept


# A category's one-hot columns sum to a column of ones, so they need no intercept.
def fit_gram_gelsy(X: Array, y: Array) -> Fit:
    coef = lstsq(X.T @ X, X.T @ y, cond=1e-11, check_finite=False, lapack_driver="gelsy")[0]
    intercept = 0.0
    return coef, intercept


# A float64 vector would make NumPy convert all of a float32 X in every product.
def fit_lsqr(X: Any, y: Array, *, tol: float, max_iter: int, alpha: float = 0) -> IterativeFit:
    X = X.astype(np.result_type(X.dtype, np.float32 if tol > 1e-7 else float), copy=False)
    mean = np.ravel(X.mean(axis=0, dtype=float))
    A = LinearOperator(
        X.shape,
        lambda w: X @ w.astype(X.dtype) - mean @ w,
        lambda r: X.T @ r.astype(X.dtype) - mean * r.sum(),
    )
    coef, _, epochs, *_ = lsqr(
        A, y - y.mean(), damp=alpha**0.5, atol=tol, btol=tol, conlim=0, iter_lim=max_iter
    )
    intercept = y.mean() - mean @ coef
    return coef, intercept, epochs


def fit_lsmr(X: Any, y: Array, *, tol: float, max_iter: int, alpha: float = 0) -> IterativeFit:
    mean = np.ravel(X.mean(axis=0))
    A = LinearOperator(X.shape, lambda w: X @ w - mean @ w, lambda r: X.T @ r - mean * r.sum())
    coef, _, epochs, *_ = lsmr(
        A, y - y.mean(), damp=alpha**0.5, atol=tol, btol=tol, conlim=0, maxiter=max_iter
    )
    intercept = y.mean() - mean @ coef
    return coef, intercept, epochs


def fit_scaled_lsmr(X: Any, y: Array, *, tol: float, max_iter: int) -> IterativeFit:
    scaler = StandardScaler(with_mean=False).fit(X)
    mean, scale = scaler.mean_, scaler.scale_
    A = LinearOperator(
        X.shape,
        lambda v: X @ (v / scale) - mean @ (v / scale),
        lambda r: (X.T @ r - mean * r.sum()) / scale,
        dtype=float,
    )
    v, _, epochs, *_ = lsmr(A, y - y.mean(), atol=tol, btol=tol, conlim=0, maxiter=max_iter)
    coef = v / scale
    intercept = y.mean() - mean @ coef
    return coef, intercept, epochs


# For this and pyfixest, only the coefficients of the numeric columns, which are first, are checked.
def fit_tabmat(X: Any, y: Array) -> Fit:
    A = tabmat.from_df(X.assign(one=1.0), drop_first=True)
    w = np.linalg.solve(A.sandwich(np.ones(len(y))), A.transpose_matvec(y))
    coef, intercept = w[:-1], w[-1]
    return coef, intercept


# fmt: off
def fit_pyfixest(X: Any, y: Array) -> Fit:
    numbers, categories = (" + ".join(X.select_dtypes(kind)) for kind in ("number", "category"))
    fit = pyfixest.feols(
        f"y ~ {numbers} | {categories}", X.assign(y=y),
        vcov="iid", fixef_rm="none", copy_data=False, store_data=False, lean=True,
    )
    coef, intercept = fit.coef().to_numpy(), None
    return coef, intercept


# A constant step with averaging. It runs a fixed number of epochs, so it needs no held-out rows.
# Rare levels give rows of large norm, on which a step suited to the others would diverge. The
# default epoch count gives about 50 row updates per feature in total.
def fit_tuned_sgd(X: Array, y: Array, *, step: float = 0, max_iter: int = 0) -> IterativeFit:
    m, n = X.shape
    scaler = StandardScaler().fit(X)
    Z = scaler.transform(X)
    step = step or min(0.5, n / max(np.einsum('ij,ij->i', Z, Z).max(), 1))
    epochs = max_iter or math.ceil(50 * n / m)
    sgd = SGDRegressor(
        penalty=None, learning_rate="constant", eta0=step / n, average=True,
        max_iter=epochs, tol=None, random_state=0,
    ).fit(Z, y - y.mean())
    coef = sgd.coef_ / scaler.scale_
    intercept = y.mean() + sgd.intercept_[0] - scaler.mean_ @ coef
    return coef, intercept, epochs
# fmt: on
