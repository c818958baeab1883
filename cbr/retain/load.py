"""The load pipeline: from any logs to segments in a base, all or nothing."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from operator import call
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cbr.cases.deadlines import Deadline
from cbr.cases.survey import CaseSurvey
from cbr.data.columns import is_in, to_arrow
from cbr.data.errors import InputError, Message, Option
from cbr.data.files import Spool
from cbr.data.infer.mapping.headers import OptionsWithMemory
from cbr.data.log import EventLog
from cbr.data.merge import extend, flag_changed_cases
from cbr.data.merge.snapshots import TicketListing
from cbr.data.parallel import count_workers, map_in_order
from cbr.data.reading.pipeline import Progress, read_chunks
from cbr.data.sources.locate import expand_sources
from cbr.db import case_records
from cbr.db.segments import NewSegment
from cbr.db.writer import SharedWriter, Writer, write
from cbr.sla.clock import now_us
from cbr.sla.rules import Rules

from .forget import remove_tombstones, without_erased
from .live import align_zones, compact_inbox
from .rule_changes import (
    adopt_rules,
    check_new_rules,
    make_builder,
    settle_deadline,
    tidy_segments,
    with_ends_of_load,
)
from .segment_builder import BuiltCases, SegmentBuilder
from .settings import WATCHING, keep_headers, read_headers, read_rules, unpin_models
from .staged_tickets import StagedTickets
from .staging import Buckets, ChunkStager, StagedCases, WholeCases
from .tickets import can_move, end_missing_tickets, join_moved_tickets
from .zones import ZoneCorrections, reread_log

_log = logging.getLogger("cbr")


class LoadRequest(NamedTuple):
    """What to load, and how.

    Attributes:
        rules: Those that the base has before the load.
        changes: The rules that are given with it.
        replace_cases: Whether to drop the stored events of the logs' cases.
        lift_tombstones: Whether to load the old events of forgotten cases too.
        tickets: What has been fetched from ticket systems, to be loaded after the logs.
        monitor: The connection of a monitor that is loading. Its models stay in use.
    """

    logs: Sequence[Any]
    options: OptionsWithMemory
    rules: Rules
    changes: Mapping[str, Any]
    replace_cases: bool = False
    lift_tombstones: bool = False
    tickets: StagedTickets | None = None
    monitor: SharedWriter | None = None


def load(path: Path, request: LoadRequest, progress: Progress | None = None) -> None:
    """Create or extend a base. The write lock is taken only when all logs have been read."""
    options, listings = request.options, list[TicketListing]()
    if tickets := request.tickets:
        request = request._replace(changes=tickets.with_rules(request.rules, request.changes))
    with closing(Spool(path.parent)) as spool:
        # Split, parse, map and partition: a worker takes each chunk as far as it can alone.
        stager = ChunkStager(request.rules, request.changes, now_us())
        sources = expand_sources(request.logs, options.case_attributes, warn=True)
        sources += [tickets.to_source()] if tickets else []
        is_quiet = bool(request.monitor)
        chunks = read_chunks(sources, options, stager, spool, progress, listings, quiet=is_quiet)
        staged = StagedCases(chunks, spool, count_workers(options.jobs))

        def store(writer: Writer) -> None:
            writer.enlarge_cache()
            compact_inbox(writer)
            old_rules, old_segments = read_rules(writer), writer.list_segments()
            is_remapped = options.memory.changes_resource(read_headers(writer))
            keep_headers(writer, options.memory.headers)
            if tickets:
                tickets.drop_replaced(writer)
            staged.gather_shared(writer)
            changes = with_ends_of_load(writer, staged, options.memory, request.changes)
            adopt_rules(writer, changes, staged.newest_us)
            corrections = align_zones(writer, staged.marks, staged.logs())
            builder = make_builder(writer, staged.newest_us)

            # Merge with the stored cases, and write.
            merger = _Merger(writer, builder, request, corrections, not old_segments, is_remapped)
            writer.put(merger.segments(staged))
            tidy_segments(writer, builder)

            has_moved = join_moved_tickets(
                writer, builder, merger.arrived if old_segments else None
            )
            lists = list(map(corrections.applied_to, listings))
            has_missing = end_missing_tickets(writer, builder, lists, options.missing)
            if tickets:
                tickets.mark_loaded(writer)
            if old_segments != writer.list_segments() and not request.monitor:
                unpin_models(writer)
            survey = None if old_segments or has_moved or has_missing else merger.survey
            check_new_rules(writer, old_rules, survey)
            settle_deadline(writer, builder, survey)
            if not (request.monitor and old_segments):
                _advise(writer, merger, old_rules)

        if request.monitor:
            request.monitor.write(store)
        else:
            write(path, store, create=True)


@dataclass
class _Merger:
    """Joins staged cases with stored ones, and notes what it sees on the way."""

    writer: Writer
    builder: SegmentBuilder
    request: LoadRequest
    corrections: ZoneCorrections
    is_first: bool
    is_remapped: bool  # whether a known export is now read with another resource column
    survey: CaseSurvey = field(default_factory=CaseSurvey)
    blocked_events: int = 0
    arrived: set[str] = field(default_factory=set)  # the tickets that may have moved

    def segments(self, staged: StagedCases) -> Iterator[list[NewSegment]]:
        """Yield the segments of the new and the changed cases, and release their stored copies."""
        if not self.request.replace_cases:
            staged.add_stored(self.writer)
        for built in chain(self._of_chunks(staged), self._of_buckets(staged.buckets)):
            self.survey.add(built.survey)
            yield built.segments

    def _of_chunks(self, staged: StagedCases) -> Iterator[BuiltCases]:
        """Yield the cases that are new to the base, mostly as their workers have built them."""
        is_screened = (
            case_records.has_tombstones(self.writer)
            or self.corrections.zones
            or self.writer.get_setting(WATCHING)
            or self._follows_moves(self.writer.list_names("attributes"))
        )
        unseen = []
        for part in staged.whole:
            if is_screened or not (built := part.built()).builder.agrees_with(self.builder):
                unseen.append(part)
            else:
                yield built

        def screened() -> Iterator[Callable[[], BuiltCases]]:
            for part, log in zip(unseen, map_in_order(WholeCases.log, unseen), strict=True):
                self._note(kept := self._screened(log))
                is_same = kept is log and part.built().builder.agrees_with(self.builder)
                yield part.built if is_same else partial(self.builder.build, kept)

        yield from map_in_order(call, screened(), staged.jobs)

    def _of_buckets(self, buckets: Buckets) -> Iterator[BuiltCases]:
        """Yield the cases of the buckets, with their stored events, unless nothing has changed."""

        def merged(job: tuple[int, EventLog]) -> tuple[EventLog, pa.StringArray, BuiltCases]:
            bucket, log = job
            outdated = log.ids
            if not self.request.replace_cases:
                old = buckets.log(bucket, stored=True)
                if len(old) and self.is_remapped:
                    _refuse_doubled_events(old, log)
                if len(old):
                    log = extend(old, log)
                    log = log.take(flag_changed_cases(old, log))
                outdated = log.ids.filter(to_arrow(is_in(log.ids, old.ids)))
            return log, outdated, self.builder.build(log)

        logs = map_in_order(buckets.log, range(len(buckets)), buckets.workers)
        jobs = enumerate(map(self._screened, logs))
        for log, outdated, built in map_in_order(merged, jobs, buckets.workers):
            self.writer.release(outdated)
            self._note(log)
            yield built

    def _screened(self, events: EventLog) -> EventLog:
        """Return new events in their right zones, and without those of forgotten cases."""
        if self.request.lift_tombstones:
            remove_tombstones(self.writer, events)
        log = without_erased(self.writer, reread_log(events, self.corrections))
        self.blocked_events += events.events.num_rows - log.events.num_rows
        return log

    def _note(self, changed: EventLog) -> None:
        if self._follows_moves(changed.attributes):
            self.arrived.update(changed.ids.to_pylist())
        if watching_us := self.writer.get_setting(WATCHING):
            # A case may have finished late since the monitor's first start.
            is_recent = changed.time_us[changed.offsets[1:] - 1] > watching_us
            case_records.add_unchecked(
                self.writer.connection, changed.ids.filter(to_arrow(is_recent))
            )

    def _follows_moves(self, attributes: list[str]) -> bool:
        return not self.is_first and can_move(self.builder, attributes)


def _advise(writer: Writer, merger: _Merger, old: Rules) -> None:
    """Warn of anything about the load that the user should know."""
    rules, survey = merger.builder.rules, merger.survey
    if count := merger.blocked_events:
        notice = f"left out {count:,} event{'s' * (count != 1)} of forgotten cases; "
        _log.warning(Message(notice, Option("lift_tombstones"), " loads them"))
    if rules.deadline == old.deadline:
        Deadline.parse(rules, None).check_values(survey.mapped, strict=False)
    if not rules.has_ends and survey.events:
        _log.warning(
            Message(
                "no end is named, so every case counts as finished at its last event; "
                "to tell the open ones, add ",
                survey.suggest_ends(),
            )
        )
    knows_starts = rules.profile and rules.profile.find_created_column(
        writer.list_names("attributes")
    )
    if not (rules.start or knows_starts or merger.request.tickets) and (
        advice := survey.odd_starts()
    ):
        _log.warning(advice)


def _refuse_doubled_events(old: EventLog, new: EventLog) -> None:
    """Refuse new events that are stored already, but for their resource."""

    def count_repeats(log: EventLog) -> int:
        keys = np.column_stack([log.case, log.time_us, log.codes("activity")])
        return len(keys) - len(np.unique(keys, axis=0))

    if count_repeats(extend(old, new)) > count_repeats(old) + count_repeats(new):
        raise InputError(
            "these events are stored already with another ",
            Option("resource"),
            ", and would count twice: load the cases' whole history with ",
            Option("replace_cases"),
        )
