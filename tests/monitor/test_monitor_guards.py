"""What a monitor refuses, and what it survives."""

import itertools
import os
import random
import threading
import time

import httpx
import pytest
from making import exported
from monitoring import as_json, eventually, process, running, unsent
from serving import served

from cbr.db import file

BATCH = as_json([("x", "open", 400)])


def test_foreign_hosts_and_origins_are_refused(desk):
    with running(desk, allow_host=("cbr.example",)) as client:

        def status(**headers):
            return client.post("/events", json=BATCH, headers=headers).status_code

        assert status(Host="other.example") == status(Origin="http://other.example") == 403
        assert status(Origin="null") == status(Origin="http://127.0.0.1:1") == 403
        assert client.get("/cases").json()["total"] == 0
        assert status(Origin=str(client.base_url)) == status(Host="cbr.example") == 200


def test_any_other_address_needs_a_token(desk, run):
    ran = run("serve", desk.path, "--host", "0.0.0.0")
    assert ran.status == 2 and "--token" in ran.err
    with running(desk, token="secret") as client:
        for path in ("/cases", "/metrics", "/stream", "/openapi.json"):
            assert client.get(path, headers={"Authorization": "Bearer wrong"}).status_code == 401
        assert client.post("/events", json=BATCH).status_code == 401
        assert client.get("/healthz").json() == {"status": "ok"}
        assert client.get("/cases", headers={"Authorization": "Bearer secret"}).status_code == 200


def test_limits_give_413_and_429_and_a_locked_base_503(desk, monkeypatch):
    monkeypatch.setattr("cbr.monitor.http.dependencies.BODY_BYTES", 1000)
    monkeypatch.setattr("cbr.db.writer.SHARED_WAIT_S", 0.2)
    with running(desk) as client:
        assert client.post("/events", content=b" " * 1001).status_code == 413
        assert client.post("/events", content=iter([b" " * 600] * 2)).status_code == 413
        with file.connect(desk.path) as other, file.transaction(other, write=True):
            assert client.post("/events", json=BATCH).status_code == 503
        monkeypatch.setattr("cbr.monitor.sources.intake.BACKLOG_EVENTS", 0)
        full = client.post("/events", json=BATCH)
        assert full.status_code == 429 and full.headers["Retry-After"]
    assert "x" not in exported(desk)


def test_kills_under_load_lose_no_event_and_no_alert(desk):
    rng, numbers = random.Random(0), itertools.count()
    acknowledged, seen = set(), {}

    def feed(client):
        with pytest.raises(httpx.TransportError):
            for number in numbers:
                ids = [f"k{number}-{i}" for i in range(50)]
                events = [(c, "open", 400 + number / 100, {"kind": "hard"}) for c in ids]
                events += [(c, "close", 400 + number / 100) for c in ids[1:]]
                if client.post("/events", json=as_json(events)).status_code == 200:
                    acknowledged.update(ids)

    def new_alerts(client):
        found = client.get("/alerts", params={"after": max(seen, default=0)}).json()["alerts"]
        seen.update({alert["id"]: alert["case"] for alert in found})
        return found

    with served() as receiver:
        arguments = (
            "serve",
            desk.path,
            "--clock=events",
            "--alert-at=0.3",
            "--webhook",
            receiver.url,
        )
        for _ in range(int(os.environ.get("CBR_SOAK", 3))):
            with process(*arguments) as (child, client):
                feeder = threading.Thread(target=feed, args=(client,))
                feeder.start()
                eventually(lambda client=client: new_alerts(client))
                time.sleep(rng.random() * 0.3)
                child.kill()
                feeder.join()
        with process(*arguments) as (child, client):
            stored = client.get("/alerts", params={"limit": 100_000}).json()["alerts"]
            eventually(lambda: not unsent(client))
            child.terminate()
            assert child.wait() == 0
    cases = exported(desk)
    assert acknowledged and acknowledged <= cases.keys() and not desk.check()
    assert all(len(cases[case]) == 2 for case in acknowledged if not case.endswith("-0"))
    assert seen.items() <= {alert["id"]: alert["case"] for alert in stored}.items()
    assert len({(alert["case"], alert["kind"]) for alert in stored}) == len(stored)
    delivered = {int(headers["X-CBR-Alert"]) for headers, _ in receiver.posted}
    assert {alert["id"] for alert in stored} <= delivered


def test_the_health_without_a_token_gives_the_true_status_and_nothing_else(desk, tmp_path):
    with running(desk, token="secret", follow=(str(tmp_path / "missing.csv"),)) as client:
        eventually(lambda: client.get("/healthz").json() == {"status": "degraded"})
        metrics = client.get("/metrics", headers={"Authorization": "Bearer secret"})
        assert "cbr_healthy 0.0" in metrics.text
        desk.backup(copy := tmp_path / "copy.db")
        copy.replace(desk.path)
        eventually(lambda: client.get("/healthz").status_code == 503)
        assert client.get("/healthz").json() == {"status": "degraded"}
