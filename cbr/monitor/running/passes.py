"""One tick's pass over the open cases of one SLA."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbr.api.judged import Judged
from cbr.api.running import RunningCases, deadline_in
from cbr.data.columns import among, strings, to_arrow
from cbr.db import ledger
from cbr.db.snapshot import Snapshot
from cbr.model.cases import Cases
from cbr.model.moments import LAST_EVENT
from cbr.monitor.alerts import Breaches
from cbr.monitor.board import Changes, updated
from cbr.monitor.options import MonitorOptions
from cbr.monitor.record import Ended, outcomes
from cbr.retain.store import SqlitePrecedents, SqliteStore


class Pass(NamedTuple):
    judged: Judged  # all of its open cases
    verdicts: pa.Table  # those that were judged now
    closed: pa.StringArray
    ended: list[Ended]
    moved: pa.StringArray  # the cases that had an event, or closed
    ends_round: bool
    breaches: Breaches
    set_aside: dict[str, str]  # among those that were judged now


class Plan(NamedTuple):
    round: int
    quiet_cases: int  # the most that are judged without a new event
    since_us: int  # what finished before is history
    options: MonitorOptions
    breaches: Callable[[SqliteStore, Cases], Breaches]

    def run(self, store: SqliteStore, source: SqlitePrecedents, old: Judged | None) -> Pass:
        how = self.options.backend, self.options.measure
        running = RunningCases.open_in(store, source, source.at_us, *how)
        log = running.cases.log
        if old is None:
            named = ledger.unresolved(store.snapshot.connection, source.rules.name)
            closed = named.filter(to_arrow(~among(named, log.ids)))
            changed = chosen = waiting = np.ones(len(log), np.bool_)
            _rehearse(store.snapshot, running)
        else:
            changed, waiting, closed = Changes.of(old, log, self.round)
            others = waiting & ~changed if len(log) > self.quiet_cases else ~changed
            chosen = changed | (others & (np.cumsum(others) <= self.quiet_cases))
        new = running._replace(cases=running.cases.take(chosen)).judged()
        if old is not None and old.shown != new.shown:
            return self.run(store, source, None)  # a shown column has turned up
        gone = source.find(closed) if len(closed) else Cases.concat([], source.rules)
        unseen = source.unindexed.ended_since(self.since_us + 1)
        ids = unseen.log.ids
        unseen = unseen.take(among(ids, store.snapshot.pending.ids) & ~among(ids, closed))
        return Pass(
            updated(old, new, log, self.round),
            new.table,
            closed,
            outcomes(gone, running.deadline) if len(closed) else [],
            pa.concat_arrays([log.ids.filter(to_arrow(changed)), closed]),
            not (waiting & ~chosen).any(),
            self.breaches(store, Cases.concat([gone, unseen], source.rules)),
            running.deadline.set_aside(running.cases.take(chosen)),
        )


class Undated:
    """A young base has no deadline until some cases have finished. Those are scored then."""

    def __init__(self) -> None:
        self._cases: list[str] = []

    def mend(self, store: SqliteStore, source: SqlitePrecedents, done: Pass) -> Pass:
        if source.rules.deadline:
            return done
        if store.default_deadline_us() is None:
            self._cases += [case for case, _, late in done.ended if late is None]
        elif self._cases:
            waiting, self._cases = source.find(strings(sorted(set(self._cases)))), []
            ended = outcomes(waiting, deadline_in(store, source.rules))
            return done._replace(ended=ended + done.ended)
        return done


def _rehearse(snapshot: Snapshot, running: RunningCases) -> None:
    """Judge some past states, so that no live event waits for a kernel to be compiled."""
    for info in snapshot.segment_infos()[:1]:
        log = snapshot.segment(info.id)
        states = log.prefixes(np.arange(min(len(log.case), 200)))
        options = replace(running.options, at=LAST_EVENT)
        running._replace(cases=Cases.running(states, running.cases.rules), options=options).judged()
