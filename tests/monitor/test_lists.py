"""Rows for cases, and headers that the base knows, on the ways into a monitor."""

import pytest
from listing import HEADER, HISTORY, MONDAY, TUESDAY, past, saved, steps
from making import exported, table
from monitoring import eventually, running, sources

from cbr.data.options import ReadOptions
from cbr.data.reading.read import read_log
from cbr.monitor.sources.replay import replay


@pytest.fixture
def issues(base, tmp_path):
    base.load(saved(tmp_path, past=past()))
    return base


def open_cases(client):
    return {one["case"] for one in client.get("/cases").json()["cases"]}


@pytest.mark.parametrize("days", [(MONDAY, TUESDAY), (TUESDAY, MONDAY)])
@pytest.mark.parametrize("folded_after_s", [0, 600])
def test_posted_rows_add_up_to_a_history(days, folded_after_s, issues, monkeypatch):
    monkeypatch.setattr("cbr.monitor.scheduler.COMPACT_AFTER_S", folded_after_s)
    with running(issues) as client:
        for text in days:
            assert client.post("/events", content=text).status_code == 200
        eventually(lambda: open_cases(client) == {"reopened", "gone"})
        assert steps(exported(issues)) == HISTORY
        assert "cbr:" not in client.get("/cases/reopened").text
        asked = client.post("/classify", content=MONDAY).json()
        assert {one["case"] for one in asked if one["state"] != "finished"} == {"reopened", "gone"}
        row = {"Issue key": "moved", "Created": "2024-03-01 09:00"}
        assert client.post("/events", json=[row]).json() == {"accepted": 1}
        client.post("/events", json=[row | {"Issue key": "new"}])
        eventually(lambda: open_cases(client) == {"reopened", "gone", "new"})
        assert steps(exported(issues)) == HISTORY


def test_a_post_is_read_as_its_header_was_or_as_it_says(base, tmp_path):
    [log] = saved(tmp_path, log="Nr;Was;Tag;Uhr\na;auf;25.03.2024;09:00\na;zu;26.03.2024;09:00\n")
    base.load(log, case="Nr", activity="Was", time=["Tag", "Uhr"], end="zu")
    with running(base) as client:
        client.post(
            "/events", json=[{"Nr": "b", "Was": "auf", "Tag": "01.04.2024", "Uhr": "10:00"}]
        )
        named = {"case_column": "Akte", "milestone_column": ["auf", "zu"]}
        client.post("/events", params=named, json=[{"Akte": "c", "auf": "2024-04-02"}])
        eventually(lambda: open_cases(client) == {"b", "c"})
    assert exported(base)["b"][0]["time"].isoformat() == "2024-04-01T10:00:00+00:00"


def test_a_followed_list_may_grow_or_change_anywhere(base, tmp_path):
    base.load(saved(tmp_path, first="case,activity,time\nz,Resolved,2024-01-01\n"), end="Resolved")
    rows = past(200).splitlines(keepends=True)
    before = "".join([*rows[:100], MONDAY.removeprefix(HEADER), *rows[100:]])
    [log] = saved(tmp_path, north=before)
    with running(base, follow=(str(log),)) as client:
        eventually(lambda: open_cases(client) == {"solved", "gone"})
        log.write_text(before.replace("gone,Open,red", "gone,Open,tan"))
        eventually(lambda: steps(exported(base))["gone"] == [("Created", 1, "tan")])
        with log.open("a") as file:
            file.write(TUESDAY.removeprefix(HEADER))
        eventually(lambda: open_cases(client) == {"reopened", "gone"})
    assert steps(exported(base)) == HISTORY | {"gone": [("Created", 1, "tan")]}


def test_a_replayed_list_arrives_whole(issues, tmp_path, monkeypatch):
    monkeypatch.setattr("cbr.monitor.sources.replay.BATCH_EVENTS", 1)
    with running(issues) as client:
        for day in saved(tmp_path, monday=MONDAY, tuesday=TUESDAY):
            sent = replay(read_log([day]), str(client.base_url))
    assert sent == 5 and steps(exported(issues)) == HISTORY


def open_list(*keys, day=5):
    return HEADER + "".join(
        f"{key},Open,red,2024-03-01 09:00,2024-03-0{day} 09:00,\n" for key in keys
    )


def test_a_followed_list_that_lacks_tickets_is_held_until_missing_says_why(issues, tmp_path):
    [log] = saved(tmp_path, unresolved=open_list("a", "b", "c"))
    with running(issues, follow=(str(log),)) as client:
        eventually(lambda: open_cases(client) == {"a", "b", "c"})
        client.post("/events", content=open_list("posted"))
        log.write_text(open_list("a", "c", "d", day=6))
        error = eventually(lambda: sources(client)["unresolved"]["error"])
        assert "--missing closed" in error and "--missing keep" in error
        assert "d" not in open_cases(client)
    with running(issues, follow=(str(log),), reading=ReadOptions(missing="closed")) as client:
        eventually(lambda: open_cases(client) == {"a", "c", "d", "posted"})
    with running(issues, follow=(str(log),)) as client:
        log.write_text(open_list("a", "d", day=6))
        eventually(lambda: open_cases(client) == {"a", "d", "posted"})
        with log.open("a") as file:
            file.write(open_list("c", day=6).removeprefix(HEADER))
        eventually(lambda: open_cases(client) == {"a", "c", "d", "posted"})
        client.post("/events", content=open_list("a", day=7))
        client.post("/events", content=open_list("e", day=7))
        eventually(lambda: open_cases(client) == {"a", "c", "d", "e", "posted"})


def test_posted_tickets_reopen_and_move_on_a_base_that_has_only_an_end(base, monkeypatch):
    monkeypatch.setattr("cbr.monitor.scheduler.COMPACT_AFTER_S", 0)
    base.load(table(("z", "Open", 0), ("z", "Done", 1)), end="Done")
    history = "Issue key,Issue id,Status,Updated\n"
    with running(base) as client:
        client.post("/events", content=history + "A-1,7,Open,2024-03-01\nA-1,7,Done,2024-03-02\n")
        client.post("/events", content=history + "A-1,7,In Progress,2024-03-03\n")
        eventually(lambda: open_cases(client) == {"A-1"})
        client.post("/events", content=history + "B-9,7,Pending,2024-03-04\n")
        eventually(lambda: open_cases(client) == {"B-9"})
    assert len(exported(base)["B-9"]) == 4 and not base.check()
