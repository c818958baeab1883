"""Retain: put events into the base, so that each finished case can serve as a precedent."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from .cases import Cases, ending, labels
from .clock import now_us
from .data.columns import from_codes, latest, places, strings, to_arrow
from .data.log import EventLog
from .data.merge import differs, extend
from .data.parallel import in_order
from .data.read import check_cases
from .db import segments
from .db.buckets import Buckets
from .db.snapshot import Entry, chunks
from .db.writer import Parcel, Writer
from .deadlines import Deadline, default_deadline_us
from .rules import CLASSES, Rules
from .settings import drop_fits, rules_of
from .survey import Survey, check_names

# Whether a case is finished, and its row in `cases`, follow from these rules.
_JUDGING = ("end", "reopen", "start", "quiet_after", "label", "hours", "holidays", "timezone")
_LIVE_CASES = 30  # a live feed sets the default deadline once this many have finished
_LIVE_SPANS = 3  # and once it has run for this many times the deadline
_MAX_WORKERS = 8  # each holds a bucket in memory
_log = logging.getLogger("cbr")


class Filing(NamedTuple):
    """Sorts whole cases into open and finished segments, as of `at_us`."""

    rules: Rules
    at_us: int

    def parcels(self, log: EventLog) -> list[Parcel]:
        last, finished = ending(log, self.rules, self.at_us)
        # A case with events still to come stays with the open ones, which readers judge anew.
        settled = log.time_us[log.offsets[1:] - 1] <= self.at_us
        finished = settled & (finished | (not self.rules.has_ends))
        label = from_codes(labels(log, self.rules), strings(CLASSES)).cast(pa.string())
        start_us, end_us, parcels = log.time_us[log.offsets[:-1]], log.time_us[last], []
        for kind in (True, False):
            cases, done = np.flatnonzero(finished == kind), 0
            for piece in log.take(finished == kind).split(segments.EVENTS):
                at, done = cases[done : done + len(piece)], done + len(piece)
                rows = {
                    "id": piece.ids,
                    "start_us": to_arrow(start_us[at]),
                    "end_us": to_arrow(end_us[at], finished[at]),
                    "label": label.take(to_arrow(at)),
                }
                # A bucket is a sorted, even sample of the load's ids.
                parcels.append(
                    Parcel(segments.encode(piece, kind), pa.table(rows), at[0] / len(log))
                )
        return parcels

    def survey(self, log: EventLog) -> Survey:
        cases = Cases.at(log, self.rules, self.at_us)
        Deadline.parse(self.rules, None).stated(cases)  # refuse a bad value now, not when asked
        return Survey.of(cases, self.at_us)


def load(
    writer: Writer, buckets: Buckets, changes: Mapping[str, Any], replace: bool, jobs: int
) -> None:
    """Add events under the stored rules with `changes`. `replace` drops their cases' old events."""
    writer.connection.exec_driver_sql("PRAGMA cache_size = -200000")
    fold(writer)
    before = writer.entries()
    fresh = not before
    filing = _adopt(writer, changes, buckets.newest_us)

    def merged(bucket: int) -> EventLog:
        log = buckets.log(bucket)
        check_cases(log)
        return log

    def changed(log: EventLog) -> EventLog:
        if replace:
            writer.release(log.ids)
            return log
        return _extended(writer, log)

    workers = min(jobs, _MAX_WORKERS)
    if fresh:
        survey = _file(writer, filing, range(len(buckets)), merged, workers)
    else:
        logs = map(changed, in_order(merged, range(len(buckets)), workers))
        survey = _file(writer, filing, logs, lambda log: log, workers)
    _tidy(writer, filing)
    if before != writer.entries():
        drop_fits(writer)
    _conclude(writer, filing, survey if fresh else None, changes)
    if not filing.rules.has_ends and survey.events:
        _log.warning(
            "no end is named, so every case counts as finished at its last event; "
            "to tell the open ones, add %s",
            survey.ends(),
        )
    if not filing.rules.start and (advice := survey.odd_starts()):
        _log.warning("%s", advice)


def configure(writer: Writer, changes: Mapping[str, Any]) -> None:
    fold(writer)
    _conclude(writer, _adopt(writer, changes, None), None, changes)


def fold(writer: Writer, at_us: int | None = None) -> None:
    """Move the inbox into segments. The fit stays: this is how a live feed retains its cases."""
    pending, rules = writer.pending, rules_of(writer)
    if not len(pending) and not (rules.quiet_after and at_us):
        return
    filing = _filing(writer, rules, at_us)
    writer.release(pending.ids)
    writer.clear_inbox()
    writer.put(filing.parcels(pending))
    _tidy(writer, filing)
    entries = writer.entries()
    finished = sum(entry.cases for entry in entries if entry.finished)
    if finished >= max(_LIVE_CASES, sum(entry.cases for entry in entries) / 2):
        _settle_deadline(writer, filing, None, live=True)


def check_rules(rules: Rules) -> None:
    Deadline.parse(rules, None)


def _adopt(writer: Writer, changes: Mapping[str, Any], newest_us: int | None) -> Filing:
    """Store changed rules, and judge the stored cases again if they need it."""
    old = rules_of(writer)
    rules = old.changed(changes)
    check_rules(rules)
    writer.remember("rules", rules.to_dict())
    if rules.shaping() != old.shaping():
        drop_fits(writer)
    judging = [name for name in _JUDGING if getattr(rules, name) != getattr(old, name)]
    if "quiet_after" in judging:
        writer.remember("judged_us", None)
    filing = _filing(writer, rules, newest_us)
    if judging:
        _refile(writer, filing, writer.entries())
    if set(judging) - {"label"} - (set() if rules.hours or rules.holidays else {"timezone"}):
        writer.remember("default_deadline_us", None)
    if rules.deadline != old.deadline and Deadline.parse(rules, None).column:
        for log in writer.current(writer.entries()):
            filing.survey(log)
    return filing


def _filing(writer: Writer, rules: Rules, newest_us: int | None) -> Filing:
    """The base's present is its newest event, and never moves back."""
    at_us = latest(newest_us, writer.newest_us(now_us()), writer.setting("judged_us"))
    writer.remember("judged_us", at_us if rules.quiet_after else None)
    return Filing(rules, now_us() if at_us is None else at_us)


def _extended(writer: Writer, new: EventLog) -> EventLog:
    """The cases that `new` adds to or changes, whole; their stored copies are released."""
    old = writer.stored(new.ids)
    if not len(old):
        return new
    log = extend(old, new)
    log = log.take(differs(old, log))
    check_cases(log)
    writer.release(log.ids.filter(to_arrow(places(log.ids, old.ids) >= 0)))
    return log


def _file(writer: Writer, filing: Filing, items: Iterable[Any], read: Any, workers: int) -> Survey:
    def prepare(item: Any) -> tuple[list[Parcel], Survey]:
        log = read(item)
        return filing.parcels(log), filing.survey(log)

    def surveyed() -> Iterator[Parcel]:
        for parcels, survey in in_order(prepare, items, workers):
            total.add(survey)
            yield from parcels

    total = Survey()
    writer.put(surveyed())
    return total


def _refile(writer: Writer, filing: Filing, entries: list[Entry]) -> None:
    for chunk in chunks(entries):
        writer.put(filing.parcels(EventLog.concat([writer.pop(entry.id) for entry in chunk])))


def _tidy(writer: Writer, filing: Filing) -> None:
    """Drop dead copies, join small segments, and let open cases that fell quiet finish."""
    writer.sweep()
    for finished in (False, True):
        entries = [entry for entry in writer.entries() if entry.finished == finished]
        small = [entry for entry in entries if entry.events < segments.EVENTS // 4]
        if not finished and filing.rules.quiet_after:
            _refile(writer, filing, entries)
        elif len(small) > 3:
            _refile(writer, filing, small)


def _conclude(
    writer: Writer, filing: Filing, survey: Survey | None, changes: Mapping[str, Any]
) -> None:
    if entries := writer.entries():
        names = writer.names("activities"), writer.names("attributes")
        check_names(filing.rules, changes, *names, any(entry.finished for entry in entries))
    _settle_deadline(writer, filing, survey)


def _settle_deadline(
    writer: Writer, filing: Filing, survey: Survey | None, live: bool = False
) -> None:
    """The default deadline is set once, so that it does not drift."""
    entries = writer.entries()
    if writer.setting("default_deadline_us") or not any(entry.finished for entry in entries):
        return
    if survey is None:
        survey = Survey()
        for log in writer.current(entries):
            survey.add(Survey.of(Cases.at(log, filing.rules, filing.at_us), filing.at_us))
    duration_us, finished = np.concatenate(survey.duration_us), np.concatenate(survey.finished)
    ended_us, counts = np.unique(duration_us[finished], return_counts=True)
    length_us = default_deadline_us(ended_us, counts, duration_us[~finished])
    if live and length_us:  # a young feed has seen only its quick cases finish
        first_us = writer.connection.exec_driver_sql("SELECT min(start_us) FROM cases").scalar_one()
        span_us = np.ptp(filing.rules.clock.read([first_us, filing.at_us]))
        if span_us < _LIVE_SPANS * length_us or (duration_us > length_us).mean() > 0.25:
            return
    writer.remember("default_deadline_us", length_us)
    if length_us and not filing.rules.deadline:
        _log.info(
            "the deadline is %s, which three cases in four meet; --deadline sets another",
            filing.rules.clock.show(length_us),
        )
