"""Typed views of the two dictionaries of a measurement: its case parameters and its results.

A field is saved under its own name, or under the `name` of its `msgspec.field`. Stored runs hold
those keys, so they must not change.
"""

from collections.abc import Mapping
from typing import Any, Self

import msgspec

from gdperf.study.results.measurement import Measurement


class _SavedValues(msgspec.Struct):
    @classmethod
    def _from_dict(cls, values: Mapping[str, Any]) -> Self:
        keys = zip(cls.__struct_fields__, cls.__struct_encode_fields__, strict=True)
        return cls(**{name: values[key] for name, key in keys if key in values})

    def to_dict(self) -> dict[str, Any]:
        """Return the values that are not None, by their saved keys."""
        items = zip(self.__struct_encode_fields__, msgspec.structs.astuple(self), strict=True)
        return {key: value for key, value in items if value is not None}


class CaseParameters(_SavedValues):
    """The parameters that distinguish a scenario's cases, in `Measurement.case`."""

    @classmethod
    def read_case(cls, measurement: Measurement) -> Self:
        return cls._from_dict(measurement.case)


class Results(_SavedValues):
    """The results that are specific to a scenario, in `Measurement.extra_results`."""

    @classmethod
    def read_results(cls, measurement: Measurement) -> Self:
        return cls._from_dict(measurement.extra_results)

    @classmethod
    def find_results(cls, measurement: Measurement) -> Self | None:
        """Return None if a required key is missing, as it is from a skipped or failed case."""
        required_keys = {item.encode_name for item in msgspec.structs.fields(cls) if item.required}
        is_complete = required_keys <= measurement.extra_results.keys()
        return cls.read_results(measurement) if is_complete else None

    def attach_to(self, measurement: Measurement) -> None:
        measurement.extra_results |= self.to_dict()
