"""`--follow`: growing files and URLs."""

import base64
import gzip
import shutil
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from email.utils import formatdate
from functools import partial

import pytest
from making import exported, table
from monitoring import activities, eventually, running, sources
from serving import served

from cbr.data.network.addresses import Address
from cbr.data.options import ReadOptions
from cbr.db.writer import SharedWriter
from cbr.monitor.options import MonitorOptions
from cbr.monitor.sources.follower import Follower
from cbr.monitor.sources.intake import Intake

HEADER = "Branch export\ncase;activity;time\n"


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


@contextmanager
def polling(base, source, **reading):
    """A function that polls once, so that a test can say what happens between polls."""
    with closing(SharedWriter(base.path)) as shared:
        options, stop = MonitorOptions(reading=ReadOptions(**reading)), threading.Event()
        follower = Follower(str(source), shared, Intake(shared, threading.Event()), options)
        yield lambda: follower.poll(stop)
        stop.set()
        follower.run(stop)


def lines(*cases):
    return "".join(f"{case};open;2024-02-01 09:00\n" for case in cases)


def new_cases(base):
    return {case: len(events) for case, events in exported(base).items() if case[0] != "t"}


@pytest.mark.parametrize(
    ("way", "restart"),
    [("rename", False), ("rename", True), ("copy", False), ("copy", True), ("delete", False)],
)
@pytest.mark.parametrize("first", [(), ("a",)])
def test_lines_written_just_before_a_rotation_are_read(desk, tmp_path, way, restart, first):
    log, old = tmp_path / "north.csv", tmp_path / "north.csv.1"
    log.write_text(HEADER + lines(*first))
    with ExitStack() as stack:
        poll = stack.enter_context(polling(desk, log))
        poll()
        with log.open("a") as file:
            file.write(lines("b", "c").rstrip())
        {"rename": log.rename, "copy": partial(shutil.copy, log), "delete": lambda _: log.unlink()}[
            way
        ](old)
        log.write_text(HEADER + lines("d"))
        if restart:
            stack.close()
            poll = stack.enter_context(polling(desk, log))
        poll()
        poll()
    assert new_cases(desk) == dict.fromkeys([*first, *"bcd"], 1)


def test_a_poll_inside_a_quoted_line_end_waits_for_the_rest(desk, tmp_path):
    log, rejects = tmp_path / "north.csv", tmp_path / "bad.csv"
    whole = 'case,activity,time,note\na,open,2024-02-01,5" nail\nb,open,2024-02-01,"x\n""y""\nz"\n'
    with polling(desk, log, skip_bad_rows=True, rejects=str(rejects)) as poll:
        for size in range(whole.index("\n") + 1, len(whole) + 1):
            log.write_text(whole[:size])
            poll()
    assert exported(desk)["b"][0]["note"] == 'x\n"y"\nz' and not rejects.exists()


def test_a_bad_due_date_is_a_bad_row(desk, tmp_path):
    desk.load(table(("t", "open", 0, {"due": "4h"})), deadline="due")
    log, rejects = tmp_path / "north.csv", tmp_path / "bad.csv"
    rows = ("a", "13/02/2024"), ("b", "whenever"), ("c", "03/02/2024")
    log.write_text(
        "case,activity,time,due\n" + "".join(f"{c},open,2024-02-01,{d}\n" for c, d in rows)
    )
    with polling(desk, log) as poll, pytest.raises(ValueError, match=r"case 'b'.*skip_bad_rows"):
        poll()
    with polling(desk, log, skip_bad_rows=True, rejects=str(rejects)) as poll:
        poll()
    assert new_cases(desk) == {"a": 1, "c": 1} and "whenever" in rejects.read_text()


def test_a_url_gets_its_login_and_header_and_no_other_server_does(desk, monkeypatch):
    monkeypatch.setenv("CBR_FOLLOW_LOGIN", "me:p@ss:/wörd")
    monkeypatch.setenv("CBR_FOLLOW_SOUTH_HEADER", "X-Api-Key: K3Y")
    with served() as site, served() as other:
        site.moved["/S%C3%BCd%20log.csv"] = f"{other.url}/log"
        body = (HEADER + lines("Заявка")).encode("koi8-r")
        other.reply = 200, body, {"Content-Type": "text/csv; charset=koi8-r"}
        with polling(desk, f"south={site.url}/Süd log.csv") as poll:
            poll()
    [ours], [theirs] = site.asked, other.asked
    assert base64.b64decode(ours["Authorization"].split()[1]).decode() == "me:p@ss:/wörd"
    assert ours["X-Api-Key"] == "K3Y" and ours["User-Agent"].startswith("cbr-monitor/")
    assert not theirs["Authorization"] and not theirs["X-Api-Key"]
    assert new_cases(desk) == {"Заявка": 1}


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_waited_for(desk, as_date):
    class Stop(threading.Event):
        def wait(self, seconds):
            self.seconds = seconds
            self.set()

    with served() as site, closing(SharedWriter(desk.path)) as shared:
        after = formatdate(time.time() + 900, usegmt=True) if as_date else 900
        site.reply = 429, b"", {"Retry-After": after}
        Follower(site.url, shared, Intake(shared, Stop()), MonitorOptions()).run(stop := Stop())
    assert 800 < stop.seconds <= 900


@pytest.mark.parametrize(
    ("url", "login", "shown"),
    [
        ("http://me:p%40ss@host/a", ("me", "p@ss"), "http://host/a"),
        ("http://me@corp.test:p/s#s@host/a", ("me@corp.test", "p/s#s"), "http://host/a"),
        ("http://host:81/a?mail=a@b&key=s", None, "http://host:81/a"),
        ("kafka://me:p@ss@a:1,b:2/topic", ("me", "p@ss"), "kafka://a:1,b:2/topic"),
        ("sqlite:////data/desk.db", None, "sqlite:////data/desk.db"),
    ],
)
def test_a_login_is_told_from_the_address(url, login, shown):
    assert (Address.parse(url).login, Address.parse(url).shown) == (login, shown)
