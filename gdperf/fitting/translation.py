"""Conversion of the intercept between the user's data and data with its origins subtracted."""

from typing import Any, NamedTuple

import numpy as np

from gdperf.arrays import Array
from gdperf.backends.compensated import add_products
from gdperf.errors import InputError
from gdperf.inputs.origins import NO_ORIGINS, Origins
from gdperf.inputs.schema import Schema


class Translation(NamedTuple):
    """The values, besides coefficients and intercept, needed to predict from shifted data."""

    origins: Origins = NO_ORIGINS
    intercept_error: Array | float = 0.0  # the error of rounding the intercept to float64

    def shift_intercept(
        self, intercept: Array | float, coef: Array, schema: Schema, *, shift_targets: bool = False
    ) -> Array | float:
        """Return the intercept for shifted X, and with `shift_targets` for shifted y too."""
        origins = self.origins if shift_targets else Origins(self.origins.features, {})
        if not origins:
            return intercept
        high, low = _translate_intercept(intercept, coef, schema, origins, direction=1)
        return high + (low + self.intercept_error)


def unshift_intercept(
    intercept: Array | float, coef: Array, schema: Schema, origins: Origins
) -> tuple[Array | float, Translation]:
    """Convert the intercept of a fit to shifted data into that of the user's data."""
    if not origins:
        return intercept, Translation()
    high, low = _translate_intercept(intercept, coef, schema, origins, direction=-1)
    if np.isfinite(coef).all() and not np.isfinite(high).all():
        raise InputError("y needs an intercept that overflows float64. Rescale it.")
    return high, Translation(origins, low)


def expand_origins(origins: Origins, schema: Schema, target_count: int) -> tuple[Array, Array]:
    """Return an origin for each term and for each target, with 0 where there is none."""
    column_origins, target_origins = np.zeros(schema.column_count), np.zeros(target_count)
    column_origins[list(origins.features)] = list(origins.features.values())
    target_origins[list(origins.targets)] = list(origins.targets.values())
    return np.repeat(column_origins, schema.count_terms_per_column()), target_origins


def _translate_intercept(
    intercept: Array | float, coef: Array, schema: Schema, origins: Origins, direction: int
) -> tuple[Any, Any]:
    """Return intercept + direction (coef · feature origins - target origin), as high + low."""
    coefficients = np.atleast_2d(np.asarray(coef, np.float64))
    term_origins, target_origins = expand_origins(origins, schema, len(coefficients))
    terms = np.flatnonzero(term_origins)
    factors = np.column_stack([coefficients[:, terms], -target_origins])
    with np.errstate(all="ignore"):
        high, low = add_products(intercept, factors, direction * np.append(term_origins[terms], 1))
    return (float(high[0]), float(low[0])) if np.ndim(coef) == 1 else (high, low)
