"""Wrap a user's SQL in a query to which conditions, an order and a limit can be added."""

from __future__ import annotations

import re
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|\[(?:[^\]]|\]\])*\]|--.*|/\*|[\w@#$]+|\S""")
_COMMENT_MARK = re.compile(r"/\*|\*/")


class _SelectWithPrefix(sa.Select[Any]):
    """A query that follows a WITH clause, which is given as text."""

    inherit_cache = False
    prefix = ""


@compiles(_SelectWithPrefix)
def _compile_with_prefix(query: _SelectWithPrefix, compiler: SQLCompiler, **options: Any) -> str:
    prefix = compiler.process(_to_text(query.prefix), **options)
    return prefix + str(compiler.visit_select(query, **options))  # type: ignore[no-untyped-call]


def wrap_query(statement: str, dialect: sa.Dialect) -> sa.Select[Any]:
    """Return a query that selects all rows of a statement."""
    query = sa.select(sa.text("*"))
    if dialect.name == "mssql":
        with_clause, statement, hints = _split_for_sql_server(statement)
        query = _SelectWithPrefix(sa.text("*"))
        query.prefix = with_clause
        query = query.suffix_with(_to_text(hints)) if hints else query
    return query.select_from(_to_text(statement.rstrip("; \t\r\n")).columns().subquery("followed"))


def _to_text(sql: str) -> sa.TextClause:
    # The line end closes any trailing comment. An unescaped colon would begin a parameter.
    return sa.text(sql.replace(":", "\\:") + "\n")


def _split_for_sql_server(statement: str) -> tuple[str, str, str]:
    """Return a statement's WITH clause, its SELECT, and its OPTION clause.

    SQL Server allows only the SELECT in a subquery, and no ORDER BY unless that serves to limit
    the rows. Any other ORDER BY is left out, since the cursor decides the order.
    """
    tokens = _find_outer_tokens(statement)
    if next(iter(tokens), None) == ";":  # as in the common `;WITH`
        return _split_for_sql_server(statement[tokens[";"] + 1 :])
    start = tokens.get("SELECT", 0) if next(iter(tokens), None) == "WITH" else 0
    end = tokens.get(";", len(statement))
    hints_start = tokens.get("OPTION", end)
    has_top = "TOP" in tokens and tokens.keys().isdisjoint(("UNION", "EXCEPT", "INTERSECT"))
    order_start = tokens.get("ORDER", hints_start)
    is_limited = has_top or "OFFSET" in _find_outer_tokens(statement[order_start:hints_start])
    select = statement[start : hints_start if is_limited else order_start]
    return statement[:start], select, statement[hints_start:end]


def _find_outer_tokens(statement: str) -> dict[str, int]:
    """Return where each word or sign first occurs outside parentheses, quotes and comments."""
    tokens: dict[str, int] = {}
    depth = position = 0
    while match := _TOKEN.search(statement, position):
        token, position = match[0].upper(), match.end()
        if token == "/*":
            position = _find_comment_end(statement, position)
        elif token in ("(", ")"):
            depth += 1 if token == "(" else -1
        elif not depth and not token.startswith("--"):
            tokens.setdefault(token, match.start())
    return tokens


def _find_comment_end(statement: str, start: int) -> int:
    """Return the position after a block comment. Such comments may be nested."""
    depth = 1
    for mark in _COMMENT_MARK.finditer(statement, start):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return len(statement)
