"""A replay keeps pace with the judging, so that its track record is true."""

import time

import pytest
from desks import SETTINGS
from making import table, tickets, until
from monitoring import post, running, settled

import cbr
from cbr.data.reading.read import read_log
from cbr.data.samples import desk as invented
from cbr.monitor.sources.replay import plan_checks_us, play, replay
from cbr.service.bases import configure
from cbr.sla.rules import Rules


def replayed(client, events):
    replay(read_log([table(*events)]), str(client.base_url))
    return client.get("/record").json()


def test_every_case_is_scored_alike_however_the_monitor_s_timers_fall(tmp_path, monkeypatch):
    events, records = [(case, step, hours) for case, step, hours, _ in tickets(16)], []
    took = {case: hours - 2 * int(case[1:]) for case, _, hours in events}
    for after_s in (0, 600):
        monkeypatch.setattr("cbr.monitor.scheduler.COMPACT_AFTER_S", after_s)
        monkeypatch.setattr("cbr.monitor.scheduler.MIN_REST_S", after_s)
        (folder := tmp_path / str(after_s)).mkdir()
        base = cbr.CaseBase(folder / "base.db")
        configure(base.path, {"end": "close", "deadline": "20h"}, create=True)
        with running(base, alert_at=0.3) as client:
            records.append(replayed(client, events))
    late = sum(hours > 20 for hours in took.values())
    assert records[0] == records[1] and records[0]["alerts"]
    assert [records[0][name] for name in ("finished", "late", "unscored")] == [16, late, 0]
    timer = records[0]["alerting"]["timer"]
    rung = sum(20 * timer["alert_at"] < hours <= 20 for hours in took.values())
    assert (timer["flagged"], timer["false_alarms"]) == (late, rung)


def test_under_each_sla_a_batch_ends_while_each_case_is_open():
    log, batches = invented.generate_tickets(5), []
    play(log, 0, batches.append, time.sleep, plan_checks_us(log, Rules().with_changes(SETTINGS)))
    seen = {}
    for number, batch in enumerate(batches):
        for event in batch.to_pylist():
            seen.setdefault(event["case"], {}).setdefault(event["activity"], number)
    assert all(steps["Open"] < steps["In Progress"] for steps in seen.values())
    assert len(seen) == len(log) and len(batches) < len(log.case) / 4


def test_a_batch_ends_within_each_cycle_of_a_repeating_sla():
    steps = [("a", step, hour) for hour, step in enumerate(["ask", "reply"] * 3 + ["close"])]
    sla = {"next": {"from": "ask", "to": "reply", "deadline": "9d", "repeat": True}}
    rules = Rules().with_changes({"end": "close", "deadline": "9d", "sla": sla})
    log, batches = read_log([table(*steps)]), []
    play(log, 0, batches.append, time.sleep, plan_checks_us(log, rules))
    assert [batch["activity"][-1].as_py() for batch in batches] == ["ask"] * 3 + ["close"]


def test_cases_before_the_first_deadline_are_scored_and_unseen_ones_counted(base, monkeypatch):
    monkeypatch.setattr("cbr.monitor.scheduler.COMPACT_AFTER_S", 0)
    configure(base.path, {"end": "close"}, create=True)
    with running(base) as client:
        for first, last in [(0, 10), (10, 40)]:
            post(client, *[(f"c{n}", "open", 100 * first) for n in range(first, last)])
            settled(client)
            post(client, *[(f"c{n}", "close", 100 * first + n + 1) for n in range(first, last)])
            settled(client)
        post(client, ("whole", "open", 2000), ("whole", "close", 2100))
        settled(client)
        record = client.get("/record").json()
    assert (record["finished"], record["late"], record["unscored"]) == (40, 10, 1)


def test_it_warns_of_known_events_and_a_later_clock(base, caplog):
    events = until(tickets(3), 6)
    base.load(table(*events, ("late", "open", 50)), end="close", deadline="20h")
    for sent, warning in [
        (events, f"already had {len(events)} of these events"),
        ([("early", "open", 1)], "its clock is past 1 of these"),
    ]:
        with running(base) as client:
            caplog.clear()
            replayed(client, sent)
        assert warning in caplog.text and ("already" in caplog.text) == (sent is events)
    assert base.info().events == len(events) + 2


def test_a_monitor_on_the_wall_clock_gets_no_replay(desk):
    with running(desk, clock="wall") as client:
        with pytest.raises(cbr.InputError, match="--clock events"):
            replayed(client, [("new", "open", 400), ("new", "close", 401)])
        assert client.get("/cases/new").status_code == 404
