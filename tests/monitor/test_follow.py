"""`--follow`: growing files and URLs."""

import gzip

from making import exported
from monitoring import eventually, running
from serving import served

HEADER = "Branch export\ncase;activity;time\n"


def sources(client):
    return {one["branch"]: one for one in client.get("/healthz").json()["sources"]}


def activities(client, case):
    return [event["activity"] for event in client.get(f"/cases/{case}").json().get("events", [])]


def test_a_growing_file_is_read_once_across_restarts_and_rotation(desk, tmp_path):
    log = tmp_path / "north.csv"
    log.write_text(HEADER + "n;open;25/01/2024 09:00\nn;wo")

    def append(text):
        with log.open("a") as file:
            file.write(text)

    with running(desk, follow=(str(log),)) as client:
        eventually(lambda: activities(client, "n") == ["open"])
        assert sources(client)["north"]["unfinished_line"]
        append("rk;01/02/2024 09:00\n")  # alone, this date could be either
        eventually(lambda: activities(client, "n") == ["open", "work"])
        append("m;open;2024-02-02 09:00\n")
        eventually(lambda: activities(client, "m") == ["open"])
        append("m;open;2024-02-02 09:00\n")
        eventually(lambda: activities(client, "m") == ["open", "open"])
    append("m;work;2024-02-03 09:00\n")
    with running(desk, follow=(str(log),)) as client:
        eventually(lambda: sources(client)["north"]["events"] == 1)
        log.write_text(HEADER + "".join(f"r{i};open;2024-02-04 09:00\n" for i in range(9)))
        eventually(lambda: activities(client, "r0") == ["open"])
    cases = exported(desk)
    assert [(e["time"].month, e["branch"]) for e in cases["n"]] == [(1, "north"), (2, "north")]
    assert [e["activity"] for e in cases["m"]] == ["open", "open", "work"]


def test_a_failing_source_is_shown_and_stalls_no_other(desk, tmp_path):
    good = HEADER + "s;open;2024-02-01 09:00\n"
    (tmp_path / "bad.csv").write_text(good.replace("s;", "b;") + "b;work;soon\n")
    with served({"/log": gzip.compress(good.encode())}) as site:
        follow = f"south={site.url}/log", f"gone={site.url}/x?key=secret", str(tmp_path / "bad.csv")
        with running(desk, follow=follow) as client:
            eventually(lambda: all(one["polled"] for one in sources(client).values()))
            site.files["/log"] = (good + "s;work;2024-02-01 10:00\n").encode()
            eventually(lambda: activities(client, "s") == ["open", "work"])
            found = sources(client)
            assert "404" in found["gone"]["error"] and "line 4" in found["bad"]["error"]
            assert "secret" not in str(found) and not activities(client, "b")
            assert 'cbr_source_up{branch="gone"} 0' in client.get("/metrics").text
    assert {event["branch"] for event in exported(desk)["s"]} == {"south"}


def test_a_url_is_followed_through_redirects_and_taken_only_whole(desk, monkeypatch):
    log = (HEADER + "s;open;2024-02-01 09:00\n").encode()

    def error():
        return sources(client)["south"]["error"] or ""

    with served({"/new": log}) as site:
        site.moved["/old?key=secret"] = "/new"
        with running(desk, follow=(f"south={site.url}/old?key=secret",)) as client:
            eventually(lambda: 304 in site.statuses)
            assert activities(client, "s") == ["open"] and site.statuses.count(200) == 1
            site.withheld = 9
            site.moved.clear()
            site.files["/old?key=secret"] = log + b"s;work;2024-02-01 10:00\n"
            assert "secret" not in eventually(lambda: "complete message" in error() and error())
            with monkeypatch.context() as patch:
                patch.setattr("cbr.data.limits.DOCUMENT_BYTES", len(log))
                site.withheld = 0
                eventually(lambda: "over the limit" in error())
                assert activities(client, "s") == ["open"]
            eventually(lambda: activities(client, "s") == ["open", "work"])
