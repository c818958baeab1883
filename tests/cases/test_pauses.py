"""The SLA's clock, against an oracle that counts minute by minute."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
from making import at, table

import cbr

MINUTE = timedelta(minutes=1)
SITES = {"Berlin": "Europe/Berlin", "York": "America/New_York"}
HOLIDAY = "2024-04-01"
CLOSURES = {
    "2024-03-11 13:00..2024-03-12": ("03-11 13:00", "03-13"),
    "2024-03-29..2024-03-31 02:00": ("03-29", "03-31 02:00"),
    "2024-10-28 .. 2024-10-29": ("10-28", "10-30"),
    "2024-11-04 9:30..11:15": ("11-04 09:30", "11-04 11:15"),
}


def works(time, site, priority):
    local = time.astimezone(ZoneInfo(SITES[site]))
    if priority == "P1":
        return True
    if site == "Berlin" and local.date().isoformat() == HOLIDAY:
        return False
    if any(first <= f"{local:%m-%d %H:%M}" < last for first, last in CLOSURES.values()):
        return False
    return (
        1 <= local.hour < 4
        if local.weekday() == 6
        else local.weekday() < 5 and 9 <= local.hour < 17
    )


def last_step(names):
    return ["work", *(name for name in names if name != "note")][-1]


def oracle(events, now, site, priority, allowed):
    """When the clock reaches so many minutes, if it runs from `now` on; and its minutes by now."""
    time, counted, by_now, due = events[0][1], 0, None, None
    while by_now is None or counted <= allowed:
        if time == now:
            by_now = counted
        step = last_step(name for name, when in events if when <= time)
        if works(time, site, priority) and (step != "wait" or time >= now):
            counted += 1
            due = time + MINUTE if counted == allowed else due
        time += MINUTE
    return due, by_now


@pytest.mark.parametrize("begin", ["2024-03-08", "2024-03-28", "2024-10-25", "2024-11-01"])
def test_the_clock_equals_a_count_of_minutes_across_clock_changes(base, begin):
    rng, start = (
        np.random.default_rng(int(begin[-2:])),
        datetime.fromisoformat(begin).replace(tzinfo=UTC),
    )
    now, cases, rows = start + timedelta(days=5, hours=14), {}, []
    for number in range(40):
        minutes = np.sort(rng.choice(5 * 1440, rng.integers(1, 7), replace=False)).tolist()
        minutes = [m // 12 + 7200 for m in minutes[:1]] if number % 4 == 0 else minutes
        events = [(str(rng.choice(["work", "wait", "note"])), start + m * MINUTE) for m in minutes]
        site, priority = str(rng.choice(list(SITES))), str(rng.choice(["P1", "P2", "P2"]))
        cases[str(number)] = events, site, priority
        rows += [
            {
                "case": str(number),
                "activity": step,
                "time": time,
                "Site": site,
                "Priority": priority,
            }
            for step, time in events
        ]
    base.load(
        pa.Table.from_pylist(rows),
        end="close",
        pause="wait",
        deadline="Priority: P1=1d, *=1d7m",
        hours="Priority: P1=24/7, *=Mon-Fri 9-17, Sun 1-4",
        timezone="Site: York=America/New_York, *=Europe/Berlin",
        holidays=[f"Site: Berlin={HOLIDAY}", *CLOSURES],
        keep_paused="note",
    )
    verdicts = base.classify(at=now)
    for verdict in verdicts:
        events, site, priority = cases[verdict.case]
        allowed = 1440 if priority == "P1" else 487
        due, counted = oracle(events, now, site, priority, allowed)
        assert (verdict.due, verdict.paused) == (
            due,
            last_step(name for name, _ in events) == "wait",
        )
        assert (verdict.state in ("overdue", "dormant")) == (counted > allowed)
    assert len({(v.state == "overdue", v.paused) for v in verdicts}) == 4


def waiting_tickets(count=60):
    """Each works for 2 hours, waits for 20 to 29, and works for 2 more."""
    steps = [
        [("open", 0), ("wait", 2), ("work", 22 + i % 10), ("close", 24 + i % 10)]
        for i in range(count)
    ]
    return [(f"t{i}", step, i + hours) for i, one in enumerate(steps) for step, hours in one]


@pytest.mark.parametrize("measure", ["learned", "igsl", "graph"])
def test_waiting_makes_no_case_late_and_is_part_of_its_finish(base, measure):
    base.load(table(*waiting_tickets(), ("q", "open", 100), ("q", "wait", 102)), end="close")
    base.config(pause="wait", deadline="5h")
    early, late = (base.classify(at=at(hours), measure=measure)[0] for hours in (112, 5000))
    assert (early.state, early.paused, early.due) == ("on_track", True, at(115))
    assert at(124) <= early.finish_low <= early.expected_finish <= early.finish_high <= at(133)
    assert (late.state, late.p_late, late.due) == ("on_track", early.p_late, at(5003))
    assert late.expected_finish >= at(5002) and early.precedents[0].duration_s == 4 * 3600


def test_a_due_date_does_not_move(base):
    due = {"due": at(120).isoformat()}
    base.load(table(*waiting_tickets(), ("q", "open", 100, due), ("q", "wait", 102)), end="close")
    base.config(pause="wait", deadline="due")
    before, after = (base.classify(at=at(hours))[0] for hours in (110, 5000))
    assert (before.state, before.due, before.paused) == ("at_risk", at(120), True)
    assert (after.state, after.due) == ("overdue", at(120))


def test_a_value_or_an_end_may_pause(base):
    held = [("a", "open", 0), ("a", "note", 1, {"hold": "Customer"}), ("a", "note", 11)]
    again = [("b", "open", 0), ("b", "close", 2), ("b", "reopen", 9)]
    rules = {"end": "close", "reopen": "reopen", "deadline": "8h"}
    base.load(table(*held, *again), pause=["close", "Hold=customer"], **rules)
    assert {v.case: v.due for v in base.classify()} == {"a": at(18), "b": at(15)}


@pytest.mark.parametrize(
    ("rules", "said"),
    [
        ({"pause": "wiat"}, "pause= 'wiat' never occurs: did you mean 'wait'"),
        ({"pause": "resorce=x"}, "'resorce' is no column: did you mean 'resource'"),
        ({"hours": "Site: A=24/7"}, "'Site' is no column"),
        ({"hours": "resource: A=9 to 5"}, "cannot read the hours"),
        ({"timezone": "resource: A=Mars"}, "unknown time zone"),
    ],
)
def test_a_rule_that_names_nothing_is_refused(base, rules, said):
    base.load(table(*waiting_tickets(3)), end="close")
    before = base.config()
    with pytest.raises(cbr.InputError, match=said):
        base.config(**rules)
    assert base.config() == before
