"""The least squares problem on a subset of the columns of X."""

import numpy as np

from gdperf.arrays import Array
from gdperf.backends.protocol import Backend, InMemoryBackend


def select_columns(backend: Backend, columns: Array) -> Backend:
    """Return a backend with only `columns` of a dense X. An array is copied, but not a frame."""
    assert isinstance(backend, InMemoryBackend)
    X = backend.X
    X = X[:, columns] if isinstance(X, np.ndarray) else X.get_column_view(columns)
    subset = backend.with_data(X, backend.Y, backend.weights)
    subset.precision = np.broadcast_to(backend.precision, backend.n)[columns]
    return subset
