"""What a connector must be able to do, and the values that it returns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from cbr.data.errors import InputError, Option
from cbr.data.network.logins import Credentials

from .client import ApiClient, LoginScheme
from .tickets import Ticket

Versions = dict[str, int]  # when each ticket was last updated, by its id


class TicketRecord(NamedTuple):
    """A ticket as a listing shows it, without its history."""

    id: str
    updated_us: int
    data: Any


class RecordPage(NamedTuple):
    """Some tickets, and a cursor with which another process can go on after them."""

    records: list[TicketRecord]
    cursor: Any


class SlaRecord(NamedTuple):
    """One run of one of the system's own SLA clocks on a ticket.

    Attributes:
        due_us: When it breaches or has breached, if the system says so.
        elapsed_s: The time that it has counted, once it has stopped.
    """

    ticket_id: str
    name: str
    is_breached: bool
    is_running: bool
    due_us: int | None = None
    elapsed_s: float | None = None


class Connector(ABC):
    """Reads the tickets that a query selects from one server. It never changes anything there.

    Attributes:
        system: The name of the system's profile.
        has_change_feed: Whether the system's cursor finds every later change, including
            deletions. Otherwise each poll asks again by time.
        ticket_url: A ticket's page, with `{key}` or `{id}`.
    """

    system: ClassVar[str]
    has_change_feed: ClassVar[bool] = False
    default_table: ClassVar[str | None] = None
    ticket_url: str

    def __init__(
        self, url: str, credentials: Credentials, table: str | None, query: str | None
    ) -> None:
        if table and not self.default_table:
            raise InputError(f"{self.system} takes no ", Option("table"))
        self.table, self.query = table or self.default_table, query or ""
        self.client = ApiClient(url, credentials, self.describe_login(url, credentials))

    @abstractmethod
    def describe_login(self, url: str, credentials: Credentials) -> LoginScheme:
        """Return how the server at this address takes credentials."""

    @abstractmethod
    def check_login(self) -> None:
        """Raise an error unless the server knows who is asking.

        Most systems answer a bad login with whatever the public may see, which is often nothing.
        """

    @abstractmethod
    def prepare(self) -> None:
        """Check the query, and read the names of statuses and fields."""

    @abstractmethod
    def list_changed(self, since_us: int | None, cursor: Any) -> Iterator[RecordPage]:
        """Yield the selected tickets that were updated since a time, or all if that is None.

        An edit of one ticket during paging must not make the listing skip another.
        """

    @abstractmethod
    def read_histories(self, records: Sequence[TicketRecord]) -> list[Ticket]:
        """Return these tickets with their whole histories, except any that no longer exist."""

    def list_open(self) -> Versions:
        """Return the open tickets that the query selects. A change feed needs no such list."""
        return {}

    def find(self, ids: Sequence[str]) -> list[TicketRecord]:
        """Return those of these tickets that still exist, whether the query selects them or not."""
        return []

    def read_sla_records(self, ids: Sequence[str], since_us: int) -> list[SlaRecord]:
        """Return the system's own SLA clocks for tickets that were created since a time."""
        raise InputError(f"{self.system} keeps no SLA records to compare with")
