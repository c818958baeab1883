"""Two followed sources that use the same case id."""

import gzip
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest
from making import exported
from monitoring import eventually, process, running, sources

from cbr.monitor.sources.branch_ids import BranchIds

HEADER = "case,activity,time\n"


@pytest.fixture
def north(tmp_path):
    (path := tmp_path / "north.csv").write_text(HEADER + "1001,open,2024-02-01 09:00\n")
    return path


@pytest.fixture
def south(tmp_path):
    rows = "1001,work,2024-02-02 09:00\n2002,open,2024-02-02 09:00\n"
    (path := tmp_path / "south.csv").write_text(HEADER + rows)
    return path


def follow(base, *logs, **options):
    """Poll each log, and return the errors of those that are held."""
    with running(base, follow=tuple(map(str, logs)), **options) as client:
        eventually(lambda: all(source["polled"] for source in sources(client).values()))
        return {name: s["error"] for name, s in sources(client).items() if not s["ok"]}


def steps(base):
    cases = {case: events for case, events in exported(base).items() if case[0] != "t"}
    return {case: [e["activity"] for e in events] for case, events in cases.items()}


def append(path, row):
    path.write_text(f"{path.read_text()}{row}\n")


@pytest.mark.parametrize("together", [False, True])
def test_the_second_source_is_held_until_ids_are_shared(desk, north, south, together):
    assert follow(desk, north) == {}
    [(name, error)] = follow(desk, *[north] * together, south).items()
    assert name == "south" and "'north'" in error and "'1001'" in error
    assert "--branch-ids shared" in error and "--branch-ids prefixed" in error
    assert steps(desk) == {"1001": ["open"]}
    assert follow(desk, north, south, branch_ids="shared") == {}
    assert steps(desk) == {"1001": ["open", "work"], "2002": ["open"]}
    append(north, "2002,work,2024-02-03 09:00")
    assert follow(desk, north, south) == {} and steps(desk)["2002"] == ["open", "work"]


def test_sources_that_are_read_at_the_same_moment_clash_too(desk, north, south, monkeypatch):
    assign, barrier, first_polls = BranchIds.assign, threading.Barrier(2), {"north", "south"}

    def assign_together(ids, *arguments):
        result = assign(ids, *arguments)
        if ids.branch in first_polls:
            first_polls.remove(ids.branch)
            barrier.wait(60)
        return result

    monkeypatch.setattr(BranchIds, "assign", assign_together)
    assert len(follow(desk, north, south)) == 1 and len(steps(desk)["1001"]) == 1


def test_a_branch_column_hides_no_clash(desk, north, south):
    for day, log in enumerate((north, south), 1):
        log.write_text(f"case,activity,time,branch\n1001,open,2024-02-0{day},Leeds\n")
    desk.load(north)
    assert follow(desk, north) == {} and list(follow(desk, north, south)) == ["south"]


def test_prefixed_ids_keep_the_cases_apart(desk, north, south):
    url = "--ticket-url=https://desk.example.com/{case}"
    flags = "--follow", north, "--follow", south, "--branch-ids", "prefixed", url
    with process("serve", desk.path, "--clock=events", *flags) as (_, client):
        eventually(lambda: client.get("/cases").json()["total"] == 3)
        assert client.get("/cases/south:1001").json()["ticket_url"].endswith(".com/1001")
    append(north, "1001,close,2024-02-03 09:00")
    assert follow(desk, north, south) == {}
    expected = {"north:1001": ["open", "close"], "south:1001": ["work"], "south:2002": ["open"]}
    assert steps(desk) == expected


@pytest.mark.parametrize("way", ["loaded", "followed"])
def test_a_stored_case_keeps_its_id_once_ids_are_prefixed(desk, north, south, way):
    desk.load(north) if way == "loaded" else follow(desk, north)
    append(north, "1001,close,2024-02-03 09:00")
    assert follow(desk, south, north, branch_ids="prefixed") == {}
    expected = {"1001": ["open", "close"], "south:1001": ["work"], "south:2002": ["open"]}
    assert steps(desk) == expected


def test_a_forgotten_case_does_not_return_under_a_prefix(desk, north, south):
    follow(desk, north)
    desk.forget("1001")
    north.write_text(north.read_text().replace(HEADER, HEADER + "3003,open,2024-02-01 08:00\n"))
    follow(desk, north, south, branch_ids="prefixed")
    assert set(steps(desk)) == {"north:3003", "south:1001", "south:2002"}
    desk.forget("1001", lift_tombstones=True)
    north.write_text(HEADER + "1001,open,2024-02-01 09:00\n")
    follow(desk, north)
    assert "north:1001" in steps(desk)


def test_a_loaded_export_and_a_renamed_source_are_no_clash(desk, north):
    desk.load(north)
    north.write_text(HEADER + "1001,work,2024-02-01 10:00\n")
    assert follow(desk, north) == {}
    append(north, "1001,close,2024-02-01 11:00")
    assert follow(desk, f"Nord={north}") == {}
    assert steps(desk) == {"1001": ["open", "work", "close"]}


@pytest.mark.parametrize("north_rows", ["1001,open,2024-02-01 09:00\n", ""])
def test_another_desk_does_not_continue_a_loaded_case(desk, north, south, north_rows):
    desk.load(north)
    north.write_text(f"{HEADER}{north_rows}1001,work,2024-02-01 10:00\n")
    south.write_text(HEADER + "1001,open,2024-02-02 09:00\n")
    [(name, error)] = follow(desk, south, north).items()
    assert name == "south" and "'1001'" in error and "--branch-ids" in error
    assert steps(desk) == {"1001": ["open", "work"]}


@pytest.mark.parametrize("followed_both", [False, True])
def test_an_older_base_shares_ids_if_it_followed_several_sources(base, south, followed_both):
    stored = Path(__file__).parents[2] / "retain" / "bases" / "format-2.db.gz"
    base.path.write_bytes(gzip.decompress(stored.read_bytes()))
    with closing(sqlite3.connect(base.path)) as connection, connection:
        if not followed_both:
            connection.execute("DELETE FROM settings WHERE key = 'monitor:follow:south'")
    case = next(c for c, events in exported(base).items() if events[0].get("branch") == "north")
    south.write_text(f"{HEADER}{case},review,2024-02-02 09:00\n")
    errors = follow(base, f"east={south}")
    assert (not errors) == (exported(base)[case][-1]["activity"] == "review") == followed_both
