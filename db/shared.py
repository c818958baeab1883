"""A monitor's way to its base: one writer that its threads take turns with."""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from cbr.data.errors import InputError

from . import file
from .writer import Writer

WAIT_S = 5.0


class StorageError(InputError):
    """Nothing was stored, and the same request may succeed later."""


class SharedWriter:
    def __init__(self, path: Path) -> None:
        self.path, self._turn = path, threading.Lock()
        with ExitStack() as stack:
            self._connection: Connection = stack.enter_context(file.connect(path, WAIT_S))
            stack.enter_context(_alone(path))
            self._stack = stack.pop_all()

    @contextmanager
    def writing(self) -> Iterator[Writer]:
        """When this ends without an error, the change is on the disk."""
        if not self._turn.acquire(timeout=2 * WAIT_S):
            raise StorageError(f"{self.path} is busy; nothing changed: try again later")
        try:
            with file.transaction(self._connection, write=True):
                yield Writer(self._connection)
        except DBAPIError as error:
            raise StorageError(str(file.explain(error, self.path) or error.orig)) from error
        finally:
            self._turn.release()

    def close(self) -> None:
        with self._turn:
            self._stack.close()


@contextmanager
def _alone(path: Path) -> Iterator[None]:
    """SQLite's lock on an empty file works on every system, and dies with the process."""
    with closing(sqlite3.connect(f"{path.resolve()}.lock", 0, check_same_thread=False)) as lock:
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            raise InputError(f"a monitor is already running on {path}: stop it first") from None
        yield
