"""Decide where each case ends, from the rules and from what its statuses mean."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.data.columns import Flags, Ints, map_values
from cbr.data.log import CATEGORY, NO_LONGER_LISTED, SNAPSHOT, UPDATE, EventLog
from cbr.data.merge.snapshots import SnapshotVersions, is_change
from cbr.data.profiles.vocabulary import (
    Category,
    classify_milestone,
    classify_status,
    is_usual_status,
    parse_category,
)
from cbr.sla.rules import Rules

from .implied_events import with_implied_events
from .steps import first_flagged, is_activity, is_completed, is_under_way, last_flagged

Categories = NDArray[np.int8]


class Endings(NamedTuple):
    """How each case stands.

    Attributes:
        last: The row at which its clock stops, or at which it stands now.
        finished: Whether it has finished.
        discarded: Whether it finished without the work being done, or at an unknown time.
    """

    last: Ints
    finished: Flags
    discarded: Flags


class _Signals(NamedTuple):
    """For each event: whether it ends its case, or opens it again, or discards it."""

    ends: Flags
    reopens: Flags | None
    discards: Flags | None = None
    final_ends: Flags | None = None  # the ends that only a `reopen` step undoes
    status_reopens: Flags | None = None


def has_finished(log: EventLog, rules: Rules, now_us: int) -> Flags:
    """Flag the stored cases that have finished."""
    return find_endings(with_implied_events(log, rules), rules, now_us).finished


def find_endings(log: EventLog, rules: Rules, now_us: int) -> Endings:
    """Find each case's first end that no reopening follows, in a log with its implied events.

    A case without one has finished only if it has been quiet for long enough.
    """
    last, finished = log.offsets[1:] - 1, np.zeros(len(log), np.bool_)
    discarded = np.zeros(len(log), np.bool_)
    if rules.has_ends and len(log):
        signals = _signals(log, rules)
        ends, reopens, discards = signals[:3]
        is_plain = reopens is None and discards is None
        if is_plain and np.count_nonzero(ends) == np.count_nonzero(ends[last]):
            finished = ends[last]  # no case goes on after an end
        else:
            end = _lasting_ends(log, signals)
            finished, last = end >= 0, np.where(end >= 0, end, last)
            if discards is not None:
                discarded = finished & (last_flagged(log, discards) >= last)
    if rules.quiet_us:
        finished |= rules.clock.read(now_us) - rules.clock.read(log.time_us[last]) >= rules.quiet_us
    return Endings(last, finished, discarded)


def is_end(log: EventLog, rules: Rules) -> Flags:
    """Flag the events that end their case, even if it is opened again later."""
    return _signals(log, rules).ends


def _lasting_ends(log: EventLog, signals: _Signals) -> Ints:
    rows, ends = np.arange(len(log.case)), signals.ends
    if signals.reopens is not None:
        ends = ends & (rows > last_flagged(log, signals.reopens)[log.case])
    if signals.status_reopens is not None and signals.final_ends is not None:
        is_later = rows > last_flagged(log, signals.status_reopens)[log.case]
        ends = ends & (is_later | signals.final_ends)
    return first_flagged(log, ends)


def _signals(log: EventLog, rules: Rules) -> _Signals:
    """Decide for each event whether it ends, reopens or discards its case.

    In a plain event log only the rules' `end` and `reopen` steps count. In a ticket log each status
    also has a category, such as open or resolved. A ticket list adds milestones like its closing
    time.
    """
    named = is_completed(log, rules.end)
    reopens = is_activity(log, rules.reopen) if rules.reopen else None
    if not rules.profile and CATEGORY not in log.events.column_names:
        return _Signals(named, reopens)

    marks = _categories(log, CATEGORY, parse_category)
    in_list = log.codes(SNAPSHOT) >= 0
    is_milestone = in_list & ~is_change(log.column(SNAPSHOT))
    is_status = ~is_milestone & (in_list | bool(rules.profile))
    is_status |= is_activity(log, [NO_LONGER_LISTED])
    by_name = _categories(log, "activity", partial(_status_category, rules))
    category = np.where(is_status, np.where(marks > 0, marks, by_name), Category.NEUTRAL)
    if is_milestone.any():
        by_milestone = _categories(log, "activity", classify_milestone)
        category = np.where(is_milestone, by_milestone, category)
    if rules.ends_are_inferred:
        named = named & ~(is_status & (marks == Category.OPEN))

    least = _least_end(rules)
    is_closing = is_milestone & (category >= Category.RESOLVED)
    ends = named | (category >= (least if rules.profile else Category.DISCARDED))
    ends |= is_status & (category >= least)
    ends &= ~_is_resolved_again(log, category, is_status & in_list, is_closing)
    # A closing time ends its case if the row's status does, although the rules name another time.
    has_end = np.logical_or.reduceat(ends, log.offsets[:-1])[log.case]
    ends |= is_closing & (marks >= least) & ~has_end

    discards = (category == Category.DISCARDED) | (is_closing & (marks == Category.DISCARDED))
    if not rules.profile:
        discards &= ~(named & (by_name == Category.DISCARDED))
        cancelled = _cancelled_instances(log, ~in_list & (marks == Category.DISCARDED))
        ends, discards = ends | cancelled, discards | cancelled
    discards |= ends & _is_untimed(log, is_status & in_list)

    opens = is_status & (category <= Category.OPEN) & (category != Category.NEUTRAL) & ~ends
    if (under_way := is_under_way(log)) is not None:
        ends &= ~under_way
        opens &= under_way  # the end of an earlier status may be logged after the next one begins
    # A rule may name an end that is no finished status, like a first response or a delivery.
    is_final = named & (category < Category.RESOLVED) & (is_milestone | (by_name == Category.OPEN))
    return _Signals(ends, reopens, discards, is_final, opens)


def _categories(log: EventLog, column: str, classify: Callable[[str], Category]) -> Categories:
    return map_values(log.column(column), classify, Category.UNKNOWN).astype(np.int8)


def _status_category(rules: Rules, status: str) -> Category:
    if status == NO_LONGER_LISTED:
        return Category.DISCARDED
    if status == UPDATE:
        return Category.NEUTRAL
    category = classify_status(status)
    return Category.DONE if not category and status in rules.inferred_end else category


def _least_end(rules: Rules) -> Category:
    """Return the earliest category that ends a ticket: `--end Closed` leaves resolved ones open."""

    def category(name: str) -> Category:
        if is_usual_status(name) or classify_milestone(name) == Category.NEUTRAL:
            return max(classify_status(name) or Category.DONE, Category.RESOLVED)
        return classify_milestone(name)

    if rules.ends_are_inferred:
        return Category.RESOLVED
    return min(map(category, rules.end), default=Category.DISCARDED)


def _is_resolved_again(
    log: EventLog, category: Categories, is_listed_status: Flags, is_closing: Flags
) -> Flags:
    """Flag the finished statuses after which a ticket has got a new closing time of that kind.

    Such a ticket was reopened between two lists.
    """
    flags, rows = np.zeros(len(log.case), np.bool_), np.arange(len(log.case))
    for kind in np.unique(category[is_closing]).tolist() if is_listed_status.any() else ():
        is_earlier = rows < last_flagged(log, is_closing & (category == kind))[log.case]
        flags |= is_listed_status & is_earlier & (category >= kind)
    return flags


def _cancelled_instances(log: EventLog, is_cancelled: Flags) -> Flags:
    """Flag each last event of a process instance that cancels its only running activity."""
    flags = np.zeros(len(log.case), np.bool_)
    if is_cancelled.any():
        last, under_way = log.offsets[1:] - 1, is_under_way(log)
        begun = 0 if under_way is None else np.add.reduceat(under_way, log.offsets[:-1], dtype=int)
        flags[last] = is_cancelled[last] & (2 * begun <= log.lengths)
    return flags


def _is_untimed(log: EventLog, is_listed_status: Flags) -> Flags:
    """Flag the statuses of rows that name no update, where no earlier list bounds their time."""
    if not is_listed_status.any():
        return is_listed_status
    versions = SnapshotVersions.from_column(log.column(SNAPSHOT))
    is_first = versions.time_us == versions.time_us[log.offsets[:-1]][log.case]
    return is_listed_status & ~versions.dated & is_first
