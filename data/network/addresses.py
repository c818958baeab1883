"""Parse the values of `--follow` and other URLs, and keep their secrets out of messages."""

from __future__ import annotations

import ipaddress
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from cbr.data.text import sanitize

_HOST = r"(?:\[[^\]]*\]|[^/?#@:]*)(?::\d*)?"
_NO_LOGIN = re.compile(rf"{_HOST}(?:,{_HOST})*(?:[/?#]|$)")
_DATABASES_OVER_HTTP = ("clickhouse", "druid", "elasticsearch", "hive", "pinot")  # in SQLAlchemy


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
    def transport(self) -> str:
        """The scheme in lower case, without a ticket system's name before it."""
        return re.sub(r"^\w+\+(?=https?$)", "", self.scheme.lower())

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
        """Parse SOURCE or NAME=SOURCE.

        The default name is the ticket system's, or else the last part of the path.
        """
        match = re.fullmatch(r"([^=/\\]+)=(.+)", text)
        location = match[2] if match else text
        address = Address.parse(location) if re.match(r"[\w+]{2,}://", location) else None
        stem = Path(address.shown if address else location).name.partition(".")[0]
        spec = SourceSpec(stem, location, address)
        return spec._replace(branch=sanitize(match[1] if match else spec.system or stem))

    @property
    def system(self) -> str | None:
        """The ticket system of an address like `jira+https://example.org`, in lower case."""
        name, _, transport = (self.address.scheme if self.address else "").lower().partition("+")
        return name if transport in ("http", "https") and name not in _DATABASES_OVER_HTTP else None


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
