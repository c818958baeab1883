"""Read a table or a query in pages, ordered by a column that grows. Nothing is committed."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import sqlalchemy as sa

from cbr.data.errors import InputError, Option
from cbr.data.formats.chunks import name_columns
from cbr.data.infer.roles import match_column
from cbr.data.options import ReadOptions
from cbr.data.text import quote_text, suggest_name

from .databases import POSTGRES_TIME_TYPES, build_statement, create_source_engine, open_connection
from .subqueries import wrap_query

PAGE_ROWS = 20_000
Rows = list[tuple[Any, ...]]
_CLOCK_CHANGE = timedelta(hours=1)
# Text is compared as it is written, so a time with an offset falls too.
_LOCAL_TIME = re.compile(r"(?P<minute>\d{4}-\d\d-\d\d(?P<separator>[T ])\d\d:\d\d)[^Z]*")


class CursorTable:
    """A table or query that is read in the order of its cursor column.

    Each page is fetched whole, so that no lock is held while its rows are stored.
    """

    def __init__(self, url: str, options: ReadOptions, cursor: str) -> None:
        self._engine, self._options = create_source_engine(url), options
        with open_connection(self._engine, options) as connection:
            self._select_all = wrap_query(build_statement(connection, options), connection.dialect)
            with connection.execute(self._select_all.where(sa.false())) as result:
                columns, types = list(result.keys()), [row[1] for row in result.cursor.description]
        if (name := match_column(cursor, columns)) is None:
            raise InputError(
                Option("cursor"),
                f" {quote_text(cursor)} is no column{suggest_name(cursor, columns)}",
            )
        self._cursor: sa.ColumnClause[Any] = sa.column(name)
        self._columns, self.names, self.place = columns, name_columns(columns), columns.index(name)
        self._has_value: sa.ColumnElement[bool] = self._cursor.is_not(None)
        self._lacks_value: sa.ColumnElement[bool] = self._cursor.is_(None)
        if self._engine.driver == "psycopg" and types[self.place] in POSTGRES_TIME_TYPES:
            self._has_value &= sa.func.isfinite(self._cursor)  # no later row could pass `infinity`
            self._lacks_value |= self._cursor.op("IN")(sa.text("('infinity', '-infinity')"))

    def pages(self, low: Any, with_nulls: bool) -> Iterator[Rows]:
        """Yield pages of the rows whose cursor is at least `low`, or of all if it is None.

        Rows with equal values share a page. With `with_nulls`, the rows without a value come first.
        """
        cursor = self._cursor
        if with_nulls and (rows := self._fetch(self._select_all.where(self._lacks_value))):
            yield rows
        condition = sa.true() if low is None else cursor >= low
        while rows := self._fetch(
            self._select_all.where(self._has_value, condition).order_by(cursor).limit(PAGE_ROWS)
        ):
            if len(rows) < PAGE_ROWS:
                yield rows
                return
            last = _to_comparable(rows[-1][self.place])
            rows = [row for row in rows if _to_comparable(row[self.place]) != last]
            yield rows + self._fetch(self._select_all.where(cursor == last))
            condition = cursor > last

    def before(self, value: Any, count: int) -> Rows:
        """Return the last `count` rows whose cursor is below `value`, in order."""
        query = (
            self._select_all.where(self._cursor < value).order_by(self._cursor.desc()).limit(count)
        )
        return self._fetch(query)[::-1]

    def _fetch(self, query: sa.Select[Any]) -> Rows:
        with open_connection(self._engine, self._options) as connection:
            result = connection.execute(query)
            if list(result.keys()) != self._columns:
                raise InputError("the columns have changed, and will be read anew")
            return list(map(tuple, result))


def _to_comparable(value: Any) -> Any:
    """Convert a time with a zone to UTC. Python ignores which pass of a repeated hour it is in."""
    return value.astimezone(UTC) if isinstance(value, datetime) and value.tzinfo else value


def allow_for_clock_change(value: Any) -> Any:
    """Return the lowest value that a cursor can have after this one.

    A local time falls by an hour when the clocks go back. The database's zone is unknown, so that
    may happen at any moment.

    >>> allow_for_clock_change("2024-10-27 02:59:30")
    '2024-10-27 01:59'
    """
    with suppress(ValueError, OverflowError):
        if isinstance(value, datetime) and not value.tzinfo:
            return value - _CLOCK_CHANGE
        if isinstance(value, str) and (match := _LOCAL_TIME.fullmatch(value)):
            earlier = datetime.fromisoformat(match["minute"]) - _CLOCK_CHANGE
            return earlier.isoformat(match["separator"], "minutes")
    return value


def encode_cursor(value: Any) -> list[Any]:
    """Convert a cursor's value to a pair of type and value that JSON can hold."""
    if isinstance(value, bytes | memoryview):
        return ["bytes", value.hex()]
    if isinstance(value, date | Decimal):
        return [type(value).__name__, str(value)]
    if value is None or isinstance(value, int | float | str):
        return ["plain", value]
    raise InputError(Option("cursor"), f" needs numbers or times, not {type(value).__name__}")


def decode_cursor(data: list[Any]) -> Any:
    """Restore a cursor's value from the result of `encode_cursor`."""
    parsers: dict[str, Any] = {"bytes": bytes.fromhex, "Decimal": Decimal}
    parsers |= {"datetime": datetime.fromisoformat, "date": date.fromisoformat}
    return parsers[data[0]](data[1]) if data[0] in parsers else data[1]
