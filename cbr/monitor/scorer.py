"""Score the open cases for the monitor's board, a slice at a time."""

from __future__ import annotations

import logging
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbr.cases.cases import Cases
from cbr.cases.deadlines import Deadline
from cbr.data.columns import is_in, to_arrow, to_strings
from cbr.data.text import quote_text
from cbr.db import ledger
from cbr.db.snapshot import Snapshot
from cbr.retain.cases import SqliteCases
from cbr.retain.history import SqliteHistory, SqliteStores
from cbr.retain.settings import count_erasures
from cbr.service.scoring import CasesToScore, ScoringOptions, choose_open_cases
from cbr.service.verdict_table import ScoredCases
from cbr.sla.moments import LAST_EVENT
from cbr.sla.rules import DEFAULT, Rules

from .board import BoardChanges, merge_verdicts
from .track_record import CaseOutcome, list_cycles, list_outcomes

SLICE_CASES = 250
MAX_SLICES = 100  # in a round, since each tick reads all open cases
WARM_UP_STATES = 200


class SlaUpdate(NamedTuple):
    """What a tick found under one SLA.

    Attributes:
        board: The verdicts on all open cases.
        verdicts: Those that were scored in this tick.
        closed: The cases that are no longer open, or have gone on to another cycle.
        outcomes: How those turned out.
        finished: The same cases, and those that arrived already finished.
        changed: The cases that had an event or were closed.
        set_aside: The open cases whose deadline cannot be read, each with the reason.
        ends_round: Whether every open case has now been scored in this round.
    """

    board: ScoredCases
    verdicts: pa.Table
    closed: pa.StringArray
    outcomes: list[CaseOutcome]
    finished: Cases
    deadline: Deadline
    changed: pa.StringArray
    set_aside: dict[str, str]
    ends_round: bool


class ScoringResult(NamedTuple):
    """What a tick found in one snapshot of the base.

    Attributes:
        is_first: Whether no earlier verdicts could be kept.
        erasures: How often cases had been forgotten.
        ahead: The cases with an event after the moment.
    """

    rules: Rules
    at_us: int
    slas: dict[str, SlaUpdate]
    is_first: bool
    erasures: int
    ahead: list[str]
    newest_us: int | None
    finished_cases: int

    @property
    def backend(self) -> str:
        return self.slas[DEFAULT].board.backend


class Scorer:
    """Updates the verdicts of the last accepted result. It writes nothing.

    Args:
        since_us: A case that arrives finished is reported only if it ended after this time.
    """

    def __init__(self, options: ScoringOptions, since_us: int) -> None:
        self.options, self._since_us = options, since_us
        self._without_deadline: list[str] = []
        self.last: ScoringResult | None = None

    def score(
        self,
        history: SqliteHistory,
        rules: Rules,
        slas: Sequence[SqliteStores],
        round_number: int,
        all_cases: bool = False,
    ) -> ScoringResult:
        """Score the cases with new events, and a slice of the others or else `all_cases`."""
        erasures, last = count_erasures(history.snapshot), self.last
        # Verdicts under other rules are of no use, and may have other columns. Those from before
        # an erasure may rest on forgotten cases.
        old = last.slas if last and (last.rules, last.erasures) == (rules, erasures) else {}
        known = max((len(update.board.table) for update in old.values()), default=0)
        limit = sys.maxsize if all_cases else max(SLICE_CASES, known // MAX_SLICES)
        updates = {}
        for stores in slas:
            name = stores.cases.rules.name
            update = self._update(history, stores, old.get(name), round_number, limit)
            updates[name] = self._with_postponed_outcomes(history, stores.cases, update)
        cases = slas[0].cases
        return ScoringResult(
            rules,
            cases.at_us,
            updates,
            not old,
            erasures,
            cases.ids_with_later_events(),
            history.newest_us(),
            history.count_finished(),
        )

    def accept(self, result: ScoringResult) -> None:
        """Make a result the basis of the next, and log the cases that it newly sets aside."""
        for name, update in result.slas.items():
            earlier = self.last and self.last.slas.get(name)
            for case in update.set_aside.keys() - (earlier.set_aside if earlier else {}).keys():
                notice = f"case {quote_text(case)} is set aside, as {update.set_aside[case]}"
                logging.getLogger("cbr").warning(notice)
        self.last = result

    def _update(
        self,
        history: SqliteHistory,
        stores: SqliteStores,
        old: SlaUpdate | None,
        round_number: int,
        limit: int,
    ) -> SlaUpdate:
        """Score one SLA's changed cases and up to `limit` others, or all without `old`."""
        store, snapshot = stores.cases, history.snapshot
        open_cases = choose_open_cases(history, stores, store.at_us, self.options)
        log, deadline = open_cases.cases.log, open_cases.deadline
        if old is None:
            watched = ledger.find_unresolved(snapshot.connection, store.rules.name)
            ended = watched.difference(list_cycles(open_cases.cases))
            changed = chosen = waiting = np.ones(len(log), np.bool_)
            _warm_up(snapshot, open_cases)
        else:
            changed, waiting, ended = BoardChanges.compare(
                old.board, open_cases.cases, round_number
            )
            others = waiting & ~changed if len(log) > limit else ~changed
            chosen = changed | (others & (np.cumsum(others) <= limit))
        cases = open_cases.cases.take(chosen)
        scored = open_cases._replace(cases=cases).score()
        if old is not None and old.board.shown != scored.shown:  # a shown column has turned up
            return self._update(history, stores, None, round_number, limit)

        closed = to_strings(sorted({case for case, _ in ended}))
        gone = store.find_cycles(closed) if ended else Cases.concat([], store.rules)
        gone = gone.take(np.array([cycle in ended for cycle in list_cycles(gone)], np.bool_))
        unseen = store.unindexed.ended_since(self._since_us + 1)
        unseen = unseen.take(
            is_in(unseen.case_ids, snapshot.pending.ids) & ~is_in(unseen.log.ids, gone.log.ids)
        )
        set_aside = deadline.find_unreadable(cases)
        if old and old.set_aside:
            settled = {*cases.log.ids.to_pylist(), *closed.to_pylist()}
            set_aside = {k: why for k, why in old.set_aside.items() if k not in settled} | set_aside
        return SlaUpdate(
            board=merge_verdicts(old.board if old else None, scored, log, round_number),
            verdicts=scored.table,
            closed=closed,
            outcomes=list_outcomes(gone, deadline) if len(closed) else [],
            finished=Cases.concat([gone, unseen], store.rules),
            deadline=deadline,
            changed=pa.concat_arrays([log.ids.filter(to_arrow(changed)), closed]),
            set_aside=set_aside,
            ends_round=not (waiting & ~chosen).any(),
        )

    def _with_postponed_outcomes(
        self, history: SqliteHistory, store: SqliteCases, update: SlaUpdate
    ) -> SlaUpdate:
        """Add the outcomes of the cases that finished before a young base had any deadline."""
        if store.rules.deadline:
            return update
        if history.default_deadline_us() is None:
            self._without_deadline += [case for case, *_, late in update.outcomes if late is None]
        elif self._without_deadline:
            cases = store.find(to_strings(sorted(set(self._without_deadline))))
            self._without_deadline = []
            return update._replace(outcomes=list_outcomes(cases, update.deadline) + update.outcomes)
        return update


def _warm_up(snapshot: Snapshot, open_cases: CasesToScore) -> None:
    """Score some past states, so that no live event has to wait for a kernel to compile."""
    for info in snapshot.list_segments()[:1]:
        log = snapshot.read_segment(info.id)
        states = log.take_prefixes(np.arange(min(len(log.case), WARM_UP_STATES)))
        cases = Cases.running(states, open_cases.cases.rules)
        open_cases._replace(cases=cases, options=replace(open_cases.options, at=LAST_EVENT)).score()
