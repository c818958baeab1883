"""What a base remembers about the ticket systems that it reads. That never includes a login."""

from __future__ import annotations

import zlib
from dataclasses import asdict, dataclass, field
from urllib.parse import quote

from cbr.data.connectors.poll import PollPosition
from cbr.data.connectors.registry import CONNECTORS
from cbr.data.network.addresses import SourceSpec
from cbr.db.incoming import fetched
from cbr.db.snapshot import Snapshot
from cbr.db.writer import Writer

from .settings import id_prefix

_SETTING = "remote_sources"


@dataclass
class RemoteSource:
    """One query to one ticket system. The field names are stored.

    Attributes:
        name: The source's name, which its events have in the attribute `branch`.
        ticket_url: A ticket's page, with `{key}` or `{id}`.
        statuses: The statuses that have occurred, each with whether it is finished.
    """

    name: str
    address: str
    table: str | None
    query: str | None
    position: PollPosition = field(default_factory=PollPosition)
    ticket_url: str | None = None
    statuses: dict[str, bool] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.position = PollPosition(*self.position)

    @property
    def spec(self) -> SourceSpec:
        return SourceSpec.parse(self.address)._replace(branch=self.name)

    @property
    def system(self) -> str:
        return CONNECTORS[self.address.partition("+")[0]].system

    @property
    def server_key(self) -> int:
        return zlib.crc32(f"{self.address} {self.table}".encode(errors="replace"))

    @property
    def query_key(self) -> int:
        return zlib.crc32((self.query or "").encode(errors="replace"))

    def is_same(self, other: RemoteSource) -> bool:
        return (self.server_key, self.query_key) == (other.server_key, other.query_key)


def read_remote_sources(snapshot: Snapshot) -> list[RemoteSource]:
    """Return the ticket systems that a base has read."""
    return [RemoteSource(**source) for source in snapshot.get_setting(_SETTING) or ()]


def save_remote_source(writer: Writer, source: RemoteSource) -> None:
    """Store a source with its position."""
    sources = [source if source.is_same(other) else other for other in read_remote_sources(writer)]
    _write(writer, sources if source in sources else [*sources, source])


def replace_query(writer: Writer, old: RemoteSource, new: RemoteSource) -> None:
    """Forget a query, and let a new one to the same server take over its tickets."""
    fetched.move_tickets(writer.connection, old.server_key, old.query_key, new.query_key)
    _write(writer, [source for source in read_remote_sources(writer) if not source.is_same(old)])
    new.statuses |= old.statuses
    save_remote_source(writer, new)


def find_ticket_link(snapshot: Snapshot, case: str) -> str | None:
    """Return the link to a case in the ticket system that it was read from."""
    for ticket in fetched.find_by_case(snapshot.connection, [case]):
        for source in read_remote_sources(snapshot):
            if source.server_key == ticket.server and (url := source.ticket_url):
                key = case.removeprefix(id_prefix(source.name))
                url = url.replace("{id}", quote(ticket.ticket_id, safe=""))
                return url.replace("{key}", quote(key, safe=""))
    return None


def _write(writer: Writer, sources: list[RemoteSource]) -> None:
    writer.set_setting(_SETTING, list(map(asdict, sources)))
