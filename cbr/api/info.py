"""What a case base holds."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from cbr.data.columns import moment, trimmed
from cbr.data.infer.zones import SECOND
from cbr.db.snapshot import Snapshot
from cbr.measures.registry import LEARNED
from cbr.model.deadlines import Deadline
from cbr.retain.store import SqliteStore
from cbr.retrieve.cache import Cache
from cbr.reuse.trees import TREES, SelfTest


@dataclass(frozen=True)
class Counts:
    cases: int
    open: int
    events: int
    activities: int


@dataclass(frozen=True)
class Info(Counts):
    """`features` gives each feature's mean weight; `left_out` gives a reason for each column."""

    newest_event: datetime | None
    rules: dict[str, Any]
    deadline_s: float | None
    features: dict[str, float]
    left_out: dict[str, str]
    self_test: SelfTest | None = None  # None with too short a history


def counts(snapshot: Snapshot) -> Counts:
    segment_infos, pending = snapshot.segment_infos(), snapshot.pending
    folded = snapshot.stored(pending.ids)
    stored = SqliteStore(snapshot, Cache(None)).present()
    activities = trimmed(pending.column("activity")).dictionary.to_pylist()
    return Counts(
        sum(entry.cases for entry in segment_infos) + len(pending) - len(folded),
        stored.unfinished() if stored.rules.has_ends else 0,
        sum(entry.events for entry in segment_infos)
        + pending.events.num_rows
        - folded.events.num_rows,
        len({*snapshot.names("activities"), *activities}),
    )


def info(store: SqliteStore) -> Info:
    stored, newest_us = store.present(), store.newest_us()
    fit = stored.fit(LEARNED.name)
    usual_us = Deadline.parse(store.rules, store.default_deadline_us()).usual_us
    return Info(
        **vars(counts(store.snapshot)),
        newest_event=None if newest_us is None else moment(newest_us),
        rules=stored.rules.to_dict(),
        deadline_s=usual_us / SECOND if usual_us else None,
        features=fit.importance(),
        left_out=fit.left_out,
        self_test=stored.fit(TREES).test,
    )
