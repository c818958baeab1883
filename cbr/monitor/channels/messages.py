"""Write alerts and morning lists as messages for people."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import quote

from cbr.cases.verdicts import FIELDS
from cbr.data.infer.zones import get_zone
from cbr.data.text import sanitize
from cbr.service.outlook import Outlook
from cbr.sla.rules import DEFAULT

MAX_CASES = 20
_MAX_VALUE_LENGTH = 120
_MAX_QUEUES = 8


class Notification(NamedTuple):
    title: str
    body: str


def escape_mentions(text: str) -> str:
    """Insert zero-width spaces, so that a chat service finds no mentions or links in a text."""
    return re.sub(r"(?<=[@<])|(?<=\])(?=\()", "\u200b", text)


@dataclass(frozen=True)
class AlertFormatter:
    """Writes the messages of one channel."""

    zone: Callable[[], str]
    find_reason: Callable[[str, str], str | None]  # takes a case and an SLA
    public_url: str | None = None
    escape: Callable[[str], str] = escape_mentions
    fits: Callable[[Notification], bool] = lambda _: True  # whether the service takes it whole

    def format_line(self, alert: dict[str, Any]) -> str:
        """Return an alert as one line, without its reason, which is slow to compute."""
        if not alert["case"]:
            link = self._link(f"alerts?digest={alert['id']}") if alert["kind"] == "digest" else ""
            return f"{self._clean(alert['message'], None)} {link}".strip()
        return " · ".join(self._lines(alert["verdict"], None))

    def format_alerts(self, alerts: Sequence[dict[str, Any]]) -> Notification:
        """Return one message for several alerts."""

        def entry(alert: dict[str, Any]) -> str:
            return self._format_case(alert["verdict"]) if alert["case"] else self.format_line(alert)

        states = Counter(_name_state(alert["verdict"]) for alert in alerts if alert["case"])
        kinds = Counter(alert["kind"] for alert in alerts)
        parts = ["Summary"] if kinds["digest"] else []
        parts += (f"{count:,} {state}" for state, count in states.items())
        if count := kinds["bottleneck"]:
            parts.append(f"{count:,} bottleneck{'s' * (count > 1)}")
        title = ", ".join(parts)
        alerts = sorted(alerts, key=lambda alert: bool(alert["case"]))  # summaries go first
        if len(alerts) == 1 and alerts[0]["case"]:
            title = f"{self._clean(alerts[0]['case'])}: {_name_state(alerts[0]['verdict'])}"
        return self._add_entries(Notification(title, ""), map(entry, alerts), len(alerts), "alerts")

    def format_morning_list(
        self,
        at: datetime,
        outlook: Sequence[Outlook],
        bottlenecks: Sequence[str],
        verdicts: Sequence[dict[str, Any]],
        total: int,
    ) -> Notification:
        """Return the morning list. `verdicts` are the most urgent of `total` cases."""
        title, lines = f"Outlook for {self._time(at)}", list(map(self._format_outlook, outlook))
        for count, text in enumerate(bottlenecks):
            line = self._clean(text, None)
            # Half of the room is kept for the cases.
            has_room = self.fits(Notification(title, "\n".join([*lines, line] * 2)))
            if count == _MAX_QUEUES or (count and not has_room):
                rest = len(bottlenecks) - count
                lines.append(f"And {rest:,} more with a bottleneck. {self._link('outlook')}")
                break
            lines.append(line)
        head = Notification(title, "\n".join(lines))
        return self._add_entries(head, map(self._format_case, verdicts), total, "cases?sla=all")

    def _format_outlook(self, row: Outlook) -> str:
        return (
            f"{self._sla(row.sla)}{row.open:,} open, "
            f"{'' if row.exact else 'at most '}{row.overdue + row.dormant:,} overdue, "
            f"{row.at_risk:,} at risk. Expect {row.expected_late:.0f} more to breach within 7 days "
            f"({row.low} to {row.high})."
        ) + (f" There is no estimate for {row.no_estimate:,}." if row.no_estimate else "")

    def _add_entries(
        self, head: Notification, entries: Iterable[str], total: int, page: str
    ) -> Notification:
        """Add as many entries as the service has room for, but at least one, and count the rest."""

        def join(listed: list[str]) -> Notification:
            rest = total - len(listed)
            ending = f"And {rest:,} more. {self._link(page)}" if rest > 0 else ""
            return head._replace(body="\n\n".join([head.body, *listed, ending]).strip())

        listed: list[str] = []
        for entry in islice(entries, MAX_CASES):
            if listed and not self.fits(join([*listed, entry])):
                break
            listed.append(entry)
        return join(listed)

    def _format_case(self, verdict: dict[str, Any]) -> str:
        is_open = verdict["state"] in ("at_risk", "on_track")
        reason = self.find_reason(verdict["case"], verdict.get("sla", DEFAULT)) if is_open else None
        return "\n".join(self._lines(verdict, reason))

    def _lines(self, row: dict[str, Any], reason: str | None) -> list[str]:
        shown = [
            f"{name}: {value}"
            for name, value in row.items()
            if name not in FIELDS and value is not None
        ]
        state = _name_state(row)
        if state == "at risk":
            state = f"{min(row['p_late'], 0.99):.0%} likely to be late"
        due = f", due {self._time(row['due'])}" if row["due"] else ""
        step = f"“{row['last_activity']}” on {self._time(row['last_event'])}"
        lines = [
            f"{self._sla(row.get('sla', DEFAULT))}{self._clean(row['case'])}: {state}{due}",
            ", ".join(map(self._clean, shown)),
            self._clean(reason or f"Its last step was {step}.", 400),
            self._link(_case_page(row)),
        ]
        return list(filter(None, lines))

    def _clean(self, text: str, limit: int | None = _MAX_VALUE_LENGTH) -> str:
        kept = text[:limit]
        return self.escape(sanitize(" ".join(kept.split()))) + "…" * (kept != text)

    def _sla(self, name: str) -> str:
        return "" if name == DEFAULT else f"{self._clean(name)} SLA, "

    def _time(self, time: datetime | str) -> str:
        time = datetime.fromisoformat(time) if isinstance(time, str) else time
        if time.year < 9999:  # converting a later time could overflow
            time = time.astimezone(get_zone(self.zone()))
        return f"{time:%a %Y-%m-%d %H:%M %Z}"

    def _link(self, page: str) -> str:
        return f"{self.public_url.rstrip('/')}/#{page}" if self.public_url else ""


def _case_page(verdict: dict[str, Any]) -> str:
    sla = verdict.get("sla", DEFAULT)
    query = "" if sla == DEFAULT else f"?sla={_quote(sla)}"
    return f"case/{_quote(verdict['case'])}{query}"


def _quote(text: str) -> str:
    """Encode a part of a link, including the characters that Markdown would take for its own."""
    return quote(text, safe="").replace("_", "%5F").replace("~", "%7E")


def _name_state(verdict: dict[str, Any]) -> str:
    if verdict["state"] == "finished" and verdict.get("sla", DEFAULT) != DEFAULT:
        return "missed the SLA"  # the case itself may be open
    words = {"finished": "finished late", "overdue": "overdue", "dormant": "overdue"}
    return words.get(verdict["state"], "at risk")
