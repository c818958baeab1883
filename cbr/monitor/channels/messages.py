"""Write alerts and morning lists as messages for people."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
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
    max_length: int = 4000

    def format_line(self, alert: dict[str, Any]) -> str:
        """Return an alert as one line, without its reason, which is slow to compute."""
        if not alert["case"]:
            link = self._link(f"alerts?digest={alert['id']}") if alert["kind"] == "digest" else ""
            return f"{self._clean(alert['message'], self.max_length)} {link}".strip()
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
        return Notification(
            title, self._join_entries("", map(entry, alerts), len(alerts), "alerts")
        )

    def format_morning_list(
        self,
        at: datetime,
        outlook: Sequence[Outlook],
        bottlenecks: Sequence[str],
        verdicts: Sequence[dict[str, Any]],
        total: int,
    ) -> Notification:
        """Return the morning list. `verdicts` are the most urgent of `total` cases."""
        head = "\n".join(map(self._format_outlook, outlook))
        listed = bottlenecks[: max(1, min(_MAX_QUEUES, self.max_length // 500))]
        head += "".join(f"\n{self._clean(text, 400)}" for text in listed)
        if rest := len(bottlenecks) - len(listed):
            head += f"\nAnd {rest:,} more with a bottleneck. {self._link('outlook')}"
        body = self._join_entries(head, map(self._format_case, verdicts), total, "cases?sla=all")
        return Notification(f"Outlook for {self._time(at)}", body)

    def _format_outlook(self, row: Outlook) -> str:
        return (
            f"{self._sla(row.sla)}{row.open:,} open, "
            f"{'' if row.exact else 'at most '}{row.overdue + row.dormant:,} overdue, "
            f"{row.at_risk:,} at risk. Expect {row.expected_late:.0f} more to breach within 7 days "
            f"({row.low} to {row.high})."
        ) + (f" There is no estimate for {row.no_estimate:,}." if row.no_estimate else "")

    def _join_entries(self, head: str, entries: Iterable[str], total: int, page: str) -> str:
        """Join as many entries as the service has room for, and count the rest."""
        body, count, link = head, 0, self._link(page)
        for entry in entries:
            if count == MAX_CASES or (count and len(body + entry + link) + 40 > self.max_length):
                break
            body, count = f"{body}\n\n{entry}", count + 1
        if count < total:
            body += f"\n\nAnd {total - count:,} more. {link}"
        return body.strip()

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

    def _clean(self, text: str, limit: int = _MAX_VALUE_LENGTH) -> str:
        return self.escape(sanitize(" ".join(text[:limit].split()))) + "…" * (len(text) > limit)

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
    query = "" if sla == DEFAULT else f"?sla={quote(sla, safe='')}"
    return f"case/{quote(verdict['case'], safe='')}{query}"


def _name_state(verdict: dict[str, Any]) -> str:
    if verdict["state"] == "finished" and verdict.get("sla", DEFAULT) != DEFAULT:
        return "missed the SLA"  # the case itself may be open
    words = {"finished": "finished late", "overdue": "overdue", "dormant": "overdue"}
    return words.get(verdict["state"], "at risk")
