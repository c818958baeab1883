"""Messages for people, on an SMTP server and mocks on loopback."""

import email
import email.policy
import json
import socket
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from making import at, table, tickets
from monitoring import alerts, channels, eventually, post, process, running, settled, unsent
from serving import served

import cbr
from cbr.data.columns import to_microseconds
from cbr.data.log import EventLog
from cbr.monitor.channels.messages import AlertFormatter
from cbr.monitor.channels.routes import Schedule, parse_routes

NOW = 400  # a Wednesday, 16:00
TICK = ("tick", "close", NOW)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr("cbr.monitor.channels.notifier.GATHER_S", 0.1)
    monkeypatch.setattr("cbr.monitor.channels.sender.POLL_S", 0.02)


class Mailbox(list):
    async def handle_RCPT(self, server, session, envelope, address, options):
        envelope.rcpt_tos.append(address)
        return "550 no such user" if address.startswith("nobody") else "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@contextmanager
def mail():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    box = Mailbox()

    def log_in(server, session, envelope, mechanism, login):
        box.password = login.password.decode()
        return AuthResult(success=True)

    server = Controller(box, "127.0.0.1", port, authenticator=log_in, auth_require_tls=False)
    server.start()
    box.url = f"mailto://127.0.0.1:{port}?from=cbr@desk.test&to="
    try:
        yield box
    finally:
        server.stop()


def as_json_url(site, path="/hook"):
    return site.url.replace("http", "json") + path


def messages(site):
    return [json.loads(body) for _, body in site.posted]


def test_a_mail_names_the_case_its_columns_due_time_reason_and_page(desk):
    desk.config(show="kind", timezone="Europe/Berlin")
    with mail() as box:
        notify = parse_routes({"url": box.url + "lead@desk.test", "kinds": "at_risk"})
        with running(desk, routes=notify, alert_at=0.5, public_url="https://cbr.test/") as client:
            post(client, ("T 1/<b>\nBcc: x", "open", NOW, {"kind": "hard"}))
            eventually(lambda: box)
    text = box[0].get_body(["plain"]).get_content()
    assert box[0]["Subject"] == "T 1/<b> Bcc: x: at risk" and not box[0]["Bcc"]
    for part in ("kind: hard", "due Thu 2024-01-18 13:00 CET", "precedents ran late"):
        assert part in text
    assert "https://cbr.test/#case/T%201%2F%3Cb%3E%0ABcc%3A%20x" in text
    assert not (page := box[0].get_body(["html"])) or "<b>" not in page.get_content()


def test_a_burst_is_one_message_for_those_who_want_it_and_pings_nobody(desk):
    ping = "@channel <!here> [a](http://b)"
    events = [(f"h{i}", "open", NOW - 30, {"kind": "hard"}) for i in range(30)]
    with served() as hard, served() as easy, served() as hook:
        notify = parse_routes(
            [
                {"url": as_json_url(site), "where": [f"kind={kind}"], "kinds": ["overdue"]}
                for site, kind in ((hard, "hard"), (easy, "easy"))
            ]
        )
        with running(desk, routes=notify + parse_routes({"webhook": hook.url})) as client:
            post(client, *events, (ping, "open", NOW - 30, {"kind": "easy"}), TICK)
            settled(client)
            eventually(lambda: not unsent(client))
    [burst], [single] = messages(hard), messages(easy)
    assert burst["title"] == "30 overdue" and "And 10 more" in burst["message"]
    [text] = [one["text"] for one in messages(hook) if one["case"] == ping]
    for said in (single["title"], single["message"], text):
        assert ping in said.replace("\u200b", "")
        assert not any(mark in said for mark in ("@channel", "<!", "]("))
    assert hook.asked[0]["User-Agent"].startswith("cbr-monitor/")


def test_dead_and_refusing_channels_are_shown_and_delay_no_other(desk, monkeypatch, caplog):
    monkeypatch.setattr("cbr.monitor.channels.sender.SLOW_S", 0.1)
    with served() as good, served() as down, served() as gone, served() as hung, mail() as box:
        down.down, gone.reply = True, (404, b"no_service at /T0KEN-T0KEN", {})
        hung.awake.clear()
        urls = {
            "good": as_json_url(good),
            "down": as_json_url(down),
            "mail": box.url + "nobody@a.test",
        }
        urls["gone"] = as_json_url(gone, "/T0KEN-T0KEN").replace("//", "//me:pa55word@")
        notify = parse_routes([{"name": name, "url": url} for name, url in urls.items()])
        with running(desk, routes=notify + parse_routes({"webhook": hung.url})) as client:
            eventually(lambda: good.posted and channels(client)["webhook"]["error"])
            eventually(
                lambda: channels(client)["gone"]["refused"] and channels(client)["mail"]["refused"]
            )
            found, health = channels(client), client.get("/healthz").text
            assert (
                "no_service" in found["gone"]["error"] and "no such user" in found["mail"]["error"]
            )
            assert (found["down"]["unsent"], found["gone"]["unsent"]) == (1, 0)
            assert found["good"]["ok"] and "degraded" in health and len(gone.asked) == 3
            down.down = False
            eventually(lambda: down.posted)
    everything = (
        health
        + str([line for name, _, line in caplog.record_tuples if name == "cbr"])
        + desk.path.read_bytes().decode("latin-1")
    )
    assert "T0KEN" not in everything and "pa55word" not in everything


def test_the_morning_list_goes_out_once_across_a_restart(desk):
    desk.load(
        table(("late", "open", NOW - 10, {"kind": "hard"}), ("other", "open", NOW - 10), TICK)
    )
    with served() as site:
        settings = {
            "url": as_json_url(site),
            "digest": "Mon-Fri 08:00",
            "kinds": [],
            "where": "kind=hard",
        }
        with running(desk, routes=parse_routes(settings)) as client:
            post(client, ("t", "close", NOW + 17))
            eventually(lambda: site.posted)
        with running(desk, routes=parse_routes(settings)) as client:
            post(client, ("u", "close", NOW + 18))
            settled(client)
            post(client, ("v", "close", NOW + 41))
            eventually(lambda: len(site.posted) > 1)
    first, second = messages(site)
    assert "Thu" in first["title"] and "Fri" in second["title"]
    assert first["message"].startswith("1 open, 1 overdue") and "late: overdue" in first["message"]


@pytest.mark.parametrize(
    ("said", "hours"),
    [("Mon-Fri 08:00", 4 * 24 + 7), ("8:00", 6 * 24 + 7), ("Mon,Wed 23:59", 70 + 59 / 60)],
)
def test_a_schedule_is_in_the_desks_zone(said, hours):
    sunday_noon_us = to_microseconds(at(6 * 24 + 12))
    assert Schedule.parse(said).last_us(sunday_noon_us, "Europe/Berlin") == to_microseconds(
        at(hours)
    )


@pytest.mark.parametrize(
    "fault",
    [
        {"kinds": ["late"]},
        {"digest": "mornings"},
        {"digest": "Mo-Xy 8:00"},
        {"were": "a=b"},
        {"where": "a"},
        {"url": "${CBR_UNSET}"},
        {"webhook": "http://127.0.0.1/T0KEN"},
    ],
)
def test_a_bad_table_is_refused_without_its_url(fault):
    with pytest.raises(cbr.InputError) as error:
        parse_routes({"url": "json://127.0.0.1/T0KEN"} | fault)
    assert "T0KEN" not in str(error.value)


def test_the_command_tries_each_channel_of_a_settings_file(run, tmp_path, monkeypatch):
    with served() as good, served() as bad:
        bad.reply = 403, b"invalid_token", {}
        monkeypatch.setenv("GOOD", as_json_url(good))
        urls = "${GOOD}", as_json_url(bad), "nosuch://T0KEN"
        (tmp_path / "s.toml").write_text("".join(f'[[notify]]\nurl = "{url}"\n' for url in urls))
        ran = run("notify", "--test", "--config", tmp_path / "s.toml")
    sent, refused, unknown = ran.out.splitlines()
    assert ran.status == 1 and sent == "json: sent" and len(good.posted) == 1
    assert (
        "invalid_token" in refused and "cannot use" in unknown and "T0KEN" not in ran.out + ran.err
    )


def test_a_team_hears_of_its_own_bottlenecks_only():
    groups = [("Team", "A"), ("Team", "B"), (None, None)]
    details = (json.dumps({"column": column, "group": group}) for column, group in groups)
    raised = [
        SimpleNamespace(id=number, kind="bottleneck", case_id=None, sla="default", detail=detail)
        for number, detail in enumerate(details)
    ]
    [route] = parse_routes({"url": "json://127.0.0.1", "where": "team=a"})
    assert route.select_alerts(raised, EventLog.empty()) == [0]
    [route] = parse_routes({"url": "json://127.0.0.1", "where": "priority=P1"})
    assert route.select_alerts(raised, EventLog.empty()) == [0, 1, 2]


def test_a_mails_password_may_hold_any_sign(run, monkeypatch):
    monkeypatch.setenv("PASSWORD", "p@ss/w#rd?&")
    with mail() as box:
        url = box.url.replace("//", "//me:${PASSWORD}@") + "lead@desk.test"
        assert run("notify", "--test", "--notify", url).status == 0
    assert box.password == "p@ss/w#rd?&" and box[0]["To"] == "lead@desk.test"


def test_one_settings_file_serves_load_and_the_monitor(base, tmp_path):
    settings = tmp_path / "desk.toml"
    with served() as site:
        settings.write_text(
            'end = "close"\ndeadline = "20h"\nclock = "events"\npublic-url = "https://cbr.test"\n'
            f'[[notify]]\nurl = "{as_json_url(site)}"\nkinds = ["overdue"]\nsla = "default"\n'
        )
        base.load(table(*tickets(30)), config=settings)
        with process("serve", base.path, "--config", settings) as (_, client):
            post(client, ("x", "open", NOW - 30), TICK)
            eventually(lambda: site.posted)
    assert messages(site)[0]["message"].endswith("https://cbr.test/#case/x")


@pytest.mark.parametrize("follows", [False, True])
def test_people_get_no_all_clear_before_the_cases_are_read(base, tmp_path, follows):
    base.load(table(*tickets(30)), end="close", deadline="20h")
    if not follows:
        base.forget(before="2100-01-01")
    follow = (str(tmp_path / "later.csv"),) * follows
    with served() as site, served() as hook:
        notify = parse_routes(as_json_url(site))
        with running(
            base, routes=notify + parse_routes({"webhook": hook.url}), follow=follow
        ) as client:
            post(client, ("x", "open", NOW - 30), TICK)
            eventually(lambda: site.posted and hook.posted)
            assert alerts(client)[0] == ("digest", None)
    assert [one["title"] for one in messages(site)] == ["x: overdue"]
    assert messages(hook)[0]["id"] == 1


def test_a_queue_is_named_once_the_base_has_filled_and_in_the_morning(base):
    events = [(f"c{n}", "open", 4 * n, {"team": "AB"[n % 2]}) for n in range(200)]
    events += [(case, "close", hours + 9) for case, _, hours, _ in events]
    events += [(f"n{n}", "open", 810, {"team": "B"}) for n in range(15)]
    base.load(table(("tick", "close", 810)), end="close", deadline="20h")
    with served() as site:
        notify = parse_routes({"url": as_json_url(site), "digest": "08:00", "kinds": []})
        with running(base, routes=notify) as client:
            settled(client)
            post(client, *events)  # and the clock stands still
            eventually(lambda: alerts(client, kind="bottleneck"))
            post(client, ("morning", "close", 825))
            eventually(lambda: site.posted)
    lines = messages(site)[0]["message"].splitlines()
    assert lines[1].startswith("All cases: backing up: 15 open")
    assert lines[2].startswith("team B: backing up: 15 open")
    assert sum("backing up" in line for line in lines) == 2


def test_a_subject_counts_bottlenecks_and_a_named_sla_is_missed():
    verdict = {"case": "x", "state": "finished", "due": None, "last_activity": "work"}
    verdict |= {"last_event": at(0)}
    burst = [{"kind": "overdue", "case": "x", "verdict": verdict | {"sla": "default"}}] * 25
    burst += [{"kind": "overdue", "case": "x", "verdict": verdict | {"sla": "response"}}]
    burst += [{"kind": "bottleneck", "case": None, "message": "team B: backing up"}]
    wording = AlertFormatter(lambda: "UTC", lambda *_: None)
    note = wording.format_alerts(burst)
    assert note.title == "25 finished late, 1 missed the SLA, 1 bottleneck"
    assert note.body.startswith("team B: backing up")
    assert wording.format_line(burst[-2]).startswith("response SLA, x: missed the SLA")


def test_a_refused_alert_is_sent_once_the_channel_works_again(desk, monkeypatch):
    monkeypatch.setattr("cbr.monitor.channels.sender.RETRY_REFUSED_S", 0)
    with served() as receiver:
        receiver.reply = 404, b"", {}
        with running(desk, routes=parse_routes({"webhook": receiver.url})) as client:
            eventually(lambda: channels(client)["webhook"]["refused"])
            assert client.get("/alerts").json()["alerts"][0]["refused_by"] == ["webhook"]
            receiver.reply = None
            post(client, ("late", "open", 370), ("late", "close", 400))
            eventually(lambda: "1" in [headers["X-CBR-Alert"] for headers, _ in receiver.posted])
            eventually(lambda: channels(client)["webhook"]["ok"])
            assert not any(alert["refused_by"] for alert in client.get("/alerts").json()["alerts"])


def test_a_refused_alert_stays_in_sight_until_it_is_acknowledged(desk, monkeypatch, caplog):
    monkeypatch.setattr("cbr.monitor.channels.sender.MAX_REFUSALS", 1)
    with served() as receiver:
        receiver.reply = 400, b"", {}
        routes = parse_routes({"name": "pager", "webhook": receiver.url, "where": "kind=hard"})
        with running(desk, routes=routes) as client:
            eventually(lambda: channels(client)["pager"]["refused"])
            receiver.reply = None
            post(client, ("late", "open", 370, {"kind": "hard"}), TICK)
            eventually(lambda: "refused 1 alert" in (channels(client)["pager"]["error"] or ""))
            assert client.get("/healthz").json()["status"] == "degraded"
            listed = client.get("/alerts").json()["alerts"]
            assert [alert["id"] for alert in listed if alert["refused_by"]] == [1]
            assert client.post("/alerts/1/ack").json()["refused_by"] == ["pager"]
            assert channels(client)["pager"]["ok"]
    assert "pager: these alerts were refused, and are not delivered: 1" in caplog.text
