"""No route ignores a parameter, and no filter widens a write."""

import re

from making import exported
from monitoring import alerts, as_json, post, running, settled

NOW = 400


def test_every_route_refuses_an_unknown_parameter_and_does_nothing(desk):
    with running(desk) as client:
        paths = client.get("/openapi.json").json()["paths"] | {"/openapi.json": ["get"]}
        for path, methods in paths.items():
            for method in methods:
                url = re.sub(r"\{\w+\}", "1" if "alerts" in path else "t1", path)
                body = {"note": "x"} if method == "patch" else as_json([("new", "open", NOW)])
                with client.stream(method, f"{url}?teem=A", json=body) as answer:
                    assert answer.status_code == 422, (method, path)
                    assert b"unknown parameter 'teem'" in answer.read()
        assert "did you mean 'within'" in client.get("/outlook?witin=1d").json()["detail"]
        assert client.get("/cases?limit=1&limit=2").status_code == 422
        assert client.get("/cases?sort=due&sort=case").status_code == 200
        assert client.patch("/cases/t1?id=t2", json={"note": "x"}).status_code == 422
        assert client.get("/search?among=noted").json()["total"] == 0
        assert alerts(client, acknowledged=True) == []
    assert "new" not in exported(desk)


def test_the_health_without_a_token_refuses_an_unknown_parameter(desk):
    with running(desk, token="secret") as client:
        assert [client.get(url).status_code for url in ("/healthz", "/healthz?x=1")] == [200, 422]


def test_a_bad_filter_acknowledges_nothing(desk):
    with running(desk) as client:
        post(client, ("a", "open", NOW - 30), ("b", "open", NOW - 30), ("c", "close", NOW))
        settled(client)
        url = f"/alerts/{client.get('/alerts').json()['alerts'][0]['id']}/ack"
        refused = "where= where=Team%3DA search= search=%20 sla= sla=nope case= kind= kind=late"
        for query in [*refused.split(), "digest=", "case=a&case=b", "Case=a", "=a"]:
            assert client.post(f"{url}?earlier=true&{query}").status_code == 422, query
        assert client.post(f"{url}?earlier=true", json={"case": "a"}).status_code == 422
        for query in ("earlier=true&digest=0", "earlier=true&case=nobody", "kind=at_risk"):
            assert client.post(f"{url}?{query}").json()["acknowledged"] is False
        assert alerts(client, acknowledged=True) == []
        client.post(f"{url}?earlier=true&case=a&by=")
        assert alerts(client, acknowledged=True) == [("overdue", "a")]
