"""How often the vote names the right class, beside two rules that need no workflow graph.

A finished case's class mostly follows from its duration, which IGSL compares too. So the figure
that tells something is the one for running cases.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.cases.cases import Cases
from cbr.cases.deadlines import Deadline, delay_class
from cbr.cases.progress import CaseProgress
from cbr.data.columns import Ints, stable_hash
from cbr.data.log import EventLog
from cbr.measures.measure import Measure
from cbr.measures.registry import IGSL, LEARNED, MeasureChoice
from cbr.retain.history import SqliteHistory
from cbr.service.scoring import CasesToScore, ScoringOptions
from cbr.sla.clock import now_us
from cbr.sla.moments import LAST_EVENT
from cbr.sla.rules import CLASSES

NEIGHBOURS = 15
Classes = NDArray[np.int8]
Timed = tuple[NDArray[np.uint64], Ints]  # keys and times


class _Known(NamedTuple):
    """Finished cases, as the simple rules see them. A class is -1 where nothing gives one."""

    key: NDArray[np.uint64]  # the hash of its id
    duration_us: Ints
    elapsed_us: Ints  # at the event after which the case is cut
    label: Classes  # its label, or else `delay`
    delay: Classes  # its class by the deadline


def finished(store: SqliteHistory) -> Iterator[Cases]:
    for log in store.snapshot.iter_cases(store.snapshot.list_segments()):
        yield Cases.at(log, store.rules, now_us()).precedents()


def some_finished(store: SqliteHistory, count: int) -> EventLog:
    """The same ones, in whatever order they were loaded."""
    kept = EventLog.empty()
    for cases in finished(store):
        kept = EventLog.concat([kept, cases.log])
        kept = kept.take(np.sort(np.argsort(stable_hash(kept.ids))[:count]))
    return kept


def share_right(said: Classes, cases: Cases, deadline: Deadline) -> float | None:
    return _share(said, _known(cases, deadline).label)


def accuracy(store: SqliteHistory, log: EventLog, unseen: bool) -> list[dict[str, Any]]:
    """No case is its own precedent. `learned` is asked only about `unseen` cases, as its fit
    knows how the others went."""
    deadline = Deadline.parse(store.rules, store.default_deadline_us())
    whole = Cases.at(log, store.rules, now_us())
    asked = _known(whole, deadline)
    parts = (_known(cases, deadline) for cases in finished(store))
    past = _Known(*map(np.concatenate, zip(*parts, strict=True)))
    rows = np.arange(len(whole.log.case))
    running = Cases.running(whole.log.filter(rows <= _cuts(whole)[whole.log.case]), store.rules)

    def row(cases: Cases, measure: Measure, time: str, truth: str) -> dict[str, Any]:
        right, chosen = getattr(asked, truth), MeasureChoice(measure.name)
        options = ScoringOptions(LAST_EVENT, measure=chosen)
        jobs = CasesToScore(cases, store.current_stores(), deadline, options, [], 0).prepare_jobs()
        said = np.concatenate([job.run().outcome.delay for job in jobs])
        usable = getattr(past, truth) >= 0
        timed = (past.key[usable], getattr(past, time)[usable])
        classes = getattr(past, truth)[usable]
        by_time = _by_time(timed, classes, (asked.key, getattr(asked, time)))
        commonest = np.bincount(classes, minlength=1).argmax()
        return {
            "asked": "running" if cases is running else "finished",
            "measure": measure.name,
            "accuracy": _share(said, right),
            "duration_alone": _share(by_time, right),
            "majority": _share(np.full_like(right, commonest), right),
        }

    found = [row(whole, IGSL, "duration_us", "label"), row(running, IGSL, "elapsed_us", "label")]
    return [*found, row(running, LEARNED, "elapsed_us", "delay")] if unseen else found


def _known(cases: Cases, deadline: Deadline) -> _Known:
    standing = CaseProgress.at(cases, None, deadline)
    delay = delay_class(standing.elapsed_us, standing.deadline_us, cases.rules)
    delay = np.where(np.isnan(standing.deadline_us), -1, delay).astype(np.int8)
    label = np.where(cases.label >= 0, cases.label, delay)
    elapsed_us = cases.elapsed_us[_cuts(cases)]
    return _Known(stable_hash(cases.log.ids), cases.duration_us, elapsed_us, label, delay)


def _cuts(cases: Cases) -> Ints:
    """For each case, any row but its last; nor its first, where IGSL has no link to compare."""
    lengths = cases.log.lengths
    choices = np.maximum(lengths - 2, 1).astype(np.uint64)
    return cases.first + (lengths > 2) + (stable_hash(cases.log.ids) % choices).astype(np.int64)


def _by_time(past: Timed, classes: Classes, asked: Timed) -> Classes:
    """The commonest class among the other cases with the nearest times."""
    order, reach = np.lexsort(past), NEIGHBOURS + 1
    keys, times_us, classes = past[0][order], past[1][order], classes[order]
    starts = np.clip(times_us.searchsorted(asked[1]) - reach, 0, max(0, len(keys) - 2 * reach))
    around = starts[:, None] + np.arange(min(2 * reach, len(keys)))
    gaps_us, own = np.abs(times_us[around] - asked[1][:, None]), keys[around] == asked[0][:, None]
    nearest = np.lexsort((gaps_us, own))[:, : min(NEIGHBOURS, len(keys) - int(own.any()))]
    votes = classes[np.take_along_axis(around, nearest, 1)]
    return (votes[..., None] == np.arange(len(CLASSES))).sum(axis=1).argmax(axis=1).astype(np.int8)


def _share(said: Classes, right: Classes) -> float | None:
    return float((said == right)[right >= 0].mean()) if (right >= 0).any() else None
