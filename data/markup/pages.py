"""Build HTML pages and tables, in which users' text is always escaped."""

from __future__ import annotations

from collections.abc import Sequence
from xml.etree.ElementTree import Element, tostring

from .elements import add_element

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1e293b; max-width: 62rem; margin: 2rem auto }
main { padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem }
div { overflow-x: auto }
dt, .ours { font-weight: 600 }
.opening { font-size: 17px; max-width: 48rem }
table { border-collapse: collapse; margin: 1rem 0; font-size: 13px; white-space: nowrap }
th, td { padding: .3rem .7rem; border-bottom: 1px solid #e2e8f0; text-align: right }
.text { text-align: left }
.warning { background: #fef3c7; padding: .5rem .8rem; border-radius: 6px }
@media print {
  body { margin: 0; max-width: none }
  div { overflow: visible }
  table { font-size: 10px; white-space: normal }
  tr, svg { break-inside: avoid }
  h2, h3 { break-after: avoid }
}
"""


def start_page(title: str) -> tuple[Element, Element]:
    """Return a page with this title, and the element that takes its content."""
    page = Element("html", lang="en")
    head, body = add_element(page, "head"), add_element(add_element(page, "body"), "main")
    add_element(head, "meta", charset="utf-8")
    add_element(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    add_element(head, "title", title)
    add_element(head, "style", _STYLE)
    add_element(body, "h1", title)
    return page, body


def add_table(
    parent: Element, rows: Sequence[Sequence[str]], text_columns: int = 1
) -> list[Element]:
    """Append a table whose first row is its header, and return the other rows' elements."""
    table = add_element(add_element(parent, "div", tabindex=0), "table")
    parts = add_element(table, "thead"), add_element(table, "tbody")
    for number, cells in enumerate(rows):
        row = add_element(parts[number > 0], "tr")
        for place, cell in enumerate(cells):
            element = add_element(row, "td" if number or not cell else "th", cell)
            element.attrib |= {"class": "text"} if place < text_columns else {}
    return list(parts[1])


def to_html(page: Element) -> str:
    """Return a page as a document."""
    return "<!doctype html>\n" + tostring(page, "unicode", method="html") + "\n"
