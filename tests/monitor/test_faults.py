"""No batch, client or accident stops the monitor, or makes it say what is not so."""

import json
import mimetypes
import os
import shutil
import socket
import sqlite3
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from making import at, exported, table
from monitoring import activities, alerts, as_json, eventually, post, process, running, settled

import cbr
from cbr.data.log import CORE, RESERVED
from cbr.data.reading.read import read_log
from cbr.db import file
from cbr.db.incoming import inbox
from cbr.monitor.alerter import Alerter

NOW = 400


def dues(client):
    return {one["case"]: one["due"] for one in client.get("/cases").json()["cases"]}


def test_a_bad_due_date_sets_only_its_own_case_aside(desk, run):
    hidden = [("tbd", "open", NOW, {"due": "ask Ann"}), ("tbd", "work", NOW + 2, {"due": "9h"})]
    desk.load(table(*hidden), deadline="due", reopen="work")
    desk.load(table(("tbd", "close", NOW + 3), ("tbd2", *hidden[0][1:]), ("tbd2", *hidden[1][1:])))
    with running(desk) as client:
        post(client, ("a", "open", NOW, {"due": "13/01/2025"}), ("b", "open", NOW, {"due": "36h"}))
        post(client, ("c", "open", NOW, {"due": "01/14/2025"}), ("d", "open", NOW, {"due": "36h"}))
        post(client, ("tbd2", "close", NOW + 1), ("tbd", "work", NOW + 4))
        assert settled(client)["status"] == "ok"
        assert [dues(client)[case][:10] for case in "ac"] == ["2025-01-14", "2025-01-15"]
        either = as_json([("e", "open", NOW, {"due": "01/02/2025"})])
        assert "row 1" in client.post("/events", json=either).json()["detail"]
    desk.config(reopen="")  # now `tbd2` ends before its due date was mended
    assert [line.split(" is ")[0] for line in desk.check()] == ["case 'tbd2'"]
    ran = run("classify", desk.path, "--at", at(NOW + 0.5), "--format", "json")
    assert ran.status == 0 and "'tbd', 'tbd2'" in ran.err.replace("'tbd2', 'tbd'", "'tbd', 'tbd2'")
    assert {one["case"] for one in json.loads(ran.out) if not one["due"]} == {"tbd", "tbd2"}


def test_a_case_that_is_set_aside_is_named_until_it_is_mended(desk):
    soon = (datetime.now(UTC) + timedelta(days=2) - at(0)) / timedelta(hours=1)
    events = ("x", "open", soon - 49, {"due": "ask Ann"}), ("x", "work", soon, {"due": "9h"})
    desk.load(
        table(("x", "open", soon - 49), ("y", "open", soon - 49, {"due": "9h"})), deadline="due"
    )
    with file.connect(desk.path) as connection, file.transaction(connection, write=True):
        inbox.append(connection, [read_log([table(*events)]).to_table()])
    with running(desk, clock="wall") as client:
        health = client.get("/healthz")
        assert health.status_code == 200 and health.json()["status"] == "degraded"
        assert [one["case"] for one in health.json()["set_aside"]] == ["x"]
        assert dues(client)["y"] and not dues(client)["x"]
        post(client, ("x", "work", soon - 48.5, {"due": "4h"}))
        assert dues(client)["x"] and not client.get("/healthz").json()["set_aside"]


def test_keys_that_are_ids_get_422_before_the_export_stops_loading(desk, tmp_path, monkeypatch):
    monkeypatch.setattr("cbr.data.limits.COLUMNS", len(CORE) + len(RESERVED) + 35)

    def status(client, number):
        basket = {"basket": {f"sku{number}-{i}": 1 for i in range(10)}}
        return client.post(
            "/events", json=as_json([(f"b{number}", "open", NOW, basket)])
        ).status_code

    with running(desk) as client:
        assert [status(client, number) for number in (0, 1)] == [200, 200]
    with running(desk) as client:
        assert [status(client, number) for number in (2, 3, 0)] == [200, 422, 200]
    desk.export(tmp_path / "all.csv")
    assert cbr.CaseBase(tmp_path / "again.db").load(tmp_path / "all.csv").cases == 123


def test_restore_drops_the_journal_of_a_crashed_base(desk, run, tmp_path):
    desk.backup(copy := tmp_path / "copy.db")
    before = exported(desk)
    with process("serve", desk.path, "--clock=events") as (_, client):
        post(client, *[(f"n{i}", "open", NOW) for i in range(500)])
        assert "already running" in run("restore", desk.path, copy).err
    assert Path(f"{desk.path}-wal").stat().st_size
    damaged = tmp_path / "damaged.db"
    shutil.copy(copy, damaged)
    with sqlite3.connect(damaged) as connection:
        connection.execute("UPDATE segments SET checksum = 0")
    for bad in (damaged, tmp_path / "none.db", desk.path):
        assert run("restore", desk.path, bad).status == 2
    assert run("restore", desk.path, copy).status == 0
    assert exported(desk) == before and not desk.check()


@pytest.mark.parametrize("replace", [os.replace, shutil.copyfile])
def test_a_monitor_whose_base_was_replaced_answers_503(desk, tmp_path, replace):
    with running(desk) as client:
        desk.backup(tmp_path / "copy.db")
        desk.forget("t0")  # which rewrites the file, and is no replacement
        post(client, ("x", "open", NOW))
        settled(client)
        replace(tmp_path / "copy.db", desk.path)
        answers = client.get("/healthz"), client.get("/cases"), client.post("/events", json=[])
    assert [(one.status_code, "replaced" in one.text) for one in answers] == [(503, True)] * 3


def test_a_case_forgotten_while_it_is_judged_is_in_no_alert(desk, monkeypatch):
    record = Alerter.record

    def forget_first(alerter, result):
        if "secret" in result.slas["default"].verdicts["case"].to_pylist():
            desk.forget("secret")
        return record(alerter, result)

    monkeypatch.setattr(Alerter, "record", forget_first)
    with running(desk) as client:
        post(client, ("secret", "open", NOW - 30), ("kept", "open", NOW - 30), ("t", "close", NOW))
        settled(client)
        assert alerts(client, kind="overdue") == [("overdue", "kept")]
    assert b"secret" not in desk.path.read_bytes()


def test_forget_says_that_it_has_deleted_when_the_rewriting_fails(desk, monkeypatch):
    scrub = file.scrub

    def unwritable(connection, path):
        connection.exec_driver_sql("PRAGMA query_only = ON")
        scrub(connection, path)

    monkeypatch.setattr(file, "scrub", unwritable)
    with pytest.raises(cbr.InputError, match="the cases are deleted"):
        desk.forget("t0")
    assert desk.info().cases == 119


def test_stalled_uploads_block_nobody_and_are_ended(desk, monkeypatch):
    monkeypatch.setattr("cbr.monitor.http.dependencies.STALL_S", 1.5)
    with running(desk) as client, ExitStack() as stack:
        for _ in range(40):
            stalled = stack.enter_context(
                socket.create_connection(("127.0.0.1", client.base_url.port))
            )
            stalled.sendall(
                b"POST /events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n["
            )
        post(client, ("x", "open", NOW))
        assert b" 408 " in stalled.recv(100)


def test_the_lock_file_may_be_junk_or_gone(desk, run):
    lock = Path(f"{desk.path}.lock")
    lock.write_text("junk" * 100)
    with running(desk):
        lock.unlink()
        assert "already running" in run("serve", desk.path, "--port", 0).err


def test_one_mistyped_year_does_not_move_the_events_clock(desk):
    year = 366 * 24
    with running(desk) as client:
        post(client, ("x", "open", NOW), ("typo", "open", NOW + year))
        health = settled(client)
        assert (health["at"], health["ahead"]) == ("2024-01-17T16:00:00Z", ["typo"])
        assert not health["slas"]["default"]["dormant"] and not alerts(client, kind="overdue")
    with running(desk) as client:
        assert settled(client)["ahead"] == ["typo"]
        post(client, ("y", "open", NOW + year), ("z", "open", NOW + year))
        assert settled(client)["at"] == "2025-01-17T16:00:00Z"


def test_a_future_case_is_warned_of_and_found(desk):
    with running(desk, clock="wall") as client:
        event = {"case": "f", "activity": "open", "time": "2099-01-01T00:00Z"}
        assert "future" in client.post("/events", json=[event]).json()["warnings"][0]
        assert activities(client, "f") == ["open"]
        eventually(lambda: client.get("/healthz").json()["ahead"] == ["f"])


def test_proxies_and_browsers_get_the_headers_that_they_need(desk):
    mimetypes.add_type("text/plain", ".js")
    with running(desk) as client:
        assert client.get("/static/main.js").headers["Content-Type"].startswith("text/javascript")
        with client.stream("GET", "/stream") as stream:
            assert stream.headers["X-Accel-Buffering"] == "no"
            assert "id: 1" in list(iter(stream.iter_lines().__next__, ""))
        body = "case,activity,time\nk,Заявка,2024-02-01\n".encode("koi8-r")
        client.post("/events", content=body, headers={"Content-Type": "text/csv; charset=KOI8-R"})
        assert activities(client, "k") == ["Заявка"]


def test_a_failed_refit_shows_in_the_health(desk, monkeypatch):
    def out_of_memory(*_):
        raise MemoryError("no room")

    monkeypatch.setattr("cbr.monitor.retraining.RETRY_S", 0.1)
    with running(desk) as client:
        with monkeypatch.context() as patch:
            patch.setattr("cbr.stores.models.CachedModels._train", out_of_memory)
            desk.load(table(("new", "open", 1), ("new", "close", 2)))
            eventually(lambda: client.get("/healthz").json()["upkeep_error"] == "refit: no room")
            assert client.get("/healthz").json()["status"] == "degraded"
        eventually(lambda: client.get("/healthz").json()["status"] == "ok")
