"""Retain: put events into the base, so that each finished case can serve as a precedent."""

from __future__ import annotations

import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from cbr.data.columns import latest, places, to_arrow
from cbr.data.errors import InputError, Message, Option
from cbr.data.infer.mapping.memory import HeaderMemory
from cbr.data.log import SNAPSHOT, EventLog
from cbr.data.merge import differs, extend
from cbr.data.merge.listings import Listing
from cbr.data.merge.local_times import LocalMark
from cbr.data.parallel import in_order
from cbr.data.profiles.vocabulary import is_named
from cbr.data.reading.read import Progress, check_cases
from cbr.data.reading.shares import IrregularError, Shares
from cbr.data.text import words
from cbr.db import segments
from cbr.db.case_rows import tombstones, unchecked
from cbr.db.first_load import FirstWriter
from cbr.db.snapshot import SegmentInfo, Snapshot, chunks
from cbr.db.writer import Writer
from cbr.kernels.threads import threads
from cbr.measures.registry import IGSL
from cbr.model.cases import Cases
from cbr.model.checks import Contents, check_rules, values_of
from cbr.model.clock import now_us
from cbr.model.deadlines import Deadline, check_deadlines, default_deadline_us
from cbr.model.rules import Rules
from cbr.model.slas import about
from cbr.model.survey import Survey
from cbr.retrieve.cache import Cache

from .buckets import Buckets, store_logs
from .ends import stored_sample, with_declined_ends, with_ends_of_load
from .segment_builder import SegmentBuilder
from .settings import WATCHING, drop_fits, headers_of, keep_headers, rules_of
from .shares.storing import store_shares
from .store import SqliteStore
from .tickets import can_move, end_missing_tickets, join_moved_tickets
from .tombstones import remove_tombstones, without_erased
from .zones import ZoneCorrections, change_zone, correct_stored, find_clashes, reread_log

# Whether a case is finished, and its row in `cases`, follow from these rules.
_JUDGING: tuple[str, ...] = (
    "end",
    "reopen",
    "start",
    "quiet_after",
    "label",
    "hours",
    "holidays",
    "timezone",
)
_JUDGING += ("ticket_system", "inferred_end")
_LIVE_CASES = 30  # a live feed sets the default deadline once this many have finished
_LIVE_SPANS = 3  # and once it has run for this many times the deadline
_log = logging.getLogger("cbr")


def load(
    writer: Writer,
    buckets: Buckets,
    memory: HeaderMemory,
    changes: Mapping[str, Any],
    replacing: bool,
    jobs: int,
    lift_tombstones: bool = False,
    listings: Sequence[Listing] = (),
    missing: str | None = None,
) -> None:
    """Add events under the stored rules with `changes`. `replacing` drops their cases' old ones.

    The events of forgotten cases are left out, unless their tombstones are lifted. `listings` has
    the lists among the logs, and `missing` says what became of the tickets that they lack.
    """
    writer.expect_bulk()
    compact_inbox(writer)
    before = writer.segment_infos()
    fresh = not before
    keep_headers(writer, memory.headers)
    changes = with_ends_of_load(writer, buckets, memory, changes)
    old = rules_of(writer)
    rules = _adopt(writer, changes, buckets.newest_us).rules
    corrections = align_zones(writer, buckets.marks, map(buckets.log, range(len(buckets))))
    listings = [corrections.applied_to(listing) for listing in listings]
    builder = _builder(writer, rules, buckets.newest_us)

    watching_us, blocked = writer.setting(WATCHING), 0
    arrived: set[str] = set()

    def changed(given: EventLog) -> EventLog:
        nonlocal blocked
        if lift_tombstones:
            remove_tombstones(writer, given.ids.to_pylist())
        log = without_erased(writer, reread_log(given, corrections))
        blocked += given.events.num_rows - log.events.num_rows
        if replacing:
            writer.release(log.ids)
        else:
            log = _extended(writer, log)
        if can_move(builder, log.attributes):
            arrived.update(log.ids.to_pylist())
        if watching_us:  # a case may have finished late since the monitor's first start
            is_recent = log.time_us[log.offsets[1:] - 1] > watching_us
            unchecked.add(writer.connection, log.ids.filter(to_arrow(is_recent)))
        return log

    workers = min(jobs, buckets.at_once)
    if fresh and not watching_us and not tombstones.exist(writer):
        survey = store_logs(writer, builder, range(len(buckets)), buckets.whole, workers)
    else:
        logs = map(changed, in_order(buckets.whole, range(len(buckets)), workers))
        survey = store_logs(writer, builder, logs, lambda log: log, workers)
    _tidy(writer, builder)
    has_moved = join_moved_tickets(writer, builder, None if fresh else arrived)
    has_missing = end_missing_tickets(writer, builder, listings, missing)
    if before != writer.segment_infos():
        drop_fits(writer)
    _conclude(writer, builder, survey if fresh and not (has_moved or has_missing) else None, old)
    if blocked:
        notice = f"left out {blocked:,} event{'s' * (blocked != 1)} of forgotten cases; "
        _log.warning(Message(notice, Option("lift_tombstones"), " loads them"))
    _advise(builder, survey, old, writer.names("attributes"))


def load_shares(
    writer: FirstWriter,
    shares: Shares,
    changes: Mapping[str, Any],
    progress: Progress | None,
    cache: Cache,
) -> None:
    """Fill a draft of a new base. Raises `IrregularError` where `load` must do it."""
    writer.expect_bulk()
    if (system := shares.options.memory.ticket_system) and changes.get("ticket_system") is None:
        changes = {**changes, "ticket_system": system}
    rules = _adopt(writer, changes, None).rules
    indexing = bool(rules.label) and shares.options.jobs != 1  # labels are for `igsl`
    survey, prepared = store_shares(writer, shares, rules, progress, indexing)
    try:
        if with_ends_of_load(writer, None, HeaderMemory(), changes).get("inferred_end"):
            raise IrregularError("the ends are known only now")
    except InputError as error:
        raise IrregularError(str(error)) from None
    builder = _builder(writer, rules, None)
    if can_move(builder, writer.names("attributes")):
        raise IrregularError("a ticket may have several keys")
    _tidy(writer, builder)
    for log in writer.current(writer.catalogue().open):
        survey.add_ages(Survey.of(Cases.at(log, rules, builder.at_us), builder.at_us))
    shares.tell()
    _conclude(writer, builder, survey, Rules())
    _advise(builder, survey, Rules(), writer.names("attributes"))

    def index(stored: Snapshot) -> None:
        if indexing:
            SqliteStore(stored, cache).present(prepared=prepared).expect(IGSL.name, 0, "auto")

    writer.store_rows(index, aside=threads() > 1)


def _advise(builder: SegmentBuilder, survey: Survey, old: Rules, attributes: list[str]) -> None:
    if builder.rules.deadline == old.deadline:
        Deadline.parse(builder.rules, None).check_values(survey.mapped, strict=False)
    if not builder.rules.has_ends and survey.events:
        _log.warning(
            Message(
                "no end is named, so every case counts as finished at its last event; "
                "to tell the open ones, add ",
                survey.ends(),
            )
        )
    profile = builder.rules.profile
    knows_starts = bool(profile and profile.created_column(attributes))
    if not (builder.rules.start or knows_starts) and (advice := survey.odd_starts()):
        _log.warning(advice)


def configure(writer: Writer, changes: Mapping[str, Any]) -> None:
    compact_inbox(writer)
    old = rules_of(writer)
    changes = with_declined_ends(writer, changes)
    if changes.get("ticket_system"):
        changes = with_ends_of_load(writer, None, HeaderMemory(), changes)
    builder = _adopt(writer, changes, None)
    _conclude(writer, builder, None, old)


def align_zones(
    writer: Writer, marks: Collection[LocalMark], logs: Iterable[EventLog], is_live: bool = False
) -> ZoneCorrections:
    """Correct the stored events that new ones show to be in a wrong zone.

    Returns the corrections that the new events need in turn.
    """
    clashes = find_clashes(writer, marks, logs, is_live)
    if clashes.changes_base:
        compact_inbox(writer)
        correct_stored(writer, clashes)
        writer.remember("judged_us", None)
        _refile(writer, _builder(writer, rules_of(writer), None), writer.segment_infos())
        drop_fits(writer)
    return clashes.new


def adopt_ticket_system(writer: Writer, memory: HeaderMemory) -> None:
    """Let statuses decide from now on, since live events have come from a ticket system."""
    compact_inbox(writer)
    _adopt(writer, with_ends_of_load(writer, None, memory, {}), None)


def add_followed_list(writer: Writer, listing: Listing, missing: str | None) -> None:
    """Compare a followed list, whose events are in the inbox, with its source's earlier lists."""
    compact_inbox(writer)
    builder = _builder(writer, rules_of(writer), None)
    end_missing_tickets(writer, builder, [listing], missing, is_followed=True)


def compact_inbox(writer: Writer, at_us: int | None = None, checked: bool = False) -> None:
    """Move the inbox into segments. The fit stays: this is how a live feed retains its cases.

    Unless the caller has `checked` the cases for breaches, they are noted for the monitor to check.
    """
    pending, rules = writer.pending, rules_of(writer)
    if not len(pending) and not (rules.quiet_after and at_us):
        return
    builder = _builder(writer, rules, at_us, until_us=at_us)
    if not checked:
        unchecked.add(writer.connection, pending.ids)
    writer.release(pending.ids)
    writer.clear_inbox()
    writer.put([builder.pending(pending)])
    _tidy(writer, builder)
    if can_move(builder, pending.attributes):
        join_moved_tickets(writer, builder, set(pending.ids.to_pylist()))
    segment_infos = writer.segment_infos()
    finished = sum(info.cases for info in segment_infos if info.finished)
    if finished >= max(_LIVE_CASES, sum(info.cases for info in segment_infos) / 2):
        _settle_deadline(writer, builder, None, live=True)


def _adopt(writer: Writer, changes: Mapping[str, Any], newest_us: int | None) -> SegmentBuilder:
    """Store changed rules, and judge the stored cases again if they need it."""
    old = rules_of(writer)
    rules = old.changed(changes)
    check_deadlines(rules)
    writer.remember("rules", rules.to_stored())
    if rules.shaping() != old.shaping() or rules.sla != old.sla:
        drop_fits(writer)
    judging = [name for name in _JUDGING if getattr(rules, name) != getattr(old, name)]
    if rules.zone != old.zone:
        change_zone(writer, old.zone, rules.zone)
    if "quiet_after" in judging or rules.zone != old.zone:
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


def _builder(
    writer: Writer, rules: Rules, newest_us: int | None, until_us: int | None = None
) -> SegmentBuilder:
    """The base's present is its newest event, and never moves back."""
    at_us = latest(newest_us, writer.newest_us(until_us or now_us()), writer.setting("judged_us"))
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


def _refile(writer: Writer, builder: SegmentBuilder, segment_infos: list[SegmentInfo]) -> None:
    for chunk in chunks(segment_infos):
        writer.put([builder.pending(writer.pop([info.id for info in chunk]))])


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


def _conclude(writer: Writer, builder: SegmentBuilder, survey: Survey | None, old: Rules) -> None:
    if segment_infos := writer.segment_infos():
        contents = Contents(
            [*writer.names("activities"), *headers_of(writer).milestones],
            writer.names("attributes"),
            SNAPSHOT in writer.names("reserved"),
            lambda columns: (values_of(columns, log) for log in writer.current(segment_infos)),
            partial(stored_sample, writer),
        )
        check_rules(builder.rules, old, contents, any(info.finished for info in segment_infos))
        for one in builder.rules.each():
            is_new = one.scope not in old.sla if one.scope else one.deadline != old.deadline
            if is_new and (deadline := Deadline.parse(one, None)).by_value:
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
    ended_us, counts, ages_us = survey.lengths()
    length_us = default_deadline_us(ended_us, counts, ages_us)
    if live and length_us:  # a young feed has seen only its quick cases finish
        span_us = np.ptp(builder.rules.clock.read([writer.first_start_us(), builder.at_us]))
        longer = counts[ended_us > length_us].sum() + (ages_us > length_us).sum()
        if span_us < _LIVE_SPANS * length_us or longer > (counts.sum() + len(ages_us)) / 4:
            return
    writer.remember("default_deadline_us", length_us)
    if length_us and not builder.rules.deadline:
        said = (
            f"the deadline is {builder.rules.clock.show(length_us)}, which three cases in four meet"
        )
        due = [name for name in writer.names("attributes") if is_named("due", name)]
        dates = [name for name in due if not re.search(r"\bsla\b", words(name))]
        _log.info(Message(said, "; ", Option("deadline", *dates[:1]), " sets another"))
