"""Infer the ends that nobody has named: from the kind of export, or from how its cases stop."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from cbr.data.columns import Flags, Ints, find_newest_until, map_values, stable_hash
from cbr.data.errors import InputError, Message, Option, join_messages
from cbr.data.infer.mapping.ends import EndEvidence, find_usual_ends
from cbr.data.infer.mapping.headers import HeaderMemory
from cbr.data.log import CATEGORY, SNAPSHOT, UPDATE, EventLog
from cbr.data.merge.snapshots import is_change
from cbr.data.profiles.profile import OTHER
from cbr.data.profiles.vocabulary import (
    Category,
    classify_status,
    is_closing,
    is_reopening,
    parse_category,
)
from cbr.data.text import fold_case, quote_all
from cbr.sla.clock import now_us
from cbr.sla.rules import Rules

from .steps import first_flagged, is_activity, is_under_way, last_flagged

SAMPLE_PARTS = 64
_SAMPLE_EVENTS = 300_000
_USUAL_WAIT = 0.95  # the share of cases whose longest wait is shorter than that of an idle case
_ALMOST_ALWAYS = 0.9
_CLEAR = 0.85  # the share of idle cases that the ends must account for
_FEW_CASES = 3
_MANY_RUNNING = 0.1  # the share of running cases from which a log with doubtful ends is refused
_log = logging.getLogger("cbr")


def sampled_parts(events: int) -> int:
    """Return in how many of `SAMPLE_PARTS` parts, by the hash of their ids, cases are looked at."""
    return min(SAMPLE_PARTS, -(-SAMPLE_PARTS * _SAMPLE_EVENTS // max(events, 1)))


def sample_by_hash(parts: int, log: EventLog) -> EventLog:
    return log.take(stable_hash(log.ids) % np.uint64(SAMPLE_PARTS) < parts)


def with_inferred_ends(
    stored: Rules,
    changes: Mapping[str, Any],
    memory: HeaderMemory,
    evidence: Callable[[], EndEvidence],
    sample: Callable[[], EventLog],
    may_refuse: bool = True,
    quiet: bool = False,
) -> dict[str, Any]:
    """Return the changes of rules, with the ticket system and the ends that the logs show.

    Args:
        stored: The rules so far.
        changes: The rules that are given now.
        memory: What reading has recognised.
        evidence: Counts the usual ends of the recognised exports in all cases.
        sample: Gives some whole cases.
        may_refuse: Whether running cases are an error where the end is in doubt.
        quiet: Whether to keep back the notice of what was inferred.
    """
    rules, added = stored.with_changes(changes), dict[str, Any]()
    if changes.get("end") is not None and not rules.end and not rules.quiet_after:
        return dict(changes)  # nothing ends a case
    if memory.ticket_system and changes.get("ticket_system") is None and not rules.profile:
        added["ticket_system"] = memory.ticket_system
    has_tickets = bool(rules.profile or added)
    is_new_system = has_tickets and not stored.profile
    # Beside named ends, a desk's own final statuses must be known, so that they reopen nothing.
    is_needed = is_new_system if rules.end else not rules.quiet_after
    if rules.inferred_end or not is_needed:
        return {**changes, **added}

    seen = evidence() if has_tickets or memory.products else EndEvidence()
    ends, reopens = find_usual_ends(memory.products, seen, has_tickets)
    if has_tickets:
        ends = sorted(
            {*ends, *_own_statuses(sample(), has_usual_ends=bool(ends))}
            - _find_open_statuses(sample())
        )
    elif not ends:
        ends, reopens = _ends_of_running_log(sample(), may_refuse)
    ends = [name for name in ends if fold_case(name) not in map(fold_case, rules.reopen)]
    if has_tickets or ends:
        added["inferred_end"] = ends
    if ends and not rules.end:
        taken = {"end": tuple(ends)}
        if reopens and changes.get("reopen") is None and not rules.reopen:
            taken["reopen"] = tuple(reopens)
        if not quiet:
            _announce(taken, [name for name in memory.products if name != OTHER], has_tickets)
        added |= taken
    return {**changes, **added}


def shows_ends(sample: EventLog) -> bool:
    """Return whether some cases seem to have ended, unlike in a log that has just begun."""
    stops = _Stops.of(sample)
    return bool((stops.log.lengths > 1).any() and stops.likely_ends().any())


def _announce(taken: dict[str, tuple[str, ...]], systems: list[str], has_tickets: bool) -> None:
    options = join_messages(" ", [Option(rule, names) for rule, names in taken.items()])
    if systems or has_tickets:
        reason = f"using the usual ends for {' and '.join(systems) or 'tickets'}: "
    else:
        reason = "some cases are still open, so the ends are the others' last steps: "
    _log.info(Message(reason, options))


class _Stops(NamedTuple):
    """Where cases stop. A case is *idle* if it has waited longer than cases usually do.

    Attributes:
        names: The activities, by their codes.
        last: For each case, the code of its last activity.
        is_idle: For each case, whether it is idle.
        followed: For each activity, how often a case went on to another after it.
        stopped: For each activity, how many idle cases stopped at it.
    """

    log: EventLog
    names: list[str]
    last: Ints
    is_idle: Flags
    followed: Ints
    stopped: Ints

    @staticmethod
    def of(log: EventLog) -> _Stops:
        marks = map_values(log.column(CATEGORY), parse_category, Category.UNKNOWN)
        is_listed_status = is_change(log.column(SNAPSHOT))
        is_given_up = last_flagged(log, is_listed_status & (marks >= Category.RESOLVED)) >= 0
        log = log.filter(~is_listed_status & ~is_given_up[log.case] & ~is_activity(log, [UPDATE]))
        codes, names = log.codes("activity"), log.names("activity").to_pylist()
        last = log.offsets[1:] - 1
        wait_us = np.diff(log.time_us, append=0)
        wait_us[last] = 0
        longest_us = np.maximum.reduceat(wait_us, log.offsets[:-1]) if len(log) else wait_us
        usual_us = np.quantile(longest_us[longest_us > 0], _USUAL_WAIT) if longest_us.any() else 0
        is_idle = (find_newest_until(log.time_us, now_us()) or 0) - log.time_us[last] > usual_us
        goes_on = np.diff(codes, append=-1) != 0
        goes_on[last] = False
        if (under_way := is_under_way(log)) is not None:
            goes_on &= ~under_way
        followed = np.bincount(codes[goes_on], minlength=len(names))
        stopped = np.bincount(codes[last[is_idle]], minlength=len(names))
        return _Stops(log, names, codes[last].astype(np.int64), is_idle, followed, stopped)

    @property
    def stop_share(self) -> np.ndarray:
        """For each activity, the share of its events at which a case stopped for good."""
        return self.stopped / np.maximum(self.stopped + self.followed, 1)

    def likely_ends(self) -> Flags:
        """Flag the activities at which cases mostly stop. An open status must always do so."""
        category = np.array([classify_status(name) for name in self.names], np.int64)
        is_finishing = (category >= Category.RESOLVED) | self._named(is_closing)
        lasts = np.bincount(self.last, minlength=len(self.names))
        never_followed = (self.followed == 0) & (lasts > np.where(is_finishing, 0, 1))
        is_open = category == Category.OPEN
        always = (self.stop_share >= _ALMOST_ALWAYS) & (self.stopped >= _FEW_CASES)
        mostly = (self.stop_share > 0.5) | (is_finishing & (lasts >= self.followed) & (lasts > 0))
        return np.where(is_open, always, mostly | never_followed)

    def _named(self, test: Callable[[str], bool]) -> Flags:
        return np.array(list(map(test, self.names)), np.bool_)

    def chosen(self, flags: Flags) -> list[str]:
        return sorted(name for name, flag in zip(self.names, flags, strict=True) if flag)


def _find_open_statuses(sample: EventLog) -> set[str]:
    """Return the statuses that the ticket system itself calls open, whatever their names say."""
    in_history = sample.codes(SNAPSHOT) < 0
    is_open = map_values(sample.column(CATEGORY), parse_category, Category.UNKNOWN) == Category.OPEN
    names, codes = sample.names("activity").to_pylist(), sample.codes("activity")
    return {names[code] for code in np.setdiff1d(codes[is_open & in_history], codes[~is_open])}


def _own_statuses(sample: EventLog, has_usual_ends: bool) -> list[str]:
    """Return the statuses with names of a desk's own that tickets hardly ever leave."""
    in_history = sample.codes(SNAPSHOT) < 0
    marked = map_values(sample.column(CATEGORY), parse_category, Category.UNKNOWN) > 0
    stops = _Stops.of(sample.filter(in_history))
    is_unknown = np.array([classify_status(name) <= Category.NEUTRAL for name in stops.names], bool)
    is_unknown[np.unique(sample.codes("activity")[marked & in_history])] = False
    if not has_usual_ends:
        return stops.chosen(is_unknown & stops.likely_ends())
    is_final = (stops.stop_share >= _ALMOST_ALWAYS) & (stops.stopped >= _FEW_CASES)
    return stops.chosen(is_unknown & is_final)


def _ends_of_running_log(sample: EventLog, may_refuse: bool) -> tuple[list[str], list[str]]:
    """Return the ends and reopening steps, if cases are evidently running and these are clear."""
    stops = _Stops.of(sample)
    log, last, is_end = stops.log, stops.last, stops.likely_ends()
    if not len(log):
        return [], []
    is_milestone = np.zeros(len(stops.names), np.bool_)
    is_milestone[log.codes("activity")[log.codes(SNAPSHOT) >= 0]] = True
    closing = is_milestone & np.array(list(map(is_closing, stops.names)))
    if closing.any() and (first_flagged(log, closing[log.codes("activity")]) < 0).any():
        return stops.chosen(closing), []

    category = np.array([classify_status(name) for name in stops.names])
    # A status says by its name that a case is open, where other cases end in a finished one.
    says_open = (category == Category.OPEN) & ~is_end & (is_end & (category > Category.OPEN)).any()
    goes_on = ~is_end & (stops.stop_share <= 1 - _ALMOST_ALWAYS) & (stops.followed > 1)
    recent = np.count_nonzero(goes_on[last] & ~stops.is_idle)
    by_chance = np.count_nonzero(~stops.is_idle) * goes_on[last][stops.is_idle].sum()
    by_chance = by_chance / max(np.count_nonzero(stops.is_idle), 1)
    if recent <= 2 * (by_chance + by_chance**0.5) and not says_open[last].any():
        return [], []

    reopens = np.array(list(map(is_reopening, stops.names))) & ~is_end
    codes = log.codes("activity")
    since = last_flagged(log, reopens[codes])
    end = first_flagged(log, is_end[codes] & (np.arange(len(codes)) > since[log.case]))
    is_explained = np.where(end < 0, says_open[last], is_end[last])
    is_decided = stops.is_idle | (end >= 0)
    if is_end.any() and is_explained[is_decided].mean() >= _CLEAR:
        return stops.chosen(is_end), stops.chosen(reopens)
    if may_refuse and recent >= max(_FEW_CASES, _MANY_RUNNING * len(log)):
        likeliest = tuple(stops.chosen(is_end)[:6]) or "ACTIVITY"
        raise InputError(
            f"some cases are still running, at {quote_all(stops.chosen(goes_on), 3)}, but it is "
            "not clear which steps end a case: name them, as in ",
            Option("end", likeliest),
        )
    return [], []
