"""The implementations of the gradient that `gdperf.textbook` does not have."""

import numpy as np
from numba import njit

from gdperf.arrays import Array
from gdperf.backends.column_scaling import ColumnScaling
from gdperf.backends.protocol import SketchingProtocol
from gdperf.study.harness.passes import create_numba_backend


@njit
def compute_fused_gradient(X: Array, y: Array, w: Array) -> Array:
    """Return ∇J(w) from one pass over X: each row is used twice while it is in the cache."""
    m, n = X.shape
    gradient = np.zeros(n)
    for i in range(m):
        prediction = 0.0
        for j in range(n):
            prediction += X[i, j] * w[j]
        residual = prediction - y[i]  # rᵢ = Σⱼ Xᵢⱼwⱼ − yᵢ
        for j in range(n):
            gradient[j] += X[i, j] * residual  # (Xᵀr)ⱼ = Σᵢ Xᵢⱼrᵢ
    return 2 / m * gradient


class KernelGradient:
    """gdperf's epoch kernel as a function of X, y and w.

    A backend is bound to its data, so one is created whenever X or y is a different array.
    """

    def __init__(self) -> None:
        self._data: tuple[Array, Array] | tuple[None, None] = None, None
        self._backend: SketchingProtocol
        self._scaling: ColumnScaling

    def __call__(self, X: Array, y: Array, w: Array) -> Array:
        if X is not self._data[0] or y is not self._data[1]:
            self._data = X, y
            self._backend, self._scaling = create_numba_backend(X, y)
        sums = self._backend.compute_gradient(self._scaling, np.append(w, 0), 0)
        return 2 / len(y) * sums[: len(w)]
