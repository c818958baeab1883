"""Retain: put events into the base, so that each finished case can serve as a precedent."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cbr.data.columns import from_codes, latest, places, strings, to_arrow
from cbr.data.errors import Message, Option
from cbr.data.infer.mapping.ends import Evidence, evidence
from cbr.data.infer.mapping.memory import HeaderMemory
from cbr.data.log import EventLog
from cbr.data.merge import differs, extend
from cbr.data.parallel import in_order
from cbr.data.reading.read import check_cases
from cbr.db import segments
from cbr.db.snapshot import SegmentInfo, chunks
from cbr.db.writer import PendingSegment, Writer
from cbr.model.cases import Cases, ending, labels
from cbr.model.clock import now_us
from cbr.model.deadlines import Deadline, check_deadlines, default_deadline_us
from cbr.model.rules import CLASSES, Rules
from cbr.model.slas import about
from cbr.model.survey import Survey, check_names, check_slas, lacks_ends, usual_rules

from .buckets import Buckets
from .settings import drop_fits, keep_headers, rules_of

# Whether a case is finished, and its row in `cases`, follow from these rules.
_JUDGING = ("end", "reopen", "start", "quiet_after", "label", "hours", "holidays", "timezone")
_LIVE_CASES = 30  # a live feed sets the default deadline once this many have finished
_LIVE_SPANS = 3  # and once it has run for this many times the deadline
_MAX_WORKERS = 8  # each holds a bucket in memory
_log = logging.getLogger("cbr")


class SegmentBuilder(NamedTuple):
    """Sorts whole cases into open and finished segments, as of `at_us`."""

    rules: Rules
    at_us: int

    def pending_segments(self, log: EventLog) -> list[PendingSegment]:
        last, finished = ending(log, self.rules, self.at_us)
        # A case with events still to come stays with the open ones, which readers judge anew.
        settled = log.time_us[log.offsets[1:] - 1] <= self.at_us
        finished = settled & (finished | (not self.rules.has_ends))
        label = from_codes(labels(log, self.rules), strings(CLASSES)).cast(pa.string())
        start_us, end_us, pending_segments = log.time_us[log.offsets[:-1]], log.time_us[last], []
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
                pending_segments.append(
                    PendingSegment(segments.encode(piece, kind), pa.table(rows), at[0] / len(log))
                )
        return pending_segments

    def survey(self, log: EventLog) -> Survey:
        cases = Cases.at(log, self.rules, self.at_us)
        deadline, survey = Deadline.parse(self.rules, None), Survey.of(cases, self.at_us)
        deadline.stated(cases)  # refuse a bad value now, not when asked
        for named in self.rules.each()[1:]:
            with about(named.scope):
                Deadline.parse(named, None).stated(replace(cases, rules=named))
        survey.mapped.update(deadline.values(log))
        return survey


def load(
    writer: Writer,
    buckets: Buckets,
    memory: HeaderMemory,
    changes: Mapping[str, Any],
    replacing: bool,
    jobs: int,
) -> None:
    """Add events under the stored rules with `changes`. `replacing` drops their cases' old ones."""
    writer.expect_bulk()
    compact_inbox(writer)
    before = writer.segment_infos()
    fresh = not before
    keep_headers(writer, memory.headers)
    if fresh and memory.products and lacks_ends(rules_of(writer), changes):
        parts = (evidence(memory.products, buckets.log(i)) for i in range(len(buckets)))
        changes = usual_rules(memory.products, sum(parts, Evidence()), changes)
    old = rules_of(writer)
    builder = _adopt(writer, changes, buckets.newest_us)

    def merged(bucket: int) -> EventLog:
        log = buckets.log(bucket)
        check_cases(log)
        return log

    def changed(log: EventLog) -> EventLog:
        if replacing:
            writer.release(log.ids)
            return log
        return _extended(writer, log)

    workers = min(jobs, _MAX_WORKERS)
    if fresh:
        survey = _file(writer, builder, range(len(buckets)), merged, workers)
    else:
        logs = map(changed, in_order(merged, range(len(buckets)), workers))
        survey = _file(writer, builder, logs, lambda log: log, workers)
    _tidy(writer, builder)
    if before != writer.segment_infos():
        drop_fits(writer)
    _conclude(writer, builder, survey if fresh else None, changes, old)
    if not changes.get("deadline"):
        Deadline.parse(builder.rules, None).check_values(survey.mapped, strict=False)
    if not builder.rules.has_ends and survey.events:
        _log.warning(
            Message(
                "no end is named, so every case counts as finished at its last event; "
                "to tell the open ones, add ",
                survey.ends(),
            )
        )
    if not builder.rules.start and (advice := survey.odd_starts()):
        _log.warning(advice)


def configure(writer: Writer, changes: Mapping[str, Any]) -> None:
    compact_inbox(writer)
    old = rules_of(writer)
    _conclude(writer, _adopt(writer, changes, None), None, changes, old)


def compact_inbox(writer: Writer, at_us: int | None = None) -> None:
    """Move the inbox into segments. The fit stays: this is how a live feed retains its cases."""
    pending, rules = writer.pending, rules_of(writer)
    if not len(pending) and not (rules.quiet_after and at_us):
        return
    builder = _builder(writer, rules, at_us)
    writer.release(pending.ids)
    writer.clear_inbox()
    writer.put(builder.pending_segments(pending))
    _tidy(writer, builder)
    segment_infos = writer.segment_infos()
    finished = sum(info.cases for info in segment_infos if info.finished)
    if finished >= max(_LIVE_CASES, sum(info.cases for info in segment_infos) / 2):
        _settle_deadline(writer, builder, None, live=True)


def _adopt(writer: Writer, changes: Mapping[str, Any], newest_us: int | None) -> SegmentBuilder:
    """Store changed rules, and judge the stored cases again if they need it."""
    old = rules_of(writer)
    rules = old.changed(changes)
    check_deadlines(rules)
    writer.remember("rules", rules.to_dict())
    if rules.shaping() != old.shaping() or rules.sla != old.sla:
        drop_fits(writer)
    judging = [name for name in _JUDGING if getattr(rules, name) != getattr(old, name)]
    if "quiet_after" in judging:
        writer.remember("judged_us", None)
    builder = _builder(writer, rules, newest_us)
    if judging:
        _refile(writer, builder, writer.segment_infos())
    timing = set(judging) - {"label"} - (set() if rules.hours or rules.holidays else {"timezone"})
    if timing or rules.pause != old.pause:
        writer.remember("default_deadline_us", None)
    if rules.sla != old.sla or (
        rules.deadline != old.deadline and Deadline.parse(rules, None).column
    ):
        for log in writer.current(writer.segment_infos()):
            builder.survey(log)
    return builder


def _builder(writer: Writer, rules: Rules, newest_us: int | None) -> SegmentBuilder:
    """The base's present is its newest event, and never moves back."""
    at_us = latest(newest_us, writer.newest_us(now_us()), writer.setting("judged_us"))
    writer.remember("judged_us", at_us if rules.quiet_after else None)
    return SegmentBuilder(rules, now_us() if at_us is None else at_us)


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


def _file(
    writer: Writer, builder: SegmentBuilder, items: Iterable[Any], read: Any, workers: int
) -> Survey:
    def prepare(item: Any) -> tuple[list[PendingSegment], Survey]:
        log = read(item)
        return builder.pending_segments(log), builder.survey(log)

    def surveyed() -> Iterator[PendingSegment]:
        for pending_segments, survey in in_order(prepare, items, workers):
            total.add(survey)
            yield from pending_segments

    total = Survey()
    writer.put(surveyed())
    return total


def _refile(writer: Writer, builder: SegmentBuilder, segment_infos: list[SegmentInfo]) -> None:
    for chunk in chunks(segment_infos):
        writer.put(
            builder.pending_segments(EventLog.concat([writer.pop(info.id) for info in chunk]))
        )


def _tidy(writer: Writer, builder: SegmentBuilder) -> None:
    """Drop dead copies, join small segments, and let open cases that fell quiet finish."""
    writer.sweep()
    for finished in (False, True):
        segment_infos = [info for info in writer.segment_infos() if info.finished == finished]
        small = [info for info in segment_infos if info.events < segments.EVENTS // 4]
        if not finished and builder.rules.quiet_after:
            _refile(writer, builder, segment_infos)
        elif len(small) > 3:
            _refile(writer, builder, small)


def _conclude(
    writer: Writer,
    builder: SegmentBuilder,
    survey: Survey | None,
    changes: Mapping[str, Any],
    old: Rules,
) -> None:
    if segment_infos := writer.segment_infos():
        names = writer.names("activities"), writer.names("attributes")
        check_names(builder.rules, changes, *names, any(info.finished for info in segment_infos))
        check_slas(builder.rules, old, *names)
        for one in builder.rules.each():
            given = one.scope not in old.sla if one.scope else changes.get("deadline")
            if given and (deadline := Deadline.parse(one, None)).by_value:
                parts = map(deadline.values, writer.current(segment_infos))
                values = survey.mapped if survey and not one.scope else set().union(*parts)
                with about(one.scope):
                    deadline.check_values(values, strict=True)
    _settle_deadline(writer, builder, survey)


def _settle_deadline(
    writer: Writer, builder: SegmentBuilder, survey: Survey | None, live: bool = False
) -> None:
    """The default deadline is set once, so that it does not drift."""
    segment_infos = writer.segment_infos()
    if writer.setting("default_deadline_us") or not any(info.finished for info in segment_infos):
        return
    if survey is None:
        survey = Survey()
        for log in writer.current(segment_infos):
            survey.add(Survey.of(Cases.at(log, builder.rules, builder.at_us), builder.at_us))
    duration_us, finished = np.concatenate(survey.duration_us), np.concatenate(survey.finished)
    ended_us, counts = np.unique(duration_us[finished], return_counts=True)
    length_us = default_deadline_us(ended_us, counts, duration_us[~finished])
    if live and length_us:  # a young feed has seen only its quick cases finish
        span_us = np.ptp(builder.rules.clock.read([writer.first_start_us(), builder.at_us]))
        if span_us < _LIVE_SPANS * length_us or (duration_us > length_us).mean() > 0.25:
            return
    writer.remember("default_deadline_us", length_us)
    if length_us and not builder.rules.deadline:
        said = (
            f"the deadline is {builder.rules.clock.show(length_us)}, which three cases in four meet"
        )
        _log.info(Message(said, "; ", Option("deadline"), " sets another"))
