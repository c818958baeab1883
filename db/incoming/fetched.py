"""The table `fetched`, with a row for each ticket that a connector has read.

A fetch may take hours, so each page is committed to this table, where its events wait as `staged`.
One load then moves them all into the cases.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from cbr.db.schema import fetched

_IDS_AT_ONCE = 500


class FetchedTicket(NamedTuple):
    """A row of the table.

    Attributes:
        server: A checksum of the ticket system's address and table.
        case_id: The case that holds its stored events. Staged events may have a newer key.
        query: A checksum of the query that selected it last.
        version_us: The time of update up to which it needs no further reading.
        last_us: The time of its last event.
        digest: A checksum of its events.
        staged: Its events as compressed JSON, until they are loaded.
    """

    server: int
    ticket_id: str
    case_id: str
    query: int
    version_us: int | None
    last_us: int
    is_open: bool
    digest: int
    staged: bytes | None


def find_tickets(
    connection: Connection, server: int, ids: Sequence[str]
) -> dict[str, FetchedTicket]:
    """Return those of a server's tickets that have been read, by their ids."""
    rows = _find(connection, fetched.c.ticket_id, ids, fetched.c.server == server)
    return {row.ticket_id: row for row in rows}


def find_by_case(connection: Connection, cases: Sequence[str]) -> list[FetchedTicket]:
    """Return the tickets of these cases, from any server."""
    return list(_find(connection, fetched.c.case_id, cases))


def list_tickets(
    connection: Connection, server: int, query: int, limit: int
) -> list[FetchedTicket]:
    """Return some of a query's tickets: the open ones first, and then the most recently active."""
    statement = select(fetched).where(fetched.c.server == server, fetched.c.query == query)
    statement = statement.order_by(fetched.c.is_open.desc(), fetched.c.last_us.desc())
    return [FetchedTicket(*row) for row in connection.execute(statement.limit(limit))]


def list_open_ids(connection: Connection, server: int, query: int) -> list[str]:
    """Return the ids of the open tickets that a query has selected."""
    is_watched = (fetched.c.server == server) & (fetched.c.query == query) & fetched.c.is_open
    return list(connection.scalars(select(fetched.c.ticket_id).where(is_watched)))


def put_tickets(connection: Connection, tickets: Sequence[FetchedTicket]) -> None:
    """Store or replace rows."""
    if tickets:
        connection.execute(
            insert(fetched).prefix_with("OR REPLACE"), [row._asdict() for row in tickets]
        )


def move_tickets(connection: Connection, server: int, old_query: int, new_query: int) -> None:
    """Make one query's tickets another's."""
    is_old = (fetched.c.server == server) & (fetched.c.query == old_query)
    connection.execute(update(fetched).where(is_old).values(query=new_query))


def mark_outdated(connection: Connection, server: int) -> None:
    """Make every ticket of a server be read and loaded again."""
    connection.execute(
        update(fetched).where(fetched.c.server == server).values(version_us=None, digest=0)
    )


def has_staged(connection: Connection, servers: Sequence[int]) -> bool:
    """Return whether any events from these servers wait to be loaded."""
    is_staged = fetched.c.server.in_(servers) & fetched.c.staged.is_not(None)
    return connection.scalar(select(fetched.c.server).where(is_staged).limit(1)) is not None


def iter_staged(
    connection: Connection, servers: Sequence[int], size: int
) -> Iterator[list[FetchedTicket]]:
    """Yield the servers' tickets with staged events, so many at a time."""
    statement = select(fetched).where(fetched.c.server.in_(servers), fetched.c.staged.is_not(None))
    for rows in connection.execute(statement).partitions(size):
        yield [FetchedTicket(*row) for row in rows]


def clear_staged(connection: Connection, loaded: Sequence[FetchedTicket]) -> None:
    """Drop the staged events of these tickets, unless another process has staged newer ones."""
    if loaded:
        keys = ("server", "ticket_id", "digest")
        statement = update(fetched).where(*(fetched.c[key] == bindparam(f"_{key}") for key in keys))
        values = [{f"_{key}": getattr(row, key) for key in keys} for row in loaded]
        connection.execute(statement.values(staged=None), values)


def remove_cases(connection: Connection, cases: Sequence[str]) -> None:
    if cases:
        statement = delete(fetched).where(fetched.c.case_id == bindparam("_case"))
        connection.execute(statement, [{"_case": case} for case in cases])


def _find(
    connection: Connection, column: Any, values: Sequence[str], *conditions: Any
) -> Iterator[FetchedTicket]:
    for start in range(0, len(values), _IDS_AT_ONCE):
        statement = select(fetched).where(
            column.in_(values[start : start + _IDS_AT_ONCE]), *conditions
        )
        yield from (FetchedTicket(*row) for row in connection.execute(statement))
