"""Every breach alerts, once for each time allowed."""

import pytest
from making import at, table
from monitoring import alerts, post, running, settled

NOW = 400


def overdue(client):
    settled(client)
    return [case for _, case in alerts(client, kind="overdue")]


def test_a_case_that_is_dormant_when_it_falls_due_alerts(desk):
    desk.config(deadline="60d")
    with running(desk) as client:
        post(client, ("idle", "open", NOW))
        post(client, ("tick", "close", NOW + 61 * 24))
        assert overdue(client) == ["idle"]
        assert client.get("/cases/idle").json()["state"] == "dormant"


@pytest.mark.parametrize("compact_events", [1, 1000])
def test_a_breach_between_two_batches_alerts_once(desk, monkeypatch, compact_events):
    monkeypatch.setattr("cbr.monitor.engine.COMPACT_EVENTS", compact_events)
    whole = [("unseen", "open", NOW), ("unseen", "close", NOW + 25)]
    with running(desk) as client:
        post(client, ("seen", "open", NOW), ("told", "open", NOW - 30), ("quick", "open", NOW))
        assert overdue(client) == ["told"]
        post(client, ("history", "open", 0), ("history", "close", 100))
        ends = [("seen", "close", NOW + 21), ("told", "close", NOW), ("quick", "close", NOW + 20)]
        post(client, *ends, *whole)
        assert sorted(overdue(client)) == ["seen", "told", "unseen"]
        found = client.get("/alerts", params={"case": "unseen"}).json()["alerts"][0]
        assert found["verdict"]["due"] == "2024-01-18T12:00:00Z" and "Missed" in found["message"]
    with running(desk) as client:
        post(client, *whole)
        assert len(overdue(client)) == 3


@pytest.mark.parametrize(
    ("rule", "first", "second"),
    [("due: P1=2h, P2=10h, *=20h", "P1", "P2"), ("due", str(at(NOW + 2)), str(at(NOW + 10)))],
)
def test_a_new_term_alerts_again_but_a_pause_does_not(desk, rule, first, second):
    desk.load(
        table(("x", "open", NOW, {"due": first}), ("y", "wait", 0)), deadline=rule, pause="wait"
    )
    desk.forget("y")
    with running(desk) as client:
        post(client, ("x", "work", NOW + 3))
        assert overdue(client) == ["x"]
        post(client, ("x", "wait", NOW + 4), ("x", "work", NOW + 5), ("x", "note", NOW - 1))
        assert overdue(client) == ["x"]
        post(client, ("x", "work", NOW + 6, {"due": second}))
        assert overdue(client) == ["x"]
        post(client, ("x", "work", NOW + 12))
        assert overdue(client) == ["x", "x"]


def test_who_acknowledged_is_recorded(desk):
    with running(desk) as client:
        post(client, ("a", "open", NOW - 30), ("b", "open", NOW - 30), ("c", "close", NOW))
        assert len(overdue(client)) == 2

        def by(number, **more):
            return client.post(f"/alerts/{number}/ack", **more).json()["acknowledged_by"]

        assert by(1, params={"by": "Zoë"}) == by(1, params={"by": "later"}) == "Zoë"
        assert by(2, headers={"X-Forwarded-User": "ann"}) == "ann" and by(3) == "127.0.0.1"
