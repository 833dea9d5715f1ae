from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from gdperf.errors import GdperfError

_MAX_NAMES = 8


@dataclass(frozen=True)
class IngestionReport:
    target: str
    rows: int
    rows_without_target: int
    columns_used: dict[str, str]  # name: column type
    columns_left_out: dict[str, str]  # name: reason
    gaps_filled: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    rows_skipped: dict[str, int] = field(default_factory=dict)  # reason: row count

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def format_lines(self) -> list[str]:
        rows = f"Rows: {self.rows:,}"
        if self.rows_without_target:
            rows += f", and {self.rows_without_target:,} left out for having no {self.target}"
        lines = [rows, *format_counts("Rows skipped", self.rows_skipped)]
        for column_type, names in _group_by_value(self.columns_used).items():
            lines.append(f"Used as {column_type} ({len(names)}): {format_names(names)}")
        for reason, names in _group_by_value(self.columns_left_out).items():
            lines.append(f"Left out, {reason}: {', '.join(names)}")
        lines += format_counts("Missing values set to the median", self.gaps_filled)
        return lines + [f"Note: {note}" for note in self.notes]


def format_counts(title: str, counts: Mapping[str, int]) -> list[str]:
    items = format_names(f"{name} ({count:,})" for name, count in counts.items())
    return [f"{title}: {items}"] if counts else []


def check_row_count(source: object, actual: int, expected: int) -> None:
    if actual != expected:
        raise GdperfError(f"{source}: processed {actual:,} rows, but expected {expected:,}")


def _group_by_value(mapping: Mapping[str, str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name, value in mapping.items():
        groups[value].append(name)
    return groups


def format_names(names: Iterable[str]) -> str:
    items = list(names)
    omitted = len(items) - _MAX_NAMES
    return ", ".join(items[:_MAX_NAMES]) + (f" and {omitted} more" if omitted > 0 else "")
