"""Conversion between dataclasses and JSON objects whose keys are declared, not taken from names."""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from typing import Annotated, Any, get_args, get_origin

import msgspec

type JsonObject = dict[str, Any]  # a parsed JSON object

NonNegative = Annotated[float, msgspec.Meta(ge=0)]


@dataclass(frozen=True)
class Key:
    """The JSON key of a field, declared as `name: Annotated[type, Key("key")]`.

    Keys are the stored format, so renaming a field leaves its key as it is. A field with no key is
    not stored.
    """

    name: str


def encode_dataclass(instance: Any) -> JsonObject:
    """Return the fields of `instance` that have a `Key`, by key."""
    return {
        key: _map_nested(lambda _, item: encode_dataclass(item), nested, getattr(instance, name))
        for key, (name, nested) in _index_fields(instance.__class__).items()
    }


def decode_dataclass[T](cls: type[T], document: JsonObject) -> T:
    """Invert `encode_dataclass`, validating each value against its field's annotation.

    Raises
    ------
    KeyError
        If `document` has a key that `cls` does not declare.
    ValueError
        If a required key is missing, or a value is invalid.
    """
    return msgspec.convert(_rename_keys(cls, document), cls)


def _rename_keys(cls: type, document: JsonObject) -> JsonObject:
    stored_fields, renamed = _index_fields(cls), {}
    for key, value in document.items():
        name, nested_class = stored_fields[key]
        renamed[name] = _map_nested(_rename_keys, nested_class, value)
    return renamed


def _map_nested(convert: Callable[[type, Any], Any], nested_class: type | None, value: Any) -> Any:
    """Apply `convert` to a nested dataclass's value, or to each item of a list of them."""
    if nested_class and isinstance(value, list):
        return [convert(nested_class, item) for item in value]
    return convert(nested_class, value) if nested_class else value


@cache
def _index_fields(cls: type) -> dict[str, tuple[str, type | None]]:
    """Map each key to its field's name, and the dataclass that it holds, alone or in a list."""
    stored_fields = {}
    for field in fields(cls):
        if get_origin(field.type) is Annotated:
            value_type, *_, key = get_args(field.type)
            if get_origin(value_type) is list:
                (value_type,) = get_args(value_type)
            nested_class: Any = value_type if is_dataclass(value_type) else None
            stored_fields[key.name] = field.name, nested_class
    return stored_fields
