"""The monitor's ledger: its forecasts, how the cases turned out, its alerts and their outbox."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa
from sqlalchemy import (
    Connection,
    Row,
    Select,
    Table,
    delete,
    exists,
    func,
    insert,
    select,
    tuple_,
    union,
    update,
)

from cbr.data.columns import is_in, to_arrow, to_strings

from .schema import (
    alerts,
    cases,
    corrections,
    outbox,
    outcomes,
    peaks,
    revisions,
    rule_sets,
    segments,
    settings,
    verdicts,
)
from .snapshot import make_glob

KEPT_OUTCOMES = 20_000
KEPT_ALERTS = 50_000
_REMOVED = "monitor:alerts_removed"  # the setting that counts pruned and forgotten alerts


class AlertSearch(NamedTuple):
    """A text to search for, and the fields of an alert's detail to search in."""

    text: str
    fields: Sequence[str]


class AlertSettings(NamedTuple):
    """The settings under which an entry is made: a number from `add_rule_set`, and a threshold."""

    rule_set: int
    alert_at: float


def add_rule_set(connection: Connection, rules: dict[str, Any]) -> int:
    """Store rules unless the ledger has them, and return their number."""
    text = json.dumps(rules)
    number = connection.scalar(select(rule_sets.c.id).where(rule_sets.c.rules == text))
    return int(number or connection.execute(insert(rule_sets).values(rules=text)).lastrowid)


def read_rule_sets(connection: Connection) -> dict[int, dict[str, Any]]:
    return {number: json.loads(text) for number, text in connection.execute(select(rule_sets))}


def add_verdicts(connection: Connection, rows: Sequence[tuple[Any, ...]]) -> None:
    """Store rows of `verdicts`. Only the first for each cycle and quarter is kept."""
    _add_forecasts(connection, verdicts, rows)


def add_peaks(connection: Connection, rows: Sequence[tuple[Any, ...]]) -> None:
    """Store rows of `peaks`. Only the first for each cycle and level is kept."""
    _add_forecasts(connection, peaks, rows)


def _add_forecasts(connection: Connection, table: Table, rows: Sequence[tuple[Any, ...]]) -> None:
    """Insert new rows, and replace those about a deadline that a change of rules has moved."""
    if rows:
        names = table.c.keys()
        statement = (
            f"INSERT INTO {table.name} VALUES ({', '.join('?' * len(names))})"
            f" ON CONFLICT ({', '.join(table.primary_key.columns.keys())}) DO UPDATE"
            f" SET {', '.join(f'{name} = excluded.{name}' for name in names)}"
            " WHERE rule_set != excluded.rule_set AND term_us != excluded.term_us"
        )
        connection.exec_driver_sql(statement, list(rows))


def add_outcomes(
    connection: Connection,
    sla: str,
    rows: Sequence[tuple[str, int, int, bool | None]],
    made_under: AlertSettings,
) -> None:
    """Store or replace outcomes, each as the case, its cycle, its end, and whether it was late."""
    if rows:
        statement = (
            "INSERT OR REPLACE INTO outcomes"
            " (case_id, cycle_us, end_us, late, sla, rule_set, alert_at)"
            " VALUES (?, ?, ?, ?, ?, ?, ?)"
        )
        connection.exec_driver_sql(statement, [(*row, sla, *made_under) for row in rows])


def add_unseen(connection: Connection, sla: str, rows: Sequence[tuple[str, int, int]]) -> None:
    """Store an unscored outcome for each of these finished cases that was never forecast.

    A row holds the case, its cycle and its end.
    """
    if rows:
        statement = (
            "INSERT OR IGNORE INTO outcomes (case_id, cycle_us, end_us, sla) SELECT ?1, ?2, ?3, ?4"
            " WHERE NOT EXISTS"
            " (SELECT 1 FROM verdicts WHERE case_id = ?1 AND cycle_us = ?2 AND sla = ?4)"
        )
        connection.exec_driver_sql(statement, [(*row, sla) for row in rows])


def count_outcomes(connection: Connection, sla: str) -> int:
    return connection.scalar(select(func.count()).where(outcomes.c.sla == sla)) or 0


def reopen(connection: Connection, sla: str, cycles: Sequence[tuple[str, int]]) -> None:
    """Delete the outcomes of cycles that are open again, each given with its case."""
    if cycles:
        statement = "DELETE FROM outcomes WHERE case_id = ? AND cycle_us = ? AND sla = ?"
        connection.exec_driver_sql(statement, [(*cycle, sla) for cycle in cycles])


def find_unresolved(connection: Connection, sla: str) -> set[tuple[str, int]]:
    """Return the cases and cycles that have a forecast or an alert, but no outcome yet."""
    forecast, alerted, ended = (
        select(table.c.case_id, table.c.cycle_us).where(
            table.c.sla == sla, table.c.case_id.is_not(None)
        )
        for table in (verdicts, alerts, outcomes)
    )
    named = select(union(forecast, alerted).subquery())
    return {(case, cycle_us) for case, cycle_us in connection.execute(named.except_(ended))}


def add_alerts(connection: Connection, rows: Sequence[dict[str, Any]]) -> Sequence[Any]:
    """Store alerts, and return those that are new.

    A case has at most one alert of each kind for each SLA and deadline (`term_us`).
    """
    if not rows:
        return []
    connection.exec_driver_sql(  # assume that an alert of format 1 is about the current deadline
        "UPDATE alerts SET term_us = ? WHERE case_id = ? AND sla = ? AND kind = ?"
        " AND term_us IS NULL",
        [(row.get("term_us"), row["case_id"], row["sla"], row["kind"]) for row in rows],
    )
    new = select(alerts.c.id, alerts.c.kind, alerts.c.case_id, alerts.c.sla, alerts.c.detail)
    new = new.where(alerts.c.id > get_last_alert_number(connection))
    names = list(rows[0])
    connection.exec_driver_sql(  # an insert that is ignored would still use up an id
        f"INSERT INTO alerts ({', '.join(names)}) SELECT :{', :'.join(names)}"
        " WHERE NOT EXISTS (SELECT 1 FROM alerts WHERE case_id = :case_id AND sla = :sla"
        " AND kind = :kind AND term_us = :term_us)",
        list(rows),
    )
    return connection.execute(new).all()


def find_alerts(
    connection: Connection,
    limit: int,
    offset: int = 0,
    *,
    after: int | None = None,
    up_to: int | None = None,
    acknowledged: bool | None = None,
    search: AlertSearch | None = None,
    **equal: Any,
) -> tuple[int, Sequence[Row[Any]]]:
    """Return the number of matching alerts, and one page of them.

    The newest come first, unless `after` is given: then the alerts with higher numbers come oldest
    first. `equal` maps columns to required values. Alerts that a digest replaces are listed only
    when searched for, or asked for by id, case or digest.
    """
    conditions = _build_alert_conditions(search, equal)
    if after is not None:
        conditions.append(alerts.c.id > after)
    if up_to is not None:
        conditions.append(alerts.c.id <= up_to)
    if acknowledged is not None:
        conditions.append(alerts.c.acknowledged_us.is_(None) != acknowledged)
    total = connection.scalar(select(func.count()).select_from(alerts).where(*conditions)) or 0
    order = alerts.c.id.desc() if after is None else alerts.c.id
    page = _select_alerts().where(*conditions).order_by(order).limit(limit).offset(offset)
    return total, connection.execute(page).all()


def _select_alerts() -> Select[Any]:
    """Select the alerts, each with a JSON list of the outboxes in which it is marked as refused."""
    refusals = (
        select(outbox.c.alert, func.json_group_array(outbox.c.channel).label("refused_by"))
        .where(outbox.c.refused)
        .group_by(outbox.c.alert)
        .subquery()
    )
    joined = alerts.outerjoin(refusals, refusals.c.alert == alerts.c.id)
    return select(alerts, refusals.c.refused_by).select_from(joined)


def _build_alert_conditions(search: AlertSearch | None, equal: dict[str, Any]) -> list[Any]:
    conditions = [alerts.c[name] == value for name, value in equal.items() if value is not None]
    if not search and all(equal.get(name) is None for name in ("id", "case_id", "digest")):
        conditions.append(alerts.c.digest.is_(None))
    if search:
        field = func.json_each(alerts.c.detail).table_valued("key", "value")
        holds = field.c.value.op("GLOB", is_comparison=True)(make_glob(search.text))
        conditions.append(select(field.c.key).where(field.c.key.in_(search.fields), holds).exists())
    return conditions


def get_last_alert_number(connection: Connection) -> int:
    """Return the number of the newest alert, or 0 if there is none."""
    return connection.scalar(select(func.max(alerts.c.id))) or 0


def count_raised(connection: Connection) -> int:
    """Return the number of alerts ever raised, including deleted ones. Ids may have gaps."""
    return (connection.scalar(select(func.count()).select_from(alerts)) or 0) + _count_removed(
        connection
    )


def _count_removed(connection: Connection) -> int:
    return int(connection.scalar(select(settings.c.value).where(settings.c.key == _REMOVED)) or 0)


def _record_removed(connection: Connection, count: int) -> None:
    if count:
        row = {"key": _REMOVED, "value": str(_count_removed(connection) + count)}
        connection.execute(insert(settings).prefix_with("OR REPLACE"), row)


def acknowledge(
    connection: Connection,
    last: int,
    time_us: int,
    by: str | None,
    search: AlertSearch | None = None,
    **equal: Any,
) -> None:
    """Acknowledge the alerts that `find_alerts` would list, up to the number `last`.

    Acknowledging a digest also acknowledges the alerts that it replaces.
    """
    listed = select(alerts.c.id).where(alerts.c.id <= last, *_build_alert_conditions(search, equal))
    chosen = alerts.c.id.in_(listed.correlate(None)) | alerts.c.digest.in_(listed.correlate(None))
    query = update(alerts).where(chosen, alerts.c.acknowledged_us.is_(None))
    connection.execute(query.values(acknowledged_us=time_us, acknowledged_by=by))


def enqueue(connection: Connection, channel: str, numbers: Sequence[int]) -> None:
    """Put alerts in a channel's outbox."""
    if numbers:
        statement = "INSERT INTO outbox VALUES (?, ?, 0, 0)"
        connection.exec_driver_sql(statement, [(channel, number) for number in numbers])


def find_unsent(connection: Connection, channel: str, limit: int) -> Sequence[Row[Any]]:
    """Return a channel's waiting alerts: those with the fewest attempts first, then the oldest.

    So an alert that the receiver rejects does not hold up the others.
    """
    query = _select_alerts().join(outbox, outbox.c.alert == alerts.c.id)
    query = query.where(outbox.c.channel == channel, ~outbox.c.refused)
    return connection.execute(query.order_by(outbox.c.attempts, outbox.c.alert).limit(limit)).all()


def count_outbox(connection: Connection) -> Counter[tuple[str, bool]]:
    """Count the alerts in the outbox, by channel and by whether they were refused.

    A refused alert no longer counts once a person has acknowledged it.
    """
    keys = outbox.c.channel, outbox.c.refused
    is_acknowledged = exists().where(
        alerts.c.id == outbox.c.alert, alerts.c.acknowledged_us.is_not(None)
    )
    query = select(*keys, func.count()).where(~outbox.c.refused | ~is_acknowledged)
    rows = connection.execute(query.group_by(*keys))
    return Counter({(channel, refused): count for channel, refused, count in rows})


def mark_sent(connection: Connection, channel: str, numbers: Sequence[int]) -> None:
    """Remove delivered alerts from a channel's outbox."""
    connection.execute(
        delete(outbox).where(outbox.c.channel == channel, outbox.c.alert.in_(numbers))
    )


def mark_failed(
    connection: Connection, channel: str, numbers: Sequence[int], give_up_at: int | None
) -> list[int]:
    """Count a failed attempt. Mark and return the alerts refused at `give_up_at` attempts."""
    attempts = outbox.c.attempts + 1
    chosen = (outbox.c.channel == channel) & outbox.c.alert.in_(numbers)
    refused = attempts >= give_up_at if give_up_at else False
    connection.execute(update(outbox).where(chosen).values(attempts=attempts, refused=refused))
    return list(connection.scalars(select(outbox.c.alert).where(chosen, outbox.c.refused)))


def retry_refused(connection: Connection, channel: str) -> None:
    """Make a channel's refused alerts wait to be sent again."""
    connection.execute(update(outbox).where(outbox.c.channel == channel).values(refused=False))


def read_forecasts(
    connection: Connection, sla: str, case: str, cycle_us: int
) -> Sequence[Row[Any]]:
    """Return the stored forecasts of a case's cycle, oldest first."""
    query = (
        select(verdicts)
        .where(verdicts.c.case_id == case, verdicts.c.sla == sla, verdicts.c.cycle_us == cycle_us)
        .order_by(verdicts.c.at_us)
    )
    return connection.execute(query).all()


def read_outcomes(connection: Connection, sla: str, is_default: bool) -> Sequence[Any]:
    """Return the outcomes that can be scored, newest first.

    A class that a person has assigned under this SLA overrides the outcome. That adds no case that
    was never seen open.
    """
    if is_default:
        table, is_about = revisions, revisions.c.case_id == outcomes.c.case_id
    else:
        table, is_about = corrections, _match_case_and_sla(corrections, outcomes)
    late = func.coalesce(table.c.corrected != "none", outcomes.c.late).label("late")
    was_forecast = (
        select(verdicts.c.case_id).where(_match_case_and_sla(verdicts, outcomes)).exists()
    )
    query = (
        select(*outcomes.c["case_id", "cycle_us", "end_us", "rule_set", "alert_at"], late)
        .outerjoin(table, is_about)
        .where(late.is_not(None), outcomes.c.sla == sla)
        .where(outcomes.c.late.is_not(None) | was_forecast)
    )
    return connection.execute(query.order_by(outcomes.c.end_us.desc(), outcomes.c.id)).all()


def read_resolved_warnings(connection: Connection, sla: str) -> Sequence[Any]:
    """Return the `at_risk` alerts of the cases that have since finished, oldest first."""
    names = "case_id", "cycle_us", "at_us", "due_us", "term_us", "rule_set", "alert_at"
    query = (
        select(*alerts.c[names], func.json_extract(alerts.c.detail, "$.p_late").label("p_late"))
        .join(outcomes, _match_case_and_sla(alerts, outcomes))
        .where(alerts.c.sla == sla, alerts.c.kind == "at_risk")
    )
    return connection.execute(query.order_by(alerts.c.id)).all()


def read_resolved_forecasts(connection: Connection, sla: str) -> Sequence[Row[Any]]:
    """Return the forecasts of the cases that have since finished."""
    return _read_resolved(connection, verdicts, sla)


def read_resolved_peaks(connection: Connection, sla: str) -> Sequence[Row[Any]]:
    """Return the peaks of the cases that have since finished."""
    return _read_resolved(connection, peaks, sla)


def _read_resolved(connection: Connection, table: Table, sla: str) -> Sequence[Row[Any]]:
    query = select(table).join(outcomes, _match_case_and_sla(table, outcomes))
    return connection.execute(query.where(table.c.sla == sla)).all()


def find_rises(
    connection: Connection, sla: str, ids: Sequence[str], chance: float
) -> dict[tuple[str, int], tuple[int, bool]]:
    """Return when each cycle of these cases first reached a chance.

    With each time comes whether the cycle had been forecast before, and so with a lower chance.
    """
    query = """SELECT case_id, cycle_us, first_us, EXISTS (
        SELECT 1 FROM verdicts WHERE verdicts.case_id = rises.case_id AND sla = ?1
            AND verdicts.cycle_us = rises.cycle_us AND at_us < first_us
    ) FROM (
        SELECT case_id, cycle_us, min(at_us) AS first_us FROM peaks
        WHERE case_id IN (SELECT value FROM json_each(?2)) AND sla = ?1 AND p_late >= ?3
        GROUP BY case_id, cycle_us
    ) AS rises"""
    rows = connection.exec_driver_sql(query, (sla, json.dumps(ids), chance))
    return {(case, cycle_us): (at_us, bool(was_lower)) for case, cycle_us, at_us, was_lower in rows}


def prune(connection: Connection) -> None:
    """Keep the ledger's size bounded. Alerts that are unsent, or about open cases, stay."""
    newest = connection.scalar(select(func.max(outcomes.c.id))) or 0
    old = outcomes.c.id <= newest - KEPT_OUTCOMES
    gone = select(outcomes.c.case_id, outcomes.c.sla, outcomes.c.cycle_us).where(old)
    for table in (verdicts, peaks):
        cycle = tuple_(table.c.case_id, table.c.sla, table.c.cycle_us)
        connection.execute(delete(table).where(cycle.in_(gone)))
    connection.execute(delete(outcomes).where(old))
    open_segments = select(segments.c.id).where(~segments.c.finished)
    open_cases = select(cases.c.id).where(cases.c.segment.in_(open_segments))
    pruned = connection.execute(
        delete(alerts).where(
            alerts.c.id <= get_last_alert_number(connection) - KEPT_ALERTS,
            alerts.c.id.not_in(select(outbox.c.alert).where(~outbox.c.refused)),
            alerts.c.case_id.is_(None) | alerts.c.case_id.not_in(open_cases),
        )
    )
    _record_removed(connection, pruned.rowcount)
    is_kept = select(alerts.c.id).where(alerts.c.id == outbox.c.alert).exists()
    connection.execute(delete(outbox).where(outbox.c.refused, ~is_kept))


def erase(connection: Connection, ids: pa.StringArray) -> None:
    """Remove every mention of these cases. A digest names its cases only through their alerts."""
    queries = (
        select(table.c.case_id).where(table.c.case_id.is_not(None))
        for table in (verdicts, peaks, outcomes, alerts)
    )
    named = to_strings(connection.scalars(union(*queries)).all())
    erased = named.filter(to_arrow(is_in(named, ids))).to_pylist()
    raised = count_raised(connection)
    for table in (verdicts, peaks, outcomes, alerts):
        _delete(connection, table, erased)
    _record_removed(connection, raised - count_raised(connection))
    connection.execute(delete(outbox).where(outbox.c.alert.not_in(select(alerts.c.id))))
    query = select(alerts.c.id, alerts.c.detail).where(alerts.c.case_id.is_not(None))
    details = {number: json.loads(detail) for number, detail in connection.execute(query)}
    cited = to_strings(
        list(
            {precedent["case"] for detail in details.values() for precedent in detail["precedents"]}
        )
    )
    gone = set(cited.filter(to_arrow(is_in(cited, ids))).to_pylist())
    for number, detail in details.items():
        kept = [precedent for precedent in detail["precedents"] if precedent["case"] not in gone]
        if len(kept) < len(detail["precedents"]):
            text = json.dumps(detail | {"precedents": kept})
            connection.execute(update(alerts).where(alerts.c.id == number).values(detail=text))


def _match_case_and_sla(a: Table, b: Table) -> Any:
    """Return the condition that joins two tables on case, SLA and cycle."""
    return (a.c.case_id == b.c.case_id) & (a.c.sla == b.c.sla) & (a.c.cycle_us == b.c.cycle_us)


def _delete(connection: Connection, table: Table, ids: Sequence[str]) -> None:
    if ids:
        statement = f"DELETE FROM {table.name} WHERE case_id = ?"
        connection.exec_driver_sql(statement, [(case,) for case in ids])
