"""The SLA report, against counts that are made by hand."""

import json
import random
import runpy
from collections import Counter
from datetime import date
from statistics import median

import pytest
from making import at, table
from monitoring import post, running, settled

import cbr

DAY = 24


@pytest.fixture
def events():
    rng, events = random.Random(0), []
    for number in range(300):
        start, team = (
            rng.randrange(100 * DAY),
            rng.choice(["Network", "Network", "network", "<Apps>", None]),
        )
        values = {"team": team, "priority": rng.choice("12")}
        events.append((f"t{number}", "open", start, values))
        events += [(f"t{number}", "close", start + rng.randrange(1, 20 * DAY), values)] * (
            number % 5 > 0
        )
    return events


def count_by_hand(events, now, period):
    counts, hours = Counter(), {}
    ends = {case: hour for case, step, hour, _ in events if step == "close" and hour <= now}
    for case, step, start, values in events:
        if step == "open" and start <= now:
            team, end, due = (values["team"] or "").lower(), ends.get(case), start + 10 * DAY
            counts[period(start), team, "opened"] += 1
            if (end or now) > due:
                counts[period(due), team, "breached"] += 1
            elif end:
                counts[period(end), team, "met"] += 1
            if end:
                hours.setdefault((period(end), team), []).append(end - start)
            for day in {period(hour) for hour in (*range(start, end or now, DAY), end or now)}:
                counts[day, team, "backlog"] += not end or day < period(end)
    return +counts, {key: median(values) * 3600 for key, values in hours.items()}


@pytest.mark.parametrize("now", [70 * DAY + 3, 130 * DAY])
@pytest.mark.parametrize("length", ["week", "month", "quarter"])
def test_the_counts_equal_a_count_by_hand(base, events, length, now):
    def period(hour):
        day = at(hour).date()
        if length == "week":
            return date.fromordinal(day.toordinal() - day.weekday())
        return date(day.year, day.month if length == "month" else (day.month - 1) // 3 * 3 + 1, 1)

    base.load(table(*events), end="close", deadline="10d")
    rows = base.report(period=length, by="Team", at=at(now))
    counts, medians = count_by_hand(events, now, period)
    keys = {(row.period, (row.group or "").lower()): row for row in rows}
    figures = ("opened", "met", "breached", "backlog")
    assert (
        +Counter({(*key, x): getattr(row, x) for key, row in keys.items() for x in figures})
        == counts
    )
    assert {key: row.median_s for key, row in keys.items() if row.median_s} == medians
    assert {row.group for row in rows} == {"Network", "<Apps>", None}


def test_the_outlook_counts_open_breaches_as_the_report_does(base, events):
    base.load(table(*events), end="close", deadline="10d")
    now, by = 100 * DAY, ["team", "priority"]
    rows = base.report(period="quarter", by=by, at=at(now), since=at(now - 28 * DAY))
    for outlook in base.outlook(by=by, at=at(now)):
        mine = [row for row in rows if row.group.lower() == outlook.group.lower()]
        met, breached = (sum(getattr(row, name) for row in mine) for name in ("met", "breached"))
        assert (outlook.met, outlook.breached, outlook.met_share) == (
            met,
            breached,
            met / (met + breached),
        )
        assert outlook.group == " / ".join(value or "(none)" for value in outlook.groups.values())


@pytest.mark.parametrize("until", ["2024-02", "2024-02-29", "2024-03-01"])
def test_a_range_of_days_gives_those_periods(base, events, until):
    base.load(table(*events), end="close", deadline="10d", timezone="Asia/Tokyo")
    assert base.report(since="2024-02", until=until) == [base.report()[1]]
    with pytest.raises(cbr.InputError, match="must be after"):
        base.report(since="2024-04", until=until)


def test_the_command_and_the_monitor_give_the_same_rows_and_a_page(base, events, run, tmp_path):
    base.load(table(*events), end="close", deadline="10d")
    with running(base) as client:
        post(client, ("t1", "close", 200 * DAY), ("t0", "close", 200 * DAY))
        settled(client)
        served = client.get(
            "/report", params={"by": ["team", "priority"], "where": "priority=1"}
        ).json()
        assert client.get("/report", params={"by": "teem"}).status_code == 422
    flags = "--by", "team", "--by", "priority", "--where", "priority=1"
    ran = run("report", base.path, *flags, "--format", "json", "--html", tmp_path / "sla.html")
    assert json.loads(ran.out) == served and served[0]["period"] == "2024-01-01"
    page = (tmp_path / "sla.html").read_text()
    assert "&lt;Apps&gt;" in page and "<Apps>" not in page and "src=" not in page
    breached = page.partition("The breached tickets</h3>")[2].count("<tr>") - 1
    assert breached == sum(row["breached"] for row in served) and page.count("<svg") == 2
    assert "share met" in run("report", base.path).out
    assert run("report", base.path, *flags, "--format", "csv").out.count("\n") == len(served) + 1


def test_groups_with_like_names_keep_their_own_lines(base, run, tmp_path):
    events = []
    for number, team in enumerate(["all", "Service Desk Level 1", "Service Desk Level 2"]):
        events += [(team, "open", number, {"team": team}), (team, "close", 5, {"team": team})]
    base.load(table(*events), end="close", deadline="4h")
    run("report", base.path, "--by", "team", "--html", tmp_path / "sla.html")
    chart = (tmp_path / "sla.html").read_text().partition("</svg>")[0]
    assert chart.count(">all") == chart.count(">Service De") == 2


def test_the_staffed_desk_s_counts_equal_the_truth(base, shared):
    script = runpy.run_path(shared / "spikes" / "staffed_desk.py")
    truth, end = script["run"](0, days=70), 70 * 8
    rules = {"hours": "Mon-Fri 9-17", "deadline": "Priority: P1=6h, P2=12h, P3=24h, P4=40h"}
    base.load(script["events"](truth, end), **rules)
    counts = Counter()
    for ticket in truth.itertuples():
        outcome = ("breached", ticket.due) if ticket.late else ("met", ticket.resolved)
        for figure, hour in (("opened", ticket.opened), outcome):
            counts[script["wall"](hour).date().replace(day=1), ticket.team, figure] += hour < end
    rows = base.report(by="Team", at=script["wall"](end).to_pydatetime())
    figures = ("opened", "met", "breached")
    assert (
        +Counter({(row.period, row.group, x): getattr(row, x) for row in rows for x in figures})
        == +counts
    )
