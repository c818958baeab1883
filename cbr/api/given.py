"""The cases of a log that is given to be judged, joined with what the store has of them."""

from __future__ import annotations

import logging

import numpy as np

from cbr.data.columns import moment, to_arrow
from cbr.data.errors import Message, Option
from cbr.data.log import EventLog
from cbr.data.merge import extend, is_snapshot
from cbr.db.snapshot import only, without
from cbr.kernels.runs import case_runs
from cbr.kernels.threads import in_threads
from cbr.model.cases import Cases
from cbr.model.rules import Rules
from cbr.retrieve.source import CaseStore, PrecedentSource


def joined(
    given: EventLog, store: CaseStore, source: PrecedentSource | None, at_us: int
) -> EventLog:
    """The given cases, with the stored events of those that are open under the default SLA."""
    stored = EventLog.empty()
    if store.rules.has_ends:
        source = source or store.source(store.rules, at_us)
        stored = only(source.open.log, given.ids) if len(source.open) else stored
        if (rows := is_snapshot(given)).any():
            # A stored row may be the later one, even if it has finished its case.
            found = source.find(given.ids.filter(to_arrow(rows))).log
            stored = EventLog.concat([stored, without(found.take(is_snapshot(found)), stored.ids)])
    return extend(stored, given)


def name_later(log: EventLog, at_us: int) -> None:
    if later := np.count_nonzero(log.time_us[log.offsets[:-1]] > at_us):
        said = f"left out {later:,} of the cases, which begin after {moment(at_us)}: see "
        logging.getLogger("cbr").warning(Message(said, Option("at")))


def cases_at(log: EventLog, rules: Rules, at_us: int) -> Cases:
    """`Cases.at` for cases that are still open unless they have ended, on all cores."""
    if len(runs := case_runs(log.offsets)) == 1:
        return Cases.at(log, rules, at_us, running=True)
    pieces = [log.slice(*run) for run in runs]
    parts = in_threads(lambda piece: Cases.at(piece, rules, at_us, running=True), pieces)
    if any(part.log is not piece for part, piece in zip(parts, pieces, strict=True)):
        return Cases.concat(parts, rules)
    columns = zip(*(part.columns for part in parts), strict=True)
    return Cases(log, rules, *map(np.concatenate, columns))
