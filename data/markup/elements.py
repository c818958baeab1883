"""Build XML documents that are safe for any text from users."""

from __future__ import annotations

import re
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def to_xml_text(text: str) -> str:
    """Replace the control characters that XML cannot represent."""
    return _NOT_XML.sub("\ufffd", text)


def add_element(parent: Element, tag: str, text: str | None = None, **attributes: Any) -> Element:
    """Append and return a child element. Underscores in attribute names become hyphens."""
    child = SubElement(parent, tag)
    for name, value in attributes.items():
        child.set(
            name.replace("_", "-"), f"{value:.1f}" if isinstance(value, float) else str(value)
        )
    child.text = None if text is None else to_xml_text(text)
    return child


def to_document(root: Element) -> str:
    """Return a tree as an indented XML document."""
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'
