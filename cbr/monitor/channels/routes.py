"""Which alerts go to which channel, as set by `--notify`, `--webhook` and `[[notify]]` tables."""

from __future__ import annotations

import json
import os
import re
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote

from cbr.data.columns import to_arrow, to_strings
from cbr.data.errors import InputError, Option
from cbr.data.log import EventLog
from cbr.data.text import quote_text, suggest_name, to_key
from cbr.db import ledger
from cbr.measures.features.queues import team_columns
from cbr.retain.history import SqliteHistory
from cbr.sla.clock import Calendar, clock_for
from cbr.sla.conditions import Condition, all_hold, latest_values, require_column
from cbr.sla.rules import ALL, as_names

KINDS = ("at_risk", "overdue", "bottleneck", "digest")
_KEYS = ("url", "webhook", "name", "where", "kinds", "sla", "digest")


@dataclass(frozen=True, repr=False)
class Route:
    """A channel's settings. Its URL holds secrets, so only its name is ever shown or stored."""

    name: str
    url: str
    where: tuple[Condition, ...] = ()
    kinds: tuple[str, ...] = KINDS
    slas: tuple[str, ...] = ()  # empty for all
    digest: Schedule | None = None
    for_people: bool = True  # False for a webhook, which gets each alert as JSON

    @property
    def key(self) -> str:
        """The key of its outbox.

        It does not depend on the URL, so waiting alerts survive a corrected one. It does depend on
        `where`, so that one team's alerts never go to another.
        """
        checksum = zlib.crc32(repr(sorted(map(tuple, self.where))).encode())
        return f"{self.name} {checksum:08x}" if self.where else self.name

    def check(self, history: SqliteHistory) -> None:
        """Refuse an SLA or a column that the base does not have."""
        try:
            for name in self.slas:
                history.rules.for_sla(name)
            for condition in self.where if history.snapshot.has_cases() else ():
                require_column("where", condition.column, [*history.attributes(), "branch"])
        except InputError as error:
            raise InputError(f"the channel {self.name!r}: ", error.message) from None

    def select_alerts(self, alerts: Sequence[Any], log: EventLog) -> list[int]:
        """Return the ids of the alerts that this route wants. `log` holds their cases."""
        alerts = [a for a in alerts if a.kind in self.kinds and a.sla in (self.slas or [a.sla])]
        if self.where and alerts:
            matches = all_hold(self.where, partial(latest_values, log), len(log))
            cases = {None, *log.ids.filter(to_arrow(matches)).to_pylist()}
            alerts = [
                alert for alert in alerts if alert.case_id in cases and self._is_relevant(alert)
            ]
        return [alert.id for alert in alerts]

    def _is_relevant(self, alert: Any) -> bool:
        """Return False for a bottleneck that `where` excludes, such as another team's."""
        if alert.kind != "bottleneck":
            return True
        detail = json.loads(alert.detail)
        column, group = to_key(detail["column"] or ""), detail["group"] or ""
        if relevant := [rule for rule in self.where if to_key(rule.column) == column]:
            return bool(all_hold(relevant, lambda _: to_strings([group]), 1)[0])
        return not team_columns([rule.column for rule in self.where])


def enqueue(connection: Any, routes: Sequence[Route], alerts: Sequence[Any], log: EventLog) -> None:
    """Put new alerts, about cases of `log`, into the outboxes that want them."""
    for route in routes:
        ledger.enqueue(connection, route.key, route.select_alerts(alerts, log))


def parse_routes(notify: Any, webhook: str | None = None) -> tuple[Route, ...]:
    """Parse Apprise URLs and `[[notify]]` tables, and the URL of `--webhook`.

    A route without a name is named after its service: `slack`, `slack 2`, `webhook`.
    """
    entries = enumerate(notify if isinstance(notify, list | tuple) else [notify], 1)
    tables: dict[str | Option, Any] = {Option("webhook"): {"webhook": webhook}} if webhook else {}
    for number, entry in entries:
        tables[f"notify {number}"] = entry if isinstance(entry, Mapping) else {"url": entry}
    routes, services = [], Counter[str]()
    for origin, table in tables.items():
        try:
            routes.append(_parse_route(table, services))
        except InputError as error:
            raise InputError(origin, ": ", error.message) from None
    names = Counter(route.name for route in routes)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise InputError(f"the channel's name {quote_text(repeated[0])} is taken")
    return tuple(routes)


def _parse_route(table: Mapping[str, Any], services: Counter[str]) -> Route:
    if unknown := [key for key in table if key not in _KEYS]:
        raise InputError(f"unknown key {quote_text(unknown[0])}{suggest_name(unknown[0], _KEYS)}")
    service, url = _parse_url(table)
    kinds = as_names(table.get("kinds", KINDS))
    if unknown := [kind for kind in kinds if kind not in KINDS]:
        raise InputError(f"{quote_text(unknown[0])} is not a kind{suggest_name(unknown[0], KINDS)}")
    if not (name := str(table.get("name", ""))):
        services[service] += 1
        name = service if services[service] == 1 else f"{service} {services[service]}"
    slas = as_names(table.get("sla", ()))
    return Route(
        name,
        url,
        tuple(Condition.parse(text, "where") for text in as_names(table.get("where", ()))),
        kinds,
        () if ALL in slas else slas,
        Schedule.parse(str(table["digest"])) if table.get("digest") else None,
        for_people="webhook" not in table,
    )


def _parse_url(table: Mapping[str, Any]) -> tuple[str, str]:
    url = str(table.get("webhook", table.get("url", "")))
    url = re.sub(r"\$\{(\w+)\}", _expand_variable, url).strip()
    if "webhook" not in table:
        if not (scheme := re.match(r"(\w+)://", url)):
            raise InputError("it needs a url, like slack://... or mailtos://..., or a webhook")
        return scheme[1].lower(), url
    if "url" in table:
        raise InputError("give either a url or a webhook")
    if table.get("digest"):
        raise InputError("a webhook cannot have a digest, which is written for people")
    if not re.match(r"https?://[^/\s]", url, re.IGNORECASE):
        raise InputError("a webhook's URL begins with http:// or https://")
    return "webhook", url


def _expand_variable(match: re.Match[str]) -> str:
    """Return the value of a `${NAME}` in a URL, escaped if it is part of the login."""
    if match[1] not in os.environ:
        raise InputError(f"the environment has no {match[1]}")
    before, after = match.string[: match.start()], match.string[match.end() :]
    in_login = "://" in before and re.match("[^/?]*@", after)
    return quote(os.environ[match[1]], safe="") if in_login else os.environ[match[1]]


class Schedule(NamedTuple):
    """When the morning list is due, like `Mon-Fri 08:00`."""

    hours: str  # as working hours that last a minute, so that a calendar can find the times

    @staticmethod
    def parse(text: str) -> Schedule:
        error = InputError(
            f"digest takes days and a time like 'Mon-Fri 08:00', not {quote_text(text)}"
        )
        match = re.fullmatch(r"(?:(\D*?)\s+)?([01]?\d|2[0-3])[:.]([0-5]\d)", text.strip())
        if not match:
            raise error
        days = "Mon-Sun" if (match[1] or "daily").lower() == "daily" else match[1]
        minute = int(match[2]) * 60 + int(match[3])
        start, stop = (f"{at // 60:02}:{at % 60:02}" for at in (minute, minute + 1))
        schedule = Schedule(f"{days} {start}-{stop}")
        try:
            schedule.last_us(0, "UTC")
        except InputError:
            raise error from None
        return schedule

    def last_us(self, at_us: int, zone: str) -> int:
        """Return the latest scheduled time that is not after `at_us`."""
        calendar = clock_for(zone, self.hours, ())
        assert isinstance(calendar, Calendar)
        passed = int(calendar.opens_us.searchsorted(at_us, "right"))
        return int(calendar.opens_us[max(0, passed - 1)])
