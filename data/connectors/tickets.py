"""A ticket and its history in a form that all systems share, and its conversion to events."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from cbr.data.columns import TIME, to_arrow, to_microseconds
from cbr.data.formats.chunks import ParsedChunk, RawChunk, records_to_table
from cbr.data.infer.roles import Roles
from cbr.data.log import CATEGORY, CLEARED, NO_LONGER_LISTED, UPDATE
from cbr.data.profiles.profile import Profile
from cbr.data.profiles.vocabulary import Category, classify_status, find_first_column
from cbr.data.text import to_key, to_words

STATUS, ASSIGNEE = "Status", "Assignee"
ROLE, VISIBILITY = "role", "visibility"
_KEY, _TIME = "cbr:key", "cbr:time"  # no field of a ticket has these names
_MAX_VALUE_LENGTH = 500

Role = Literal["agent", "customer", "bot"]
Event = dict[str, Any]


class TicketStatus(NamedTuple):
    """A status by its display name, and whether its system counts it as finished."""

    name: str
    is_finished: bool

    @property
    def category(self) -> Category:
        if not self.is_finished:
            return Category.OPEN
        by_name = classify_status(self.name)
        return by_name if by_name >= Category.RESOLVED else Category.DONE


class Change(NamedTuple):
    """A change of one field. The values of `STATUS` are `TicketStatus`, and others are text."""

    time_us: int
    field: str
    old: Any
    new: Any


class Comment(NamedTuple):
    """Who wrote a comment, and when. Its text is never kept."""

    time_us: int
    role: Role
    is_public: bool


@dataclass
class Ticket:
    """A ticket as it is now, with all its changes, oldest first.

    Attributes:
        id: What the system knows it by for good.
        key: What people know it by.
        values: Its fields by their display names, with `STATUS` and `ASSIGNEE` among them.
        finished_us: When it finished, for a ticket whose history does not say.
        is_discarded: Whether it was merged into another, which its status need not say.
    """

    id: str
    key: str
    created_us: int
    updated_us: int
    values: dict[str, Any]
    changes: list[Change] = field(default_factory=list)
    comments: list[Comment] = field(default_factory=list)
    finished_us: int | None = None
    is_discarded: bool = False

    def to_events(self, profile: Profile) -> list[Event]:
        """Return the creation, each change and each comment, with the values of that time."""
        changes = self._complete_changes()
        values = self.values | {change.field: change.old for change in reversed(changes)}
        values[STATUS] = values[STATUS] or TicketStatus("Created", False)
        events = [self._make_event(self.created_us, values, is_step=True)]
        for time_us, entry in self._iter_entries(changes):
            if isinstance(entry, Comment):
                visibility = "public" if entry.is_public else "internal"
                event = self._make_event(time_us, values, is_step=False)
                events.append(event | {ROLE: entry.role, VISIBILITY: visibility})
            else:
                values |= {name: value or CLEARED for name, value in entry.items()}
                events.append(self._make_event(time_us, values, is_step=STATUS in entry))
        if values[STATUS].is_finished and (self.is_discarded or _is_discarded(values, profile)):
            events[-1][CATEGORY] = Category.DISCARDED.name.lower()
        return events

    def iter_statuses(self) -> Iterator[TicketStatus]:
        """Yield every status that the ticket has had."""
        yield self.values[STATUS]
        for change in self.changes:
            if change.field == STATUS:
                yield from filter(None, (change.old, change.new))

    def _complete_changes(self) -> list[Change]:
        """Return the changes, with one to the present status if the history lacks that.

        Imports and bulk updates often leave no trace in a history. A history that was read after
        the ticket may also be ahead of it, and is then right.
        """
        changes = [change for change in self.changes if change.old != change.new]
        changes = [change for change in changes if change.field != STATUS or change.new]
        steps = [change for change in changes if change.field == STATUS]
        status = self.values[STATUS]
        if not steps:
            time_us = self.finished_us or self.updated_us
            is_missing = status.is_finished and time_us > self.created_us
        else:
            last_us = steps[-1].time_us
            is_known = status.is_finished and (self.finished_us or 0) > last_us
            time_us = self.finished_us if self.finished_us and is_known else self.updated_us
            is_missing = steps[-1].new != status and last_us < self.updated_us
        return changes + [Change(time_us, STATUS, None, status)] * is_missing

    def _iter_entries(
        self, changes: list[Change]
    ) -> Iterator[tuple[int, Comment | dict[str, Any]]]:
        """Yield comments, and the new values of changes that were made together, by time.

        A comment goes before a change of the same time, so that a reply which solves a ticket
        still counts as a reply.
        """
        entries: list[tuple[int, Any]] = []
        latest_us = self.created_us
        for change in changes:
            time_us = max(change.time_us, self.created_us)
            if change.field == STATUS:  # a clock that was set back must not reorder the steps
                time_us = latest_us = max(time_us, latest_us)
            if not entries or entries[-1][0] != time_us or change.field in entries[-1][1]:
                entries.append((time_us, {}))
            entries[-1][1][change.field] = change.new
        comments = [(max(entry.time_us, self.created_us), entry) for entry in self.comments]
        yield from sorted([*comments, *entries], key=lambda entry: entry[0])

    def _make_event(self, time_us: int, values: dict[str, Any], is_step: bool) -> Event:
        status = values[STATUS]
        event = {
            name: _to_text(value) for name, value in values.items() if value and name != STATUS
        }
        step = {STATUS: status.name if is_step else UPDATE, CATEGORY: status.category.name.lower()}
        return {_KEY: self.key, _TIME: time_us} | event | step


def _to_text(value: Any) -> str:
    return str(value)[:_MAX_VALUE_LENGTH].encode(errors="replace").decode()


def _is_discarded(values: dict[str, Any], profile: Profile) -> bool:
    """Return whether a field has a value that the profile lists as a reason for discarding."""
    return any(
        to_key(reason) in to_key(str(values[name]))
        for column, reasons in profile.discarded_when.items()
        if (name := find_first_column([column], list(values)))
        for reason in reasons
    )


def make_departure(key: str, time_us: int) -> Event:
    """Return the event that ends a ticket which was deleted, or has left the query while open."""
    category = Category.DISCARDED.name.lower()
    return {_KEY: key, _TIME: time_us, STATUS: NO_LONGER_LISTED, CATEGORY: category}


def is_departure(event: Event) -> bool:
    return bool(event[STATUS] == NO_LONGER_LISTED)


def get_key(events: Sequence[Event]) -> str:
    return str(events[0][_KEY])


def get_last_us(events: Sequence[Event]) -> int:
    return int(events[-1][_TIME])


def is_open(event: Event) -> bool:
    return bool(event[CATEGORY] == Category.OPEN.name.lower())


def is_bot_name(name: str) -> bool:
    """Return whether an account's name says that it is a program, in a system that does not."""
    return bool(re.search(r"\b(automation|bot|robot|integration)\b", to_words(name)))


def name_field(label: str, taken: Sequence[str]) -> str:
    """Return the column for a custom field, which must not be taken for another."""
    reserved = {to_key(name) for name in (STATUS, ASSIGNEE, ROLE, VISIBILITY, "branch", *taken)}
    names = (f"{label} ({number})" if number > 1 else label for number in range(1, 1000))
    return next(name for name in names if to_key(name) not in reserved).replace("cbr:", "cbr ")


def to_chunk(events: list[Event]) -> RawChunk:
    """Wrap the events of some tickets for the load pipeline."""
    return RawChunk(partial(_parse_events, events), has_roles=True)


def _parse_events(events: list[Event]) -> ParsedChunk:
    time_us = to_arrow(np.array([event[_TIME] for event in events], np.int64)).view(TIME)
    table = records_to_table([event | {_TIME: None} for event in events])
    table = table.drop_columns(_TIME).append_column("Time of change", time_us)
    table = table.rename_columns({_KEY: "Ticket key"})
    resource = ASSIGNEE if ASSIGNEE in table.column_names else None
    roles = Roles("Ticket key", STATUS, "Time of change", resource)
    return ParsedChunk(table, lambda: range(1, len(events) + 1), "event", roles, sparse=True)


def parse_time_us(value: str | float) -> int:
    """Parse ISO 8601, which is in UTC unless it says otherwise, or seconds or milliseconds."""
    if isinstance(value, int | float) or value.isdecimal():
        return round(float(value) * (1000 if float(value) > 1e11 else 1_000_000))
    time = datetime.fromisoformat(value)
    return to_microseconds(time if time.tzinfo else time.replace(tzinfo=UTC))
