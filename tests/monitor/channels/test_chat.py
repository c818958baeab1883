"""What chat services receive, and what their replies mean. No request leaves the process."""

import json
import re
from types import SimpleNamespace
from urllib.parse import parse_qs

import pytest
import requests
from making import at
from serving import served

from cbr.data.network.web import StatusError
from cbr.monitor.channels.messages import AlertFormatter, Notification
from cbr.monitor.channels.notifier import AppriseService
from cbr.monitor.channels.routes import parse_routes
from cbr.monitor.channels.sender import RefusedError
from cbr.monitor.channels.webhook import send_test

DASHBOARD = "https://my-cbr.test"
DISCORD = f"discord://{'1' * 24}/{'t' * 64}"
GOOGLE_CHAT = "gchat://space/key/token"
MATTERMOST = "mmost://127.0.0.1/token"
ROCKET_CHAT = "rocket://a/b@127.0.0.1/#desk"
SLACK = "slack://xoxb-1234-1234-abc124/#desk"
TEAMS = "workflows://127.0.0.1/flow/signature"
ZULIP = f"zulip://bot@desk/{'a' * 32}"


@pytest.fixture
def chat(monkeypatch):
    """Stands in for the network below Apprise."""
    chat = SimpleNamespace(bodies=[], status=200, reply={"ok": True}, headers={})

    def send(adapter, request, **options):
        chat.bodies.append(request.body)
        response = requests.Response()
        response.status_code, response._content = chat.status, json.dumps(chat.reply).encode()
        response.headers.update(chat.headers)
        return response

    monkeypatch.setattr("requests.adapters.HTTPAdapter.send", send)
    monkeypatch.setattr("apprise.url.URLBase.throttle", lambda *_, **__: None)
    return chat


def send_alerts(url, cases, **shown):
    service = AppriseService(parse_routes(url)[0], DASHBOARD)
    formatter = AlertFormatter(lambda: "UTC", lambda *_: None, DASHBOARD, fits=service.fits)
    verdict = {"state": "overdue", "due": None, "last_activity": "work", "last_event": at(0)}
    alerts = [
        {"kind": "overdue", "case": case, "verdict": verdict | shown | {"case": case}}
        for case in cases
    ]
    service.send(formatter.format_alerts(alerts))


def get_text(body):
    if not body.startswith("{"):
        return parse_qs(body)["content"][0]
    payload = json.loads(body)
    payload = payload.get("attachments", [payload])[0]
    return payload.get("text") or payload["content"]


@pytest.mark.parametrize(
    ("url", "limit"), [(DISCORD, 2000), (GOOGLE_CHAT, 4000), (ROCKET_CHAT, 1000), (SLACK, 4000)]
)
def test_a_burst_fits_the_service_after_escaping_and_counts_the_rest(chat, url, limit):
    send_alerts(url, [f"c{number}" for number in range(30)], summary="*&😀" * 40)
    [text] = map(get_text, chat.bodies)
    assert limit / 2 < len(text.encode("utf-16-le")) / 2 <= limit
    assert text.count(": overdue") + int(re.search(r"And (\d+) more", text)[1]) == 30


def test_one_alert_that_is_too_long_is_split(chat):
    send_alerts(ROCKET_CHAT, ["a"], **{f"field{number}": "word " * 20 for number in range(20)})
    texts = list(map(get_text, chat.bodies))
    assert max(map(len, texts)) <= 1000 and " ".join(texts).count("word") == 400
    assert texts[-1].endswith(f"{DASHBOARD}/#case/a")


@pytest.mark.parametrize(
    ("url", "escaped"),
    [
        (DISCORD, r"\*a\_b\*"),
        (MATTERMOST, r"\*a\_b\*"),
        (ROCKET_CHAT, r"\*a\_b\*"),
        (ZULIP, "&#42;a_b&#42;"),
        (GOOGLE_CHAT, "\u200b*\u200ba\u200b_\u200bb\u200b*\u200b"),
    ],
)
def test_markdown_in_the_data_is_escaped_and_the_link_is_not(chat, url, escaped):
    send_alerts(url, ["# *a_b*"])
    [text] = map(get_text, chat.bodies)
    assert f"\u200b# {escaped}: overdue" in text and "*a_b*" not in text
    assert text.endswith(f"\n{DASHBOARD}/#case/%23%20%2Aa%5Fb%2A")


def test_teams_gets_plain_text_in_a_card_of_allowed_size(chat):
    case = "**a** <at>b</at> {{DATE(x)}}"
    send_alerts(TEAMS, [case])
    send_alerts(TEAMS, map(str, range(30)), summary="😀" * 120)
    card = json.loads(chat.bodies[0])["attachments"][0]["content"]
    assert {block["type"] for block in card["body"]} == {"RichTextBlock"}
    title, first, *_, link = (run for block in card["body"] for run in block["inlines"])
    assert title["text"] == first["text"] and "{{" not in title["text"]
    assert title["text"].replace("\u200b", "") == f"{case}: overdue"
    assert link["selectAction"]["url"].startswith(f"{DASHBOARD}/#case/%2A%2Aa")
    assert "entities" not in card["msteams"]
    assert len(chat.bodies) == 2 and len(chat.bodies[1]) < 28_000


@pytest.mark.parametrize("url", [SLACK, "slack://T1/2/abc?mode=trigger"])
@pytest.mark.parametrize(
    ("error", "is_refusal"), [("channel_not_found", True), ("internal_error", False)]
)
def test_slack_refuses_with_the_status_200(chat, url, error, is_refusal):
    chat.reply = {"ok": False, "error": error}
    with pytest.raises(ConnectionError, match=error) as raised:
        send_alerts(url, ["a"])
    assert isinstance(raised.value, RefusedError) == is_refusal


@pytest.mark.parametrize("status", [403, 429])
def test_retry_after_reaches_the_sender(status):
    with served() as site:
        site.reply = status, b"", {"Retry-After": 900}
        service = AppriseService(parse_routes(site.url.replace("http", "json"))[0])
        with pytest.raises(StatusError) as from_chat:
            service.send(Notification("a", "b"))
        with pytest.raises(StatusError) as from_webhook:
            send_test(site.url, "key", "a")
    assert from_chat.value.wait_s == from_webhook.value.wait_s == 900
