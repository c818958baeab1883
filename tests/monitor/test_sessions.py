"""Signing in with a cookie, and what ends a session."""

from monitoring import running

from cbr.monitor.http.sessions import LIFETIME_S
from cbr.sla.clock import now_us

TOKENS = {"token": "write-secret", "read_token": "read-secret"}
OWN_PAGE = {"X-CBR-Dashboard": "true"}


def sign_in(client, token="write-secret", name="Ann", **headers):
    """Return the response, and the header that sends its cookie. The client keeps no cookie."""
    response = client.post("/session", json={"token": token, "name": name}, headers=headers)
    client.cookies.clear()
    return response, {"Cookie": response.headers.get("set-cookie", "").partition(";")[0]}


def access(client, headers):
    allowed = client.get("/session", headers=headers).json()["access"]
    assert client.get("/cases", headers=headers).status_code == (200 if allowed else 401)
    return allowed


def test_a_cookie_holds_no_token_and_serves_only_the_monitor_s_own_pages(desk):
    with running(desk, **TOKENS, allow_host=("cbr.example",)) as client:
        for token, name, status in [
            ("wrong", "Ann", 401),
            ("", "", 401),
            ("write-secret", " ", 422),
        ]:
            refused = sign_in(client, token, name)[0]
            assert refused.status_code == status and "set-cookie" not in refused.headers
        assert sign_in(client, Origin="http://other.example")[0].status_code == 403
        assert "Secure" in sign_in(client, Origin="https://cbr.example")[0].headers["set-cookie"]
        response, cookie = sign_in(client)
        flags = response.headers["set-cookie"].split("; ")
        assert {"HttpOnly", "SameSite=strict"} <= set(flags) and "Secure" not in flags
        assert "secret" not in flags[0] and access(client, cookie) == "write"

        def note(**headers):
            return client.patch("/cases/t1?by=Bob", json={"note": "x"}, headers=cookie | headers)

        assert note().status_code == note(**OWN_PAGE, Origin="null").status_code == 403
        assert note(**OWN_PAGE, **{"Sec-Fetch-Site": "same-site"}).status_code == 401
        assert client.delete("/session", headers=cookie).status_code == 403
        assert client.get("/search?among=noted", headers=cookie).json()["total"] == 0
        assert note(**OWN_PAGE).is_success
        assert client.get("/cases/t1", headers=cookie).json()["revision"]["noted_by"] == "Ann"
        assert access(client, cookie | {"Authorization": "Bearer wrong"}) is None
        assert access(client, cookie | {"Authorization": "Basic for-a-proxy"}) == "write"

        reader = sign_in(client, "read-secret", "")[1] | OWN_PAGE
        assert access(client, reader) == "read"
        assert client.post("/alerts/1/ack", headers=reader).status_code == 403
        with client.stream("GET", "/stream", headers=reader) as stream:
            assert client.delete("/session", headers=reader).is_success
            stream.read()  # which ends with the session
        assert access(client, reader) is None and access(client, cookie) == "write"
    stored = b"".join(
        path.read_bytes() for path in desk.path.parent.glob("base.db*") if path.is_file()
    )
    assert b"-secret" not in stored and cookie["Cookie"].partition("=")[2].encode() not in stored


def test_a_session_outlasts_a_restart_but_not_its_token_or_a_restore(desk, tmp_path, monkeypatch):
    with running(desk, **TOKENS) as client:
        writer, gone, reader = (
            sign_in(client, f"{x}-secret")[1] for x in ("write", "write", "read")
        )
        desk.backup(tmp_path / "copy.db")
        client.delete("/session", headers=gone | OWN_PAGE)
    with running(desk, **TOKENS | {"read_token": "another"}) as client:
        assert [access(client, x) for x in (writer, gone, reader)] == ["write", None, None]
    with running(desk, **TOKENS) as client:
        assert [access(client, x) for x in (writer, reader)] == ["write", None]
        with monkeypatch.context() as later:
            expired_us = now_us() + LIFETIME_S * 10**6
            later.setattr("cbr.monitor.http.sessions.now_us", lambda: expired_us)
            assert access(client, writer) is None
    desk.restore(tmp_path / "copy.db")
    with running(desk, **TOKENS) as client:
        assert access(client, gone) is None
