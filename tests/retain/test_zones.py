"""After a change of zone, a base is as if the zone had been given at the first load."""

import gzip
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from making import exported

import cbr
from cbr.data.infer.zones import get_zone, to_utc, to_wall

HEADER = "case,activity,time,due\n"
LIST = "Issue key,Status,Created,Updated,Resolved,Due\n"


def history(cases, offset=""):
    """Return rows for cases whose times pass both changes of the clocks."""
    rows = []
    for case in cases:
        start = datetime(2024, *[(3, 31), (6, 1), (10, 27)][case % 3]) + timedelta(minutes=7 * case)
        for step, activity in enumerate(["open", "work", "work", "close"][: 4 - case % 2]):
            time, due = start + timedelta(hours=step), start + timedelta(days=2)
            rows.append(f"c{case},{activity},{time}{offset},{due}{offset}\n")
    return "".join(rows)


@pytest.fixture
def load(tmp_path):
    def load(base, text, name="log.csv", **options):
        (tmp_path / name).write_text(text)
        base.load(tmp_path / name, **options)
        return exported(base)

    return load


@pytest.fixture
def expected(tmp_path):
    return cbr.CaseBase(tmp_path / "expected.db")


@pytest.mark.parametrize("name", ["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"])
def test_conversions_agree_with_zoneinfo(name):
    draw, zone = random.Random(3), ZoneInfo(name)
    seconds = [1_704_067_200 + 900 * draw.randrange(35_000) for _ in range(20_000)]
    walls = [datetime.fromtimestamp(second, zone) for second in seconds]
    wall_us = to_wall(np.array(seconds) * 10**6, get_zone(name))
    assert wall_us.astype("datetime64[us]").tolist() == [x.replace(tzinfo=None) for x in walls]
    first_us, change_us = to_utc(wall_us, get_zone(name))
    assert ((first_us + change_us * [wall.fold for wall in walls]) // 10**6).tolist() == seconds


@pytest.mark.parametrize("old", [None, "Europe/Berlin"])
@pytest.mark.parametrize("new", ["Europe/Paris", "America/New_York", "+05:30"])
def test_config_moves_local_times_and_due_dates(old, new, base, expected, load):
    first, second = HEADER + history(range(9)), HEADER + history(range(5, 14))
    load(base, first, end="close", deadline="due", timezone=old)
    base.config(timezone=new)
    assert exported(base) == load(expected, first, end="close", deadline="due", timezone=new)
    assert load(base, second) == load(expected, second) == load(base, first)
    assert list(base.classify()) == list(expected.classify()) and base.check() == []


def test_times_with_an_offset_never_move(base, expected, load):
    mixed = HEADER + history([0, 1]) + history([2, 3], "+02:00")
    mixed += "c1,close,2024-06-02 10:00Z,2024-06-09 10:00\nc3,close,2024-04-02 10:00,2024-04-09\n"
    load(base, mixed, end="close")
    base.config(timezone="Asia/Tokyo")
    assert exported(base) == load(expected, mixed, timezone="Asia/Tokyo") == load(base, mixed)


@pytest.mark.parametrize("old", [None, "Europe/Berlin"])
def test_a_load_with_another_zone_corrects_the_export_that_it_repeats(old, base, expected, load):
    first, second = HEADER + history(range(9)), HEADER + history(range(5, 14))
    load(base, first, "a.csv", end="close", timezone=old)
    load(expected, first, "a.csv", end="close", timezone="Asia/Tokyo")
    assert load(base, second, "b.csv", timezone="Asia/Tokyo") == load(expected, second, "b.csv")
    assert load(base, first, "c.csv") == exported(expected) and base.check() == []


def test_another_sites_export_keeps_its_zone(base, load):
    ours, theirs = HEADER + history([1]), HEADER + history([4])
    load(base, ours, "ours.csv", end="close", timezone="Europe/Berlin")
    before = load(base, theirs, "theirs.csv", timezone="Asia/Tokyo")
    base.config(timezone="Europe/London")
    after = load(base, theirs, "theirs.csv")
    assert after["c4"] == before["c4"]
    assert after["c1"][0]["time"] - before["c1"][0]["time"] == timedelta(hours=1)


def test_successive_lists_and_missing_tickets_move_too(base, expected, load):
    lists = [
        "A-1,Open,2024-05-01 09:00,2024-05-01 10:00,,2024-05-09 17:00\n"
        "A-2,Open,2024-05-01 09:30,2024-05-01 11:00,,2024-05-09\n"
        "A-3,Open,2024-05-01 09:40,2024-05-01 11:00,,\n",
        "A-1,Pending,2024-05-01 09:00,2024-05-02 10:00,,2024-05-10 17:00\n"
        "A-3,Open,2024-05-01 09:40,2024-05-01 11:00,,\n",
        "A-1,Open,2024-05-01 09:00,2024-05-02 12:00,,2024-05-10 17:00\n",
    ]
    for rows in lists[:2]:
        load(base, LIST + rows, missing="closed")
        load(expected, LIST + rows, missing="closed", timezone="Asia/Tokyo")
    base.config(timezone="Asia/Tokyo")
    assert exported(base) == exported(expected)
    for rows in lists[1:]:
        assert load(base, LIST + rows) == load(expected, LIST + rows)


def test_a_graph_with_a_local_start_moves(base, load):
    graph = """{"directed": true, "graph": {"case": "g", "start": "2024-05-06 08:00"},
        "nodes": [{"id": 0, "activity": "a"}, {"id": 1, "activity": "b"}],
        "edges": [{"source": 0, "target": 1, "duration_s": 3600}]}"""
    load(base, graph, "g.json")
    base.config(timezone="Europe/Berlin")
    assert [event["time"].hour for event in load(base, graph, "g.json")["g"]] == [6, 7]


def test_a_forgotten_event_of_the_future_stays_forgotten(base, load):
    text = HEADER + history([1]) + "x,open,2024-01-01 09:00,\nx,plan,2090-01-01 09:00,\n"
    load(base, text, end="close")
    base.forget("x")
    base.config(timezone="America/New_York")
    assert list(load(base, text)) == ["c1"]


def test_a_failed_change_moves_nothing(base, load):
    before = load(base, HEADER + history(range(4)), end="close")
    with pytest.raises(cbr.InputError, match="clsoe"):
        base.config(timezone="Asia/Tokyo", end="clsoe")
    assert exported(base) == before


@pytest.mark.parametrize("how", ["config", "load"])
def test_a_format_2_base_moves_the_cases_that_an_export_repeats(how, base, load):
    stored = Path(__file__).parent / "bases" / "format-2.db.gz"
    base.path.write_bytes(gzip.decompress(stored.read_bytes()))
    before, old = exported(base), ZoneInfo(base.info().rules["timezone"] or "UTC")
    repeated = [f"t{number}" for number in range(10, 60)]
    text = "case,activity,time,resource\n" + "".join(
        f"{case},{e['activity']},{e['time'].astimezone(old):%F %T},{e.get('resource', '')}\n"
        for case in repeated
        for e in before[case][1:]
    )
    if how == "config":
        base.config(timezone="Asia/Tokyo")
        assert exported(base) == before
    after = load(base, text, timezone="Asia/Tokyo" if how == "load" else None)
    for case in repeated:
        for event in before[case]:
            wall = event["time"].astimezone(old)
            event["time"] = wall.replace(tzinfo=ZoneInfo("Asia/Tokyo")).astimezone(UTC)
    assert after == before == load(base, text) and base.check() == []
