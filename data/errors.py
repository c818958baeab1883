"""The error for a user's mistake, and messages that name options.

An option is a flag on the command line, a keyword in Python and a parameter in an HTTP request. A
message holds only the option's name, and each interface spells it in its own way.
"""

from __future__ import annotations

import shlex
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .text import sanitize


class Option(NamedTuple):
    """An option named by its keyword, with any value or values that a message suggests for it."""

    name: str
    value: str | Sequence[str] | None = None


Spelling = Callable[[Option], str]


def to_flag(option: Option) -> str:
    """Spell an option for the command line, like `--time-format day-first`."""
    name, value = option
    flag = "-" * min(2, len(name)) + name.replace("_", "-")
    values = [value] if isinstance(value, str) else value or ()
    return " ".join(f"{flag} {shlex.quote(item)}" for item in values) or flag


def to_keyword(option: Option) -> str:
    """Spell an option for Python, like `time_format='day-first'`."""
    name, value = option
    if value is not None and not isinstance(value, str):
        return f"{name}={value[0] if len(value) == 1 else list(value)!r}"
    return f"{name}=" if value is None else f"{name}={value!r}"


@dataclass(init=False)
class Message:
    """A sequence of text and options. `str` spells the options for Python, so it can be logged."""

    parts: tuple[MessagePart, ...]

    def __init__(self, *parts: MessagePart) -> None:
        self.parts = parts

    def __str__(self) -> str:
        return self.spell(to_keyword)

    @property
    def options(self) -> list[str]:
        """The names of the options that it mentions."""
        return list(dict.fromkeys(part.name for part in self.flat() if isinstance(part, Option)))

    def flat(self) -> list[str | Option]:
        """Return the text and options, with nested messages expanded."""
        inner = (part.flat() if isinstance(part, Message) else [part] for part in self.parts)
        return [part for parts in inner for part in parts]

    def spell(self, spelling: Spelling, unavailable: Collection[str] = ()) -> str:
        """Return the message on one line, without advice about `unavailable` options."""

        def render_part(part: MessagePart) -> str:
            if isinstance(part, Advice) and any(name in unavailable for name in part.options):
                return ""
            if isinstance(part, Message):
                return part.spell(spelling, unavailable)
            return sanitize(part if isinstance(part, str) else spelling(part))

        return "".join(map(render_part, self.parts))


class Advice(Message):
    """A part of a message that is left out if the interface does not offer its options."""


MessagePart = str | Option | Message


def join_messages(separator: str, parts: Collection[MessagePart]) -> Message:
    """Join parts into one message, as `str.join` joins text."""
    return Message(*[item for part in parts for item in (separator, part)][1:])


class InputError(ValueError):
    """Input that cannot be used. The message is one line that names the cause and the remedy."""

    def __init__(self, *parts: MessagePart) -> None:
        self.message = Message(*parts)
        super().__init__(str(self.message))

    @property
    def options(self) -> list[str]:
        """The keywords that the message names."""
        return self.message.options
