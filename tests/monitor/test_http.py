"""What the monitor sends over HTTP, and what it says when that fails."""

import json
import signal

from making import table
from monitoring import channels, eventually, process, running, unsent
from prometheus_client.parser import text_string_to_metric_families
from serving import served

from cbr.monitor.channels.routes import parse_routes


def test_a_redirect_is_no_delivery_and_its_error_holds_no_secret(desk, caplog):
    with served({"/login": b"Welcome"}) as receiver:
        receiver.moved["/hook/secret"] = "/login"
        with running(
            desk,
            routes=parse_routes({"webhook": f"{receiver.url}/hook/secret"}),
            webhook_secret="key",
        ) as client:
            error = eventually(lambda: channels(client)["webhook"]["error"])
            assert unsent(client) == 1
    assert "302" in error and "secret" not in error + caplog.text
    assert set(receiver.statuses) == {302}


def test_replay_names_a_refusal_without_the_secrets_of_its_url(base, run, tmp_path):
    base.load(table(("a", "open", 0)))
    base.export(tmp_path / "log.csv")
    with served() as site:
        site.moved["/healthz"] = "/elsewhere"
        ran = run("replay", tmp_path / "log.csv", "--to", site.url.replace("//", "//me:secret@"))
    assert ran.status == 2 and "302" in ran.err and "secret" not in ran.err
    assert site.statuses == [302]


def test_prometheus_reads_the_health_whatever_a_branch_is_called(desk, tmp_path):
    with running(desk, follow=(f'Köln "Süd"={tmp_path / "none.csv"}',)) as client:
        eventually(lambda: client.get("/healthz").json()["sources"][0]["polled"])
        families = text_string_to_metric_families(client.get("/metrics").text)
        found = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert found["cbr_source_up", 'Köln "Süd"'] == found["cbr_open_cases", "at_risk"] == 0
    assert found["cbr_engine_up",] == found["cbr_alerts_total",] == 1
    assert found["cbr_finished_cases",] == 120


def test_an_open_stream_ends_in_order_when_the_monitor_stops(desk):
    with process("serve", desk.path, "--clock=events") as (child, client):
        assert client.get("/stream", headers={"Last-Event-ID": "x"}).status_code == 422
        with client.stream("GET", "/stream", headers={"Last-Event-ID": "0"}) as stream:
            lines = stream.iter_lines()
            events = [dict(line.split(": ", 1) for line in iter(lines.__next__, "")) for _ in "ab"]
            child.send_signal(signal.SIGINT)
            list(lines)  # a stream that is cut off raises
        assert child.wait(60) == 0 and "Traceback" not in child.stderr.read()
    assert [(one["event"], one.get("id")) for one in events] == [("verdicts", "0"), ("alert", "1")]
    assert json.loads(events[1]["data"])["kind"] == "digest"
