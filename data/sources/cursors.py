"""Read a table or a query in pages, ordered by a column that grows. Nothing is committed."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import sqlalchemy as sa

from cbr.data.errors import InputError, Option
from cbr.data.formats.chunks import name_columns
from cbr.data.infer.roles import match_column
from cbr.data.options import ReadOptions
from cbr.data.text import quote_text, suggest_name

from .databases import build_statement, create_source_engine, open_connection

PAGE_ROWS = 20_000
Rows = list[tuple[Any, ...]]


class CursorTable:
    """A table or query that is read in the order of its cursor column.

    Each page is fetched whole, so that no lock is held while its rows are stored.
    """

    def __init__(self, url: str, options: ReadOptions, cursor: str) -> None:
        self._engine, self._options = create_source_engine(url), options
        with open_connection(self._engine, options) as connection:
            statement = build_statement(connection, options).rstrip("; \t\r\n")
            # The line end closes any trailing comment. An unescaped colon would begin a parameter.
            inner = sa.text(statement.replace(":", "\\:") + "\n").columns().subquery("followed")
            self._select_all: sa.Select[Any] = sa.select(sa.text("*")).select_from(inner)
            columns = list(connection.execute(self._select_all.where(sa.false())).keys())
        if (name := match_column(cursor, columns)) is None:
            raise InputError(
                Option("cursor"),
                f" {quote_text(cursor)} is no column{suggest_name(cursor, columns)}",
            )
        self._cursor: sa.ColumnClause[Any] = sa.column(name)
        self._columns, self.names, self.place = columns, name_columns(columns), columns.index(name)

    def pages(self, low: Any, with_nulls: bool) -> Iterator[Rows]:
        """Yield pages of the rows whose cursor is at least `low`, or of all if it is None.

        Rows with equal values share a page. With `with_nulls`, the rows without a value come first.
        """
        cursor = self._cursor
        if with_nulls and (rows := self._fetch(self._select_all.where(cursor.is_(None)))):
            yield rows
        condition = cursor.is_not(None) if low is None else cursor >= low
        while rows := self._fetch(
            self._select_all.where(condition).order_by(cursor).limit(PAGE_ROWS)
        ):
            if len(rows) < PAGE_ROWS:
                yield rows
                return
            last = rows[-1][self.place]
            rows = [row for row in rows if row[self.place] != last]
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
