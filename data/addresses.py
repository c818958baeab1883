"""Parse the values of `--follow` and other URLs, and keep their secrets out of messages."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from .text import sanitize

_HOST = r"(?:\[[^\]]*\]|[^/?#@:]*)(?::\d*)?"
_NO_LOGIN = re.compile(rf"{_HOST}(?:,{_HOST})*(?:[/?#]|$)")


class Address(NamedTuple):
    """A URL, with its login apart from the rest."""

    scheme: str
    login: tuple[str, str] | None
    rest: str

    @staticmethod
    def parse(url: str) -> Address:
        """Parse a URL whose password need not be escaped.

        A password may hold a bare `@`, `/`, `?` or `#`, unless what follows its `@` looks like a
        host and a path. With percent escapes it may hold anything.
        """
        scheme, _, rest = url.partition("://")
        ends = (at + 1 for at, sign in enumerate(rest) if sign == "@")
        start = next((at for at in (0, *ends) if _NO_LOGIN.match(rest, at)), 0)
        user, _, password = rest[: max(0, start - 1)].partition(":")
        return Address(scheme, (unquote(user), unquote(password)) if start else None, rest[start:])

    @property
    def url(self) -> str:
        """The URL without the login."""
        return f"{self.scheme}://{self.rest}"

    @property
    def with_login(self) -> str:
        login = ":".join(quote(part, safe="") for part in self.login or ()).removesuffix(":")
        return f"{self.scheme}://{login}{'@' * bool(login)}{self.rest}"

    @property
    def shown(self) -> str:
        """The URL without the login or the query, for messages."""
        return re.split("[?#]", re.sub(r"(?<=://).*@", "", self.url.partition("?")[0]))[0]

    def secrets(self, in_path: bool) -> list[str]:
        """Return the parts that may be secret.

        Chat services put tokens `in_path` or in the host.
        """
        parts = re.split(r"[/?&=#:@]", self.rest if in_path else self.rest.partition("?")[2])
        return [*(self.login or ()), *(part for part in parts if len(part) > 5)]


def mask_secrets(text: str, secrets: list[str]) -> str:
    """Replace each secret in a text with `***`, whether it is percent-encoded or not."""
    spellings = {*secrets, *map(unquote, secrets), *(quote(raw, safe="") for raw in secrets)} - {""}
    for secret in sorted(spellings, key=len, reverse=True):
        edge = r"\b" if len(secret) < 6 and secret.isalnum() else ""
        text = re.sub(edge + re.escape(secret) + edge, "***", text)
    return text


class SourceSpec(NamedTuple):
    """A value of `--follow`. `branch` is the source's name."""

    branch: str
    location: str  # a path or a URL
    address: Address | None  # None for a path

    @staticmethod
    def parse(text: str) -> SourceSpec:
        """Parse SOURCE or NAME=SOURCE. The default name is the last part of the path."""
        match = re.fullmatch(r"([^=/\\]+)=(.+)", text)
        location = match[2] if match else text
        address = Address.parse(location) if re.match(r"[\w+]{2,}://", location) else None
        stem = Path(address.shown if address else location).name.partition(".")[0]
        return SourceSpec(sanitize(match[1] if match else stem), location, address)
