"""Render a figure as a compact PNG or SVG file."""

import io
import re
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image

from gdperf.files import write_atomically
from gdperf.study.report.canvas import STYLE

_DOTS_PER_INCH = 150  # enough for a slide
_FONT_FAMILY = "font-family:'DejaVu Sans', sans-serif;"


def render_svg(figure: Figure) -> bytes:
    svg = _render_figure(figure, "svg", metadata={"Date": None}).decode()
    svg = svg[svg.index("<svg") :]
    # Text in the chart is escaped, so these patterns match only Matplotlib's markup.
    svg = re.sub(r"(?s)<metadata>.*?</metadata>", "", svg, count=1)
    svg = re.sub(r">\s+<", "><", svg)
    svg = re.sub(r"<[^>]+>", lambda tag: _minify_tag(tag[0]), svg)
    svg = svg.replace("<svg ", f'<svg style="{_FONT_FAMILY}" ', 1)  # every text inherits it
    return svg.replace("<g/>", "").encode()


def render_png(figure: Figure) -> bytes:
    """Render with a 256-color palette, which suffices for a chart and is a third of the size."""
    image = Image.open(io.BytesIO(_render_figure(figure, "png", pil_kwargs={"compress_level": 0})))
    file = io.BytesIO()
    image.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(file, "png")
    return file.getvalue()


def save_figure(figure: Figure, path: Path) -> None:
    """Save `figure` in the format given by the suffix of `path`."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(_render_figure(figure, path.suffix[1:].lower()))


def _render_figure(figure: Figure, file_format: str, **options: object) -> bytes:
    file = io.BytesIO()
    with rc_context(STYLE):
        if engine := figure.get_layout_engine():  # layout is slow: run it once, not on every save
            engine.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(file, format=file_format, dpi=_DOTS_PER_INCH, **options)  # type: ignore[arg-type]
    return file.getvalue()


def _minify_tag(tag: str) -> str:
    """Remove group ids, null rotations, the font and spaces in styles. Keep two decimals."""
    if tag.startswith("<g id="):
        tag = re.sub(r' id="[^"]*"', "", tag)
    tag = re.sub(r' transform="rotate\(-?0 [^)]*\)"', "", tag)
    tag = re.sub(r"([:;]) ", r"\1", tag).replace(_FONT_FAMILY, "")
    return " ".join(re.sub(r"(\.\d\d)\d+", r"\1", tag).split())
