"""The order of events that share a time."""

import pytest
from making import exported, read

from cbr.data.formats import chunks

STEPS = ["open", "assign", "resolve", "close"]


def orders(cases):
    return {tuple(event["activity"] for event in events) for events in cases.values()}


def rows(cases):
    return [
        f"c{i},{step},2024-03-{10 + i % 9 + place // 2} 09:00\n"
        for i in range(cases)
        for place, step in enumerate(STEPS)
    ]


@pytest.mark.parametrize("by_time", [True, False])
@pytest.mark.parametrize("direction", [1, -1])
def test_ties_run_as_the_file_does_across_blocks(by_time, direction, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 700)
    lines = sorted(rows(40), key=lambda row: row.split(",")[2]) if by_time else rows(40)
    text = "case,activity,time\n" + "".join(lines[::direction])
    assert orders(read(tmp_path, text)) == {tuple(STEPS)}


def test_an_unsorted_file_keeps_its_order_of_arrival(tmp_path):
    lines = rows(2)
    text = "case,activity,time\n" + "".join(lines[2:4] + lines[:2] + lines[4:])
    assert orders(read(tmp_path, text)) == {tuple(STEPS)}


def test_a_start_stays_before_its_completion_in_a_newest_first_file(tmp_path):
    text = "case,activity,start,end\n" + "".join(
        f"a,{step},2024-03-{day},2024-03-{day}\n" for step, day in [("z", 15), ("y", 14), ("x", 14)]
    )
    found = [event["activity"] + event["lifecycle"][0] for event in read(tmp_path, text)["a"]]
    assert found == ["xs", "xc", "ys", "yc", "zs", "zc"]


def test_a_base_remembers_the_direction_for_a_batch_that_shows_none(base, tmp_path):
    path = tmp_path / "log.csv"
    for lines in (rows(1)[::-1], ["n,assign,2024-04-01 09:00\n", "n,open,2024-04-01 09:00\n"]):
        path.write_text("case,activity,time\n" + "".join(lines))
        base.load(path)
    assert orders(exported(base)) == {tuple(STEPS), ("open", "assign")}


@pytest.mark.parametrize(
    "name", ["_SORTING", "Sort Order", "seq_no", "Event_order", "sys_mod_count"]
)
def test_a_sorting_column_counts_as_numbers_and_across_loads(name, base, tmp_path):
    path = tmp_path / "log.csv"
    for some in ([("close", 100), ("assign", 9)], [("resolve", 10), ("open", 2)]):
        lines = "".join(f"a,{step},2024-03-14,{place}\n" for step, place in some)
        path.write_text(f"case,activity,time,{name}\n{lines}")
        base.load(path)
    assert orders(exported(base)) == {tuple(STEPS)}
