"""Bring stored tickets in line with what new lists and keys say about them."""

from __future__ import annotations

import logging
from collections.abc import Collection, Sequence
from dataclasses import asdict

from cbr.cases.endings import has_finished
from cbr.cases.implied_events import with_implied_events
from cbr.cases.missing_tickets import ListedTickets, ListSource, StoredCases, reconcile
from cbr.data.columns import to_strings
from cbr.data.log import EventLog
from cbr.data.merge.moved_tickets import find_ticket_keys, join_moved_cases, map_moved_keys
from cbr.data.merge.snapshots import TicketListing
from cbr.db import case_records, segments
from cbr.db.writer import Writer

from .segment_builder import SegmentBuilder

LIST_SOURCES = "list_sources"


def can_move(builder: SegmentBuilder, attributes: list[str]) -> bool:
    """Return whether tickets with these attributes can be recognised under a new key."""
    profile = builder.rules.profile
    return bool(profile and profile.find_column("permanent_id", attributes))


def join_moved_tickets(
    writer: Writer, builder: SegmentBuilder, arrived: Collection[str] | None
) -> bool:
    """Join the stored cases that are one ticket, and return whether there were any.

    `arrived` has the keys that have just been stored, or is None if all have. An old key is looked
    for among the open cases, and among those that began when one of these did.
    """
    profile = builder.rules.profile
    if not profile or not can_move(builder, writer.list_names("attributes")):
        return False
    infos = writer.list_segments()
    if arrived is not None:
        new = with_implied_events(
            writer.read_stored_cases(to_strings(list(arrived))), builder.rules
        )
        same_start = segments.find_by_case_start(writer.connection, new.time_us[new.offsets[:-1]])
        infos = [info for info in infos if not info.finished or info.id in same_start]
    keys = (key for log in writer.iter_cases(infos) for key in find_ticket_keys(profile, log))
    if not (renames := map_moved_keys(keys, arrived or ())):
        return False
    joined = join_moved_cases(
        writer.read_stored_cases(to_strings(list({*renames, *renames.values()}))), renames
    )
    for old, new_key in renames.items():
        writer.rename(old, new_key)
    _store(writer, builder, joined)
    return True


def end_missing_tickets(
    writer: Writer,
    builder: SegmentBuilder,
    listings: Sequence[TicketListing],
    missing: str | None,
    is_followed: bool = False,
) -> bool:
    """Note what these lists showed, and end the tickets that they lack if that is the answer.

    The lists' events must be in segments. Returns whether any case has changed.
    """
    if not listings or not builder.rules.has_ends:
        return False
    rows = case_records.read_listed(writer.connection)
    known = ListedTickets(
        [ListSource(**source) for source in writer.get_setting(LIST_SOURCES) or ()],
        {case: source for case, (source, _) in rows.items()},
        {case for case, (_, is_missing) in rows.items() if is_missing},
    )
    unsettled = EventLog.concat(list(writer.iter_cases(writer.get_catalogue().open)))
    running = unsettled.take(~has_finished(unsettled, builder.rules, builder.at_us))
    changes = reconcile(
        known, listings, StoredCases(running, writer.read_stored_cases), missing, is_followed
    )
    writer.set_setting(LIST_SOURCES, [asdict(source) for source in known.sources])
    new_rows = {case: (source, case in known.missing) for case, source in known.source_of.items()}
    case_records.update_listed(writer.connection, rows, new_rows)
    if count := len(changes.ended_us):
        logging.getLogger("cbr").info(
            f"ended {count:,} ticket{' that is' if count == 1 else 's that are'} no longer listed"
        )
    if len(changes.ids):
        _store(writer, builder, changes.applied_to(writer.read_stored_cases(changes.ids)))
    return bool(len(changes.ids))


def _store(writer: Writer, builder: SegmentBuilder, log: EventLog) -> None:
    writer.release(log.ids)
    writer.put([builder.segments(log)])
