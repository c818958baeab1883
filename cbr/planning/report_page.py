"""The SLA report as one printable HTML page, which loads nothing from elsewhere."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import date
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from cbr.cases.cases import Cases
from cbr.data.columns import from_codes, to_datetime
from cbr.data.infer.zones import SECOND, get_zone
from cbr.data.markup.chart import COLOURS, Axis, draw_chart
from cbr.data.markup.elements import add_element
from cbr.data.markup.pages import add_table, start_page, to_html
from cbr.sla.clock import FOREVER
from cbr.sla.conditions import group_rows
from cbr.sla.rules import DEFAULT, Rules

from .report import CaseOutcomes, ReportRow

_SHOWN_STEPS = 8
_SHOWN_TEAMS = 20
_LABEL_LENGTH = 14
_TICKS = 5


class TimeSpent(NamedTuple):
    """The working time that cases spent in one status with one team."""

    team: str | None
    step: str
    is_paused: bool
    time_us: int


class ReportSection(NamedTuple):
    """What the page says about one SLA.

    Attributes:
        breached: The latest breaches, of which there are `sum(row.breached)` in all.
        spent: Where the time of those cases went.
    """

    rules: Rules
    rows: list[ReportRow]
    breached: CaseOutcomes
    spent: list[TimeSpent]


def add_up_time(cases: Cases, team: str | None, at_us: int) -> list[TimeSpent]:
    """Add up the cases' working time by status, and by the team that had them at that time."""
    log = cases.log
    time_us = np.diff(cases.worked_us, append=0)
    time_us[cases.last] = cases.silence_us(at_us)
    teams = from_codes(log.latest_codes(team or ""), log.names(team or ""))
    group, values = group_rows([teams, log.column("activity")], len(time_us))
    totals_us = np.bincount(2 * group + cases.paused, time_us, 2 * len(values))
    return [
        TimeSpent(
            team=values[cell // 2][0],
            step=values[cell // 2][1] or "",
            is_paused=bool(cell % 2),
            time_us=int(totals_us[cell]),
        )
        for cell in np.flatnonzero(totals_us).tolist()
    ]


def write_page(title: str, sections: Sequence[ReportSection], team: str | None, at_us: int) -> str:
    """Return the page. `team` is the column by which the time is divided, if there is one."""
    page, body = start_page(title)
    zone = sections[0].rules.zone
    add_element(
        body,
        "p",
        f"As of {_format_time(at_us, zone)} ({zone}). A ticket counts in the period in which it "
        "stopped on time or passed its deadline, even if it is still open. It counts in the group "
        "that it is in now, or was in when the SLA's clock stopped.",
    )
    for section in sections:
        name, rows = section.rules.name, section.rows
        add_element(body, "h2", "The default SLA" if name == DEFAULT else f"The SLA “{name}”")
        add_element(body, "p", _summarise(section)).set("class", "opening")
        if rows:
            add_element(body, "div", tabindex=0).extend(_draw_trends(rows))
            add_table(
                body, tabulate_rows(rows, section.rules), text_columns=1 + len(rows[0].groups)
            )
        if len(section.breached.ids):
            add_element(body, "h3", "Where the breached tickets' time went")
            add_table(body, _tabulate_time(section, team))
            add_element(body, "h3", "The breached tickets")
            if (total := sum(row.breached for row in rows)) > len(section.breached.ids):
                add_element(
                    body,
                    "p",
                    f"Both tables cover the latest {len(section.breached.ids):,} of {total:,}.",
                )
            add_table(
                body, _tabulate_breaches(section), text_columns=1 + len(section.breached.values)
            )
    return to_html(page)


def tabulate_rows(rows: Sequence[ReportRow], rules: Rules) -> list[list[str]]:
    """Return a header and the cells of one SLA's rows."""
    by = list(rows[0].groups) if rows else []
    cells = [["period", *by, "opened", "met", "breached", "share met", "median time", "backlog"]]
    for row in rows:
        share = (
            "-"
            if row.met_share is None
            else f"{'' if row.exact else 'at least '}{row.met_share:.1%}"
        )
        median = "-" if row.median_s is None else rules.clock.format_duration(row.median_s * SECOND)
        counts = (f"{count:,}" for count in (row.opened, row.met, row.breached))
        groups = (value or "(none)" for value in row.groups.values())
        cells.append([str(row.period), *groups, *counts, share, median, f"{row.backlog:,}"])
    return cells


def describe_times(rules: Rules) -> str:
    """Return a sentence on what the durations mean."""
    kind = "working" if rules.hours or rules.holidays else "calendar"
    pauses = ", without pauses" if rules.pause else ""
    return f"Times are {kind} time{pauses}."


def _summarise(section: ReportSection) -> str:
    met, breached = (
        sum(getattr(row, name) for row in section.rows) for name in ("met", "breached")
    )
    if not met + breached:
        return "No ticket met or breached it in these periods."
    bound = "" if all(row.exact for row in section.rows) else "At least "
    return (
        f"{bound}{met / (met + breached):.1%} met it: {met:,} did, and {breached:,} breached. "
        + describe_times(section.rules)
    )


def _draw_trends(rows: Sequence[ReportRow]) -> list[Element]:
    """Draw two charts by period: the share of SLAs met, and the counts of tickets."""
    days = sorted({row.period for row in rows})
    step = -(-len(days) // _TICKS)
    ticks: dict[float, str] = {
        place: str(day) for place, day in enumerate(days) if not place % step
    }
    period_axis = Axis("period", {-0.5: "", len(days) - 0.5: ""} | ticks)
    sizes = Counter[str | None]()
    for row in rows:
        sizes[row.group] += row.met + row.breached
    shares = {"all": _trace_share(rows, days)}
    for name, _ in sizes.most_common(len(COLOURS) - 2) if len(sizes) > 1 else ():
        label = (name or "(none)")[:_LABEL_LENGTH]
        if label in shares:
            label = f"{label[: _LABEL_LENGTH - 4]} ({len(shares)})"
        shares[label] = _trace_share([row for row in rows if row.group == name], days)
    counts = {
        name: [(place, total) for place, total in enumerate(_add_by_period(rows, days, name))]
        for name in ("opened", "breached", "backlog")
    }
    return [
        draw_chart(
            "Share of SLAs met",
            period_axis,
            Axis("met", {fifth / 5: f"{fifth / 5:.0%}" for fifth in range(6)}),
            shares,
        ),
        draw_chart(
            "Tickets",
            period_axis,
            Axis.up_to("tickets", max(count for line in counts.values() for _, count in line)),
            counts,
        ),
    ]


def _add_by_period(rows: Iterable[ReportRow], days: list[date], figure: str) -> list[int]:
    totals = dict.fromkeys(days, 0)
    for row in rows:
        totals[row.period] += getattr(row, figure)
    return list(totals.values())


def _trace_share(rows: Sequence[ReportRow], days: list[date]) -> list[tuple[float, float]]:
    """Return a chart's points: each period's position and its share of SLAs met."""
    pairs = zip(
        _add_by_period(rows, days, "met"), _add_by_period(rows, days, "breached"), strict=True
    )
    return [(place, met / (met + late)) for place, (met, late) in enumerate(pairs) if met + late]


def _tabulate_time(section: ReportSection, team: str | None) -> list[list[str]]:
    """Return the hours in each status, in a row for each team."""
    by_step, by_team = Counter[str](), defaultdict[str, Counter[str]](Counter)
    for spent in section.spent:
        step = spent.step + " (paused)" * spent.is_paused
        by_step[step] += spent.time_us
        by_team[spent.team or "(none)"][step] += spent.time_us
    steps = [step for step, _ in by_step.most_common(_SHOWN_STEPS)]
    teams = sorted(by_team.items(), key=lambda pair: -pair[1].total())[:_SHOWN_TEAMS]

    def to_cells(name: str, times_us: Counter[str]) -> list[str]:
        shown_us = [times_us[step] for step in steps]
        shown_us += [times_us.total() - sum(shown_us)] * (len(by_step) > len(steps))
        whole_us = max(by_step.total(), 1)
        return [
            name,
            *(
                f"{time_us / 3600 / SECOND:,.0f}h ({time_us / whole_us:.0%})"
                for time_us in (*shown_us, times_us.total())
            ),
        ]

    header = [team or "", *steps, *["other"] * (len(by_step) > len(steps)), "total"]
    return [header, *(to_cells(*pair) for pair in teams if team), to_cells("all", by_step)]


def _tabulate_breaches(section: ReportSection) -> list[list[str]]:
    outcomes, zone = section.breached, section.rules.zone
    format_duration = section.rules.clock.format_duration
    clocks, values = outcomes.clocks, [column.to_pylist() for column in outcomes.values.values()]
    cells = [["ticket", *outcomes.values, "opened", "due", "finished", "took", "allowed"]]
    for row, case in enumerate(outcomes.ids.to_pylist()):
        times = (
            _format_time(int(times_us[row]), zone)
            for times_us in (clocks.started_us, clocks.due_us, clocks.ended_us)
        )
        lengths = format_duration(clocks.elapsed_us[row]), format_duration(clocks.allowed_us[row])
        cells.append([case, *(column[row] or "(none)" for column in values), *times, *lengths])
    return cells


def _format_time(time_us: int, zone: str) -> str:
    if time_us == FOREVER:
        return "still open"
    return f"{to_datetime(time_us).astimezone(get_zone(zone)):%Y-%m-%d %H:%M}"
