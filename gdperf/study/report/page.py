"""Render a `ReportDocument` as one self-contained HTML file, and as Markdown."""

import re
from collections.abc import Mapping
from functools import partial
from importlib.resources import files
from typing import NamedTuple
from urllib.parse import quote

import jinja2
import numpy as np
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup
from matplotlib.markers import MarkerStyle
from matplotlib.transforms import Affine2D

from gdperf.study.report.document import Table, escape_markdown
from gdperf.study.report.glossary import Term
from gdperf.study.report.outline import ReportDocument

_NUMBER = re.compile(r"[-−≈]?[\d.,e+-]+( ?(×|%|[µm]?s|[kMG]?B))?|–")
# The spaces in “κ = 10”, “100 × 5” and “3 ms”, at which a line must not break.
_NONBREAKING_SPACES = re.compile(r" (?=[=×±] )|(?<= [=×±]) |(?<=\d) (?=(?:[µm]?s|[kMG]B)\b)")

_markdown = MarkdownIt("commonmark", {"html": False}).enable("table").disable("image")


class ChartImages(NamedTuple):
    """A chart as SVG, for a wide screen and for a phone."""

    wide: bytes
    narrow: bytes


def render_html(
    document: ReportDocument, images: Mapping[str, ChartImages], measurements: bytes
) -> str:
    assets = files("gdperf.study.report") / "templates"
    kinds = {passage.kind for heading in document.headings for passage in heading.passages}
    script_names = ["page.js", "picker.js"] if "picker" in kinds else ["page.js"]
    scripts = [(assets / name).read_text(encoding="utf-8") for name in script_names]
    return _templates.get_template("page.html").render(
        document=document,
        title=document.page.title,
        question=document.page.question,
        images=images,
        render_prose=_render_prose,
        measurements=_to_data_url("text/csv", measurements),
        style=Markup((assets / "page.css").read_text(encoding="utf-8")),
        scripts=map(Markup, scripts),
    )


def render_markdown(document: ReportDocument) -> str:
    return _templates.get_template("report.md").render(
        document=document, title=document.page.title, question=document.page.question
    )


def to_plain_text(markdown: str) -> str:
    (line,) = _markdown.parseInline(markdown)
    return "".join(token.content for token in line.children or [])


def _render_prose(markdown: str, unlinked: list[Term]) -> Markup:
    """Render HTML, linking each term's first use to its definition; remove it from `unlinked`."""
    tokens = _markdown.parse(markdown)
    for block in tokens:
        in_link = False
        for token in block.children or []:
            in_link = {"link_open": True, "link_close": False}.get(token.type, in_link)
            if token.type == "text" and not in_link:
                _link_terms(token, unlinked)
    html = _markdown.renderer.render(tokens, _markdown.options, {})
    # Link to the embedded CSV file, since the page may be copied without its directory.
    return Markup(html.replace('<a href="measurements.csv">', '<a href="#measurements">'))


def _link_terms(token: Token, unlinked: list[Term]) -> None:
    text, offset, html = _prevent_line_breaks(token.content), 0, Markup()
    matches = [(match, term) for term in unlinked if (match := term.find_first_use(text))]
    for match, term in sorted(matches, key=lambda pair: pair[0].start()):
        if match.start() >= offset:
            link = Markup('<a class="term" href="#{}" title="{}" tabindex="-1">{}</a>')
            html += text[offset : match.start()]
            html += link.format(term.anchor, term.definition, match[0])
            offset = match.end()
            unlinked.remove(term)
    token.type, token.content = "html_inline", str(html + text[offset:])


def _prevent_line_breaks(text: object) -> str:
    return _NONBREAKING_SPACES.sub("\N{NO-BREAK SPACE}", str(text))


def _to_data_url(media_type: str, content: bytes, extra_safe: str = "") -> Markup:
    """Return a URL for a single-quoted attribute. Base64 would be larger and compress worse."""
    text = quote(content, safe=' !"$()*+,/:;=?@[]{}' + extra_safe)
    return Markup(f"data:{media_type};charset=utf-8,{text}")


def _format_svg_size(svg: bytes) -> Markup:
    """Return width and height attributes, which prevent layout shift while images load."""
    width, height = re.findall(rb'(?:width|height)="(\d+)', svg)[:2]
    return Markup('width="{}" height="{}"').format(int(width), int(height))


def _detect_numeric_columns(table: Table) -> list[bool]:
    """Return whether each column is numeric, and therefore right-aligned."""
    columns = zip(*table.rows, strict=True)
    return [all(_NUMBER.fullmatch(str(cell)) for cell in column) for column in columns]


def _format_marker_path(marker: str) -> str:
    """Return a Matplotlib marker as SVG path data, 20 units across."""
    style = MarkerStyle(marker)
    outline = style.get_path().transformed(style.get_transform() + Affine2D().scale(20, -20))
    strokes = map(np.asarray, outline.to_polygons(closed_only=False))
    return "".join("M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in points) for points in strokes)


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("gdperf.study.report"),
    autoescape=jinja2.select_autoescape(["html"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_templates.filters.update(
    escape_markdown=escape_markdown,
    prevent_line_breaks=_prevent_line_breaks,
    # An SVG's angle brackets are its own tags, never a user's text, and an attribute may hold them.
    to_svg_url=partial(_to_data_url, "image/svg+xml", extra_safe="<>"),
    format_svg_size=_format_svg_size,
    detect_numeric_columns=_detect_numeric_columns,
    format_marker_path=_format_marker_path,
)
