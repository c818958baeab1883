"""Logins and headers from the environment, each of which goes to one server only."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from cbr.data.errors import InputError
from cbr.data.text import quote_text
from cbr.monitor.options import is_url

from .specs import SourceSpec

_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def login_for(spec: SourceSpec, followed: Sequence[SourceSpec]) -> tuple[str, str] | None:
    """Return the user and password that the environment has for a source."""
    if not _server(spec) or not (login := _variable("LOGIN", spec, followed)):
        return None
    user, _, password = login.partition(":")
    return user, password


def headers_for(spec: SourceSpec, followed: Sequence[SourceSpec]) -> dict[str, str]:
    """Return the HTTP headers that the environment has for a source."""
    web_sources = [other for other in followed if is_url(other.location)]
    lines = _variable("HEADER", spec, web_sources).splitlines()
    matches = [re.fullmatch(r"([\w-]+): *([ -~]*)", line.strip(), re.ASCII) for line in lines]
    if not all(matches):
        raise InputError("CBR_FOLLOW_HEADER takes lines like 'X-Api-Key: KEY', in ASCII")
    return {match[1]: match[2] for match in matches if match}


def _variable(kind: str, spec: SourceSpec, followed: Sequence[SourceSpec]) -> str:
    """Return the source's own variable, or the general one if only one server is followed.

    This makes sure that each login or header goes to one server only.
    """
    name, general = _variable_name(kind, spec), f"CBR_FOLLOW_{kind}"
    elsewhere = [other for other in followed if _server(other) not in (None, _server(spec))]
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


def _server(spec: SourceSpec) -> str | None:
    """Return the scheme, host and port of a source; None for a file or a SQLite database."""
    if not spec.address or (scheme := spec.address.scheme.lower()).startswith("sqlite"):
        return None
    host = re.split("[/?#]", spec.address.rest)[0].lower()
    if not host:  # a database URL may name it in the query
        return spec.address.url
    return f"{scheme}://{host.removesuffix(_DEFAULT_PORTS.get(scheme, ''))}"
