"""The error for a user's mistake, and messages that name options.

An option is a flag on the command line, a keyword in Python and a parameter in a request. A message
carries its name, and each way in spells it its own way.
"""

from __future__ import annotations

import shlex
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .text import printable


class Option(NamedTuple):
    """An option by its keyword, with a value to suggest, or several for one that repeats."""

    name: str
    value: str | Sequence[str] | None = None


Spelling = Callable[[Option], str]


def as_flag(option: Option) -> str:
    name, value = option
    flag = "-" * min(2, len(name)) + name.replace("_", "-")
    values = [value] if isinstance(value, str) else value or ()
    return " ".join(f"{flag} {shlex.quote(one)}" for one in values) or flag


def as_keyword(option: Option) -> str:
    name, value = option
    if value is not None and not isinstance(value, str):
        return f"{name}={value[0] if len(value) == 1 else list(value)!r}"
    return f"{name}=" if value is None else f"{name}={value!r}"


@dataclass(init=False)
class Message:
    """Text and options in a row. As text, it is spelled for Python; so it can be logged."""

    parts: tuple[Part, ...]

    def __init__(self, *parts: Part) -> None:
        self.parts = parts

    def __str__(self) -> str:
        return self.spelled(as_keyword)

    @property
    def options(self) -> list[str]:
        """The names of the options that it mentions."""
        return list(dict.fromkeys(part.name for part in self.flat() if isinstance(part, Option)))

    def flat(self) -> list[str | Option]:
        inner = (part.flat() if isinstance(part, Message) else [part] for part in self.parts)
        return [part for parts in inner for part in parts]

    def spelled(self, spelling: Spelling, lacking: Collection[str] = ()) -> str:
        """On one line, and without advice about the options that a way in is `lacking`."""

        def text(part: Part) -> str:
            if isinstance(part, Advice) and any(name in lacking for name in part.options):
                return ""
            if isinstance(part, Message):
                return part.spelled(spelling, lacking)
            return printable(part if isinstance(part, str) else spelling(part))

        return "".join(map(text, self.parts))


class Advice(Message):
    """A part of a message that is left out where its options cannot be given."""


Part = str | Option | Message


def joined(separator: str, parts: Collection[Part]) -> Message:
    return Message(*[each for part in parts for each in (separator, part)][1:])


class InputError(ValueError):
    """Input that cannot be used. The message is one line that names the cause and the remedy."""

    def __init__(self, *parts: Part) -> None:
        self.message = Message(*parts)
        super().__init__(str(self.message))

    @property
    def options(self) -> list[str]:
        """The keywords that the message names."""
        return self.message.options
