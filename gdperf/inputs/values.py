"""Conversion of any array-like to a numeric array, with errors that name the cause."""

import datetime
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gdperf.arrays import Array
from gdperf.backends.imports import get_imported_module
from gdperf.errors import InputError
from gdperf.inputs.levels import ReservedLevel

NUMERIC_KINDS = "fiub"  # NumPy's kinds: float, integer, unsigned and boolean

_TEMPORAL_TYPES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


class CodesAndLevels(NamedTuple):
    codes: Array  # each row's index in `levels`, or -1 for a missing value
    levels: Sequence[Hashable]

    def recode_levels(self, levels: Sequence[Hashable]) -> CodesAndLevels:
        """Return this column encoded with `levels`, which are matched by value.

        Any other level, and a missing value, gets its `ReservedLevel` if `levels` has it, else -1.
        """
        if self.levels == levels:
            return self
        code_by_level = {level: code for code, level in enumerate(levels)}
        unseen = code_by_level.get(ReservedLevel.UNSEEN, -1)
        code_map = [code_by_level.get(level, unseen) for level in self.levels]
        code_map.append(code_by_level.get(ReservedLevel.MISSING, -1))
        return CodesAndLevels(np.array(code_map, np.int32).take(self.codes), levels)


def to_numeric_array(data: ArrayLike, subject: str) -> Array:
    """Return a numeric array with NaN for missing values. Text is rejected even if it parses."""
    if isinstance(data, np.ma.MaskedArray):
        return _from_masked_array(data, subject)
    try:
        array = np.asarray(data)
    except ValueError as error:
        if not isinstance(data, list | tuple):
            raise
        raise InputError(f"{subject} has rows of different lengths.") from error
    if array.dtype.kind in NUMERIC_KINDS:
        return array
    if array.dtype.kind in "mM":
        raise make_temporal_error(subject)
    if array.dtype.kind == "c":
        raise _make_complex_error(subject)
    # Convert `data` again, since one string in a list has turned all of `array` into strings.
    return _from_objects(np.array(data, dtype=object), subject)


def make_nonfinite_error(subject: str) -> InputError:
    advice = "Fill those values in, or drop their rows."
    return InputError(f"{subject} contains NaN or infinity. {advice}")


def make_length_error(m: int, name: str, length: int) -> InputError:
    return InputError(f"X has {m} rows but {name} has {length}: their lengths are inconsistent.")


def make_temporal_error(subject: str) -> InputError:
    return InputError(f"{subject} holds dates or durations. Convert them to numbers first.")


def make_text_error(subject: str, example: object) -> InputError:
    return InputError(
        f"{subject} holds text, such as {example!r}. Convert it to numbers or, in a DataFrame, to "
        "a categorical type."
    )


def _make_complex_error(subject: str) -> InputError:
    return InputError(f"Complex data not supported, but {subject} holds complex values.")


def _from_masked_array(data: np.ma.MaskedArray, subject: str) -> Array:
    if not np.ma.is_masked(data):
        return to_numeric_array(data.data, subject)
    return np.where(data.mask, np.nan, to_numeric_array(data.filled(0), subject))


def _from_objects(array: Array, subject: str) -> Array:
    def find_first(value_types: type | tuple[type, ...]) -> tuple[str, object]:
        index, value = next(c for c in np.ndenumerate(array) if isinstance(c[1], value_types))
        return f"{subject}, in column {index[1]}," if len(index) == 2 else subject, value

    types = set(map(type, array.flat))
    if any(issubclass(value_type, str | bytes) for value_type in types):
        raise make_text_error(*find_first((str, bytes)))
    if any(issubclass(value_type, _TEMPORAL_TYPES) for value_type in types):
        raise make_temporal_error(find_first(_TEMPORAL_TYPES)[0])
    if any(issubclass(value_type, complex | np.complexfloating) for value_type in types):
        raise _make_complex_error(find_first((complex, np.complexfloating))[0])
    if pandas := get_imported_module("pandas"):
        array[pandas.isna(array)] = np.nan
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise _NonNumericError(f"{subject} holds values that are not numbers: {error}.") from None


class _NonNumericError(InputError, TypeError):
    """Also a TypeError, as scikit-learn's estimator checks require."""
