"""Who is recorded for an acknowledgement that comes through a proxy."""

import pytest
from monitoring import process, running

ANN = {"X-Forwarded-User": "ann"}
RELAYED = {"X-Forwarded-For": "192.0.2.7"}


def acknowledged_by(client, headers, **query):
    return client.post("/alerts/1/ack", headers=headers, params=query).json()["acknowledged_by"]


@pytest.mark.parametrize(
    ("trusted", "headers", "query", "expected"),
    [
        ((), ANN, {"by": "bob"}, "bob"),
        (("192.0.2.7", "::1"), ANN, {}, "127.0.0.1"),
        (("127.0.0.1",), ANN, {"by": "bob"}, "ann"),
        (("192.0.2.7", "127.0.0.0/8"), {"X-Forwarded-User": "Zoë".encode()}, {}, "Zoë"),
        (("127.0.0.1",), [("X-Forwarded-User", "eve"), *ANN.items()], {}, "ann"),
        (("127.0.0.1",), {}, {"by": "bob"}, "bob"),
        (("127.0.0.1",), RELAYED, {}, "192.0.2.7"),
    ],
)
def test_only_a_trusted_proxy_names_the_user(desk, trusted, headers, query, expected):
    with running(desk, trusted_proxy=trusted) as client:
        assert acknowledged_by(client, headers, **query) == expected


@pytest.mark.parametrize(
    ("trusted", "expected"), [("127.0.0.1", "ann"), ("192.0.2.7", "127.0.0.1")]
)
def test_trust_goes_by_the_peer_and_not_by_the_forwarded_address(desk, trusted, expected):
    with process("serve", desk.path, "--clock=events", "--trusted-proxy", trusted) as (_, client):
        assert acknowledged_by(client, ANN | RELAYED) == expected


def test_a_proxy_is_named_by_its_address(desk, run):
    ran = run("serve", desk.path, "--trusted-proxy", "*")
    assert ran.status == 2 and "--trusted-proxy takes an IP address" in ran.err
