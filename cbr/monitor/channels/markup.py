"""Keep plain text plain in chat services, each of which has its own kind of Markdown."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

_ZERO_WIDTH_SPACE = "\u200b"
# Places at which a list, a heading, a quote, an entity, an emoji's name or a spoiler would begin.
_OTHER_MARKUP = re.compile(
    r"^(?=[-+=#>\[]|\d+[.)] )|(?<=&)(?=#?\w+;)|(?<=:)(?=[a-z][\w+-]*:)|(?<=\|)(?=\|)", re.MULTILINE
)


def escape_with_backslashes(text: str) -> str:
    """Escape text for CommonMark, in which a line break needs two spaces before it."""
    text = re.sub(r"[\\*_~`]", r"\\\g<0>", _OTHER_MARKUP.sub(_ZERO_WIDTH_SPACE, text))
    return re.sub(r"(?<=.)\n(?!\n)", "  \n", text)


def escape_with_entities(text: str) -> str:
    """Escape text for Zulip, which shows backslashes as they are."""
    text = _OTHER_MARKUP.sub(_ZERO_WIDTH_SPACE, text)
    return re.sub(r"[*~`$]", lambda match: f"&#{ord(match[0])};", text)


def escape_with_spaces(text: str) -> str:
    """Put zero-width spaces around formatting marks, for Google Chat, which has no escapes."""
    text = _OTHER_MARKUP.sub(_ZERO_WIDTH_SPACE, text)
    return re.sub(r"[*_~`]", rf"{_ZERO_WIDTH_SPACE}\g<0>{_ZERO_WIDTH_SPACE}", text)


def escape_around_links(text: str, escape: Callable[[str], str], public_url: str | None) -> str:
    """Escape a text except for its links to the dashboard, which escaping would break."""
    parts = _split_at_links(text, public_url)
    return "".join(part if number % 2 else escape(part) for number, part in enumerate(parts))


def build_card_body(title: str, body: str, public_url: str | None) -> list[dict[str, Any]]:
    """Return a message as the elements of an Adaptive Card, for Teams.

    Its apps differ in how they read escapes and line breaks in a `TextBlock`. A `TextRun` has no
    Markdown, so each line becomes a block of those.
    """
    blocks = [_build_block([_build_run(title, weight="Bolder", size="Large")])] if title else []
    for paragraph in body.split("\n\n"):
        for number, line in enumerate(filter(None, paragraph.splitlines())):
            runs = [
                _build_link(part) if place % 2 else _build_run(part)
                for place, part in enumerate(_split_at_links(line, public_url))
                if part
            ]
            blocks.append(_build_block(runs, spacing="None" if number else "Default"))
    return blocks


def _build_block(runs: list[dict[str, Any]], **style: str) -> dict[str, Any]:
    return {"type": "RichTextBlock", "inlines": runs, **style}


def _build_run(text: str, **style: Any) -> dict[str, Any]:
    text = re.sub(r"(?<=\{)(?=\{)", _ZERO_WIDTH_SPACE, text)  # a card evaluates `{{DATE(...)}}`
    return {"type": "TextRun", "text": text, **style}


def _build_link(url: str) -> dict[str, Any]:
    return _build_run(url, color="Accent", selectAction={"type": "Action.OpenUrl", "url": url})


def _split_at_links(text: str, public_url: str | None) -> list[str]:
    """Split a text so that every second part is a link to the dashboard."""
    if not public_url:
        return [text]
    return re.split(rf"({re.escape(public_url.rstrip('/'))}/#[A-Za-z0-9%/?&=.-]*)", text)
