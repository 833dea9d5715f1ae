"""Matching a categorical column's levels to those of the training data."""

import datetime
from collections.abc import Hashable, Iterable, Sequence
from enum import Enum
from numbers import Real

import numpy as np

from gdperf.errors import InputError


class ReservedLevel(Enum):
    """Appended to the training levels at prediction time, so that every row has a code."""

    MISSING = "missing"
    UNSEEN = "unseen"


def check_level_types(levels: Sequence[Hashable], fitted: Sequence[Hashable], subject: str) -> None:
    """Raise `InputError` if a level may be absent from `fitted` only because of its type.

    7 and "7" compare unequal, as do a number and its interval, or a date and its timestamp. Such a
    level would otherwise be treated as unseen. `subject` names the column in the message.
    """
    if levels == fitted[: len(levels)]:
        return
    known = dict.fromkeys(fitted)
    for reserved in ReservedLevel:
        known.pop(reserved, None)
    unmatched = [level for level in levels if level not in known]
    if not (unmatched and known):
        return
    known_types = _index_by_type(known)
    for level_type, level in _index_by_type(unmatched).items():
        if level_type not in known_types:
            known_type, example = next(iter(known_types.items()))
            raise InputError(
                f"{subject} has levels such as {level!r} ({level_type}), but was fitted with "
                f"levels such as {example!r} ({known_type}). Convert it to that type."
            )
    _check_float_precision(unmatched, known, subject)


def _index_by_type(levels: Iterable[Hashable]) -> dict[str, Hashable]:
    """Map the name of each type among `levels` to its first level."""
    examples: dict[tuple[type, bool], Hashable] = {}
    for level in levels:
        examples.setdefault((type(level), getattr(level, "tzinfo", None) is None), level)
    return {_get_type_name(level): level for level in examples.values()}


def _get_type_name(level: Hashable) -> str:
    """Return one name for all the types whose values can compare equal, such as int and float."""
    if isinstance(level, Real | np.bool_):
        return "number"
    if isinstance(level, datetime.datetime):
        return "naive datetime" if level.tzinfo is None else "timezone-aware datetime"
    for base in (str, bytes, tuple, datetime.timedelta):
        if isinstance(level, base):
            return base.__name__
    return type(level).__name__


def _check_float_precision(
    unmatched: Iterable[Hashable], known: Iterable[Hashable], subject: str
) -> None:
    """Raise `InputError` if an unmatched level and a known one differ by a cast to float32."""
    known_by_float32 = _index_by_float32(known)
    for rounded, level in _index_by_float32(unmatched).items():
        example = known_by_float32.get(rounded)
        if example is not None and rounded in (level, example):
            raise InputError(
                f"{subject} has the level {level!r}, but was fitted with {example!r}, which is "
                "equal to it in float32. Convert it to the float type that it had in training."
            )


def _index_by_float32(levels: Iterable[Hashable]) -> dict[float, float]:
    """Integral values are skipped: consecutive identifiers above 2²⁴ are equal in float32."""
    fractions = [level for level in levels if isinstance(level, float) and not level.is_integer()]
    return dict(zip(np.array(fractions, np.float32).tolist(), fractions, strict=True))
