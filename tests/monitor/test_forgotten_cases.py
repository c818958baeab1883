"""A monitor neither serves a forgotten case nor takes it back."""

import threading
from datetime import UTC, datetime

from making import exported
from monitoring import activities, as_json, eventually, post, running, settled, sources

from cbr.monitor.engine import Engine

NOW = 400


def test_a_forgotten_case_is_not_served_while_the_engine_is_busy(desk, monkeypatch):
    tick, may_tick, waiting = Engine.tick, threading.Event(), threading.Event()

    def held_tick(engine):
        if not may_tick.is_set():
            waiting.set()
            may_tick.wait()
        return tick(engine)

    may_tick.set()
    monkeypatch.setattr(Engine, "tick", held_tick)
    with running(desk) as client:
        post(client, ("Zq9", "open", NOW - 30, {"kind": "Xw7"}))
        client.post("/events", json=as_json([("Zq9", "work", 900_000)]))  # in the future
        post(client, ("kept", "open", NOW, {"kind": "hard"}))
        version = settled(client)["version"]
        cases = {row["case"]: row for row in client.get("/cases").json()["cases"]}
        precedent, *others = [entry["case"] for entry in cases["kept"]["precedents"]]
        assert client.get("/healthz").json()["ahead"] == ["Zq9"]
        may_tick.clear()
        try:
            waiting.wait()
            desk.forget("Zq9", precedent)
            [row] = client.get("/cases").json()["cases"]
            assert row["case"] == "kept" and [p["case"] for p in row["precedents"]] == others
            routes = "cases.csv healthz columns?by=kind outlook?by=kind alerts search cases/kept"
            for route in [*routes.split(), "cases?show=kind", "predict?target=next"]:
                text = client.get(f"/{route}").raise_for_status().text
                assert not any(word in text for word in ("Zq9", "Xw7", f'"{precedent}"')), route
            assert client.get("/cases/Zq9").status_code == 404
            assert client.get("/healthz").json()["version"] > version
        finally:
            may_tick.set()
        eventually(lambda: len(client.get("/cases").json()["cases"][0]["precedents"]) == 5)


def test_a_post_brings_back_only_events_from_after_the_erasure(desk):
    with running(desk) as client:
        post(client, ("gone", "open", NOW))
        desk.forget("gone")
        old = as_json([("gone", "open", NOW), ("kept", "open", NOW)])
        answer = client.post("/events", json=old).json()
        assert answer["accepted"] == 1 and "forgotten" in answer["warnings"][0]
        paced = client.post("/events", json=old[:1], headers={"X-CBR-Paced": "true"})
        assert paced.json()["accepted"] == 0 and not activities(client, "gone")
        new = {"case": "gone", "activity": "work", "time": datetime.now(UTC).isoformat()}
        client.post("/events", json=[*old, new])
    assert [event["activity"] for event in exported(desk)["gone"]] == ["work"]


def test_a_followed_file_that_is_read_again_does_not_bring_a_case_back(desk, tmp_path):
    log, header, row = tmp_path / "north.csv", "case,activity,time\n", "gone,open,2024-02-01\n"
    log.write_text(header + row)
    with running(desk, follow=(str(log),)) as client:
        eventually(lambda: activities(client, "gone"))
        desk.forget("gone")
        log.write_text(header + "new,open,2024-02-01\n" + row)
        eventually(lambda: activities(client, "new"))
        assert not activities(client, "gone") and sources(client)["north"]["ok"]
