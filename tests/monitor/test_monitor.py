"""The monitor's cycle, through its HTTP interface."""

import hmac
import json
import threading
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import pytest
from making import at, exported, table, tickets, until
from monitoring import alerts, as_json, channels, eventually, post, running, settled
from serving import served

import cbr
from cbr.data.export import write_log
from cbr.data.reading.read import read_log
from cbr.measures.registry import MeasureChoice
from cbr.monitor.channels.routes import parse_routes
from cbr.monitor.retraining import Retrainer
from cbr.service.bases import configure

NOW = 400
HARD, EASY = ("h", "open", NOW, {"kind": "hard"}), ("e", "open", NOW, {"kind": "easy"})


def listed(client, **query):
    return client.get("/cases", params={"status": "open", **query}).json()


def test_events_are_stored_once_and_in_place_however_they_are_sent(desk, tmp_path):
    events = [("x", "open", NOW), ("x", "work", NOW + 1), ("x", "work", NOW + 1)]
    write_log([read_log([table(*events)])], tmp_path / "x.xes", [])
    mxml = (
        "<WorkflowLog><Process><ProcessInstance id='x'><AuditTrailEntry><WorkflowModelElement>"
        f"early</WorkflowModelElement><Timestamp>{at(NOW - 1)}</Timestamp></AuditTrailEntry>"
        "</ProcessInstance></Process></WorkflowLog>"
    )
    bodies = [
        f"case;activity;time\nx;work;{at(NOW + 1)}\n",
        json.dumps(as_json(events)),
        "\n".join(map(json.dumps, as_json(events))),
        (tmp_path / "x.xes").read_bytes(),
        mxml,
    ]
    with running(desk) as client:
        assert [client.post("/events", content=body).status_code for body in bodies] == [200] * 5
        shown = [event["activity"] for event in client.get("/cases/x").json()["events"]]
    assert (
        shown == [e["activity"] for e in exported(desk)["x"]] == ["early", "open", "work", "work"]
    )


@pytest.mark.parametrize(
    "fault", [{"time": "soon"}, {"time": None}, {"case": ""}, {"delay": "awful"}, {"sla": "7"}]
)
def test_a_bad_batch_is_refused_whole_and_names_its_row(fault, base):
    configure(base.path, {"end": "close", "label": "delay", "deadline": "sla"}, create=True)
    good = as_json([("a", "open", 0, {"delay": "none", "sla": "7d"})])[0]
    with running(base) as client:
        answer = client.post("/events", json=[good, good | fault, good])
        assert answer.status_code == 422
        assert "row 2" in answer.text or "bare numbers like 7" in answer.text
        assert listed(client)["total"] == 0


def test_after_a_replay_the_verdicts_are_those_of_classify(base, run, tmp_path, monkeypatch):
    monkeypatch.setattr("cbr.monitor.sources.replay.BATCH_EVENTS", 25)
    monkeypatch.setattr("cbr.monitor.sources.replay.CHECKS", 1)
    monkeypatch.setattr("cbr.monitor.scheduler.COMPACT_EVENTS", 40)
    monkeypatch.setattr("cbr.monitor.scorer.SLICE_CASES", 3)
    events = until(tickets(400), 700)
    events += events[::3]  # exact repeats, which a batch must not part
    base.load(table(*until(events, 450)), end="close")
    overlapping = [event for event in events if event[2] > 400]
    write_log([read_log([table(*overlapping)])], tmp_path / "all.csv", ["kind"])
    with running(base) as client:
        assert run("replay", tmp_path / "all.csv", "--to", client.base_url).status == 0
        assert settled(client)["refits"] >= 1
        page, direct = listed(client, limit=1000), run("classify", base.path, "--format", "json")
        assert page["cases"] == json.loads(direct.out) and page["total"] > 3
        assert listed(client, limit=2, offset=1)["cases"] == page["cases"][1:3]
        on_track = [case for case in page["cases"] if case["state"] == "on_track"]
        assert listed(client, state="on_track")["cases"] == on_track
        assert listed(client, search=page["cases"][0]["case"].upper())["total"] == 1
    assert base.info().events == len(events) and not base.check()


def test_a_stuck_case_raises_each_alert_once_with_no_event_of_its_own(desk):
    desk.load(table(("old", "open", NOW - 21)))
    desk.load(table(("tick", "close", NOW)))
    with running(desk) as client:
        post(client, EASY)
        assert alerts(client) == [("digest", None)]
        assert alerts(client, digest=1) == [("overdue", "old")]
        for hours in (12, 13, 14, 21, 22):
            post(client, (f"tick{hours}", "close", NOW + hours))
            settled(client)
        wanted = [("digest", None), ("at_risk", "e"), ("overdue", "e")]
        assert alerts(client) == wanted
        risky = client.get("/alerts", params={"kind": "at_risk"}).json()["alerts"][0]
        assert risky["verdict"]["p_late"] >= 0.8
        assert client.post(f"/alerts/{risky['id']}/ack").json()["acknowledged"]
        assert client.post("/alerts/99/ack").status_code == 404
    with running(desk) as client:
        assert alerts(client) == wanted
        assert alerts(client, acknowledged=False) == wanted[::2]


def test_on_the_wall_clock_time_alone_makes_a_case_overdue(desk):
    began = datetime.now(UTC) - timedelta(hours=20, seconds=-2)
    with running(desk, clock="wall") as client:
        client.post("/events", json=[{"case": "w", "activity": "open", "time": began.isoformat()}])
        assert eventually(lambda: ("overdue", "w") in alerts(client))


def test_a_finished_case_is_a_precedent_at_once_until_it_is_barred(desk):
    odd = "a/b ?#%\n<i>é"
    path = f"/cases/{quote(odd, safe='')}"
    with running(desk) as client:
        post(client, (odd, "open", NOW - 900), (odd, "close", NOW), ("q", "open", NOW - 800))
        assert client.get(path).json()["state"] == "finished"

        def precedents():
            body = as_json([("q2", "open", NOW - 700)])
            return client.post("/classify?deadline=100d", json=body).json()[0]["precedents"]

        assert [(one["case"], one["delay"]) for one in precedents()] == [(odd, "none")]
        assert client.patch(path, json={"delay": "minor", "note": "=called"}).status_code == 200
        assert [(one["delay"], one["note"]) for one in precedents()] == [("minor", "=called")]
        client.patch(path, json={"barred": True})
        assert precedents() == []
        assert client.patch(path, json={"delay": "awful"}).status_code == 422
        assert client.get("/cases/q2").status_code == 404
        assert client.patch("/cases/q2", json={"note": "x"}).status_code == 404


def test_the_track_record_tests_stored_forecasts(desk):
    with running(desk) as client:
        post(client, HARD, EASY)
        chances = {case["case"]: case["p_late"] for case in listed(client)["cases"]}
        post(client, ("e", "close", NOW + 3), ("h", "close", NOW + 30))
        record = client.get("/record").json()
    assert (record["finished"], record["late"], record["forecasts"], record["auc"]) == (2, 1, 2, 1)
    assert record["brier"] == pytest.approx(((1 - chances["h"]) ** 2 + chances["e"] ** 2) / 2)


def test_the_webhook_gets_signed_alerts_after_failures_and_a_restart(desk):
    with served() as receiver:
        options = {"webhook_secret": "key", "alert_at": 0.5}
        options["routes"] = parse_routes({"webhook": receiver.url})
        receiver.down = True
        with running(desk, **options) as client:
            post(client, HARD)
            eventually(lambda: receiver.refused >= 2)
            assert eventually(lambda: channels(client)["webhook"]["error"])
        receiver.down = False
        with running(desk, **options) as client:
            eventually(lambda: "cbr_unsent_alerts 0" in client.get("/metrics").text)
    assert sorted(json.loads(body)["kind"] for _, body in receiver.posted) == ["at_risk", "digest"]
    for headers, body in receiver.posted:
        assert (
            headers["X-CBR-Signature"] == "sha256=" + hmac.new(b"key", body, "sha256").hexdigest()
        )


def test_the_stream_resumes_after_the_last_alert_seen(desk):
    with running(desk, alert_at=0.5) as client:
        post(client, HARD)
        with client.stream("GET", "/stream", headers={"Last-Event-ID": "1"}) as stream:
            data = (json.loads(line[6:]) for line in stream.iter_lines() if line[:5] == "data:")
            assert next(one for one in data if "kind" in one)["case"] == "h"
            post(client, EASY)
            assert next(one for one in data if one.get("states", {}).get("on_track"))


def test_commands_work_beside_a_monitor_but_not_a_second_monitor(desk, run, tmp_path):
    with running(desk, alert_at=0.5) as client:
        assert "already running" in run("serve", desk.path, "--port", 0).err
        desk.load(table(HARD, EASY))
        eventually(lambda: listed(client)["total"] == 2)
        desk.config(deadline="1h")
        eventually(lambda: listed(client, state="at_risk")["total"] == 2)
        desk.backup(tmp_path / "copy.db")
        assert desk.forget("h") == 1
        eventually(lambda: listed(client)["total"] == 1)
        assert alerts(client, case="h") == []
    assert cbr.CaseBase(tmp_path / "copy.db").info().open == 2


@pytest.mark.parametrize("change", ["load", "rules", "forget"])
def test_the_old_fit_serves_until_the_new_one_is_made(desk, monkeypatch, change):
    work, may = Retrainer._work, threading.Event()
    monkeypatch.setattr(Retrainer, "_work", lambda *given: may.wait() and work(*given))
    with running(desk) as client:
        post(client, HARD)
        settled(client)
        before = listed(client)["cases"][0]
        gone = before["precedents"][0]["case"]
        if change == "rules":
            desk.config(hours="Mon-Fri 09:00-17:00")
        else:
            desk.load(table(*[(f"x{case}", *rest) for case, *rest in tickets(60)]))
        if change == "forget":
            desk.forget(gone)
        post(client, ("h2", *HARD[1:]))
        eventually(lambda: listed(client)["total"] == 2)
        meanwhile = next(one for one in listed(client)["cases"] if one["case"] == "h2")
        assert (meanwhile == before | {"case": "h2"}) == (change != "forget")
        may.set()
        settled(client)
        after = listed(client)["cases"][0]
    assert after["p_late"] == desk.classify(at=at(NOW))[0].p_late and after != before
    assert change != "forget" or gone not in str(meanwhile["precedents"]).split("'")


def test_a_young_feed_does_not_fix_the_deadline_by_its_quick_cases(base, monkeypatch):
    monkeypatch.setattr("cbr.monitor.scheduler.COMPACT_AFTER_S", 0)
    configure(base.path, {"end": "close"}, create=True)
    events = [(f"c{i}", "open", i / 4) for i in range(1000)]
    events += [(f"c{i}", "close", i / 4 + (50 if i % 5 < 2 else 1)) for i in range(1000)]
    with running(base) as client:
        for hours, deadline_s in [(40, None), (200, 50 * 3600)]:
            post(client, *until(events, hours))
            settled(client)
            assert base.info().deadline_s == deadline_s


def test_a_base_without_an_end_cannot_be_served(base, run):
    base.load(table(*tickets(20)))
    ran = run("serve", base.path, "--port", 0)
    assert ran.status == 2 and "--end close" in ran.err


def test_the_overviews_and_the_description_answer(desk):
    with running(desk) as client:
        post(client, HARD, EASY)
        assert "Badges" in client.get("/map").text
        groups = client.get("/conformance", params={"by": "kind"}).json()["groups"]
        assert sum(group["cases"] for group in groups) == 122
        assert {"/events", "/cases/{case}"} <= client.get("/openapi.json").json()["paths"].keys()


def test_a_queue_that_backs_up_raises_one_alert_and_a_week_of_events_renews_the_fit(base):
    events = [(f"t{n}", "open", 4 * n, {"team": "AB"[n % 2]}) for n in range(200)]
    events += [(case, "close", hours + 9) for case, _, hours, _ in events]
    base.load(table(*events), end="close", deadline="20h")
    with running(base) as client:
        assert not settled(client)["refits"] and not alerts(client, kind="bottleneck")
        for start in (810, 815):
            post(client, *[(f"n{start}-{n}", "open", start, {"team": "B"}) for n in range(15)])
            eventually(lambda: alerts(client, kind="bottleneck"))
            settled(client)
        found = client.get("/alerts", params={"kind": "bottleneck"}).json()["alerts"]
        assert {one["bottleneck"]["group"] for one in found} == {None, "B"} and len(found) == 2
        assert any(one["message"].startswith("team B: backing up: 15 open") for one in found)
        post(client, ("later", "open", 1000, {"team": "A"}))
        eventually(lambda: settled(client)["refits"])


@pytest.mark.parametrize(
    ("measure", "weights"), [("graph", {"time": 3}), ("learned", {"hour": 9})], ids=["graph", "own"]
)
def test_a_monitor_keeps_to_its_own_measure_as_cases_finish(measure, weights, desk):
    def judged(client):
        settled(client)
        wanted = desk.classify(measure=measure, weights=weights)
        assert wanted[0].precedents != desk.classify()[0].precedents
        assert [
            (one["case"], one["measure"], one["p_late"], one["precedents"][0]["case"])
            for one in listed(client)["cases"]
        ] == [(one.case, measure, one.p_late, one.precedents[0].case) for one in wanted]
        return wanted[0].precedents[0].case

    odd = [("open", 0, {"kind": "hard"}), ("escalate" if measure == "graph" else "work", 3, {})]
    with running(desk, measure=MeasureChoice.parse(measure, weights)) as client:
        post(client, *(("h", step, NOW + hours, more) for step, hours, more in odd))
        judged(client)
        post(client, *(("t", s, NOW - 50 + h, more) for s, h, more in [*odd, ("close", 9, {})]))
        assert judged(client) == "t" or measure != "graph"
        post(client, *tickets(40, seed=1, prefix="u"))
        eventually(lambda: settled(client)["refits"])
        judged(client)
