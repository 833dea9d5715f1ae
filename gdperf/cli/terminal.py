"""Terminal output that escapes control characters, interprets no markup and never truncates."""

import codecs
import io
import json
import sys
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from rich.cells import cell_len

_BIDI_CONTROLS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
_ERROR_HANDLER = "gdperf.transliterate"
# The symbols in gdperf's messages, for a terminal encoding that lacks them.
_ASCII_FALLBACKS = str.maketrans(
    {"κ": "kappa", "α": "alpha", "µ": "u", "ᵀ": "'", "²": "^2", "³": "^3", "⁻": "^-", "¹": "1"}
    | {"×": "x", "·": "*", "±": "+/-", "≈": "~", "≤": "<=", "≥": ">=", "→": "->", "…": "..."}
    | {"–": "-", "—": "-", "−": "-", "─": "-", "’": "'"}
)


def _transliterate_symbols(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    unencodable = error.object[error.start : error.end].translate(_ASCII_FALLBACKS)
    return unencodable.encode("ascii", "backslashreplace").decode("ascii"), error.end


codecs.register_error(_ERROR_HANDLER, _transliterate_symbols)


def install_encoding_fallback() -> None:
    """Make stdout and stderr transliterate or escape unencodable characters instead of raising."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_ERROR_HANDLER)


def escape_text(text: str) -> str:
    """Escape control characters, and characters that the terminal cannot encode."""
    if not text.isprintable():
        text = "".join(ascii(char)[1:-1] if _is_control_character(char) else char for char in text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, _ERROR_HANDLER).decode(encoding)


def _is_control_character(character: str) -> bool:
    return (
        unicodedata.category(character) in ("Cc", "Zl", "Zp")
        or unicodedata.bidirectional(character) in _BIDI_CONTROLS
    )


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(escape_text(line))


def print_json(document: object) -> None:
    """Print strict ASCII JSON. The caller replaces non-finite numbers with None."""
    print(json.dumps(document, indent=2, allow_nan=False))


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], right_aligned: Collection[str] = ()
) -> None:
    """Print rows of text, right-aligning the columns named in `right_aligned`.

    Cells are padded here, since Rich's table takes almost a minute for 100,000 coefficients.
    """
    table = [[escape_text(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width * bool(name) for name, width in zip(header, widths, strict=True)])

    def pad_cell(cell: str, name: str, width: int) -> str:
        padding = " " * (width - cell_len(cell))
        return padding + cell if name in right_aligned else cell + padding

    for row in table:
        print("   ".join(map(pad_cell, row, header, widths, strict=False)).rstrip())
