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
from cbr.monitor.views.work_list import WorkList
from cbr.service.outlook import Outlook
from cbr.sla.rules import DEFAULT

MAX_CASES = 20
_MAX_VALUE_LENGTH = 120
_MAX_QUEUES = 8
# The heading of each part of a `WorkList`, and the page of the dashboard that has all of it.
_SECTIONS = (
    ("Urgent", "cases?sla=all&urgent=true"),
    ("Next to work on", "cases?sla=all"),
    ("Also at risk or overdue", "cases?sla=all&state=at%5Frisk%2Coverdue"),
)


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
        work: WorkList,
    ) -> Notification:
        """Return the morning list."""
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
        return self.add_work_list(Notification(title, "\n".join(lines)), work)

    def add_work_list(self, head: Notification, work: WorkList) -> Notification:
        """Add a section for each part of the list, with as many cases as there is room for.

        The urgent and the next cases take turns, so that neither crowds out the other. The first
        of each is always listed.
        """
        sections = work.urgent, work.waiting, work.others
        listed: list[list[str]] = [[] for _ in sections]

        def join() -> Notification:
            paragraphs = [head.body]
            for section, entries, (name, page) in zip(sections, listed, _SECTIONS, strict=True):
                if not section.total:
                    continue
                heading = f"{name} ({section.total:,}):"
                if work.order_note and section is work.waiting:
                    heading += f"\n{self._clean(work.order_note, None)}"
                paragraphs += [heading, *entries]
                if rest := section.total - len(entries):
                    count = f"And {rest:,} more." if entries else "See the dashboard."
                    paragraphs.append(f"{count} {self._link(page)}".strip())
            return head._replace(body="\n\n".join(paragraphs).strip())

        turns = sorted(
            (row, part) for part in (0, 1) for row in range(len(sections[part].verdicts))
        )
        turns += [(row, 2) for row in range(len(work.others.verdicts))]
        for row, part in turns[:MAX_CASES]:
            listed[part].append(self._format_case(sections[part].verdicts[row], with_work=True))
            is_required = row == 0 and (part < 2 or len(turns) == len(work.others.verdicts))
            if not is_required and not self.fits(join()):
                listed[part].pop()
                break
        return join()

    def _format_outlook(self, row: Outlook) -> str:
        text = (
            f"{self._sla(row.sla)}{row.open:,} open, "
            f"{'' if row.exact else 'at most '}{row.overdue + row.dormant:,} overdue, "
            f"{row.at_risk:,} at risk. Expect {row.expected_late:.0f} more to breach within 7 days "
            f"({row.low} to {row.high})."
        )
        if row.expected_new_late is not None:
            text += f" Expect another {row.expected_new_late:.0f} among cases yet to arrive."
        return text + (f" There is no estimate for {row.no_estimate:,}." if row.no_estimate else "")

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

    def _format_case(self, verdict: dict[str, Any], with_work: bool = False) -> str:
        is_open = verdict["state"] in ("at_risk", "on_track")
        reason = self.find_reason(verdict["case"], verdict.get("sla", DEFAULT)) if is_open else None
        return "\n".join(self._lines(verdict, reason, _describe_work(verdict) if with_work else ""))

    def _lines(self, row: dict[str, Any], reason: str | None, work: str = "") -> list[str]:
        shown = [
            f"{name}: {value}"
            for name, value in row.items()
            if name not in FIELDS and value is not None
        ]
        state = _name_state(row)
        if row["state"] == "no_estimate":
            state = "no estimate"
        elif state == "at risk":
            state = f"{min(row['p_late'], 0.99):.0%} likely to be late"
        due = f", due {self._time(row['due'])}" if row["due"] else ""
        step = f"“{row['last_activity']}” on {self._time(row['last_event'])}"
        lines = [
            f"{self._sla(row.get('sla', DEFAULT))}{self._clean(row['case'])}: {state}{due}",
            ", ".join(map(self._clean, shown)),
            work,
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


def _describe_work(verdict: dict[str, Any]) -> str:
    """Say that a case is paused or in progress, or else what it would take."""
    work_s, chance = verdict["work_s"], verdict["p_late_if_started"]
    if verdict["paused"] or verdict["in_progress"]:
        return "It is paused." if verdict["paused"] else "It is in progress."
    if work_s is None:
        return ""
    work = f"{work_s / 3600:.1f} hours" if work_s >= 3600 else f"{max(1, work_s / 60):.0f} min"
    if chance is None or verdict["state"] == "overdue":
        return f"It needs about {work} of work."
    risk = f"{min(chance, 0.99):.0%} likely to be late if started now"
    return f"It needs about {work} of work, and is {risk}."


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
