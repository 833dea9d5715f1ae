"""Users' text, made safe for a terminal, a chart and a saved run."""


def to_printable(text: str) -> str:
    """Replace each control character, line break or lone surrogate by its escape sequence."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
