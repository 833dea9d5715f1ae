"""The names and parameters under which a test's results are saved."""

import math
from collections import defaultdict
from pathlib import PurePath
from typing import Any

import numpy as np
import pytest

from gdperf.study.experiment_registry import USER_SCENARIO_SEPARATOR, Scenario
from gdperf.study.harness.printable_text import to_printable

_MAX_REPR_LENGTH = 60  # a longer one would crowd out a chart's axis


def get_builtin_scenario(item: pytest.Item) -> str:
    name = item.name.partition("[")[0]
    try:
        return Scenario(name.removeprefix("test_")).value
    except ValueError:
        raise pytest.UsageError(
            f"{name} has no key in gdperf/study/experiment_registry.py"
        ) from None


def get_user_scenario(item: pytest.Item) -> str:
    """Return FILE.FUNCTION, or FILE.CLASS.FUNCTION, without pytest's prefixes."""
    class_names = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    names = item.path.stem, *class_names, item.name.partition("[")[0]
    return to_printable(USER_SCENARIO_SEPARATOR.join(name.removeprefix("test_") for name in names))


class ParameterEncoder:
    """Converts the parameters of users' tests, which may be any objects, to JSON scalars."""

    def __init__(self) -> None:
        self._unnamed_values: dict[tuple[str, str], list[object]] = defaultdict(list)

    def encode_case(self, scenario: str, case: dict[str, Any]) -> dict[str, Any]:
        return {name: self._encode_value(scenario, name, value) for name, value in case.items()}

    def _encode_value(self, scenario: str, name: str, value: Any) -> object:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or type(value) in (bool, int):
            return value
        if isinstance(value, float) and math.isfinite(value):
            return value
        if isinstance(value, PurePath):  # a saved run holds no paths
            return to_printable(value.name)
        if isinstance(value, str | np.dtype):
            return to_printable(str(value))
        text = str(getattr(value, "__name__", "<"))
        text = repr(value) if text.startswith("<") else text
        if text.isprintable() and len(text) <= _MAX_REPR_LENGTH and " at 0x" not in text:
            return text
        seen = self._unnamed_values[scenario, name]
        if not any(value is other for other in seen):
            seen.append(value)
        return f"{name}{[value is other for other in seen].index(True)}"
