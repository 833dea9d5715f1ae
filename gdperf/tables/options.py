import shlex
from dataclasses import dataclass
from functools import cached_property

from gdperf.tables.name_matching import to_key

MAX_QUOTED_LENGTH = 60  # of a cell in an error message
# Lowercase; matching is case-insensitive.
NULL_MARKERS = ("", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "nat", "null", "\\n", "#n/a", "#na")
DEFAULT_NA_VALUES = (
    *NULL_MARKERS,
    *("none", "nil", "missing", "-", "--", "–", "—", "?", "."),
    *("#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
)


@dataclass(frozen=True)
class TableOptions:
    """Each field before `id_required` is the command-line option of that name."""

    target: str
    features: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    id: str | None = None
    categories: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    decimal: str | None = None
    date_format: str | None = None
    first_year: int | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    header: bool | None = None
    sheet: str | None = None
    skip_lines: tuple[int, ...] = ()
    # With --predict, only the prediction file needs the id column.
    id_required: bool = True
    to_predict: bool = False
    training_width: int | None = None
    required_columns: tuple[str, ...] = ()  # identify the header and the sheet; default: target
    text_columns: tuple[str, ...] = ()  # read verbatim, like `categories`

    @property
    def expected_names(self) -> tuple[str, ...]:
        return self.required_columns or (self.target,)

    @cached_property
    def text_keys(self) -> set[str]:
        return set(map(to_key, self.text_columns or self.categories))

    @property
    def flag_prefix(self) -> str:
        return "--predict-" if self.to_predict else "--"

    @property
    def na_values(self) -> list[str]:
        return [*DEFAULT_NA_VALUES, *self.na_labels]

    @property
    def na_labels(self) -> list[str]:
        """In a categorical column, `NA`, `None` and `-` are levels, not missing values."""
        return ["", *(text.strip().lower() for text in self.missing)]

    def format_skip_hint(self, line: int) -> str:
        return f"{self.flag_prefix}skip-lines {line} skips the line"

    def format_hints(self, name: str, line: int | str, cell: str) -> str:
        """List the options that resolve an invalid `cell`. A partition's `line` is a file name."""
        hints = [] if isinstance(line, str) else [self.format_skip_hint(line)]
        if hints and cell.isprintable() and len(cell) <= MAX_QUOTED_LENGTH:
            hints.insert(0, f"--missing={shlex.quote(cell)} makes it a missing value")
        if to_key(name) != to_key(self.target):
            hints.append("name the column in --categories or --exclude")
        return ", or ".join(hints)
