"""Full-batch descent steps, and the largest eigenvalue λ_max of H, which limits the step size."""

from collections.abc import Callable, Iterator

import numpy as np

from gdperf import linalg
from gdperf.arrays import Array, compute_norm, dot
from gdperf.solvers.factors import get_probes
from gdperf.solvers.projections import project_out

type GradientFunction = Callable[[Array], tuple[Array, float]]

CURVATURE_MARGIN = 1.05  # Lanczos underestimates λ_max, after ten steps seldom by more than this
_LANCZOS_STEPS = 10
# A new Lanczos vector with a smaller norm, relative to |Hv|, is rounding error.
_BREAKDOWN_TOLERANCE = 1e-8


def iterate_descent(
    compute_gradient: GradientFunction, theta: Array, step_size: float, momentum: bool
) -> Iterator[tuple[Array, Array, float]]:
    """Yield (θ, g, cost) at the initial θ and after each epoch."""
    previous_x, k = theta, 0
    while True:
        g, cost = compute_gradient(theta)
        yield theta, g, cost
        x = theta - step_size * g
        if not momentum:
            theta = x
            continue
        # The optimal momentum depends on λ_min. The schedule k / (k + 3), restarted when
        # g·velocity > 0, converges as fast without it (O'Donoghue and Candès).
        velocity = x - previous_x
        k = 0 if dot(g, velocity) > 0 else k + 1
        theta, previous_x = x + k / (k + 3) * velocity, x


def estimate_max_eigenvalue(
    H: Callable[[Array], Array], nonconstant_mask: Array, step_count: int = _LANCZOS_STEPS
) -> float:
    """Return λ_max from `step_count` Lanczos steps, multiplied by `CURVATURE_MARGIN`."""
    basis: list[Array] = []
    images: list[Array] = []
    v = get_probes(len(nonconstant_mask))[0] * nonconstant_mask
    min_norm = 0.0
    while len(basis) < step_count and compute_norm(v) > min_norm:
        basis.append(v / compute_norm(v))
        images.append(H(basis[-1]))
        min_norm = _BREAKDOWN_TOLERANCE * compute_norm(images[-1])
        v = project_out(np.array(basis), project_out(np.array(basis), images[-1]))
    T = np.einsum("in,jn", basis, images) if basis else np.ones((1, 1))
    return CURVATURE_MARGIN * linalg.compute_max_eigenvalue(T)
