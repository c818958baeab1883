"""Every breach alerts, once for each time allowed."""

import pytest
from making import at, table
from monitoring import alerts, eventually, post, running, settled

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
    monkeypatch.setattr("cbr.monitor.scheduler.COMPACT_EVENTS", compact_events)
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
        assert by(2, headers={"X-Forwarded-User": "ann"}) == by(3) == "127.0.0.1"


def test_the_count_of_alerts_is_true_across_restarts_and_forgetting(desk):
    for count, case in enumerate("abc", 2):
        with running(desk) as client:
            post(client, (case, "open", NOW - 30), ("tick", "close", NOW))
            assert case in overdue(client) and settled(client)["alerts"] == count
            assert client.get("/alerts").json()["alerts"][0]["id"] == count
            assert f"cbr_alerts_total {count}.0" in client.get("/metrics").text
        if case == "b":
            desk.forget("a")


def test_a_correction_does_not_score_a_case_that_was_never_seen_open(desk, monkeypatch):
    monkeypatch.setattr("cbr.monitor.scheduler.COMPACT_EVENTS", 1)
    with running(desk) as client:
        post(client, ("seen", "open", NOW))
        settled(client)
        post(client, ("seen", "close", NOW + 1), ("x", "open", NOW), ("x", "close", NOW + 1))
        eventually(lambda: client.get("/record").json()["unscored"])
        for case in ("seen", "x"):
            assert client.patch(f"/cases/{case}", json={"delay": "severe"}).is_success
        settled(client)
        record = client.get("/record").json()
    assert (record["finished"], record["late"], record["unscored"]) == (1, 1, 1)


def test_an_alert_does_not_say_that_a_later_step_came_before_the_breach(desk):
    with running(desk) as client:
        post(client, ("x", "open", NOW - 30), ("x", "work", NOW))
        assert overdue(client) == ["x"]
        said = client.get("/alerts").json()["alerts"][0]["message"]
    assert said == "Overdue since 2024-01-17 06:00 UTC; its last step was “work”."
