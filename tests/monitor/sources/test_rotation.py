"""A followed file that is rotated while the monitor is down."""

import bz2
import gzip
import io
import lzma
import os
import zipfile
from functools import partial

import pyarrow as pa
import pytest
from making import exported
from monitoring import eventually, running, sources
from serving import served

HEADER = "case,activity,time\n"
LIST = "Issue key,Created,Resolved\n"


def zipped(data):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("north.csv", data)
    return file.getvalue()


COMPRESSORS = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": partial(pa.compress, codec="zstd", asbytes=True),
    ".lz4": partial(pa.compress, codec="lz4", asbytes=True),
    ".zip": zipped,
}


@pytest.fixture
def log(tmp_path):
    return tmp_path / "north.csv"


def rows(cases):
    return HEADER + "".join(f"{case},open,2024-02-01 09:00\n" for case in cases)


def write(path, cases):
    path.write_bytes(COMPRESSORS.get(path.suffix, bytes)(rows(cases).encode()))


def replace(log, text):
    """Put a new file in the log's place. It is written first, so that its inode differs."""
    log.with_name("draft").write_text(text)
    log.with_name("draft").replace(log)


def follow(base, log):
    """Start a monitor, and return the source's error after its first poll."""
    with running(base, follow=(str(log),)) as client:
        eventually(lambda: sources(client)["north"]["polled"])
        error = sources(client)["north"]["error"]
        assert client.get("/healthz").json()["status"] == ("degraded" if error else "ok")
    return error


def cases(base):
    """Return the followed cases' one-letter ids, once for each of their events."""
    followed = {case: events for case, events in exported(base).items() if len(case) == 1}
    return "".join(case * len(followed[case]) for case in sorted(followed))


@pytest.mark.parametrize(
    "names",
    [
        *([f"north.csv.1{suffix}"] for suffix in COMPRESSORS),
        ["north.csv.gz"],
        ["north.csv.3.gz", "north.csv.2.gz", "north.csv.1"],
        ["north.csv-20240201.gz", "north.csv-20240202.xz"],
        ["north-2024-02-01.csv.gz", "north-2024-02-02.csv.gz"],
        ["north.2.csv.gz", "north.1.csv"],
    ],
    ids=" ".join,
)
def test_the_rows_of_compressed_rotations_are_read(desk, log, names):
    write(log, "a")
    follow(desk, log)
    for name, content in zip(names, ["ab", "c", "d"], strict=False):
        write(log.with_name(name), content)
    replace(log, rows("z"))
    write(log.with_name("north-east.csv"), "x")
    assert follow(desk, log) is None and cases(desk) == "abcd"[: len(names) + 1] + "z"


@pytest.mark.parametrize("at_first", [None, "", HEADER])
def test_a_file_without_rows_is_followed_through_a_rotation(desk, log, at_first):
    write(older := log.with_name("north.csv.1.gz"), "x")
    os.utime(older, (0, 1))
    if at_first is not None:
        log.write_text(at_first)
    follow(desk, log)
    older.rename(log.with_name("north.csv.3.gz"))
    write(log.with_name("north.csv.2.gz"), "a")
    write(log.with_name("north.csv.1.gz"), "b")
    write(log, "z")
    assert follow(desk, log) is None and cases(desk) == "abz"


def test_a_rotation_that_is_compressed_late_or_unfinished_hides_no_other(desk, log):
    write(log, "a")
    follow(desk, log)
    write(log.with_name("north.csv.1"), "c")
    write(log.with_name("north.csv.2.gz"), "ab")
    log.with_name("north.csv.1.gz").write_bytes(gzip.compress(rows("c").encode())[:20])
    replace(log, "")
    assert follow(desk, log) is None and cases(desk) == "abc"


@pytest.mark.parametrize("new_rows", ["z", None])
@pytest.mark.parametrize("fault", ["first deleted", "second deleted", "first cut", "second cut"])
def test_missing_rows_show_in_the_health_until_they_are_back(desk, log, fault, new_rows):
    write(log, "a")
    follow(desk, log)
    files = {"first": log.with_name("north.csv.2.gz"), "second": log.with_name("north.csv.1.gz")}
    write(files["first"], "ab")
    write(files["second"], "c")
    replace(log, rows(new_rows) if new_rows else "")
    which, how = fault.split()
    whole = files[which].read_bytes()
    files[which].write_bytes(whole[:20]) if how == "cut" else files[which].unlink()
    assert "may be missing" in follow(desk, log)
    assert cases(desk) == {"first": "ac", "second": "ab"}[which] + (new_rows or "")
    assert "may be missing" in follow(desk, log)
    files[which].write_bytes(whole)
    assert follow(desk, log) is None and cases(desk) == "abc" + (new_rows or "")


def test_a_gap_is_reported_for_a_limited_time(desk, log, monkeypatch):
    write(log, "a")
    follow(desk, log)
    replace(log, rows("z"))
    assert "may be missing" in follow(desk, log)
    monkeypatch.setattr("cbr.monitor.sources.source.GAP_SHOWN_US", 0)
    assert follow(desk, log) is None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (rows("a"), rows("ba")),
        (rows("a"), rows("ab")),
        (f"{LIST}a,2024-02-01,2024-02-02\n", f"{LIST}b,2024-02-02,2024-02-03\n"),
        ('[{"case": "a", "activity": "open", "time": "2024-02-01"}]',) * 2,
    ],
    ids=["export", "longer", "list", "document"],
)
def test_a_rewritten_export_is_no_gap(desk, log, old, new):
    log.write_text(old)
    assert follow(desk, log) is None
    replace(log, new)
    assert follow(desk, log) is None and "a" in cases(desk)


@pytest.mark.parametrize(
    ("later", "has_gap"), [("ab", False), ("ba", False), ("z", True), ("", True)]
)
def test_a_url_that_was_replaced_unseen_shows_in_the_health(desk, later, has_gap):
    with served({"/north.csv": rows("a").encode()}) as site:
        assert follow(desk, f"{site.url}/north.csv") is None
        site.files["/north.csv"] = rows(later).encode()
        for _ in range(2):
            assert ("may be missing" in (follow(desk, f"{site.url}/north.csv") or "")) == has_gap
    assert set(cases(desk)) == {"a", *later}


def test_a_url_that_is_replaced_between_polls_is_no_gap(desk):
    with served({"/north.csv": rows("a").encode()}) as site:
        with running(desk, follow=(f"{site.url}/north.csv",)) as client:
            eventually(lambda: sources(client)["north"]["polled"])
            site.files["/north.csv"] = rows("z").encode()
            eventually(lambda: sources(client)["north"]["events"] == 2)
        assert follow(desk, f"{site.url}/north.csv") is None
