"""Rows for cases, and headers that the base knows, on the ways into a monitor."""

import pytest
from listing import HEADER, LATEST, MONDAY, TUESDAY, past, saved, steps
from making import exported
from monitoring import eventually, running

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
def test_posted_rows_replace_each_other(days, folded_after_s, issues, monkeypatch):
    monkeypatch.setattr("cbr.monitor.engine.COMPACT_AFTER_S", folded_after_s)
    with running(issues) as client:
        for text in days:
            assert client.post("/events", content=text).status_code == 200
        eventually(lambda: open_cases(client) == {"reopened", "gone"})
        assert steps(exported(issues)) == LATEST
        assert "cbr:" not in client.get("/cases/reopened").text
        asked = client.post("/classify", content=MONDAY).json()
        assert {one["case"] for one in asked if one["state"] != "finished"} == {"reopened", "gone"}
        row = {"Issue key": "moved", "Created": "2024-03-01 09:00"}
        assert client.post("/events", json=[row]).json() == {"accepted": 1}
        eventually(lambda: open_cases(client) == {"reopened", "gone", "moved"})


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
    assert steps(exported(base)) == LATEST | {"gone": [("Created", 1, "tan")]}


def test_a_replayed_list_arrives_whole(issues, tmp_path, monkeypatch):
    monkeypatch.setattr("cbr.monitor.sources.replay.BATCH_EVENTS", 1)
    with running(issues) as client:
        for day in saved(tmp_path, monday=MONDAY, tuesday=TUESDAY):
            sent = replay(read_log([day]), str(client.base_url))
    assert sent == 5 and steps(exported(issues)) == LATEST
