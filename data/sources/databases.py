"""Read a table or a query from a database. Nothing is ever committed there."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from cbr.data.errors import InputError, Option
from cbr.data.formats import ocel
from cbr.data.formats.raw import Piece, RawTable, column_names
from cbr.data.infer.cells import render
from cbr.data.infer.mapping.memory import memory_of
from cbr.data.options import ReadOptions
from cbr.data.rawtext import from_list
from cbr.data.text import first_line, listed, quoted

if TYPE_CHECKING:
    import sqlalchemy as sa

_BLOCK_ROWS = 50_000


def file_pieces(path: str, options: ReadOptions) -> Iterator[Piece]:
    """Split the log in a SQLite file into chunks. The file is opened read-only."""
    return _pieces(_file_engine(path), options)


def pieces(url: str, options: ReadOptions) -> Iterator[Piece]:
    """Split the log in the database at a SQLAlchemy URL into chunks."""
    return _pieces(engine_for(url), options)


def _file_engine(path: str) -> sa.Engine:
    import sqlalchemy as sa

    if not Path(path).is_file():
        raise InputError("no such database file")
    address = f"{Path(path).resolve().as_uri()}?mode=ro"
    connect = partial(sqlite3.connect, address, uri=True, check_same_thread=False)
    return sa.create_engine("sqlite://", creator=connect, poolclass=sa.NullPool)


def engine_for(url: str) -> sa.Engine:
    """Create an engine without a connection pool. A SQLite file is opened read-only."""
    import sqlalchemy as sa

    try:
        address = sa.make_url(url)
        if address.get_backend_name() == "sqlite":
            return _file_engine(address.database or "")
        return sa.create_engine(address, poolclass=sa.NullPool)
    except InputError:
        raise
    except ImportError as error:
        raise InputError(f"install the database's driver: {first_line(error)}") from None
    except (sa.exc.SQLAlchemyError, ValueError):
        raise InputError("not an HTTP URL, nor one of a database that SQLAlchemy knows") from None


@contextmanager
def connected(engine: sa.Engine, options: ReadOptions) -> Iterator[sa.Connection]:
    """Open a connection, and report the database's errors as `InputError`."""
    import sqlalchemy as sa

    if options.table and options.query:
        raise InputError("give either ", Option("table"), " or ", Option("query"))
    try:
        with engine.connect() as connection:
            yield connection
    except (sa.exc.SQLAlchemyError, UnicodeError) as error:
        raise InputError(
            f"the database says: {first_line(getattr(error, 'orig', None) or error)}"
        ) from None


def statement_for(connection: sa.Connection, options: ReadOptions) -> str:
    """Return the SQL that selects the log: the user's query, or else a whole table."""
    if options.query:
        return options.query
    tables = _tables(connection)
    return _select_all(connection, _table_name(tables, options), tables)


def piece_of(names: list[str], rows: Sequence[Sequence[Any]], first: int = 1) -> Piece:
    """Wrap database rows as a chunk. `first` is the number of the first row, for messages."""
    return Piece(partial(_table, names, rows, first))


def _pieces(engine: sa.Engine, options: ReadOptions) -> Iterator[Piece]:
    with connected(engine, options) as connection:
        chosen = options.query or options.table
        if not chosen and {"event_map_type", "event_object"} <= set(_tables(connection)):
            yield from ocel.database_pieces(partial(_records, connection), options)
            return
        statement = statement_for(connection, options)
        streaming = connection.execution_options(stream_results=True, no_parameters=True)
        result = streaming.exec_driver_sql(statement)
        names, first = column_names(result.keys()), 1
        for rows in result.partitions(_BLOCK_ROWS):
            yield piece_of(names, rows, first)
            first += len(rows)


def _tables(connection: sa.Connection) -> list[str]:
    import sqlalchemy as sa

    inspector = sa.inspect(connection)
    return inspector.get_table_names() + inspector.get_view_names()


def _table_name(tables: list[str], options: ReadOptions) -> str:
    """Choose the table that is named, the one that was named before, or the only one."""
    remembered = [name for name in memory_of(options).values("table") if name in tables]
    if options.table is None and len(remembered) == 1:
        return remembered[0]
    if options.table is None and len(tables) != 1:
        raise InputError(
            "choose with ",
            Option("table"),
            " or ",
            Option("query"),
            f"; the tables are {listed(tables) or 'none'}",
        )
    if options.table and options.table not in tables and "." not in options.table:
        raise InputError(Option("table"), f" {quoted(options.table)} is not among {listed(tables)}")
    return options.table or tables[0]


def _select_all(connection: sa.Connection, name: str, tables: Sequence[str]) -> str:
    parts = [name] if name in tables else name.split(".")  # schema and table
    return "SELECT * FROM " + ".".join(map(connection.dialect.identifier_preparer.quote, parts))


def _records(connection: sa.Connection, table: str) -> list[dict[str, str | None]]:
    rows = connection.exec_driver_sql(_select_all(connection, table, [table])).mappings()
    return [{name: render(value) for name, value in row.items()} for row in rows]


def _table(names: list[str], rows: Sequence[Sequence[Any]], first: int) -> RawTable:
    columns = [from_list([render(value) for value in column]) for column in zip(*rows, strict=True)]
    return RawTable(pa.table(columns, names=names), partial(range, first, first + len(rows)), "row")
