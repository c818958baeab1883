"""Webhooks as channels: their routing, their test message, and the outbox of an old base."""

import gzip
import hmac
import json
from pathlib import Path

import pytest
from monitoring import channels, eventually, post, process, running, settled, unsent
from serving import served

import cbr
from cbr.monitor.channels.routes import parse_routes


def cases_in(receiver):
    return [json.loads(body)["case"] for _, body in receiver.posted]


def is_signed(request, key):
    headers, body = request
    return headers["X-CBR-Signature"] == "sha256=" + hmac.new(key, body, "sha256").hexdigest()


def test_a_table_routes_a_webhook_beside_that_of_the_flag(desk, tmp_path):
    settings = tmp_path / "desk.toml"
    with served() as everything, served() as hard:
        settings.write_text(
            f'[[notify]]\nwebhook = "{hard.url}"\nwhere = "kind=hard"\nkinds = ["overdue"]\n'
        )
        flags = "--config", settings, "--webhook", everything.url, "--webhook-secret=key"
        with process("serve", desk.path, "--clock=events", *flags) as (_, client):
            late = [(kind, "open", 370, {"kind": kind}) for kind in ("hard", "easy")]
            post(client, *late, ("tick", "close", 400))
            settled(client)
            eventually(lambda: not unsent(client))
            assert list(channels(client)) == ["webhook", "webhook 2"]
    assert cases_in(hard) == ["hard"] and {None, "hard", "easy"} <= set(cases_in(everything))
    assert all(is_signed(request, b"key") for request in hard.posted + everything.posted)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"webhook": "slack://T0KEN"}, "begins with http"),
        ({"digest": "08:00"}, "cannot have a digest"),
        ({"sla": "nosuch"}, "the channel 'webhook'"),
        ({"where": "nosuch=1"}, "the channel 'webhook'"),
    ],
)
def test_a_bad_webhook_is_refused_without_its_url(desk, table, message):
    with served() as receiver:
        table = {"webhook": f"{receiver.url}/T0KEN"} | table
        refused = pytest.raises(cbr.InputError, match=message)
        with refused as error, running(desk, routes=parse_routes(table)):
            pass
    assert "T0KEN" not in str(error.value) and not receiver.posted


def test_the_command_sends_a_signed_test(desk, run):
    with served() as receiver:
        without_key = run("notify", "--test", "--webhook", receiver.url)
        result = run("notify", desk.path, "--test", "--webhook", receiver.url)
    assert without_key.status == 1 and "--webhook-secret" in without_key.out
    assert (result.status, result.out) == (0, "webhook: sent\n")
    [request] = receiver.posted
    key = run("notify", desk.path, "--show-webhook-secret").out.strip()
    assert is_signed(request, key.encode()) and json.loads(request[1])["kind"] == "test"


def test_the_outbox_of_format_1_goes_to_the_flags_webhook(base):
    stored = Path(__file__).parents[2] / "retain" / "bases" / "format-1.db.gz"
    base.path.write_bytes(gzip.decompress(stored.read_bytes()))
    with served() as receiver:
        receiver.down = True
        with running(base, routes=parse_routes([], receiver.url)) as client:
            assert unsent(client) == 2
            receiver.down = False
            eventually(lambda: not unsent(client))
    assert sorted(headers["X-CBR-Alert"] for headers, _ in receiver.posted) == ["1", "8"]
