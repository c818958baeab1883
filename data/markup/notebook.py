"""Show results in a notebook, as HTML that needs no style of its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, fields
from datetime import datetime
from typing import Any
from xml.etree.ElementTree import Element, tostring

from .elements import add_element
from .pages import add_table

# These classes keep a notebook from reading the dollar signs in users' text as formulas.
_CLASSES = "cbr tex2jax_ignore mathjax_ignore"


def display(*parts: str | Element | Sequence[Sequence[Any]]) -> str:
    """Return sentences, charts and tables as HTML. A table's first row is its header."""
    root = Element("div", {"class": _CLASSES})
    for part in parts:
        if isinstance(part, str):
            add_element(root, "p", part)
        elif isinstance(part, Element):
            root.append(part)
        elif len(part) > 1:
            add_table(root, [list(map(_format_cell, row)) for row in part])
    return tostring(root, "unicode", method="html")


def display_page(page: str) -> str:
    """Return the content of one of our pages, without its style, which would leak out."""
    content = page.partition("<main>")[2].rpartition("</main>")[0]
    return f'<div class="{_CLASSES}">{content}</div>'


def to_data_frame(rows: Sequence[Any], kind: type) -> Any:
    """Return instances of a dataclass as a pandas DataFrame, with a column for each field."""
    import pandas

    return pandas.DataFrame(map(asdict, rows), columns=[field.name for field in fields(kind)])


def _format_cell(value: Any) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M}"
    return "-" if value is None else str(value)
