"""What a case base holds."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from .cache import Cache
from .clock import SECOND
from .data.columns import moment, trimmed
from .db.snapshot import Snapshot
from .deadlines import Deadline
from .measures.learned import Learned
from .stored import StoredArchive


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


def counts(snapshot: Snapshot) -> Counts:
    entries, pending = snapshot.entries(), snapshot.pending
    folded = snapshot.stored(pending.ids)
    unsettled = sum(len(log) for log in snapshot.current([e for e in entries if not e.finished]))
    stored = StoredArchive(snapshot, Cache(None)).present()
    activities = trimmed(pending.column("activity")).dictionary.to_pylist()
    return Counts(
        sum(entry.cases for entry in entries) + len(pending) - len(folded),
        unsettled - int(stored.loose.finished.sum()) if stored.rules.has_ends else 0,
        sum(entry.events for entry in entries) + pending.events.num_rows - folded.events.num_rows,
        len({*snapshot.names("activities"), *activities}),
    )


def info(archive: StoredArchive) -> Info:
    stored, newest_us = archive.present(), archive.newest_us()
    fit = stored.fit("learned")
    assert isinstance(fit, Learned)
    usual_us = Deadline.parse(archive.rules, archive.default_deadline_us()).usual_us
    return Info(
        **vars(counts(archive.snapshot)),
        newest_event=None if newest_us is None else moment(newest_us),
        rules=stored.rules.to_dict(),
        deadline_s=usual_us / SECOND if usual_us else None,
        features=fit.importance(),
        left_out=fit.left_out,
    )
