"""Small random inputs in each format that has kernels of its own."""

from typing import Any

import numpy as np
from scipy import sparse
lazy import pandas as pd

from gdperf.backends.compilation.deferral import DataFormat

_LEVEL_COUNT = 50
_NONZERO_THRESHOLD = 2  # which about 2% of standard normal values exceed


def build_example_inputs(data_format: DataFormat, shape: tuple[int, int]) -> list[Any]:
    """Return an X in each layout of `data_format`."""
    X = np.random.default_rng(0).standard_normal(shape)
    if data_format == "sparse":
        return [sparse.csr_array(X * (X > _NONZERO_THRESHOLD))]
    if data_format == "categories":
        level = pd.Categorical(np.arange(len(X)) % _LEVEL_COUNT)
        return [pd.DataFrame(X).assign(level=level)]
    return [X.astype(data_format, order="C"), X.astype(data_format, order="F")]
