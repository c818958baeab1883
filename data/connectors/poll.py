"""Find what has changed in a ticket system since the last poll, without missing anything.

A *round* lists the tickets that were updated since the last round, and reads the whole history of
each whose time of update is new. Rounds overlap, because a search may lag behind the edits.
A *sweep* then compares the list of all open tickets with those that are known to be open. That
finds the tickets which were deleted, or which left or entered the query without an edit.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from cbr.data.errors import InputError, Option
from cbr.data.infer.zones import SECOND

from .connector import Connector, TicketRecord
from .tickets import Ticket

OVERLAP_US = 3600 * SECOND
# A ticket that is read sooner after an edit may get another edit with the same time of update.
SETTLED_US = 5 * SECOND
MAX_REPEATED = 1000  # tickets that the overlap may list again, as it would after a bulk edit
_IDS_AT_ONCE = 100

FindVersions = Callable[[Sequence[str]], dict[str, int | None]]


class PollPosition(NamedTuple):
    """Where polling stands.

    Attributes:
        since_us: The round lists the updates from this time on.
        cursor: The connector's place in that listing.
        began_us: The server's time when the round began, if one is under way.
        newest_us: The newest update seen so far.
    """

    since_us: int | None = None
    cursor: Any = None
    began_us: int | None = None
    newest_us: int | None = None


class TicketBatch(NamedTuple):
    """What must be stored in one transaction.

    Attributes:
        tickets: Tickets with their histories. Those in `departed` are outside the query now.
        versions: For each, the time of update that needs no further reading, or else None.
        departed: The ids of the tickets that have left the query or no longer exist.
    """

    tickets: list[Ticket]
    versions: dict[str, int | None]
    departed: Collection[str] = ()
    position: PollPosition | None = None


def poll_changes(
    connector: Connector, position: PollPosition, find_versions: FindVersions
) -> Iterator[TicketBatch]:
    """Begin or resume a round, and yield a batch for each page."""
    began_us, repeated = position.began_us or connector.client.now_us, 0
    for records, cursor in connector.list_changed(position.since_us, position.cursor):
        known = find_versions([record.id for record in records])
        changed = [record for record in records if known.get(record.id) != record.updated_us]
        repeated += len(records) - len(changed)
        newest_us = max([position.newest_us or 0, *(record.updated_us for record in records)])
        position = PollPosition(position.since_us, cursor, began_us, newest_us)
        yield _read_batch(connector, changed)._replace(position=position)
    connector.check_login()
    if connector.has_change_feed:
        position = PollPosition(cursor=position.cursor)
    elif position.newest_us:
        overlap_us = OVERLAP_US if repeated < MAX_REPEATED else -SECOND
        since_us = min(began_us - OVERLAP_US, position.newest_us - overlap_us)
        since_us = max(since_us, min(position.since_us or 0, began_us - OVERLAP_US))
        position = PollPosition(since_us, newest_us=position.newest_us)
    else:
        position = PollPosition()
    yield TicketBatch([], {}, position=position)


def sweep_open_tickets(
    connector: Connector,
    watched: Collection[str],
    find_versions: FindVersions,
    just_read: Collection[str],
    may_all_be_gone: bool,
) -> Iterator[TicketBatch]:
    """Yield the open tickets that a round has missed, and the `watched` ones that have departed."""
    if connector.has_change_feed:
        return
    listed = connector.list_open()
    connector.check_login()
    known = find_versions(list(listed))
    missed = [key for key in listed if known.get(key) != listed[key] and key not in just_read]
    for ids in _split(missed):
        yield _read_batch(connector, connector.find(ids))
    unlisted = [key for key in watched if key not in listed and key not in just_read]
    records = [record for ids in _split(unlisted) for record in connector.find(ids)]
    if len(records) < len(unlisted):
        connector.check_login()
        if not (listed or records or may_all_be_gone) and len(unlisted) > 1:
            _require_any_ticket(connector, len(unlisted))
    for start in range(0, len(records), _IDS_AT_ONCE):
        part = records[start : start + _IDS_AT_ONCE]
        yield _read_batch(connector, part)._replace(departed={record.id for record in part})
    if deleted := set(unlisted) - {record.id for record in records}:
        yield TicketBatch([], {}, deleted)


def _read_batch(connector: Connector, records: Sequence[TicketRecord]) -> TicketBatch:
    """Read these tickets' histories. Those that no longer exist count as departed."""
    settled_us = connector.client.now_us - SETTLED_US
    tickets = connector.read_histories(records) if records else []
    deleted = {record.id for record in records} - {ticket.id for ticket in tickets}
    if deleted or (tickets and not any(ticket.changes for ticket in tickets)):
        connector.check_login()
    versions = {
        record.id: record.updated_us if record.updated_us < settled_us else None
        for record in records
    }
    return TicketBatch(tickets, versions, deleted)


def _require_any_ticket(connector: Connector, count: int) -> None:
    """Refuse to end tickets if the login has probably lost its access to them."""
    if not any(page.records for page in connector.list_changed(None, None)):
        raise InputError(
            f"the login can no longer see any ticket, so the {count:,} open ones stay open: check "
            "its permissions, or give ",
            Option("missing", "closed"),
            " if they were all deleted",
        )


def _split(ids: list[str]) -> Iterator[list[str]]:
    return (ids[start : start + _IDS_AT_ONCE] for start in range(0, len(ids), _IDS_AT_ONCE))
