"""Read a table or a query from a database. Nothing is ever committed there."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from cbr.data.columns import to_nullable_strings
from cbr.data.errors import InputError, Option
from cbr.data.formats import ocel
from cbr.data.formats.chunks import ParsedChunk, RawChunk, name_columns
from cbr.data.infer.cells import render_value
from cbr.data.infer.mapping.headers import get_memory
from cbr.data.options import ReadOptions
from cbr.data.text import error_text, quote_all, quote_text

if TYPE_CHECKING:
    import sqlalchemy as sa

POSTGRES_TIME_TYPES = (1082, 1114, 1184)  # the ids of date, timestamp and timestamptz
_CHUNK_ROWS = 50_000


def split_sqlite_file(path: str, options: ReadOptions) -> Iterator[RawChunk]:
    """Split the log in a SQLite file into chunks. The file is opened read-only."""
    return _split(_create_file_engine(path), options)


def split_database(url: str, options: ReadOptions) -> Iterator[RawChunk]:
    """Split the log in the database at a SQLAlchemy URL into chunks."""
    return _split(create_source_engine(url), options)


def _create_file_engine(path: str) -> sa.Engine:
    import sqlalchemy as sa

    if not Path(path).is_file():
        raise InputError("no such database file")
    address = f"{Path(path).resolve().as_uri()}?mode=ro"
    connect = partial(sqlite3.connect, address, uri=True, check_same_thread=False)
    return sa.create_engine("sqlite://", creator=connect, poolclass=sa.NullPool)


def create_source_engine(url: str) -> sa.Engine:
    """Create an engine without a connection pool. A SQLite file is opened read-only."""
    import sqlalchemy as sa

    try:
        address = sa.make_url(url)
        if address.get_backend_name() == "sqlite":
            return _create_file_engine(address.database or "")
        engine = sa.create_engine(_choose_postgres_driver(address), poolclass=sa.NullPool)
        if engine.driver == "psycopg":
            sa.event.listen(engine, "connect", _read_infinity_as_null)
        return engine
    except InputError:
        raise
    except ImportError as error:
        raise InputError(f"install the database's driver: {error_text(error)}") from None
    except (sa.exc.SQLAlchemyError, ValueError):
        raise InputError("not an HTTP URL, nor one of a database that SQLAlchemy knows") from None


def _choose_postgres_driver(address: sa.URL) -> sa.URL:
    """Accept `postgres://` as PostgreSQL's own tools do, and use psycopg 3 if it is installed."""
    backend, _, driver = address.drivername.partition("+")
    if backend not in ("postgres", "postgresql"):
        return address
    default = "psycopg2" if not find_spec("psycopg") and find_spec("psycopg2") else "psycopg"
    return address.set(drivername=f"postgresql+{driver or default}")


def _read_infinity_as_null(connection: Any, _: object) -> None:
    """Make psycopg read `infinity` and `-infinity` as no time. Python has no such times."""
    for oid in POSTGRES_TIME_TYPES:
        connection.adapters.register_loader(oid, _define_time_loader())


@cache
def _define_time_loader() -> type:
    import psycopg

    class TimeLoader(psycopg.adapt.Loader):
        def __init__(self, oid: int, context: Any = None) -> None:
            super().__init__(oid, context)
            default_loader: Any = psycopg.adapters.get_loader(oid, self.format)
            self._load_finite = default_loader(oid, context).load

        def load(self, data: Any) -> Any:
            return None if data in (b"infinity", b"-infinity") else self._load_finite(data)

    return TimeLoader


@contextmanager
def open_connection(engine: sa.Engine, options: ReadOptions) -> Iterator[sa.Connection]:
    """Open a connection, and report the database's errors as `InputError`."""
    import sqlalchemy as sa

    if options.table and options.query:
        raise InputError("give either ", Option("table"), " or ", Option("query"))
    try:
        with engine.connect() as connection:
            yield connection
    except (sa.exc.SQLAlchemyError, UnicodeError) as error:
        raise InputError(
            f"the database says: {error_text(getattr(error, 'orig', None) or error)}"
        ) from None


def build_statement(connection: sa.Connection, options: ReadOptions) -> str:
    """Return the SQL that selects the log: the user's query, or else a whole table."""
    if options.query:
        return options.query
    tables = _list_tables(connection)
    return _select_all(connection, _choose_table(tables, options), tables)


def rows_to_chunk(names: list[str], rows: Sequence[Sequence[Any]], first: int = 1) -> RawChunk:
    """Wrap database rows as a chunk. `first` is the number of the first row, for messages."""
    return RawChunk(partial(_parse_rows, names, rows, first))


def _split(engine: sa.Engine, options: ReadOptions) -> Iterator[RawChunk]:
    with open_connection(engine, options) as connection:
        chosen = options.query or options.table
        if not chosen and {"event_map_type", "event_object"} <= set(_list_tables(connection)):
            yield from ocel.split_database(partial(_fetch_records, connection), options)
            return
        statement = build_statement(connection, options)
        streaming = connection.execution_options(stream_results=True, no_parameters=True)
        result = streaming.exec_driver_sql(statement)
        names, first = name_columns(result.keys()), 1
        for rows in result.partitions(_CHUNK_ROWS):
            yield rows_to_chunk(names, rows, first)
            first += len(rows)


def _list_tables(connection: sa.Connection) -> list[str]:
    import sqlalchemy as sa

    inspector = sa.inspect(connection)
    names = inspector.get_table_names() + inspector.get_view_names()
    with suppress(NotImplementedError):
        names += inspector.get_materialized_view_names()
    if hasattr(inspector, "get_foreign_table_names"):
        names += inspector.get_foreign_table_names()
    return names


def _choose_table(tables: list[str], options: ReadOptions) -> str:
    """Choose the table that is named, the one that was named before, or the only one."""
    remembered = [name for name in get_memory(options).values("table") if name in tables]
    if options.table is None and len(remembered) == 1:
        return remembered[0]
    if options.table is None and len(tables) != 1:
        raise InputError(
            "choose with ",
            Option("table"),
            " or ",
            Option("query"),
            f"; the tables are {quote_all(tables) or 'none'}",
        )
    if options.table and options.table not in tables and "." not in options.table:
        raise InputError(
            Option("table"), f" {quote_text(options.table)} is not among {quote_all(tables)}"
        )
    return options.table or tables[0]


def _select_all(connection: sa.Connection, name: str, tables: Sequence[str]) -> str:
    parts = [name] if name in tables else name.split(".")  # schema and table
    return "SELECT * FROM " + ".".join(map(connection.dialect.identifier_preparer.quote, parts))


def _fetch_records(connection: sa.Connection, table: str) -> list[dict[str, str | None]]:
    rows = connection.exec_driver_sql(_select_all(connection, table, [table])).mappings()
    return [{name: render_value(value) for name, value in row.items()} for row in rows]


def _parse_rows(names: list[str], rows: Sequence[Sequence[Any]], first: int) -> ParsedChunk:
    columns = [
        to_nullable_strings([render_value(value) for value in column])
        for column in zip(*rows, strict=True)
    ]
    return ParsedChunk(
        pa.table(columns, names=names), partial(range, first, first + len(rows)), "row"
    )
