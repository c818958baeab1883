"""The key that a base makes for signing its webhooks."""

import hmac
import logging

import pytest
from monitoring import channels, eventually, running
from serving import served

from cbr.monitor.channels.routes import parse_routes


@pytest.mark.parametrize("asked_before", [False, True])
def test_the_key_is_printed_on_request_and_never_logged(desk, run, caplog, asked_before):
    def key():
        return run("notify", desk.path, "--show-webhook-secret").out.strip()

    first = key() if asked_before else None
    caplog.set_level(logging.DEBUG, "cbr")
    with served() as receiver, running(desk, routes=parse_routes({"webhook": receiver.url})):
        headers, body = eventually(lambda: receiver.posted)[0]
        secret = key()
    signature = hmac.new(secret.encode(), body, "sha256").hexdigest()
    assert headers["X-CBR-Signature"] == f"sha256={signature}" and first in (None, secret)
    assert "--show-webhook-secret" in caplog.text and secret not in caplog.text


def test_a_receiver_that_repeats_the_key_does_not_reveal_it(desk, caplog):
    with served() as receiver:
        receiver.reply = 401, b"not signed with s3cret-key", {}
        with running(
            desk, routes=parse_routes({"webhook": receiver.url}), webhook_secret="s3cret-key"
        ) as client:
            error = eventually(lambda: channels(client)["webhook"]["error"])
            shown = client.get("/healthz").text + client.get("/metrics").text
    assert "not signed with ***" in error and "s3cret-key" not in shown + caplog.text
