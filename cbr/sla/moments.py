"""Parse the moment that a user asks about."""

from __future__ import annotations

from datetime import date, datetime

from cbr.data.columns import latest, microseconds, strings, to_numpy
from cbr.data.errors import InputError, Message, Option
from cbr.data.infer.times import parse_times
from cbr.data.infer.zones import zone_named
from cbr.data.log import EventLog
from cbr.data.merge.snapshots import newest_seen_us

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
            newest_us = latest(newest_us, newest_seen_us(log.events, now_us()))
        return now_us() if newest_us is None else newest_us
    hint = Message(Option("at"), " takes a time like 2024-05-06T12:00, now or last-event")
    return parse_time_us(at, rules, hint)


def parse_time_us(at: str | datetime | date, rules: Rules, hint: Message) -> int:
    """Parse a time. One without a zone is in the zone of the rules."""
    try:
        when = datetime.fromisoformat(at if isinstance(at, str) else at.isoformat())
    except ValueError:
        try:
            return int(to_numpy(parse_times(strings([str(at)]), rules.zone), None)[0])
        except (InputError, TypeError):
            raise InputError(f"cannot read the time {at!r}: ", hint) from None
    return microseconds(when if when.tzinfo else when.replace(tzinfo=zone_named(rules.zone)))
