"""The default order of verdicts, and the work that each case needs."""

import json

import numpy as np
import pandas as pd
import pytest
import staffed
from making import table, tickets, until

from cbr.cases.cases import Cases
from cbr.cases.deadlines import Deadline
from cbr.cases.phases import HELD, QUEUED, WORKING, find_phases
from cbr.cases.priorities import flag_top_priority, rank_by_name
from cbr.data.reading.read import read_log
from cbr.sla.rules import Rules

NOW = 8 * 60 + 2
AT = str(staffed.wall(NOW))


def open_tickets(**described):
    """Each ticket is its priority, category, age in working hours, and any later status."""
    rows = []
    for key, (priority, category, age, *later) in described.items():
        rows.append((key, "Open", NOW - age, "", "Apps", priority, category))
        rows += [(key, status, NOW - 0.1, "app1", "Apps", priority, category) for status in later]
    events = pd.DataFrame(rows, columns=staffed.COLUMNS)
    return events.assign(Updated=staffed.wall(events["Updated"]))


QUEUE = open_tickets(
    safe=("P4", "Access", 1),
    safe_but_sooner=("P3", "Access", 1),
    lost=("P2", "Project", 11),
    quick=("P2", "Password", 10),
    slow=("P2", "Hardware", 6),
    overdue=("P1", "Software", 7),
    long_overdue=("P3", "Project", 140),
    abandoned=("P3", "Access", 400),
    started=("P1", "Project", 5, "In Progress"),
    waiting=("P2", "Password", 10, "Waiting for customer"),
)


def test_work_is_the_precedents_active_time_without_their_queues(staffed_desk):
    new = open_tickets(**{name: ("P4", name, 1) for name in staffed.WORK_H})
    verdicts = staffed_desk[1].classify(new, at=AT)
    hours = {verdict.case: verdict.work_s / 3600 for verdict in verdicts}
    assert hours == pytest.approx(staffed.WORK_H, rel=0.12)


def test_the_list_begins_with_what_waiting_would_lose(staffed_desk):
    verdicts = {verdict.case: verdict for verdict in staffed_desk[1].classify(QUEUE, at=AT)}
    order = list(verdicts)
    assert order[:3] == ["quick", "slow", "long_overdue"] and {*order[3:5]} == {"lost", "overdue"}
    assert order[5:] == ["safe_but_sooner", "safe", "abandoned", "started", "waiting"]
    assert verdicts["quick"].p_late_if_started < 0.05 and verdicts["lost"].p_late_if_started > 0.9
    assert verdicts["overdue"].p_late_if_started == 1
    assert all((x.p_late_if_started or 0) <= (x.p_late or 0) for x in verdicts.values())
    assert [case for case, verdict in verdicts.items() if verdict.in_progress] == ["started"]
    assert {case for case, verdict in verdicts.items() if verdict.urgent} == {"overdue", "started"}


def test_sort_gives_another_order_and_top_keeps_this_one(staffed_desk):
    base = staffed_desk[1]
    dues = [verdict.due for verdict in base.classify(QUEUE, at=AT, sort="due")]
    assert dues == sorted(dues)
    assert [verdict.case for verdict in base.classify(QUEUE, at=AT, top=2)] == ["quick", "slow"]


@pytest.mark.parametrize(
    ("case", "phrase"),
    [
        ("quick", "listed by what waiting would cost"),
        ("long_overdue", "does not starve"),
        ("safe", "costs it little"),
        ("started", "not offered as the next"),
        ("waiting", "waits for someone else"),
        ("abandoned", "dormant"),
    ],
)
def test_an_explanation_says_why_a_case_stands_where_it_does(staffed_desk, case, phrase):
    explanation = staffed_desk[1].explain(case, QUEUE, at=AT)
    assert phrase in explanation.placement and explanation.reasons[-1] == explanation.placement


def test_a_short_table_still_shows_the_urgent_cases(staffed_desk, run, tmp_path):
    QUEUE.to_csv(tmp_path / "queue.csv", index=False)
    arguments = "classify", staffed_desk[1].path, tmp_path / "queue.csv", "--at", AT
    listed, urgent = run(*arguments, "--top", 1).out.split("Urgent")
    assert "quick" in listed and "\nstarted" not in listed and "cannot tell" not in urgent
    assert "\noverdue " in urgent and "\nstarted " in urgent
    rows = json.loads(run(*arguments, "--where", "urgent=true", "--format", "json").out)
    assert [row["case"] for row in rows] == ["overdue", "started"]


def test_agents_who_follow_the_list_breach_less_and_starve_nothing(staffed_desk):
    past, base = staffed_desk

    def follow(make_order):
        desk = past.branch(0, factor=1.35)
        desk.rates = {"Apps": desk.rates["Apps"]}
        desk.order, desk.waiting = make_order(desk), [x for x in desk.waiting if x.team == "Apps"]
        desk.run(15).rates.clear()
        later = desk.run(10).tickets[len(past.tickets) :]
        return np.array([(x.resolved - x.opened) / (x.due - x.opened) for x in later])

    ours = follow(lambda desk: staffed.by_list(desk, base))
    assert (ours > 1).sum() < 0.65 * (follow(lambda _: staffed.earliest_due) > 1).sum()
    assert ours.max() < 1.1 * follow(lambda _: staffed.oldest_first).max()


def test_without_working_steps_the_undecided_come_first_by_due_time(base, run):
    base.load(table(*until(tickets(160), 300)), end="close", deadline="20h")
    kinds = {"kind": "hard"}, {"kind": "easy"}
    log = table(*[(f"n{i}", "open", 300 - i * 1.1, kinds[i % 2]) for i in range(24)])
    verdicts = base.classify(log, at="2024-01-13 12:00")
    is_undecided = [0.1 < verdict.p_late < 0.9 for verdict in verdicts]
    assert is_undecided == sorted(is_undecided, reverse=True) and len(set(is_undecided)) == 2
    dues = [verdict.due for verdict in verdicts[: sum(is_undecided)]]
    assert dues == sorted(dues)
    assert {(verdict.work_s, verdict.p_late_if_started) for verdict in verdicts} == {(None, None)}
    assert "cannot tell working from waiting" in run("classify", base.path).out
    assert "cannot tell" in run("classify", base.path, "--format", "json").err
    assert "cannot tell" not in run("classify", base.path, "--sort", "due").out

    base.config(working="work")
    assert all(verdict.work_s > 0 for verdict in base.classify())


@pytest.mark.parametrize(
    ("steps", "phases"),
    [
        (["Pending", "Work in Progress", "Comment", "On Hold"], [QUEUED, WORKING, WORKING, HELD]),
        (["Doing", "Agent wrote", "On Hold", "Customer replied"], [WORKING, WORKING, HELD, QUEUED]),
        (["New", "Waiting for support", "Awaiting User Info"], [QUEUED, QUEUED, HELD]),
        (["Offen", "In Bearbeitung", "Wartet auf Kunde"], [QUEUED, WORKING, HELD]),
        (["To Do", "Ready for work", "Not started", "Doing"], [QUEUED, QUEUED, QUEUED, WORKING]),
    ],
)
def test_statuses_tell_working_from_waiting(steps, phases):
    log = read_log([table(*[("a", step, hour) for hour, step in enumerate(steps)])])
    assert find_phases(Cases.running(log, Rules(end=("Done",)))).tolist() == phases


def test_a_lifecycle_tells_working_from_waiting():
    phases = ["schedule", "START", "suspend", "resume", "complete"]
    log = read_log([table(*[("a", "Call", i, {"lifecycle": x}) for i, x in enumerate(phases)])])
    is_working = find_phases(Cases.running(log, Rules())) == WORKING
    assert is_working.tolist() == [False, True, False, True, False]


@pytest.mark.parametrize(
    ("column", "values", "deadline", "top"),
    [
        ("Priority", ["Low", "Highest", "High"], "1d", "Highest"),
        ("Priority", ["Low", "Medium", "High"], "1d", "High"),
        ("priority", ["3 - Moderate", "1 - Critical", "2 - High"], "1d", "1 - Critical"),
        ("Priority", ["1", "4", "2"], "Priority: 4=1h, 2=8h, *=3d", "4"),
        ("Plan", ["Gold", "Free", "Silver"], "Plan: Gold=4h, *=3d", "Gold"),
        ("Plan", ["Gold", "Free", "Silver"], "1d", None),
    ],
)
def test_the_top_priority_goes_by_its_deadline_or_its_name(column, values, deadline, top):
    log = read_log([table(*[(f"c{i}", "Open", 0, {column: x}) for i, x in enumerate(values)])])
    top_rank = np.nan_to_num(rank_by_name(log).min(), posinf=1)
    flags = flag_top_priority(log, Deadline.parse(Rules(deadline=deadline), None), top_rank)
    assert flags.tolist() == [value == top for value in values]
