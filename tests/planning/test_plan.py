"""The plan, against the real continuations of invented desks."""

import json
from datetime import date

import numpy as np
import pandas as pd
import pytest
import staffed
from desks import SETTINGS, desk_events

import cbr
from cbr.planning.capacity.trends import forecast_weeks


@pytest.fixture(autouse=True)
def few_futures(monkeypatch):
    monkeypatch.setattr("cbr.planning.capacity.simulation.STAGES", 60_000)


def breaches(rows):
    return sum(row.breaches for row in rows)


def continue_desk(desk, days=20, **what_if):
    futures = [desk.branch(number, **what_if).run(days) for number in range(8)]
    return np.mean([future.count_breaches(desk.now) for future in futures])


def test_what_ifs_come_near_the_truth(staffed_desk):
    desk, base = staffed_desk
    more_staff = dict.fromkeys(staffed.TEAMS, 1)
    assert breaches(base.plan()) == pytest.approx(continue_desk(desk), rel=0.35)
    truth = continue_desk(desk, staff=more_staff)
    assert breaches(base.plan(staff=more_staff)) == pytest.approx(truth, rel=0.35)
    truth = continue_desk(desk, factor=1.2)
    assert breaches(base.plan(arrivals="+20%")) == pytest.approx(truth, rel=0.35)


def test_rows_add_up_and_repeat_exactly(staffed_desk, run):
    desk, base = staffed_desk
    rows = json.loads(run("plan", base.path, "--by", "team", "--weeks", 2, "--format", "json").out)
    assert [(row["group"], row["week"]) for row in rows] == [
        (team, week) for team in sorted(staffed.TEAMS) for week in ("2025-03-28", "2025-04-04")
    ]
    for row in rows:
        assert row["arrivals"] == pytest.approx(5 * desk.rates[row["group"]], rel=0.2)
        assert row["low"] <= round(row["breaches"]) <= row["high"] and row["open"] > 0
    whole = base.plan(weeks=2)
    assert whole == base.plan(weeks=2) and whole[1].week == date(2025, 4, 4)
    assert breaches(whole) == pytest.approx(sum(row["breaches"] for row in rows), abs=0.1)
    assert breaches(base.plan(weeks=2, by="Priority")) == pytest.approx(breaches(whole), abs=0.1)


def test_a_change_of_staff_touches_only_its_team(staffed_desk):
    base = staffed_desk[1]
    usual, fewer = (base.plan(by="Team", weeks=1, staff=staff) for staff in (None, "network=-1"))
    changed = [(a, b) for a, b in zip(usual, fewer, strict=True) if a != b]
    assert [(a.group, a.breaches < b.breaches, a.open < b.open) for a, b in changed] == [
        ("Network", True, True)
    ]


def test_without_arrivals_the_backlog_drains(staffed_desk):
    rows = staffed_desk[1].plan(arrivals="-100%")
    assert {row.arrivals for row in rows} == {0} and rows[-1].open == rows[-1].breaches == 0


def test_a_target_gives_the_fewest_people_that_meet_it(staffed_desk):
    base = staffed_desk[1]
    extra = {row.group: row.extra_staff for row in base.plan(target="92%", weeks=1)}
    assert max(extra.values()) > 0

    def shares(staff):
        return {row.group: row.met_share for row in base.plan(by="Team", weeks=1, staff=staff)}

    assert min(shares(extra).values()) >= 0.92
    fewer = shares({team: count - 1 for team, count in extra.items()})
    assert all(fewer[team] < 0.92 for team, count in extra.items() if count)
    assert {row.extra_staff for row in base.plan(target=1, weeks=1)} == {None}


def test_a_named_sla_is_counted_on_the_same_queues(staffed_desk):
    desk, base = staffed_desk
    late = []
    for number in range(8):
        future = desk.branch(number).run(20)
        starts = [(x.opened + 4, [*x.history, (0, 0, np.inf)][1][2]) for x in future.tickets]
        late.append(sum(desk.now <= due < min(start, future.now) for due, start in starts))
    rows = base.plan(sla="response")
    assert breaches(rows) == pytest.approx(np.mean(late), rel=0.35)
    assert breaches(base.plan(sla="response", staff="+3")) < breaches(rows) / 10


@pytest.mark.parametrize(
    ("traits", "order", "load"),
    [
        ({"order": staffed.earliest_due, "pauses": 0.4}, "earliest due", 1),
        ({"order": staffed.by_priority, "at_once": 3}, "priority", 3),
        ({"order": staffed.at_random, "breaks": 0.3}, "no fixed order", 0.7),
        ({"shared": True, "triage": 1}, "oldest first", 1),
    ],
)
def test_other_desks_show_their_order_and_their_capacity(base, traits, order, load):
    desk = staffed.Desk(4, **traits).run(40)
    base.load(desk.events(), **desk.rules)
    plan = base.plan(weeks=2, arrivals="+30%")
    assert [team.order for team in plan.teams].count(order) >= 3
    capacity = sum(team.capacity for team in plan.teams)
    assert capacity == pytest.approx(load * len(desk.agents), rel=0.1)
    assert breaches(plan) == pytest.approx(continue_desk(desk, 10, factor=1.3), rel=0.35)


def test_office_hours_and_teams_are_found_without_rules_or_names(base):
    desk = staffed.Desk(4).run(40)
    base.load(desk.events().rename(columns={"Team": "Crew"}), deadline="3d")
    teams = base.plan(weeks=1).teams
    assert [(team.team, team.capacity) for team in teams] == [
        (name, sum(agent.teams == [name] for agent in desk.agents))
        for name in sorted(staffed.TEAMS)
    ]


def test_a_desk_without_a_limit_gets_precedents_and_no_effect_of_staff(base, run):
    base.load(desk_events(40), **SETTINGS)
    plan, past = base.plan(by="Team"), base.report(period="week", by="Team")
    assert {row.method for row in plan} == {"precedents"} and not plan.teams
    usual = sum(row.breached for row in past if row.period >= date(2025, 1, 20)) / 6
    assert breaches(plan) / 4 == pytest.approx(usual, rel=0.2)
    assert sum(row.arrivals for row in plan) / 4 == pytest.approx(150, rel=0.1)
    assert breaches(base.plan(arrivals="+100%")[-1:]) == pytest.approx(2 * usual, rel=0.2)
    for flag in (("--staff", "Network=+1"), ("--target", "95%")):
        ran = run("plan", base.path, *flag)
        assert ran.status == 2 and "shows no limit of capacity" in ran.err

    (outlook,) = base.outlook()
    assert outlook.expected_late + outlook.expected_new_late == pytest.approx(
        breaches(base.plan(weeks=1)), rel=0.02
    )
    assert outlook.expected_new_late > outlook.expected_late / 2


def test_a_log_without_people_says_so(base):
    desk = staffed.Desk(4).run(15)
    base.load(desk.events().drop(columns="Assignee"), **desk.rules)
    with pytest.raises(cbr.InputError, match="does not name the people"):
        base.plan(staff="Apps=+1")


def test_holidays_bring_few_arrivals(base):
    desk = staffed.Desk(4).run(15)
    base.load(desk.events(), **desk.rules, holidays="2025-01-27..2025-01-31")
    closed, working = base.plan(weeks=2)
    assert closed.arrivals < 0.05 * working.arrivals and closed.breaches < 1


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"staff": "Netwrk=+1"}, "did you mean 'Network'"),
        ({"staff": "Network=2"}, "with its sign"),
        ({"staff": "Network=-20"}, "can change 'Network' by -"),
        ({"arrivals": "20%"}, "with its sign"),
        ({"arrivals": "-150%"}, "from -100%"),
        ({"target": "150%"}, "a share like 95%"),
        ({"target": "95%", "by": "Priority"}, "counts people for the values of 'Team'"),
        ({"weeks": 0}, "from 1 to 26"),
        ({"by": "Teem"}, "did you mean 'Team'"),
        ({"at": "2025-01-10"}, "at least 2 weeks"),
        ({"at": "last-event"}, "as of one moment"),
    ],
)
def test_bad_questions_are_refused(staffed_desk, keywords, message):
    with pytest.raises(cbr.InputError, match=message):
        staffed_desk[1].plan(**keywords)


def test_a_plan_at_a_past_moment_knows_nothing_later(staffed_desk, base):
    desk, whole = staffed_desk
    events, at = desk.events(), pd.Timestamp("2025-02-12 11:00")
    at = events["Updated"][events["Updated"] <= at].max()
    base.load(events[events["Updated"] <= at], **desk.rules)
    assert whole.plan(at=str(at), weeks=1) == base.plan(weeks=1)


def test_an_old_export_does_not_keep_its_people_busy_for_ever(staffed_desk):
    base = staffed_desk[1]
    fresh, old = base.plan(weeks=2), base.plan(at="2026-03-27 17:00", weeks=2)
    assert old[-1].open < 2 * fresh[-1].open


def test_numpy_integers_count_as_whole_numbers(staffed_desk):
    base, one = staffed_desk[1], np.int64(1)
    assert base.plan(weeks=one, staff={"Network": one}) == base.plan(weeks=1, staff="Network=+1")


def test_trends_are_followed_and_noise_is_not():
    rng, week = np.random.default_rng(0), np.arange(27)
    truths = [np.full(27, 100), 60 + 4 * week, np.where(week < 21, 100, 200)]
    for truth, tolerance in zip(truths, (0.03, 0.05, 0.1), strict=True):
        values = rng.poisson(truth[:-1], (50, 26)).astype(float)
        forecast = forecast_weeks(values, values.mean(axis=1), 1).mean
        assert np.abs(forecast / truth[-1] - 1).mean() < tolerance


def test_a_backtest_scores_the_plan_beside_the_four_week_mean(quick_backtests):
    desk = staffed.Desk(4).run(60)
    check = cbr.backtest(desk.events(), **desk.rules, by="Team", queries=100).plan
    assert check.checks == 12 and 0 < check.error < check.four_week_error
    assert check.coverage > 0.5 and check.breaches > 1
