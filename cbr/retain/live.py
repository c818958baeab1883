"""Change a base without a load: store the events in its inbox, change rules, revise a case."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from cbr.cases.cases import Cases
from cbr.data.columns import to_strings
from cbr.data.errors import InputError, Option
from cbr.data.infer.mapping.headers import HeaderMemory
from cbr.data.log import EventLog
from cbr.data.merge.local_times import LocalMark
from cbr.data.merge.snapshots import TicketListing
from cbr.data.text import quote_text
from cbr.db import case_records
from cbr.db.writer import Writer
from cbr.sla.clock import now_us
from cbr.sla.rules import ALL, CLASSES, Rules

from .rule_changes import (
    adopt_rules,
    check_new_rules,
    make_builder,
    settle_deadline,
    tidy_segments,
    with_declined_ends,
    with_ends_of_load,
)
from .settings import read_rules, unpin_models
from .tickets import can_move, end_missing_tickets, join_moved_tickets
from .zones import ZoneCorrections, correct_stored, find_clashes

_LIVE_CASES = 30  # a live feed sets the default deadline once this many have finished
MAX_NOTE = 10_000


def compact_inbox(writer: Writer, at_us: int | None = None, checked: bool = False) -> None:
    """Move the inbox's events into segments. Any pinned model stays in use.

    Unless the caller has `checked` the cases for breaches, they are noted for the monitor to check.
    """
    pending, rules = writer.pending, read_rules(writer)
    if not len(pending) and not (rules.quiet_after and at_us):
        return
    builder = make_builder(writer, at_us, until_us=at_us)
    if not checked:
        case_records.add_unchecked(writer.connection, pending.ids)
    writer.release(pending.ids)
    writer.clear_inbox()
    writer.put([builder.segments(pending)])
    tidy_segments(writer, builder)
    if can_move(builder, pending.attributes):
        join_moved_tickets(writer, builder, set(pending.ids.to_pylist()))
    segment_infos = writer.list_segments()
    finished = sum(info.cases for info in segment_infos if info.finished)
    if finished >= max(_LIVE_CASES, sum(info.cases for info in segment_infos) / 2):
        settle_deadline(writer, builder, None, live=True)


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
        writer.set_setting("judged_us", None)
        writer.rebuild_segments(writer.list_segments(), make_builder(writer).segments)
        unpin_models(writer)
    return clashes.new


def adopt_ticket_system(writer: Writer, memory: HeaderMemory) -> None:
    """Let statuses decide from now on, since live events have come from a ticket system."""
    compact_inbox(writer)
    adopt_rules(writer, with_ends_of_load(writer, None, memory, {}))


def add_followed_list(writer: Writer, listing: TicketListing, missing: str | None) -> None:
    """Compare a followed list, whose events are in the inbox, with its source's earlier lists."""
    compact_inbox(writer)
    builder = make_builder(writer)
    end_missing_tickets(writer, builder, [listing], missing, is_followed=True)


def configure(writer: Writer, changes: Mapping[str, Any]) -> None:
    """Change the rules of a base, without new events."""
    compact_inbox(writer)
    old = read_rules(writer)
    changes = with_declined_ends(writer, changes)
    if changes.get("ticket_system"):
        changes = with_ends_of_load(writer, None, HeaderMemory(), changes)
    adopt_rules(writer, changes)
    check_new_rules(writer, old, None)
    settle_deadline(writer, make_builder(writer), None)


def revise(
    writer: Writer,
    case: str,
    delay: str | None,
    note: str | None,
    barred: bool | None,
    sla: str | None = None,
    by: str | None = None,
) -> None:
    """Store a correction, note or bar for a case. None keeps a field, and "" clears it.

    A correction belongs to one SLA, and a note or a bar to the whole case. `by` is the note's
    author. All take effect at once, without retraining.
    """
    if delay not in (None, "", *CLASSES):
        raise InputError(
            Option("delay"), f" is one of {', '.join(CLASSES)}, not {quote_text(str(delay))}"
        )
    if note and len(note) > MAX_NOTE:
        raise InputError(f"a note may have at most {MAX_NOTE:,} characters")
    values: dict[str, Any] = {"corrected": delay, "note": note, "barred": barred}
    changes = {name: value or None for name, value in values.items() if value is not None}
    if not changes:
        raise InputError(
            "nothing to revise: give ",
            Option("delay"),
            ", ",
            Option("note"),
            " or ",
            Option("barred"),
        )
    if sla == ALL:
        raise InputError("a correction is for one SLA: name it with ", Option("sla"))
    rules, ids = read_rules(writer).for_sla(sla), to_strings([case])
    if not len(writer.read_stored_cases(ids)):
        compact_inbox(writer)  # it may be only in the inbox so far
        if not len(writer.read_stored_cases(ids)):
            raise InputError(f"there is no case {quote_text(case)}")
    if note is not None:
        changes["noted_by"] = by if note else None
    if barred is not None:
        changes["bar_reason"] = None
    if rules.scope and delay is not None:
        _correct_latest_cycle(writer, case, rules, changes.pop("corrected"))
    if changes:
        writer.revise(case, changes)


def _correct_latest_cycle(writer: Writer, case: str, rules: Rules, delay: str | None) -> None:
    """Correct a case's class under a named SLA. If that repeats, correct its latest cycle."""
    log = writer.read_cases(to_strings([case]))
    cycles = Cases.at(log, rules, max(now_us(), int(log.time_us[0])))
    if not len(cycles):
        raise InputError(
            f"the SLA {quote_text(rules.name)} does not apply to the case {quote_text(case)}"
        )
    writer.correct(case, rules.name, int(cycles.cycle_us[-1]), delay)
