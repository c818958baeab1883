"""Which alerts go to which channel: `--notify`, `--webhook`, and `[[notify]]` tables."""

from __future__ import annotations

import json
import os
import re
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote

from cbr.data.columns import to_arrow, to_strings
from cbr.data.errors import InputError, Option
from cbr.data.log import EventLog
from cbr.data.text import quote_text, suggest_name, to_key
from cbr.db import ledger
from cbr.measures.features.queues import team_columns
from cbr.retain.history import SqliteHistory
from cbr.sla.conditions import Condition, all_hold, latest_values, require_column
from cbr.sla.rules import ALL, as_names

from .schedule import Schedule

KINDS = ("at_risk", "overdue", "bottleneck", "digest")
_KEYS = ("url", "webhook", "name", "where", "kinds", "sla", "digest")


@dataclass(frozen=True, repr=False)
class Route:
    """The URL holds secrets, so only the name is ever shown or stored."""

    name: str
    url: str
    where: tuple[Condition, ...] = ()
    kinds: tuple[str, ...] = KINDS
    slas: tuple[str, ...] = ()  # empty for all
    digest: Schedule | None = None
    for_people: bool = True  # False for a webhook, which gets each alert as JSON

    @property
    def key(self) -> str:
        """Of its outbox. A mended URL keeps it; what waits for one team never goes to another."""
        checksum = zlib.crc32(repr(sorted(map(tuple, self.where))).encode())
        return f"{self.name} {checksum:08x}" if self.where else self.name

    def check(self, store: SqliteHistory) -> None:
        """Refuse an SLA or a column that the base does not have."""
        try:
            for name in self.slas:
                store.rules.for_sla(name)
            for condition in self.where if store.snapshot.has_cases() else ():
                require_column("where", condition.column, [*store.attributes(), "branch"])
        except InputError as error:
            raise InputError(f"the channel {self.name!r}: ", error.message) from None

    def takes(self, alerts: Sequence[Any], log: EventLog) -> list[int]:
        alerts = [a for a in alerts if a.kind in self.kinds and a.sla in (self.slas or [a.sla])]
        if self.where and alerts:
            held = all_hold(self.where, partial(latest_values, log), len(log))
            cases = {None, *log.ids.filter(to_arrow(held)).to_pylist()}
            alerts = [alert for alert in alerts if alert.case_id in cases and self._minds(alert)]
        return [alert.id for alert in alerts]

    def _minds(self, alert: Any) -> bool:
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
        ledger.enqueue(connection, route.key, route.takes(alerts, log))


def routes_of(given: Any, webhook: str | None = None) -> tuple[Route, ...]:
    """Make routes from Apprise URLs and tables, and from the URL of `--webhook`.

    A route without a name is called by its service: `slack`, `slack 2`, `webhook`.
    """
    entries = enumerate(given if isinstance(given, list | tuple) else [given], 1)
    tables: dict[str | Option, Any] = {Option("webhook"): {"webhook": webhook}} if webhook else {}
    for number, entry in entries:
        tables[f"notify {number}"] = entry if isinstance(entry, Mapping) else {"url": entry}
    routes, services = [], Counter[str]()
    for origin, table in tables.items():
        try:
            routes.append(_route(table, services))
        except InputError as error:
            raise InputError(origin, ": ", error.message) from None
    names = Counter(route.name for route in routes)
    if twice := [name for name, count in names.items() if count > 1]:
        raise InputError(f"the channel's name {quote_text(twice[0])} is taken")
    return tuple(routes)


def _route(table: Mapping[str, Any], services: Counter[str]) -> Route:
    if unknown := [key for key in table if key not in _KEYS]:
        raise InputError(f"unknown key {quote_text(unknown[0])}{suggest_name(unknown[0], _KEYS)}")
    service, url = _service_and_url(table)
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
        tuple(Condition.parse(one, "where") for one in as_names(table.get("where", ()))),
        kinds,
        () if ALL in slas else slas,
        Schedule.parse(str(table["digest"])) if table.get("digest") else None,
        for_people="webhook" not in table,
    )


def _service_and_url(table: Mapping[str, Any]) -> tuple[str, str]:
    url = str(table.get("webhook", table.get("url", "")))
    url = re.sub(r"\$\{(\w+)\}", _from_environment, url).strip()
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


def _from_environment(named: re.Match[str]) -> str:
    if named[1] not in os.environ:
        raise InputError(f"the environment has no {named[1]}")
    before, after = named.string[: named.start()], named.string[named.end() :]
    in_login = "://" in before and re.match("[^/?]*@", after)
    return quote(os.environ[named[1]], safe="") if in_login else os.environ[named[1]]
