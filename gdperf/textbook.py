"""Least squares as a textbook states it, in plain NumPy and then in Numba.

X has m rows and n linearly independent columns, and y has m values. Every solver takes
``(X, y)`` and returns the n coefficients w that minimize the mean squared error

    J(w) = |Xw − y|² / m,    whose gradient is    ∇J(w) = (2/m) Xᵀ(Xw − y).

The normal equation XᵀXw = Xᵀy says that this gradient is zero. Gradient descent follows it
downhill instead. For an intercept, give X a column of ones.

This file imports nothing from gdperf. Copy it, edit it, and time the copy:

    gdperf run -k textbook --solver my_textbook:run_gradient_descent

Examples
--------
>>> X, y = np.array([[1.0, 1.0], [2.0, 1.0], [3.0, 1.0]]), np.array([3.0, 5.0, 7.0])
>>> solve_by_cholesky(X, y).round(6), run_gradient_descent(X, y).round(6)
(array([2., 1.]), array([2., 1.]))
"""

import warnings
from collections.abc import Callable

import numpy as np
import scipy.linalg
from numba import njit, objmode
from numba.extending import register_jitable

type Array = np.ndarray
type GradientFunction = Callable[[Array, Array, Array], Array]  # (X, y, w) -> ∇J(w)

TOLERANCE = 1e-10  # of |∇J(w)| / |∇J(0)|. The relative error of w is at most κ(X)² times this.
MAX_EPOCHS = 10_000  # descent needs up to κ(X)² ln(1 / TOLERANCE) epochs: enough for κ(X) = 20


def solve_by_inverse(X: Array, y: Array) -> Array:
    """Return w = (XᵀX)⁻¹Xᵀy, in about mn² + 2n³ operations."""
    gram = X.T @ X  # XᵀX: mn² operations, and n² numbers in memory
    inverse = np.linalg.inv(gram)  # (XᵀX)⁻¹: 2n³ operations
    return inverse @ (X.T @ y)  # w = (XᵀX)⁻¹Xᵀy


def solve_by_cholesky(X: Array, y: Array) -> Array:
    """Return the w that solves XᵀXw = Xᵀy, with no inverse, in about mn² + n³/3 operations."""
    gram = X.T @ X  # XᵀX is positive definite, so it equals LLᵀ for a triangular L
    return scipy.linalg.solve(gram, X.T @ y, assume_a="positive definite")  # LLᵀw = Xᵀy


def compute_gradient(X: Array, y: Array, w: Array) -> Array:
    """Return ∇J(w), in 4mn operations. This is the work of one epoch, and it reads X twice."""
    residual = X @ w - y  # r = Xw − y
    return 2 / len(y) * (X.T @ residual)  # ∇J = (2/m) Xᵀr


def run_gradient_descent(
    X: Array,
    y: Array,
    rate: float | None = None,
    tolerance: float = TOLERANCE,
    max_epochs: int = MAX_EPOCHS,
    compute_gradient: GradientFunction = compute_gradient,
) -> Array:
    """Return w after stepping against the gradient until its norm falls by `tolerance`.

    The learning `rate` is estimated from X by default. Reaching `max_epochs` issues a warning.
    """
    X, y = np.asarray(X, float), np.asarray(y, float)  # float32 cannot reach the tolerance
    check_shapes(X, y)
    if rate is None:
        rate = estimate_learning_rate(X, compute_gradient)
    w = np.zeros(X.shape[1])
    gradient = compute_gradient(X, y, w)
    threshold = tolerance * np.linalg.norm(gradient)
    for _ in range(max_epochs):
        w -= rate * gradient  # w ← w − η ∇J(w)
        gradient = compute_gradient(X, y, w)
        if np.linalg.norm(gradient) <= threshold:  # |∇J(w)| ≤ tolerance · |∇J(0)|
            return w
    warn_not_converged(rate, max_epochs)
    return w


@register_jitable  # an ordinary function that compiled code can call too
def estimate_learning_rate(X: Array, compute_gradient: GradientFunction) -> float:
    """Return η = 1/λ, for the largest eigenvalue λ of H = (2/m) XᵀX. Descent diverges past 2/λ."""
    m, n = X.shape
    v = np.sin(np.arange(1, n + 1))  # an arbitrary start, which is unlikely to be an eigenvector
    for _ in range(10):  # power iteration: λ is needed only within a factor of 2
        v = compute_gradient(X, np.zeros(m), v / np.linalg.norm(v))  # v ← Hv/|v|, since y = 0
    return float(1 / np.linalg.norm(v))  # |v| → λ


@register_jitable
def check_shapes(X: Array, y: Array) -> None:
    """Reject shapes that NumPy would broadcast, or that Numba would index out of bounds."""
    if X.ndim != 2 or y.ndim != 1 or len(X) != len(y):
        raise ValueError("X must have shape (m, n) and y must have shape (m,)")


def warn_not_converged(rate: float, max_epochs: int) -> None:
    """Warn that descent stopped above its tolerance."""
    message = f"gradient descent did not converge with {rate=:.3g} and {max_epochs=}"
    warnings.warn(message, RuntimeWarning, stacklevel=3)


# The same solvers in Numba, for arrays of floats. `njit` compiles a function on its first call.
# That makes loops fast. It cannot speed up `@` or `inv`, which already call compiled libraries.

solve_by_inverse_numba = njit(solve_by_inverse)


@njit
def solve_by_cholesky_numba(X: Array, y: Array) -> Array:
    """Return the w of `solve_by_cholesky`. Numba cannot call SciPy, so the steps are explicit."""
    L = np.linalg.cholesky(X.T @ X)  # XᵀX = LLᵀ
    b = X.T @ y
    z, w = np.zeros_like(b), np.zeros_like(b)
    for i in range(len(b)):  # solve Lz = b, from the first row down
        z[i] = (b[i] - np.sum(L[i, :i] * z[:i])) / L[i, i]
    for i in range(len(b) - 1, -1, -1):  # solve Lᵀw = z, from the last row up
        w[i] = (z[i] - np.sum(L[i + 1 :, i] * w[i + 1 :])) / L[i, i]
    return w


@njit
def compute_gradient_numba(X: Array, y: Array, w: Array) -> Array:
    """Return ∇J(w), with the two products of `compute_gradient` written as loops."""
    check_shapes(X, y)
    m, n = X.shape
    if len(w) != n:
        raise ValueError("w must have one value for each column of X")
    residual, gradient = np.zeros(m), np.zeros(n)
    for i in range(m):
        prediction = 0.0
        for j in range(n):
            prediction += X[i, j] * w[j]
        residual[i] = prediction - y[i]  # rᵢ = Σⱼ Xᵢⱼwⱼ − yᵢ
    for i in range(m):
        for j in range(n):
            gradient[j] += X[i, j] * residual[i]  # (Xᵀr)ⱼ = Σᵢ Xᵢⱼrᵢ
    return 2 / m * gradient


@njit
def run_gradient_descent_numba(
    X: Array,
    y: Array,
    rate: float | None = None,
    tolerance: float = TOLERANCE,
    max_epochs: int = MAX_EPOCHS,
) -> Array:
    """Return the w of `run_gradient_descent`, with no interpreted code between the epochs."""
    if rate is None:
        rate = estimate_learning_rate(X, compute_gradient_numba)
    w = np.zeros(X.shape[1])
    gradient = compute_gradient_numba(X, y, w)
    threshold = tolerance * np.linalg.norm(gradient)
    for _ in range(max_epochs):
        w -= rate * gradient  # w ← w − η ∇J(w)
        gradient = compute_gradient_numba(X, y, w)
        if np.linalg.norm(gradient) <= threshold:
            return w
    with objmode():  # return to the interpreter
        warn_not_converged(rate, max_epochs)
    return w
