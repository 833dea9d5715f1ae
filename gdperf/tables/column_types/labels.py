import unicodedata
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from gdperf.tables.ingestion_report import format_names
from gdperf.tables.options import NULL_MARKERS, TableOptions
from gdperf.tables.readers.cells import Column

_UNSEEN = -1
# In codes up to this length, letter case may be significant: the genotypes AA, Aa and aa.
_MAX_CODE_LENGTH = 2
# Full-width ASCII and typographic punctuation. NFKC would also merge m² with m2.
_ASCII_FORMS = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | str.maketrans("’–", "'-")


def _normalize_label(label: str) -> str:
    """Map variants such as `New York`, `new  york` and `NEW YORK.` to one key."""
    text = unicodedata.normalize("NFC", label).translate(_ASCII_FORMS)
    text = " ".join(text.rstrip("\0").lower().split())  # fixed-width exports pad with NUL
    return text.removesuffix(".") if text[-2:-1].isalpha() else text


def _is_case_significant(label: str, level: str) -> bool:
    """Return whether `label` may differ from `level` in meaning, as `mPa` does from `MPa`."""
    standard_cases = (label.lower(), label.upper(), label.title(), label.capitalize())
    differs_in_case = label != level and label.lower() == level.lower()
    return differs_in_case and (len(label) <= _MAX_CODE_LENGTH or label not in standard_cases)


@dataclass(frozen=True)
class LabelType:
    """A categorical column. Empty cells and --missing values have the level ""."""

    levels: tuple[str, ...]
    verbatim: bool

    def __str__(self) -> str:
        return "categories"

    def get_level_name(self, code: int) -> str:
        return self.levels[code] or ("" if "(missing)" in self.levels else "(missing)")

    @classmethod
    def from_column(cls, column: Column, options: TableOptions, verbatim: bool) -> LabelType:
        """Collect the levels of `column`, each named by its most frequent variant."""
        counts = column.get_text(options.na_labels).fill_null("").value_counts().to_pylist()
        levels: dict[str, str] = {}
        for entry in sorted(counts, key=lambda entry: -entry["counts"]):
            label = entry["values"]
            levels.setdefault(label if verbatim else _normalize_label(label), label)
        keys = sorted(levels, key=lambda key: (not key, key))  # the missing level is last
        return cls(tuple(levels[key] for key in keys), verbatim)

    def parse_cells(self, column: Column, options: TableOptions) -> pa.ChunkedArray:
        """Return each cell's level index, and add a note for inexact matches."""
        text = column.get_text(options.na_labels).fill_null("")
        distinct = text.unique()
        codes = {label: code for code, label in enumerate(self.levels)}
        levels = {_normalize_label(level): level for level in codes if not self.verbatim}
        # One program writes a missing value as NA where another writes null, or nothing.
        null_level = next((level for level in codes if level.lower() in NULL_MARKERS), None)
        matches = []
        for label in [label for label in distinct.to_pylist() if label not in codes]:
            default = null_level if label.lower() in NULL_MARKERS else None
            if (level := levels.get(_normalize_label(label), default)) is None:
                continue
            if _is_case_significant(label, level):
                hint = "use one spelling, or name the column in --categories to keep both"
                problem = f"differs from {level!r} only in letter case; {hint}"
                raise column.make_error(pc.index(text, label).as_py(), problem)
            codes[label] = codes[level]
            matches.append(f"{label!r} as {level!r}")
        if matches:
            column.notes.append(f"in column {column.name!r}, read {format_names(matches)}")
        indices = [codes.get(label, _UNSEEN) for label in distinct.to_pylist()]
        return pa.array(indices, pa.int32()).take(pc.index_in(text, distinct))
