"""The sessions of the people who are signed in to the dashboard.

Neither a cookie nor a token is stored, only their hashes.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, select

from .schema import sessions


class Session(NamedTuple):
    """Who has signed in, with which token, and until when."""

    token_hash: bytes
    name: str
    expires_us: int


def read_sessions(connection: Connection) -> dict[bytes, Session]:
    """Return all sessions by the hashes of their cookies."""
    return {row[0]: Session(*row[1:]) for row in connection.execute(select(sessions))}


def add_session(connection: Connection, key: bytes, session: Session) -> None:
    connection.execute(insert(sessions).values(hash=key, **session._asdict()))


def remove_sessions(connection: Connection, keys: Collection[bytes]) -> None:
    for key in keys:
        connection.execute(delete(sessions).where(sessions.c.hash == key))
