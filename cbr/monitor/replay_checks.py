"""Score the cases at the moments that a batch of a replay has skipped.

A live monitor checks its cases all the time, but a batch may span days. A case's chance jumps at an
event, and mostly grows while the case waits. So checks after each event, just before the next one
and just before the deadline raise the same alerts. Evenly spaced checks tell when they came.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbr.cases.cases import Cases
from cbr.cases.deadlines import Deadline
from cbr.cases.progress import CaseProgress
from cbr.cases.verdicts import decode_dictionaries
from cbr.data.columns import Ints, is_in, to_arrow, to_numpy
from cbr.data.infer.zones import SECOND
from cbr.data.log import EventLog, concat_ranges
from cbr.planning.work_order import WorkOrder
from cbr.retain.cases import SqliteCases
from cbr.retain.history import SqliteHistory, SqliteStores
from cbr.retain.settings import count_erasures
from cbr.service.scoring import CasesToScore, ScoringOptions, stored_deadline
from cbr.service.verdict_table import INNER, shown_columns, verdict_rows
from cbr.sla.clock import FOREVER
from cbr.sla.moments import LAST_EVENT
from cbr.sla.rules import Rules

CHECKED = INNER + "checked"  # the column with the time of each verdict
EVEN_CHECKS = 20  # within the time that a case is allowed
CHECKED_EVENTS = 100  # of one case in one batch, since each check copies the case's events


class BatchChecks(NamedTuple):
    """The verdicts within one batch.

    Attributes:
        at_us: When the batch ends.
        slas: Each SLA's verdicts in the order of their times, and the events of their cases.
        erasures: How often cases had been forgotten.
    """

    rules: Rules
    at_us: int
    slas: dict[str, tuple[pa.Table, EventLog]]
    erasures: int


def check_batch(
    history: SqliteHistory,
    rules: Rules,
    slas: Sequence[SqliteStores],
    at_us: int,
    options: ScoringOptions,
) -> BatchChecks:
    """Score the open cases at several moments between that of the stores and `at_us`.

    The batch must still be in the inbox. The precedents are those of the stores, so that no check
    knows how a case of this batch turns out.
    """
    options, results = replace(options, at=LAST_EVENT), {}
    for stores in slas:
        before, deadline = stores.cases, stored_deadline(history, stores.cases.rules)
        after = SqliteCases(history.snapshot, before.rules, at_us, history.cache)
        # The monitor records the outcomes of only those cases that have been on its board.
        cases, was_open = after.unindexed, before.open
        is_known = is_in(cases.case_ids, was_open.case_ids)
        cases = cases.take(~cases.finished | is_known & np.isin(cases.cycle_us, was_open.cycle_us))
        rows, times_us = list_checks(cases, deadline, before.at_us, at_us)
        if len(rows):
            # A queue is measured as of each check, so it may be given the later events.
            mixed = replace(stores, cases=after)
            to_score = CasesToScore(cases, mixed, deadline, options, history.attributes(), at_us)
            verdicts = _score_checks(to_score, rows, times_us)
            results[before.rules.name] = verdicts, replace(cases.log, ids=cases.case_ids)
    return BatchChecks(rules, at_us, results, count_erasures(history.snapshot))


def list_checks(
    cases: Cases, deadline: Deadline, since_us: int, until_us: int
) -> tuple[Ints, Ints]:
    """Return the checks between two times in order, as each case's latest event and the time.

    A case is checked only while it is open and not yet overdue.
    """
    log = cases.log
    next_us = np.roll(log.time_us, -1)
    next_us[cases.last] = np.where(cases.finished, -FOREVER, FOREVER)
    if quiet_us := cases.rules.quiet_us:
        clock, last = cases.rules.clock, cases.last[cases.ended_quietly]
        next_us[last] = clock.time_at(clock.read(log.time_us[last]) + quiet_us)
    first_us, last_us = np.maximum(log.time_us, since_us), np.minimum(next_us - 1, until_us)
    is_recent = cases.last[log.case] - np.arange(len(log.case)) < CHECKED_EVENTS
    rows = np.flatnonzero((first_us <= last_us) & is_recent & ~cases.is_end)
    if not len(rows):
        return rows, rows

    # Each of these events begins a wait, during which the deadline stays the same.
    waits = CaseProgress.at(_take_states(cases, rows), None, deadline)
    due_us = to_numpy(waits.time_after(waits.due_in_us, log.time_us[rows]), -FOREVER)
    is_standing = waits.paused & ~waits.is_due_at_date & (waits.due_in_us >= 0)
    first_us = first_us[rows]
    last_us = np.minimum(last_us[rows], np.where(is_standing, FOREVER, due_us - SECOND))

    clocks, began_us = waits.cases.clocks, cases.worked_us[cases.first[log.case[rows]]]
    spacing_us = np.maximum(np.nan_to_num(waits.deadline_us) // EVEN_CHECKS, SECOND).astype(int)
    is_checked = first_us <= last_us
    low, high = (
        (clocks.read(time_us) - began_us) // spacing_us
        for time_us in (first_us, np.maximum(first_us, last_us))
    )
    counts = np.minimum(high - low, EVEN_CHECKS)
    wait = np.repeat(np.arange(len(rows)), counts)
    readings_us = began_us[wait] + concat_ranges(low + 1, counts) * spacing_us[wait]

    # The monitor scores every open case at both ends of the batch anyway.
    starts = np.flatnonzero(is_checked & (first_us > since_us))
    ends = np.flatnonzero((first_us < last_us) & (last_us < until_us))
    times_us = np.concatenate([first_us[starts], clocks.time_at(readings_us, wait), last_us[ends]])
    order = np.argsort(times_us, kind="stable")
    return rows[np.concatenate([starts, wait, ends])[order]], times_us[order]


def _take_states(cases: Cases, rows: Ints) -> Cases:
    """Return each event's case as it stood after that event."""
    return Cases.running(cases.log.take_prefixes(rows), cases.rules)


def _score_checks(to_score: CasesToScore, rows: Ints, times_us: Ints) -> pa.Table:
    states = _take_states(to_score.cases, rows)
    silence_us = states.clocks.read(times_us) - states.worked_us[states.last]
    shown, start, tables = shown_columns(states.rules.show, to_score.attributes), 0, []
    for job in to_score._replace(cases=states).prepare_jobs():
        moment = replace(job.moment, silence_us=silence_us[start : start + len(job.cases)])
        order = WorkOrder.from_forecast(replace(job, moment=moment).run(), to_score.work_model())
        tables.append(decode_dictionaries(verdict_rows(order, moment.revisions, shown, True)))
        start += len(job.cases)
    return pa.concat_tables(tables).append_column(CHECKED, to_arrow(times_us))
