"""Parse the moment that a user asks about."""

from __future__ import annotations

from datetime import date, datetime

from cbr.data.columns import max_time, to_microseconds, to_numpy, to_strings
from cbr.data.errors import InputError, Message, Option
from cbr.data.infer.times import parse_times
from cbr.data.infer.zones import get_zone
from cbr.data.log import EventLog
from cbr.data.merge.snapshots import find_newest_seen_us

from .clock import now_us
from .rules import Rules

LAST_EVENT = "last-event"
MomentArgument = str | datetime | date | None


def resolve_moment_us(
    at: MomentArgument, rules: Rules, newest_us: int | None, log: EventLog | None
) -> int:
    """Return the time that `at` stands for.

    By default that is the newest event of the base or of the given log, ignoring events in the
    future.
    """
    if at == "now":
        return now_us()
    if at is None or at == LAST_EVENT:
        if log is not None:
            newest_us = max_time(newest_us, find_newest_seen_us(log.events, now_us()))
        return now_us() if newest_us is None else newest_us
    hint = Message(Option("at"), " takes a time like 2024-05-06T12:00, now or last-event")
    return parse_time_us(at, rules, hint)


def parse_time_us(at: str | datetime | date, rules: Rules, hint: Message) -> int:
    """Parse a time. One without a zone is in the zone of the rules."""
    try:
        when = datetime.fromisoformat(at if isinstance(at, str) else at.isoformat())
    except ValueError:
        try:
            return int(to_numpy(parse_times(to_strings([str(at)]), rules.zone), None)[0])
        except (InputError, TypeError):
            raise InputError(f"cannot read the time {at!r}: ", hint) from None
    return to_microseconds(when if when.tzinfo else when.replace(tzinfo=get_zone(rules.zone)))
