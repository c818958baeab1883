"""A monitor's connection to its base, which its threads take turns to write with."""

from __future__ import annotations

import os
import secrets
import sqlite3
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from cbr.data.errors import InputError

from . import file, schema
from .snapshot import Snapshot, reading
from .writer import Writer

if sys.platform != "win32":
    import fcntl

WAIT_S = 5.0


class StorageError(InputError):
    """Nothing was stored, and the same request may succeed later."""


class SharedWriter:
    """A monitor's connection to its base, which its threads take turns to write with.

    It keeps other monitors out. It also writes a random number, the seal, into the base, by which
    it notices if the file is replaced.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._turn = path, threading.Lock()
        with ExitStack() as stack:
            self._connection: Connection = stack.enter_context(file.connect(path, WAIT_S))
            stack.enter_context(alone(path))
            self._seal, self._sealed, self._replaced = secrets.randbits(62), False, False
            self._seen = _state(path)
            # A base that is locked or full just now can be served all the same.
            with suppress(StorageError):
                with self.writing() as writer:
                    writer.connection.execute(schema.seal.delete())
                    writer.connection.execute(schema.seal.insert().values(number=self._seal))
                self._connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)")
                self._sealed = bool(file.has_seal(path, self._seal))
            self._stack = stack.pop_all()

    def check(self) -> None:
        """Raise `StorageError` if the file has been replaced or removed.

        Writing on would mix the pages of another file with our journal, and corrupt it.
        """
        if not self._replaced and (state := _state(self.path)) != self._seen:
            if not state or not self._seen or state[0] != self._seen[0]:
                self._replaced = True
            elif (sealed := file.has_seal(self.path, self._seal)) is not None:
                self._replaced = self._sealed and not sealed and state == _state(self.path)
                if sealed:
                    self._sealed, self._seen = True, state
        if self._replaced:
            raise StorageError(
                f"{self.path.name} was replaced or removed under the monitor: stop it, "
                "and put a copy in place with `cbr restore`"
            )

    @contextmanager
    def reading(self) -> Iterator[Snapshot]:
        """Yield a snapshot on a separate connection, without waiting for writers."""
        self.check()
        with reading(self.path) as snapshot:
            yield snapshot

    @contextmanager
    def writing(self) -> Iterator[Writer]:
        """Yield a writer. If the block raises no error, the change is on the disk."""
        if not self._turn.acquire(timeout=2 * WAIT_S):
            raise StorageError(f"{self.path} is busy; nothing changed: try again later")
        try:
            self.check()
            with file.transaction(self._connection, write=True):
                yield Writer(self._connection)
        except DBAPIError as error:
            raise StorageError(str(file.explain(error, self.path) or error.orig)) from error
        finally:
            self._turn.release()

    def close(self) -> None:
        with self._turn:
            self._stack.close()


def _state(path: Path) -> tuple[int, int, int] | None:
    """Return a file's inode, size and time of change, or None if it is gone."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


@contextmanager
def alone(path: Path) -> Iterator[None]:
    """Hold the lock that allows only one monitor on a base, or raise `InputError`.

    It is SQLite's lock on an empty file, which works on every system and ends with the process.
    Where that file can be deleted while it is open, the base's journal is locked too.
    """
    already_running = InputError(f"a monitor is already running on {path}: stop it first")
    name, journal = (Path(f"{path.resolve()}{suffix}") for suffix in (".lock", "-wal"))
    with ExitStack() as stack:
        try:
            if name.is_file() and name.stat().st_size:
                os.truncate(name, 0)
            lock = stack.enter_context(closing(sqlite3.connect(name, 0, check_same_thread=False)))
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
            if sys.platform != "win32" and journal.exists():
                fcntl.flock(stack.enter_context(journal.open("rb")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise already_running from None
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise already_running from None
            raise InputError(f"cannot use the lock file {name}: {error}") from None
        yield
