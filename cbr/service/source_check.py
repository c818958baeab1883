"""Compare our SLA clocks with the records that a ticket system keeps of its own."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import numpy as np

from cbr.cases.cases import Cases
from cbr.cases.progress import CaseProgress
from cbr.data.columns import to_datetime, to_numpy, to_strings
from cbr.data.connectors.connector import SlaRecord
from cbr.data.connectors.registry import open_connector, reporting_odd_answers
from cbr.data.errors import InputError
from cbr.data.infer.zones import SECOND
from cbr.data.log import EventLog
from cbr.data.sources.locate import prefix_errors
from cbr.data.text import to_key
from cbr.db.incoming import fetched
from cbr.retain.history import SqliteHistory
from cbr.retain.remote_sources import RemoteSource, read_remote_sources
from cbr.sla.rules import Rules

from .scoring import stored_deadline

MAX_TICKETS = 10_000  # for each query, since Jira takes a request for each
TOLERANCE_S = 120  # systems round to minutes
# The kinds of SLA, by the words in their names. The first that matches counts.
_KINDS = {
    "next": "next|subsequent",
    "response": "respon|repl|first",
    "resolution": "resol|solv|wait|work|done",
}


@dataclass(frozen=True)
class Disagreement:
    """A ticket on which one of our clocks differs from the ticket system's.

    Attributes:
        sla: Our SLA, which was compared with the system's `source_sla`.
        differs: The first difference among `late`, `running`, `due` and `elapsed`.
    """

    case: str
    sla: str
    source_sla: str
    differs: str
    late: bool
    source_late: bool
    running: bool
    source_running: bool
    due: datetime | None
    source_due: datetime | None
    elapsed_s: float
    source_elapsed_s: float | None


@dataclass
class SourceCheck:
    """How a base's clocks compare with those of its ticket system.

    Attributes:
        compared: The number of clocks that were compared.
        unmatched: The system's SLAs that the base has none like, each with its number of tickets.
        outdated: The number of tickets that were left out, having changed since the last load.
    """

    compared: int = 0
    disagreements: list[Disagreement] = field(default_factory=list)
    unmatched: dict[str, int] = field(default_factory=Counter)
    outdated: int = 0


class _Reading(NamedTuple):
    """One clock on one ticket."""

    is_late: bool
    is_running: bool
    due_us: int | None
    elapsed_s: float | None


def check_against_source(history: SqliteHistory) -> SourceCheck:
    """Compare the open and the most recent tickets. Nothing is stored."""
    if not (sources := read_remote_sources(history.snapshot)):
        raise InputError(
            "the base has read no ticket system: load an address like jira+https://HOST"
        )
    result = SourceCheck()
    for source in sources:
        with prefix_errors(source.address):
            _check_source(history, source, sources, result)
    if not (result.compared or result.unmatched or result.outdated):
        raise InputError("the ticket system shows this login no SLA records for the base's tickets")
    result.disagreements.sort(
        key=lambda row: (row.differs != "late", len(row.case), row.case, row.sla)
    )
    return result


def _check_source(
    history: SqliteHistory,
    source: RemoteSource,
    sources: Sequence[RemoteSource],
    result: SourceCheck,
) -> None:
    snapshot = history.snapshot
    rows = fetched.list_tickets(
        snapshot.connection, source.server_key, source.query_key, MAX_TICKETS
    )
    tickets = {row.ticket_id: row for row in rows}
    log = snapshot.read_cases(to_strings([row.case_id for row in rows]))
    if not len(log):
        return
    connector = open_connector(
        source.spec, [other.spec for other in sources], source.table, source.query
    )
    with closing(connector.client), reporting_odd_answers(connector):
        connector.check_login()
        connector.prepare()
        records = connector.read_sla_records(list(tickets), int(log.time_us.min()))
        now_us, position = connector.client.now_us, source.position
        pages = connector.list_changed(position.since_us, position.cursor)
        outdated = {
            record.id
            for page in pages
            for record in page.records
            if record.id in tickets
            and record.updated_us > (tickets[record.id].version_us or tickets[record.id].last_us)
        }
    result.outdated += len(outdated)
    runs: dict[str, dict[str, list[SlaRecord]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        if record.ticket_id not in outdated:
            runs[record.name][tickets[record.ticket_id].case_id].append(record)
    for name, by_case in runs.items():
        if not (rules := _match_sla(name, history.rules)):
            result.unmatched[name] += len(by_case)
            continue
        for case, ours in _read_our_clocks(history, log, rules, now_us):
            if case in by_case:
                result.compared += 1
                result.disagreements += _compare(
                    case, rules.name, name, ours, _join_runs(by_case[case])
                )


def _match_sla(name: str, rules: Rules) -> Rules | None:
    """Return our SLA of the same name, or else of the same kind."""
    default, *named = rules.for_slas()
    same_name = [sla for sla in named if to_key(sla.name) == to_key(name)]
    kind = _find_kind(name)
    same_kind = [sla for sla in named if kind and _find_kind(sla.name) == kind]
    return next(iter([*same_name, *same_kind, *[default] * (kind == "resolution")]), None)


def _find_kind(name: str) -> str | None:
    return next((kind for kind, words in _KINDS.items() if re.search(words, name, re.I)), None)


def _read_our_clocks(
    history: SqliteHistory, log: EventLog, rules: Rules, now_us: int
) -> Iterator[tuple[str, _Reading]]:
    cases = Cases.at(log, rules, now_us)
    cases = cases.take(~cases.discarded)
    progress = CaseProgress.at(cases, now_us, stored_deadline(history, rules))
    due_in_us = np.where(progress.paused, np.nan, progress.due_in_us)
    due_us = to_numpy(progress.time_after(due_in_us, cases.log.time_us[cases.first]), 0).tolist()
    is_late, elapsed_s = progress.elapsed_us > progress.deadline_us, progress.elapsed_us / SECOND
    columns = zip(
        is_late.tolist(), (~cases.finished).tolist(), due_us, elapsed_s.tolist(), strict=True
    )
    for case, (late, running, due, elapsed) in zip(cases.log.ids.to_pylist(), columns, strict=True):
        yield case, _Reading(late, running, due or None, elapsed)


def _join_runs(runs: list[SlaRecord]) -> _Reading:
    """Join the runs of one clock, which a system starts anew when a ticket is reopened."""
    last = max(runs, key=lambda run: (run.is_running, run.due_us or 0))
    lengths_s = [run.elapsed_s for run in runs if run.elapsed_s is not None]
    elapsed_s = sum(lengths_s) if len(lengths_s) == len(runs) else None
    return _Reading(any(run.is_breached for run in runs), last.is_running, last.due_us, elapsed_s)


def _compare(
    case: str, sla: str, source_sla: str, ours: _Reading, theirs: _Reading
) -> list[Disagreement]:
    """Compare the due times of running clocks, and the elapsed times of stopped ones."""
    due_gap_s = abs(ours.due_us - theirs.due_us) / SECOND if ours.due_us and theirs.due_us else 0
    elapsed_gap_s = 0 if theirs.elapsed_s is None else abs((ours.elapsed_s or 0) - theirs.elapsed_s)
    differences = {
        "late": ours.is_late != theirs.is_late,
        "running": ours.is_running != theirs.is_running,
        "due": ours.is_running and due_gap_s > TOLERANCE_S,
        "elapsed": elapsed_gap_s > TOLERANCE_S,
    }
    if not (differs := next((name for name, differs in differences.items() if differs), None)):
        return []
    due, source_due = (
        to_datetime(due_us) if due_us else None for due_us in (ours.due_us, theirs.due_us)
    )
    return [
        Disagreement(
            case,
            sla,
            source_sla,
            differs,
            ours.is_late,
            theirs.is_late,
            ours.is_running,
            theirs.is_running,
            due,
            source_due,
            ours.elapsed_s or 0.0,
            theirs.elapsed_s,
        )
    ]
