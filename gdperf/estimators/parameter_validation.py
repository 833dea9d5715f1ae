"""Validation rules for estimator parameters. Each estimator lists its own in `_rules`."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np

_CHOICE_TYPES = str | bool | np.bool_ | None
_NUMBER_TYPES = float | int | Real


class ParameterRule(NamedTuple):
    description: str  # completes "alpha must be …"
    is_valid: Callable[[object], bool]


def make_choice_rule(*choices: object) -> ParameterRule:
    def is_valid(value: object) -> bool:
        return isinstance(value, _CHOICE_TYPES) and value in choices

    return ParameterRule(" or ".join(map(repr, choices)), is_valid)


def allow_auto(rule: ParameterRule) -> ParameterRule:
    """Return a rule that accepts "auto" too."""
    is_auto = make_choice_rule("auto").is_valid
    return ParameterRule(f"'auto' or {rule.description}", lambda x: is_auto(x) or rule.is_valid(x))


def _to_float(value: object) -> float:
    """Return `value` as a float, or NaN, which fails every comparison, if it is not a number."""
    return float(value) if isinstance(value, _NUMBER_TYPES) else math.nan


BACKEND = make_choice_rule("auto", "numpy", "numba")
BOOLEAN = make_choice_rule(True, False)
NON_NEGATIVE = ParameterRule("a non-negative number", lambda x: 0 <= _to_float(x) < math.inf)
POSITIVE = ParameterRule("a positive number", lambda x: 0 < _to_float(x) < math.inf)
POSITIVE_INTEGER = ParameterRule(
    "a positive integer", lambda x: isinstance(x, Integral) and int(x) >= 1
)


GOAL = make_choice_rule("coefficients", "predictions")
