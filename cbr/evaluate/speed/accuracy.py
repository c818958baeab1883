"""Measure how often the vote names the right class, and compare it with two simple rules.

A finished case's class mostly follows from its duration, which IGSL compares too. So the figure for
running cases is the more informative one.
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
KeyedTimes = tuple[NDArray[np.uint64], Ints]  # keys and times


class _CaseFacts(NamedTuple):
    """Finished cases, as the simple rules see them. A class is -1 where nothing gives one."""

    key: NDArray[np.uint64]  # the hash of its id
    duration_us: Ints
    elapsed_us: Ints  # at the event after which the case is cut
    label: Classes  # its label, or else `delay`
    delay: Classes  # its class by the deadline


def _iter_finished(history: SqliteHistory) -> Iterator[Cases]:
    for log in history.snapshot.iter_cases(history.snapshot.list_segments()):
        yield Cases.at(log, history.rules, now_us()).precedents()


def sample_finished(history: SqliteHistory, count: int) -> EventLog:
    """Return a sample of finished cases that does not depend on the order of loading."""
    kept = EventLog.empty()
    for cases in _iter_finished(history):
        kept = EventLog.concat([kept, cases.log])
        kept = kept.take(np.sort(np.argsort(stable_hash(kept.ids))[:count]))
    return kept


def cut_short(cases: Cases) -> EventLog:
    """Return finished cases as they stood after some event in their middle."""
    return cases.log.filter(np.arange(len(cases.log.case)) <= _choose_cuts(cases)[cases.log.case])


def share_right(predicted: Classes, cases: Cases, deadline: Deadline) -> float | None:
    """Return the share of the cases whose predicted class is right."""
    return _share(predicted, _collect_facts(cases, deadline).label)


def measure_accuracy(history: SqliteHistory, log: EventLog, unseen: bool) -> list[dict[str, Any]]:
    """Return a row of accuracies for finished and for running cases. None is its own precedent.

    `learned` is only tested if the cases are `unseen`, since its model was trained on the stored
    ones.
    """
    deadline = Deadline.parse(history.rules, history.default_deadline_us())
    whole = Cases.at(log, history.rules, now_us())
    queries = _collect_facts(whole, deadline)
    parts = (_collect_facts(cases, deadline) for cases in _iter_finished(history))
    past = _CaseFacts(*map(np.concatenate, zip(*parts, strict=True)))
    open_cases = Cases.running(cut_short(whole), history.rules)

    def row(cases: Cases, measure: Measure, time: str, truth: str) -> dict[str, Any]:
        right, chosen = getattr(queries, truth), MeasureChoice(measure.name)
        options = ScoringOptions(LAST_EVENT, measure=chosen)
        jobs = CasesToScore(
            cases, history.current_stores(), deadline, options, [], 0
        ).prepare_jobs()
        predicted = np.concatenate([job.run().outcome.delay for job in jobs])
        usable = getattr(past, truth) >= 0
        timed = (past.key[usable], getattr(past, time)[usable])
        classes = getattr(past, truth)[usable]
        by_time = _predict_by_time(timed, classes, (queries.key, getattr(queries, time)))
        commonest = np.bincount(classes, minlength=1).argmax()
        return {
            "asked": "running" if cases is open_cases else "finished",
            "measure": measure.name,
            "accuracy": _share(predicted, right),
            "duration_alone": _share(by_time, right),
            "majority": _share(np.full_like(right, commonest), right),
        }

    results = [
        row(whole, IGSL, "duration_us", "label"),
        row(open_cases, IGSL, "elapsed_us", "label"),
    ]
    return [*results, row(open_cases, LEARNED, "elapsed_us", "delay")] if unseen else results


def _collect_facts(cases: Cases, deadline: Deadline) -> _CaseFacts:
    progress = CaseProgress.at(cases, None, deadline)
    delay = delay_class(progress.elapsed_us, progress.deadline_us, cases.rules)
    delay = np.where(np.isnan(progress.deadline_us), -1, delay).astype(np.int8)
    label = np.where(cases.label >= 0, cases.label, delay)
    elapsed_us = cases.elapsed_us[_choose_cuts(cases)]
    return _CaseFacts(stable_hash(cases.log.ids), cases.duration_us, elapsed_us, label, delay)


def _choose_cuts(cases: Cases) -> Ints:
    """Choose a row to cut each case at: not its last, nor its first, where IGSL has no link."""
    lengths = cases.log.lengths
    choices = np.maximum(lengths - 2, 1).astype(np.uint64)
    return cases.first + (lengths > 2) + (stable_hash(cases.log.ids) % choices).astype(np.int64)


def _predict_by_time(past: KeyedTimes, classes: Classes, queries: KeyedTimes) -> Classes:
    """Predict the commonest class among the other cases with the nearest times."""
    order, reach = np.lexsort(past), NEIGHBOURS + 1
    keys, times_us, classes = past[0][order], past[1][order], classes[order]
    starts = np.clip(times_us.searchsorted(queries[1]) - reach, 0, max(0, len(keys) - 2 * reach))
    around = starts[:, None] + np.arange(min(2 * reach, len(keys)))
    gaps_us = np.abs(times_us[around] - queries[1][:, None])
    is_self = keys[around] == queries[0][:, None]
    nearest = np.lexsort((gaps_us, is_self))[:, : min(NEIGHBOURS, len(keys) - int(is_self.any()))]
    votes = classes[np.take_along_axis(around, nearest, 1)]
    return (votes[..., None] == np.arange(len(CLASSES))).sum(axis=1).argmax(axis=1).astype(np.int8)


def _share(predicted: Classes, right: Classes) -> float | None:
    return float((predicted == right)[right >= 0].mean()) if (right >= 0).any() else None
