"""Open the connector for an address like `jira+https://example.atlassian.net`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from cbr.data.errors import InputError
from cbr.data.formats.chunks import RawChunk
from cbr.data.network.addresses import SourceSpec, is_loopback
from cbr.data.network.logins import Credentials
from cbr.data.options import ReadOptions
from cbr.data.profiles.profile import PROFILES
from cbr.data.text import error_text, quote_text, suggest_name

from .connector import Connector
from .jira import JiraConnector
from .poll import PollPosition, poll_changes
from .redmine import RedmineConnector
from .servicenow import ServiceNowConnector
from .tickets import to_chunk
from .zendesk import ZendeskConnector

_ALL: list[type[Connector]] = [
    JiraConnector,
    ServiceNowConnector,
    ZendeskConnector,
    RedmineConnector,
]
CONNECTORS = {connector.system.lower(): connector for connector in _ALL}


def normalise_address(spec: SourceSpec) -> str:
    """Check a ticket system's address, and return it without the login, as a base stores it."""
    assert spec.address and spec.system
    if spec.system not in CONNECTORS:
        raise InputError(
            f"there is no connector for {quote_text(spec.system)}",
            suggest_name(spec.system, CONNECTORS),
        )
    host, _, path = spec.address.rest.partition("/")
    try:
        parts = urlsplit(f"//{host}")
        is_valid = bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or re.search(r"[?#@\s]", spec.address.rest):
        raise InputError(
            f"give only the server's address, like {spec.system}+https://desk.example.org"
        )
    if spec.address.transport == "http" and not is_loopback(parts.hostname or ""):
        raise InputError(f"http would show the login to the network: use {spec.system}+https://")
    return f"{spec.system}+{spec.address.transport}://{host.lower()}/{path}".rstrip("/")


def find_system(text: str) -> str | None:
    """Return the name of the ticket system that a source's address names, if it does."""
    spec = SourceSpec.parse(text)
    return CONNECTORS[normalise_address(spec).partition("+")[0]].system if spec.system else None


def open_connector(
    spec: SourceSpec, sources: Sequence[SourceSpec], table: str | None, query: str | None
) -> Connector:
    """Return the connector for one of the `sources` that are read together."""
    system, _, url = normalise_address(spec).partition("+")
    return CONNECTORS[system](url, Credentials.find(spec, sources), table, query)


@contextmanager
def reporting_odd_answers(connector: Connector) -> Iterator[None]:
    """Report JSON that is not laid out as the system documents it."""
    try:
        yield
    except InputError:
        raise
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        detail = f"{type(error).__name__}: {error_text(error)}"
        raise InputError(
            f"its answer is not what {connector.system} documents ({detail})"
        ) from error


def split_tickets(
    spec: SourceSpec, sources: Sequence[SourceSpec], options: ReadOptions
) -> Iterator[RawChunk]:
    """Read all selected tickets, for a command that stores nothing."""
    connector = open_connector(spec, sources, options.table, options.query)
    seen: set[str] = set()  # a ticket that is edited meanwhile may be listed again
    with closing(connector.client), reporting_odd_answers(connector):
        connector.check_login()
        connector.prepare()
        for batch in poll_changes(connector, PollPosition(), lambda _: {}):
            tickets = [ticket for ticket in batch.tickets if ticket.id not in seen]
            seen.update(ticket.id for ticket in tickets)
            profile = PROFILES[connector.system]
            if events := [event for ticket in tickets for event in ticket.to_events(profile)]:
                yield to_chunk(events)
