"""Find a source's credentials in the environment, and make sure that they go to one server only."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from cbr.data.errors import InputError
from cbr.data.text import quote_text

from .addresses import SourceSpec

_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


@dataclass(frozen=True, repr=False)
class Credentials:
    """What proves to one server who is asking.

    Attributes:
        login: A user and a password. A token that is given alone is the user.
        oauth: The id and the secret of an OAuth client.
    """

    login: tuple[str, str] | None
    headers: dict[str, str]
    oauth: tuple[str, str] | None

    @staticmethod
    def find(spec: SourceSpec, sources: Sequence[SourceSpec]) -> Credentials:
        """Return the credentials for one of the `sources` that are read together."""
        if not spec.address or not _server(spec):
            return Credentials(None, {}, None)
        login = spec.address.login or _split_pair(_read_variable("LOGIN", spec, sources))
        if not _uses_http(spec):
            return Credentials(login, {}, None)
        web_sources = list(filter(_uses_http, sources))
        headers = _parse_headers(_read_variable("HEADER", spec, web_sources))
        systems = [source for source in sources if source.system]
        oauth = _split_pair(_read_variable("OAUTH", spec, systems)) if spec.system else None
        if oauth and not all(oauth):
            raise InputError("CBR_FOLLOW_OAUTH takes CLIENT_ID:CLIENT_SECRET")
        return Credentials(login, headers, oauth)

    @property
    def secrets(self) -> list[str]:
        """The texts that no message may hold."""
        tokens = (value.rpartition(" ")[2] for value in self.headers.values())
        return [*(self.login or ()), *self.headers.values(), *tokens, *(self.oauth or ())]


def _split_pair(text: str) -> tuple[str, str] | None:
    name, _, secret = text.strip("\r\n").partition(":")
    return (name, secret) if name or secret else None


def _parse_headers(text: str) -> dict[str, str]:
    lines = text.splitlines()
    matches = [re.fullmatch(r"([\w-]+): *([ -~]*)", line.strip(), re.ASCII) for line in lines]
    if not all(matches):
        raise InputError("CBR_FOLLOW_HEADER takes lines like 'X-Api-Key: KEY', in ASCII")
    return {match[1]: match[2] for match in matches if match}


def _read_variable(kind: str, spec: SourceSpec, sources: Sequence[SourceSpec]) -> str:
    """Return the source's own variable, or the general one if only one server is read."""
    name, general = _variable_name(kind, spec), f"CBR_FOLLOW_{kind}"
    elsewhere = [other for other in sources if _server(other) not in (None, _server(spec))]
    if name not in os.environ:
        if os.environ.get(general) and elsewhere:
            raise InputError(
                f"{general} does not say which of the followed servers it is for: unset it, "
                f"and give each source that needs one its own variable, like {name}"
            )
        return os.environ.get(general, "")
    for other in elsewhere:
        if os.environ[name] and _variable_name(kind, other) == name:
            raise InputError(
                f"{name} would go to the servers of both {quote_text(spec.branch)} and "
                f"{quote_text(other.branch)}: rename one of these sources"
            )
    return os.environ[name]


def _variable_name(kind: str, spec: SourceSpec) -> str:
    branch = re.sub(r"\W", "_", spec.branch.upper())
    return f"CBR_FOLLOW_{branch}_{kind}"


def _uses_http(spec: SourceSpec) -> bool:
    return bool(spec.address and spec.address.transport in _DEFAULT_PORTS)


def _server(spec: SourceSpec) -> str | None:
    """Return the scheme, host and port of a source; None for a file or a SQLite database."""
    if not spec.address or (scheme := spec.address.transport).startswith("sqlite"):
        return None
    host = re.split("[/?#]", spec.address.rest)[0].lower()
    if not host:  # a database URL may name it in the query
        return spec.address.url
    return f"{scheme}://{host.removesuffix(_DEFAULT_PORTS.get(scheme, ''))}"
