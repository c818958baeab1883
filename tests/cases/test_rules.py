import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from making import at, table, tickets

import cbr
from cbr.cases.deadlines import default_deadline_us
from cbr.sla.clock import clock_for

HOUR = 3_600_000_000


def ends(base):
    with closing(sqlite3.connect(base.path)) as connection:
        rows = connection.execute("SELECT id, (end_us - start_us) / ? FROM cases", [HOUR])
        return dict(rows.fetchall())


def test_a_case_finishes_at_its_first_end_that_no_reopening_follows(base):
    traces = {"plain": "oc", "trailing": "ocnc", "again": "ocrc", "reopened": "ocr", "open": "on"}
    events = [(case, step, i) for case, trace in traces.items() for i, step in enumerate(trace)]
    assert base.load(table(*events), end="c", reopen="r").open == 2
    assert ends(base) == {"plain": 1, "trailing": 1, "again": 3, "reopened": None, "open": None}
    base.config(reopen="")
    assert ends(base) == {"plain": 1, "trailing": 1, "again": 1, "reopened": 1, "open": None}


def test_the_start_of_an_end_activity_ends_nothing(base):
    phases = [("a", "ship", 1, {"lifecycle": "START"}), ("a", "ship", 3, {"lifecycle": "complete"})]
    base.load(table(("a", "open", 0), *phases), end="ship")
    assert ends(base) == {"a": 3}


def test_a_quiet_case_finishes_and_a_later_event_opens_it_again(base):
    base.load(table(("a", "x", 0), ("a", "y", 2), ("b", "x", 20)), quiet_after="1d")
    assert ends(base) == {"a": None, "b": None}
    base.load(table(("c", "x", 30)))
    assert ends(base) == {"a": 2, "b": None, "c": None}
    assert {v.case for v in base.classify(at=at(25))} == {"a", "b"}
    assert {v.case for v in base.classify(at=at(50))} == {"c"}
    base.load(table(("a", "z", 31)))
    assert ends(base)["a"] is None


def test_without_an_end_all_cases_are_finished_and_ends_are_suggested(base, caplog):
    assert base.load(table(*tickets(20))).open == 0
    assert "end='close'" in caplog.text
    with pytest.raises(cbr.InputError, match="end='close'"):
        base.classify()


def test_cut_off_cases_are_reported_and_start_keeps_them_out(base, caplog):
    cut = [("cut", "work", 0), ("cut", "close", 5)]
    base.load(table(*tickets(8), *cut, ("q", "open", 90), ("q", "work", 91)), end="close")
    assert "1 case begins with an unusual step ('work')" in caplog.text
    assert "cut" in {p.case for p in base.explain("q").precedents}
    base.config(start="open")
    assert {p.case for p in base.explain("q").precedents} == {f"t{i}" for i in range(8)}


@pytest.mark.parametrize(
    ("rule", "hours"),
    [
        ("1d12h", [36, 36]),
        ("due", [48, None]),
        ("sla", [2, 72]),
        ("limit in hours", [5, 7.5]),
        ("priority: high=4h, *=2d", [4, 48]),
    ],
)
def test_deadlines_by_duration_column_or_value(base, rule, hours):
    a = {"due": at(148), "sla": "2h", "limit": "5", "priority": "high"}
    b = {"sla": "P3D", "limit": "7.5", "priority": "low"}
    base.load(table(("a", "open", 100, a), ("b", "open", 100, b)), end="close", deadline=rule)
    assert {v.case: v.due for v in base.classify()} == {
        case: length and at(100 + length) for case, length in zip("ab", hours, strict=True)
    }


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"deadline": "5"}, "like 5d"),
        ({"deadline": "0d"}, "above zero"),
        ({"deadline": "nowhere"}, "nor a column"),
        ({"deadline": "kind"}, "'kind'.*no duration or date"),
        ({"deadline": "kind: hard=soon"}, "'soon'"),
        ({"label": "kind"}, "may hold only none"),
        ({"label": "nowhere"}, "no column"),
        ({"ignore": "nowhere"}, "no column"),
        ({"end": "Clos"}, "did you mean 'close'"),
        ({"bounds": "2,1"}, "three rising"),
        ({"hours": "Mon-Fri"}, "cannot read the hours"),
        ({"holidays": "Atlantis"}, "unknown holidays"),
        ({"timezone": "Mars/Olympus"}, "unknown time zone"),
        ({"quiet_after": "soon"}, "like 30d"),
    ],
)
def test_a_bad_rule_is_named_and_changes_nothing(base, rules, cause):
    base.load(table(*tickets(5)), end="close")
    before = base.config()
    with pytest.raises(cbr.InputError, match=cause):
        base.config(**rules)
    assert base.config() == before


def test_the_default_deadline_counts_open_cases_and_does_not_drift(base):
    durations = np.arange(1, 101)
    assert default_deadline_us(durations, np.ones(100, int), durations[:0]) == 75
    # Twenty cases are older than all that finished, so the 90th of 120 is the 75th percentile.
    assert default_deadline_us(durations, np.ones(100, int), np.full(20, 500)) == 90
    base.load(table(*tickets(30)), end="close")
    first = base.info().deadline_s
    base.load(
        table(*[(f"s{i}", s, 900 * j) for i in range(50) for j, s in enumerate(["open", "close"])])
    )
    assert base.info().deadline_s == first


def test_a_calendar_counts_only_working_time(base):
    done = [("a", "open", 0), ("a", "close", 0)]
    log = table(*done, ("b", "open", 0)).drop_columns("time")
    times = ["2024-12-24T15:00Z", "2024-12-27T10:00Z", "2024-12-27T16:00Z"]
    log = log.append_column("time", [times])
    base.load(log, end="close", deadline="1d", hours="Mon-Fri 09:00-17:00", holidays="DE")
    (verdict,) = base.classify()
    assert verdict.precedents[0].duration_s == verdict.remaining_s == 10_800
    assert verdict.expected_finish == datetime(2024, 12, 30, 11, tzinfo=UTC)
    assert verdict.due == datetime(2024, 12, 30, 16, tzinfo=UTC)


@settings(max_examples=25)
@given(st.integers(0, 24 * 30), st.integers(0, 24 * 10))
def test_working_time_equals_counting_hours_across_daylight_saving(offset, length):
    clock = clock_for("Europe/Berlin", "Mon-Fri 9-12 13-17, Sat 22-06", ("2024-04-01",))
    start = datetime(2024, 3, 15, tzinfo=UTC) + timedelta(hours=offset)

    def works(hour):
        t = (start + timedelta(hours=hour)).astimezone(ZoneInfo("Europe/Berlin"))
        office = t.weekday() < 5 and t.hour in (9, 10, 11, 13, 14, 15, 16)
        night = (t.weekday() == 5 and t.hour >= 22) or (t.weekday() == 6 and t.hour < 6)
        return (office and (t.month, t.day) != (4, 1)) or night

    readings = clock.read(int(start.timestamp()) * 10**6 + np.array([0, length * HOUR]))
    assert readings[1] - readings[0] == HOUR * sum(map(works, range(length)))
    assert (clock.read(clock.time_at(readings)) == readings).all()
