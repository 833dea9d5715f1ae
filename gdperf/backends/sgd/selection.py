"""Selection of the SGD backend for the data of a given backend."""

from functools import partial

from gdperf.backends.protocol import Backend, InMemoryBackend
from gdperf.backends.sgd.numpy_backend import NumpySGDBackend
from gdperf.backends.sgd.protocol import SGDBackendFactory
from gdperf.errors import InputError
lazy from gdperf.backends.sgd.numba_backend import NumbaSGDBackend


def make_sgd_backend_factory(backend: Backend) -> SGDBackendFactory:
    """Return a factory that uses Numba if `backend` does, and NumPy otherwise."""
    if not isinstance(backend, InMemoryBackend):
        raise InputError(
            "StochasticGradientDescent cannot fit Dask input: each step depends on the previous "
            "one, so the steps cannot run in parallel. Use LeastSquares, which reads it once, in "
            "parallel, or compute the blocks one at a time and pass each to partial_fit."
        )
    backend_class = NumpySGDBackend if backend.kind == "numpy" else NumbaSGDBackend
    return partial(backend_class, backend.X, backend.Y, backend.weights)
