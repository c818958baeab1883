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
    """Search the ids and notes of finished cases for a text.

    Return the number of matches, and one page of their ids, the latest first. Cases with events in
    the inbox are left out.
    """
    pattern = glob_holding(search)
    # Expanding a segment's JSON into rows is slow, so search its text first.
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
    """Return a GLOB pattern that matches any text containing `search`, in any letter case.

    SQLite's LIKE and lower() ignore case only in ASCII.
    """

    def to_pattern(character: str) -> str:
        forms = "".join(
            form for form in (character, character.lower(), character.upper()) if len(form) == 1
        )
        return f"[{forms}]" if character.isalpha() or character in "*?[" else character

    return f"*{''.join(map(to_pattern, search))}*"
