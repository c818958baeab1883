"""The SQLite file: recognise it, create it, open transactions on it, and explain its errors."""

from __future__ import annotations

import atexit
import os
import sqlite3
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from cbr.data.errors import InputError
from cbr.data.files import copy_permissions, draft_file, temporary_folder

from . import schema
from .migrations import upgrade

WAIT_S = 60.0
PAGE_BYTES = 32768  # SQLite writes each page with a system call, and most of a base is large values
OLDEST_SQLITE = "3.27.0"  # the first with VACUUM INTO


class BusyError(InputError):
    """Another process is writing to the base."""


class DamagedError(InputError):
    """The file is a case base, but its content is not what was written."""


def is_case_base(path: str | os.PathLike[str]) -> bool:
    """Return whether a file is a case base.

    This asks SQLite, because closing a second handle on the file would drop this process's locks on
    it.
    """
    if not os.path.isfile(path) or not (stat := os.stat(path)).st_size:
        return False
    return _is_marked(os.path.abspath(path), (stat.st_ino, stat.st_size, stat.st_ctime_ns))


@lru_cache(32)
def _is_marked(path: str, version: tuple[int, ...]) -> bool:
    """Return whether a file has our application id. `version` serves only as a cache key."""
    try:
        with _open(Path(path), "immutable=1") as connection:
            return _read_pragma(connection, "application_id") == schema.APPLICATION_ID
    except DamagedError:
        return True
    except InputError:
        return False


def is_absent(path: Path) -> bool:
    """Return whether there is no file, or only an empty one such as `mktemp` leaves."""
    return not path.exists() or (path.is_file() and not path.stat().st_size)


@contextmanager
def connect(path: Path, wait_s: float = WAIT_S) -> Iterator[Connection]:
    """Connect to an existing base, migrating it if it is older. No transaction is opened."""
    _check_sqlite_version()
    if is_absent(path):
        raise InputError(f"there is no case base at {path}: create it with `cbr load {path} LOG`")
    if not is_case_base(path):
        raise InputError(f"{path} is not a case base, and was left as it is: name another BASE")
    # WAL keeps its files beside the real file, not beside a link to it. If they do not exist and
    # cannot be created, nobody is writing.
    real = path.resolve()
    frozen = not os.access(real.parent, os.W_OK) and not Path(f"{real}-wal").exists()
    with _open(path, "immutable=1" if frozen else "mode=rw", wait_s) as connection:
        fetch_rows(connection, "PRAGMA synchronous = FULL")
        fetch_rows(connection, "PRAGMA journal_size_limit = 67108864")
        stored_format = _read_pragma(connection, "user_version")
        if stored_format > schema.FORMAT:
            raise InputError(
                f"{path} has format {stored_format}, and this release reads up to {schema.FORMAT}: "
                "install a newer release of cbr"
            )
        if stored_format < schema.FORMAT and (frozen or not os.access(path, os.W_OK)):
            copy = _make_upgraded_copy(
                real, "immutable=1" if frozen else "mode=ro", _get_file_version(real)
            )
            with _open(copy, "immutable=1", name=path) as upgraded:
                yield upgraded
            return
        if stored_format < schema.FORMAT:
            with transaction(connection, write=True):
                upgrade(connection)
            # A copy made by `VACUUM INTO` is not in this mode.
            fetch_rows(connection, "PRAGMA journal_mode = WAL")
        yield connection


@cache
def _make_upgraded_copy(path: Path, mode: str, version: tuple[int, ...]) -> Path:
    """Migrate a private copy of a base that cannot be written. It lasts as long as this process."""
    folder = ExitStack()
    atexit.register(folder.close)
    target = folder.enter_context(temporary_folder()) / "base.db"
    with _open(path, mode) as connection:
        connection.exec_driver_sql("VACUUM INTO ?", (str(target),))
    with _open(target, "mode=rw") as copied, transaction(copied, write=True):
        upgrade(copied)
    return target


def _get_file_version(path: Path) -> tuple[int, ...]:
    """Return a value that changes whenever a base or its journal is written."""
    files = (file for file in (path, Path(f"{path}-wal")) if file.exists())
    return tuple(file.stat().st_mtime_ns for file in files)


@contextmanager
def transaction(connection: Connection, write: bool = False) -> Iterator[Connection]:
    """Open a transaction, which commits unless an exception is raised.

    A writer takes the lock at once, because SQLite does not let a transaction that has read wait
    for it.
    """
    connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
    try:
        yield connection
        connection.commit()
    except BaseException:
        connection.rollback()
        raise


@contextmanager
def create(path: Path) -> Iterator[Connection]:
    """Open a transaction on a new, private base, which appears at `path` once it is complete.

    Raises `FileExistsError` if another process got there first.
    """
    _check_sqlite_version()
    _remove_journal(path)
    with draft_file(path) as temporary:
        with _open(temporary, "mode=rw", name=path) as connection:
            for pragma in (f"page_size = {PAGE_BYTES}", "journal_mode = OFF", "synchronous = OFF"):
                connection.exec_driver_sql(f"PRAGMA {pragma}")
            with transaction(connection, write=True):
                schema.metadata.create_all(connection, checkfirst=False)
                connection.exec_driver_sql(f"PRAGMA application_id = {schema.APPLICATION_ID}")
                connection.exec_driver_sql(f"PRAGMA user_version = {schema.FORMAT}")
                yield connection
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        publish(temporary, path)


@contextmanager
def flush_in_background(connection: Connection) -> Iterator[None]:
    """Flush a new base to the disk in the background, so that `publish` has less to wait for.

    This does nothing for a base that is already published.
    """
    if fetch_rows(connection, "PRAGMA journal_mode")[0][0] != "off":
        yield
        return
    with ThreadPoolExecutor(1) as thread:
        thread.submit(_sync, Path(fetch_rows(connection, "PRAGMA database_list")[0][2]), os.O_RDWR)
        yield


def copy(path: Path, target: Path) -> None:
    """Copy a base with its permissions. Raises `FileExistsError` rather than replace a file."""
    _remove_journal(target)
    with connect(path) as connection, draft_file(target, path) as temporary:
        connection.exec_driver_sql("VACUUM INTO ?", (str(temporary.resolve()),))
        with _open(temporary, "mode=rw", name=target) as copied:
            _unseal(copied)
        publish(temporary, target)


@contextmanager
def replace_base(path: Path, source: Path) -> Iterator[Path]:
    """Yield a temporary copy of `source`, and then move it over the base at `path`.

    Nobody may be using that base.
    """
    path = path.resolve()
    with draft_file(path) as temporary:
        mode = "mode=ro" if Path(f"{source.resolve()}-wal").exists() else "immutable=1"
        with _open(source, mode) as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(temporary),))
        with connect(temporary) as copied:
            _unseal(copied)
        yield temporary
        copy_permissions(path, temporary)
        _sync(temporary, os.O_RDWR)
        for suffix in ("-wal", "-shm", "-journal"):
            Path(f"{path}{suffix}").unlink(missing_ok=True)
        os.replace(temporary, path)
        with suppress(OSError):
            _sync(path.parent, os.O_RDONLY)


def _unseal(copied: Connection) -> None:
    """Remove the monitor's seal and sessions from a copy, and turn its journal on."""
    with transaction(copied, write=True):
        copied.execute(schema.seal.delete())
        copied.execute(schema.sessions.delete())  # or a restore would sign people in again
    copied.exec_driver_sql("PRAGMA journal_mode = WAL")


def has_seal(path: Path, number: int) -> bool | None:
    """Return whether the file itself, ignoring its journal, has this seal.

    Return None while the file is half written.
    """
    try:
        with _open(path, "immutable=1") as connection:
            query = "SELECT 1 FROM sqlite_master WHERE name = 'seal'"
            sealed = connection.exec_driver_sql(query).first()
            return bool(sealed) and connection.scalar(schema.seal.select()) == number
    except DamagedError:
        return None
    except InputError:
        return False


def scrub(connection: Connection, path: Path) -> None:
    """Rewrite the file and empty its journal, so that deleted content is in neither."""
    try:
        connection.exec_driver_sql("VACUUM")
        blocked = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]
    except DBAPIError as error:
        raise InputError(
            f"the cases are deleted, but traces may remain, as {path} could not be rewritten "
            f"({error.orig}): make room, and run `cbr forget {path} --before 1970-01-01`"
        ) from error
    if blocked:
        raise BusyError(
            f"the cases are deleted, but a reader keeps old pages of {path} alive: "
            "run `cbr forget --before 1970-01-01` once it has finished"
        )


def fetch_rows(connection: Connection, query: str, *values: Any) -> list[Any]:
    """Run a query directly on the driver, and return its rows.

    Scoring one case takes a dozen small queries, each of which would be ten times as slow through
    SQLAlchemy.
    """
    driver = connection.connection.driver_connection
    assert driver
    try:
        return list(driver.execute(query, values))
    except sqlite3.Error as error:
        raise DBAPIError(query, values, error) from error


def get_max_variables(connection: Connection) -> int:
    """Return how many values a statement may bind. Some builds of SQLite allow only 999."""
    driver = connection.connection.driver_connection
    assert driver
    return int(min(30_000, driver.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER)))


def _check_sqlite_version() -> None:
    if sqlite3.sqlite_version_info < tuple(map(int, OLDEST_SQLITE.split("."))):
        raise InputError(
            f"a case base needs SQLite {OLDEST_SQLITE} or later, and this Python has "
            f"{sqlite3.sqlite_version}: use a Python with a newer one"
        )


def _remove_journal(path: Path) -> None:
    """Remove the journal of a deleted base, so that it is not replayed into a new one."""
    if is_absent(path):
        for suffix in ("-wal", "-shm"):
            Path(f"{path}{suffix}").unlink(missing_ok=True)


def publish(temporary: Path, path: Path) -> None:
    """Give a finished draft its name, durably, and without replacing another file."""
    _sync(temporary, os.O_RDWR)
    try:
        os.link(temporary, path)
    except OSError:  # an empty file is there, or the file system has no links
        if not is_absent(path):
            raise FileExistsError(path) from None
        os.replace(temporary, path)
    with suppress(OSError):  # not every system can sync a folder
        _sync(path.parent, os.O_RDONLY)


def _sync(path: Path, mode: int) -> None:
    handle = os.open(path, mode)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


@contextmanager
def _open(
    path: Path, mode: str, wait_s: float = WAIT_S, name: Path | None = None
) -> Iterator[Connection]:
    """Open a file with these URI parameters, and turn database errors into `InputError`s.

    Messages call the file `name`, if that is given.
    """

    def driver() -> sqlite3.Connection:
        uri = f"{path.resolve().as_uri()}?{mode}"
        return sqlite3.connect(uri, wait_s, uri=True, isolation_level=None, check_same_thread=False)

    try:
        _opening.driver = driver
        with _get_engine().connect() as connection:
            yield connection
    except DBAPIError as error:
        explained = translate_error(error, name or path)
        if explained is None:
            raise
        raise explained from error


_opening = threading.local()


@cache
def _get_engine() -> Engine:
    """Return the engine, which all bases share because it caches the compiled statements."""
    return create_engine("sqlite://", creator=lambda: _opening.driver(), poolclass=NullPool)


def translate_error(error: DBAPIError, path: Path) -> InputError | None:
    """Return the error to show the user for a database error, or None if it is a bug."""
    code = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        return BusyError(f"another process is writing to {path}; nothing changed: try again later")
    if code == sqlite3.SQLITE_CORRUPT:
        return DamagedError(f"{path} is damaged ({error.orig}): restore a backup")
    if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
        return InputError(f"cannot write {path} ({error.orig}); nothing changed: is the disk full?")
    if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_NOTADB):
        return InputError(f"cannot use {path}: {error.orig}")
    return None


def _read_pragma(connection: Connection, name: str) -> int:
    return int(fetch_rows(connection, f"PRAGMA {name}")[0][0])
