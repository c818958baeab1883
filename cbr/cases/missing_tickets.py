"""Decide what it means when a list lacks open tickets that the same source listed before.

Exports have no identity, so a list belongs to the source whose tickets it repeats. Each open ticket
belongs to the source that listed it last.
"""

from __future__ import annotations

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbr.data.columns import (
    TEXT,
    TIME,
    find_duplicates,
    find_positions,
    is_in,
    is_in_hashes,
    is_in_sorted,
    map_values,
    repeat_text,
    stable_hash,
    to_arrow,
    to_strings,
)
from cbr.data.errors import InputError, Option
from cbr.data.log import CATEGORY, NO_LONGER_LISTED, SNAPSHOT, EventLog
from cbr.data.merge import EventBatch, merge
from cbr.data.merge.snapshots import TicketListing, find_last_seen_us, is_change
from cbr.data.profiles.vocabulary import COLUMNS, Category, find_first_column, is_closing
from cbr.data.text import quote_all, sanitize
from cbr.sla.conditions import latest_values

from .steps import is_activity

CLOSED = "closed"
_IDS_AT_ONCE = 2000
_WIDER = "wider"  # the name of the source of full exports that come between other lists


@dataclass
class ListSource:
    """A source of lists.

    Attributes:
        name_hash: Of the name of its last file.
        missing: The answer that was given for it.
        by_team: Whether it has gone on in a list for each team.
    """

    name_hash: str
    newest_us: int
    missing: str | None = None
    by_team: bool = False


@dataclass
class ListedTickets:
    """What is remembered between lists.

    Attributes:
        source_of: For each open or missing ticket, a place in `sources`.
        missing: The tickets that were ended because a list lacked them.
    """

    sources: list[ListSource] = field(default_factory=list)
    source_of: dict[str, int] = field(default_factory=dict)
    missing: set[str] = field(default_factory=set)


class StoredCases(NamedTuple):
    """The cases with the lists' own events added: the open ones, and a way to find any."""

    open: EventLog
    find: Callable[[pa.StringArray], EventLog]


class MissingChanges(NamedTuple):
    """The tickets to end, each with its time, and those whose earlier end is taken back."""

    ended_us: dict[str, int]
    restored: set[str]

    @property
    def ids(self) -> pa.StringArray:
        return to_strings(sorted({*self.ended_us, *self.restored}))

    def events(self) -> pa.Table:
        count = len(self.ended_us)
        return pa.table(
            {
                "case": to_strings(list(self.ended_us)),
                "activity": repeat_text(NO_LONGER_LISTED, count),
                "time": to_arrow(np.array(list(self.ended_us.values()), np.int64)).view(TIME),
                "resource": pa.nulls(count, TEXT),
                "lifecycle": pa.nulls(count, TEXT),
                CATEGORY: repeat_text(Category.DISCARDED.name.lower(), count),
            }
        )

    def applied_to(self, log: EventLog) -> EventLog:
        """Return the log with the changes to those of its cases that they concern."""
        if not (concerned := is_in(log.ids, self.ids)).any():
            return log
        affected, events = log.take(concerned), self.events()
        affected = affected.filter(~is_activity(affected, [NO_LONGER_LISTED]))
        events = events.filter(to_arrow(is_in(to_strings(list(self.ended_us)), affected.ids)))
        changed = merge([EventBatch(0, affected.to_table()), EventBatch(1, events)])
        both = EventLog.concat([log.take(~concerned), changed])
        return both.take(find_positions(log.ids, both.ids).astype(np.int64))


def reconcile(
    listed_tickets: ListedTickets,
    listings: Sequence[TicketListing],
    stored: StoredCases,
    missing: str | None,
    is_followed: bool = False,
) -> MissingChanges:
    """Go through new lists in order, update what is remembered, and return the changes to make.

    Args:
        listed_tickets: What earlier lists showed.
        listings: The new lists.
        stored: The cases.
        missing: The answer that is given now: `closed`, `keep` or None.
        is_followed: Whether the list is a followed one, and so known to be the newest.
    """
    lists = _Reconciler(listed_tickets, stored, missing, is_followed)
    for pages in _rounds(listings) if listings else ():
        lists.add_round(pages)
    lists.drop_finished()
    return lists.changes


def _rounds(listings: Sequence[TicketListing]) -> Iterator[list[TicketListing]]:
    """Order lists by time, and group those without a common ticket, as the pages of an export."""
    times_us, hashes = [x.newest_us for x in listings], [stable_hash(x.ids) for x in listings]
    twice = find_duplicates(np.concatenate(hashes))
    shared = [page_hashes[is_in_sorted(page_hashes, twice)] for page_hashes in hashes]
    for i in range(1, len(listings)):  # the newest ticket may be the one that has gone
        if np.count_nonzero(is_in_hashes(shared[i], shared[i - 1])) == len(hashes[i]):
            times_us[i] = max(times_us[i], times_us[i - 1])
    pages: list[int] = []
    for i in np.argsort(times_us, kind="stable").tolist():
        if any(is_in_hashes(shared[i], shared[page]).any() for page in pages):
            yield [listings[page] for page in pages]
            pages = []
        pages.append(i)
    yield [listings[page] for page in pages]


class _Reconciler:
    """Compares lists in the order of their export, and collects the tickets that end."""

    def __init__(
        self, known: ListedTickets, stored: StoredCases, missing: str | None, is_followed: bool
    ) -> None:
        self.known, self.stored = known, stored
        self.answer, self.is_followed = missing, is_followed
        self.changes = MissingChanges({}, set())
        ids = stored.open.ids.to_pylist()
        known.missing.difference_update(ids)  # a newer row has brought them back
        self.seen_us = dict(zip(ids, find_last_seen_us(stored.open).tolist(), strict=True))
        column = find_first_column(COLUMNS["team"], stored.open.attributes)
        teams = latest_values(stored.open, column).to_pylist() if column else [None] * len(ids)
        self.team_of = dict(zip(ids, teams, strict=True))

    def add_round(self, pages: list[TicketListing]) -> None:
        """Add lists that have no ticket in common. A ticket is missing only if all lack it."""
        watched = to_strings(list({*self.seen_us, *self.known.source_of}))
        shown = [
            set(page.ids.filter(to_arrow(is_in(page.ids, watched))).to_pylist()) for page in pages
        ]
        places_of_sources = list(map(self._source_of, pages, shown))
        anywhere = set().union(*shown)
        unread = "\n".join(page.unread for page in pages)
        is_cut_off = any(page.is_cut_off for page in pages)
        for page, ids, place in zip(pages, shown, places_of_sources, strict=True):
            if place is not None and self._is_older(page, ids, self.known.sources[place]):
                continue
            lacking = sorted(
                case
                for case, source in self.known.source_of.items()
                if source == place and case not in anywhere and self._is_open(case)
                if not (
                    is_cut_off or (unread and re.search(rf"(?<!\w){re.escape(case)}(?!\w)", unread))
                )
            )
            source = ListSource("", page.newest_us) if place is None else self.known.sources[place]
            if self._is_wider(page, ids, lacking, source):
                self._add_wider(page, ids)
                continue
            if place is None:
                place = len(self.known.sources)
                self.known.sources.append(source)
            self._claim(page, ids, place)
            source.name_hash, source.newest_us = _hash(page), max(source.newest_us, page.newest_us)
            if lacking and self._answer_for(page, lacking, source.missing) == CLOSED:
                self._end(self._of_shown_teams(anywhere, lacking, source), source.newest_us)
            source.missing = self.answer or source.missing

    def drop_finished(self) -> None:
        known = self.known
        known.source_of = {
            case: source
            for case, source in known.source_of.items()
            if case in known.missing or self._is_open(case)
        }

    def _is_open(self, case: str) -> bool:
        is_open = case in self.seen_us or case in self.changes.restored
        return is_open and case not in self.known.missing

    def _source_of(self, page: TicketListing, shown: set[str]) -> int | None:
        """Find the source whose tickets a list repeats, unless it has more that were never its."""
        sources, source_of = self.known.sources, self.known.source_of
        counts = Counter(source_of[case] for case in shown if case in source_of)
        for place, count in sorted(counts.items(), key=lambda item: (-item[1], -item[0])):
            is_old = page.created_us < sources[place].newest_us
            foreign = shown.intersection(page.ids.filter(to_arrow(is_old)).to_pylist())
            others = sum(case not in source_of for case in foreign)
            if count >= others:
                return place
        # All of a source's tickets may have gone. Another team's export may have the same name.
        for place, source in reversed(list(enumerate(sources))):
            is_all_new = bool(self.answer) and (page.created_us > source.newest_us).all()
            is_answered = self.is_followed and bool(self.answer or source.missing)
            teams = self._teams(case for case in source_of if source_of[case] == place)
            new_teams = self._teams(shown)
            is_other_team = teams and new_teams and teams.isdisjoint(new_teams)
            if source.name_hash == _hash(page) and (
                is_answered or (is_all_new and not is_other_team)
            ):
                return place
            if is_all_new and len(teams) == 1 and teams == new_teams:
                return place
        return None

    def _is_older(self, page: TicketListing, shown: set[str], source: ListSource) -> bool:
        """Return whether a list's rows show it to be older than its source's newest."""
        if self.is_followed or page.newest_us >= source.newest_us:
            return False
        if not shown.isdisjoint(self.known.missing):
            return True
        rows = zip(page.ids.to_pylist(), page.version_us.tolist(), strict=True)
        if any(version_us < self.seen_us.get(case, version_us) for case, version_us in rows):
            return True
        return any(
            (find_last_seen_us(log) > page.newest_us).any() for log in self._finished_cases(page)
        )

    def _finished_cases(self, page: TicketListing) -> Iterator[EventLog]:
        """Yield the list's tickets that have finished by now, in parts."""
        ids = page.ids.filter(
            to_arrow(~is_in(page.ids, to_strings([*self.seen_us, *self.known.missing])))
        )
        for start in range(0, len(ids), _IDS_AT_ONCE):
            yield self.stored.find(ids[start : start + _IDS_AT_ONCE])

    def _shows_finished(self, page: TicketListing) -> bool:
        return any(
            (find_last_seen_us(log) <= page.newest_us).any() for log in self._finished_cases(page)
        )

    def _is_wider(
        self, page: TicketListing, shown: set[str], lacking: list[str], source: ListSource
    ) -> bool:
        """Return whether a list with finished tickets follows lists of open ones."""
        if self.answer or not any(other.missing for other in self.known.sources):
            return False
        if not self._shows_finished(page):
            return False
        # A filter for unresolved tickets also gives those that ended without a resolution.
        is_mostly_open = len(page.ids) <= 2 * sum(map(self._is_open, shown))
        if not (source.missing and is_mostly_open and len(lacking) <= len(page.ids)):
            return True
        return any(map(_has_closing_time, self._finished_cases(page)))

    def _add_wider(self, page: TicketListing, shown: set[str]) -> None:
        """Note a wider list. Tickets stay with a source for which an answer has been given."""
        sources, source_of = self.known.sources, self.known.source_of
        if _WIDER not in (names := [source.name_hash for source in sources]):
            sources.append(ListSource(_WIDER, page.newest_us))
        place = [*names, _WIDER].index(_WIDER)
        owners = {case: source_of[case] for case in shown if case in source_of}
        self._claim(page, shown, place)
        source_of |= {case: owner for case, owner in owners.items() if sources[owner].missing}
        sources[place].newest_us = max(sources[place].newest_us, page.newest_us)

    def _teams(self, cases: Iterable[str]) -> set[str]:
        return {team for case in cases if (team := self.team_of.get(case))}

    def _of_shown_teams(self, shown: set[str], lacking: list[str], source: ListSource) -> list[str]:
        """Return the lacking tickets, less other teams' if this is one team's part of a source."""
        teams = self._teams(shown)
        others = {case for case in lacking if self._teams([case]) - teams}
        source.by_team |= len(teams) == 1 and len(others) > max(1, len(lacking) / 2)
        if not source.by_team:
            return lacking
        if others:
            notice = f"{len(others):,} open tickets of other teams are not listed, and stay open"
            logging.getLogger("cbr").info(notice)
        return [case for case in lacking if case not in others]

    def _answer_for(
        self, page: TicketListing, lacking: list[str], remembered: str | None
    ) -> str | None:
        """Return what to do with the lacking tickets, or refuse a list that leaves it open."""
        if self.answer or remembered:
            return self.answer or remembered
        if self._shows_finished(page):
            return None  # it would show these tickets too if they had finished
        raise InputError(
            f"{sanitize(page.name)} has no finished tickets, and lacks {len(lacking):,} that "
            f"{'was' if len(lacking) == 1 else 'were'} open in an earlier list, like "
            f"{quote_all(lacking[:3])}. Give ",
            Option("missing", CLOSED),
            " if it lists all open tickets, or ",
            Option("missing", "keep"),
            " if it lists only some",
        )

    def _claim(self, page: TicketListing, shown: set[str], place: int) -> None:
        known = self.known
        is_newer = self.is_followed or page.newest_us >= known.sources[place].newest_us
        for case in shown:
            if case in known.missing and (is_newer or known.source_of[case] != place):
                known.missing.remove(case)
                self.changes.ended_us.pop(case, None)
                self.changes.restored.add(case)
            known.source_of[case] = place

    def _end(self, cases: list[str], time_us: int) -> None:
        for case in cases:
            self.changes.ended_us[case] = max(time_us, self.seen_us.get(case, time_us))
            self.known.missing.add(case)


def _has_closing_time(log: EventLog) -> bool:
    is_milestone = (log.codes(SNAPSHOT) >= 0) & ~is_change(log.column(SNAPSHOT))
    return bool((is_milestone & map_values(log.column("activity"), is_closing, False)).any())


def _hash(page: TicketListing) -> str:
    return hashlib.sha256(page.name.encode(errors="replace")).hexdigest()[:16]
