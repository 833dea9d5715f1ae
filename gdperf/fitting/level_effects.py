"""The effect that is predicted for a level with no training weight.

A level's effect is its coefficient, and a missing value's is 0. A level or a missing value with no
training weight takes the weighted mean effect of its column over the training rows. Unlike a zero,
that does not depend on how the solver divided a constant between the levels and the intercept.
"""

import numpy as np

from gdperf.arrays import Array, dot
from gdperf.inputs.level_weights import LevelWeights
from gdperf.inputs.levels import ReservedLevel
from gdperf.inputs.schema import Levels, Schema

# Relative to the total weight. A smaller difference from the sum over levels is rounding error.
_MIN_MISSING_FRACTION = 1e-10


def derive_level_weights(schema: Schema, total_weight: float, term_means: Array) -> LevelWeights:
    """Recover the level weights from the weighted means of the one-hot columns."""
    level_weights = {}
    for column, terms in schema.iterate_categories():
        missing = 1 - term_means[terms].sum()
        fractions = np.append(term_means[terms], missing if missing > _MIN_MISSING_FRACTION else 0)
        level_weights[column] = total_weight * fractions
    return level_weights


def add_reserved_levels(
    coef: Array, schema: Schema, level_weights: LevelWeights
) -> tuple[Array, Levels]:
    """Return the coefficients and levels to predict with: each category gains `ReservedLevel`."""
    if not schema.levels:
        return coef, {}
    blocks, start, zero = [], 0, np.zeros((*coef.shape[:-1], 1))
    for column, terms in schema.iterate_categories():
        weights = level_weights[column]
        mean_effect = _compute_mean_effect(coef[..., terms], weights)
        effects = np.concatenate((coef[..., terms], zero), axis=-1)
        blocks += [coef[..., start : terms.start], np.where(weights > 0, effects, mean_effect)]
        blocks.append(mean_effect)
        start = terms.stop
    levels = {column: [*fitted, *ReservedLevel] for column, fitted in schema.levels.items()}
    return np.concatenate([*blocks, coef[..., start:]], axis=-1), levels


def impute_unseen_effects(schema: Schema, level_weights: LevelWeights, models: Array) -> Array:
    """Return rows (w, b) that predict as `add_reserved_levels` does, with no added terms.

    It serves rows whose levels are all in `schema`, such as a test fold, and is linear in `models`.
    """
    imputed = models.copy()
    for column, terms in schema.iterate_categories():
        weights, effects = level_weights[column], imputed[..., terms]
        mean_effect = _compute_mean_effect(effects, weights)
        np.copyto(effects, mean_effect, where=weights[:-1] <= 0)
        if not weights[-1]:  # a missing value has no term, so its effect goes in the intercept
            effects -= mean_effect
            imputed[..., -1:] += mean_effect
    return imputed


def _compute_mean_effect(effects: Array, weights: Array) -> Array:
    """Average over the last axis, which is kept with length 1."""
    return np.asarray(dot(effects, weights[:-1] / weights.sum()))[..., None]
