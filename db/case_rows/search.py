"""Find finished cases by a part of their id or note."""

from __future__ import annotations

import json

from sqlalchemy import Connection

from cbr.data.columns import strings
from cbr.db import file
from cbr.db.snapshot import Snapshot


def finished_holding(
    connection: Connection, search: str, offset: int, limit: int
) -> tuple[int, list[str]]:
    """How many finished cases have this in their id or note, and some ids, the latest first.
    Those with events in the inbox are left out."""
    pattern = glob_holding(search)
    # Cutting a segment's JSON into rows is slow, so look at its text first.
    in_json = glob_holding(json.dumps(search, ensure_ascii=False)[1:-1])
    query = """WITH matches AS (
        SELECT id, end_us FROM cases WHERE id GLOB ?1 AND status = 'finished'
            AND segment IN (SELECT segment FROM case_rows WHERE members GLOB ?2)
        UNION SELECT id, end_us FROM cases WHERE note GLOB ?1 AND status = 'finished'
            AND segment IN (SELECT value FROM json_each(?3))
    ) SELECT id, count(*) OVER () FROM matches WHERE id NOT IN (SELECT case_id FROM inbox)
    ORDER BY end_us DESC, id LIMIT ?4"""
    noted = file.rows(connection, "SELECT case_id FROM revisions WHERE note GLOB ?", pattern)
    homes = list(Snapshot(connection).homes(strings([case for (case,) in noted])))
    rows = file.rows(connection, query, pattern, in_json, json.dumps(homes), offset + limit + 1)
    return rows[0][1] if rows else 0, [case for case, _ in rows[offset : offset + limit]]


def glob_holding(search: str) -> str:
    """A pattern for any letter case, which LIKE and lower() know only in ASCII."""

    def either(sign: str) -> str:
        forms = "".join(one for one in (sign, sign.lower(), sign.upper()) if len(one) == 1)
        return f"[{forms}]" if sign.isalpha() or sign in "*?[" else sign

    return f"*{''.join(map(either, search))}*"
