"""Find finished cases by a part of their id or note."""

from __future__ import annotations

from sqlalchemy import Connection


def finished_holding(
    connection: Connection, search: str, offset: int, limit: int
) -> tuple[int, list[str]]:
    """How many finished cases have this in their id or note, and some ids, the latest first.
    Those with events in the inbox are left out."""
    found = (
        "FROM cases WHERE status = 'finished' AND (id GLOB ?1 OR note GLOB ?1)"
        " AND id NOT IN (SELECT case_id FROM inbox)"
    )
    pattern = glob_holding(search)
    total = connection.exec_driver_sql(f"SELECT count(*) {found}", (pattern,)).scalar_one()
    page = f"SELECT id {found} ORDER BY end_us DESC, id LIMIT ?2 OFFSET ?3"
    return total, list(connection.exec_driver_sql(page, (pattern, limit, offset)).scalars())


def glob_holding(search: str) -> str:
    """A pattern for any letter case, which LIKE and lower() know only in ASCII."""

    def either(sign: str) -> str:
        forms = "".join(one for one in (sign, sign.lower(), sign.upper()) if len(one) == 1)
        return f"[{forms}]" if sign.isalpha() or sign in "*?[" else sign

    return f"*{''.join(map(either, search))}*"
