"""Dates whose day and month a spreadsheet swapped are refused, and right with the flag."""

from datetime import UTC, datetime, timedelta

import openpyxl
import pytest
from chunking import in_small_chunks
from making import exported, read

from cbr import InputError
from cbr.data.formats import chunks

TIMES = [datetime(2024, 3, 1, 9) + timedelta(hours=7 * number) for number in range(120)]
REFUSAL = "swapped day and month.*time_format='swapped'"


def opened(time, original="%d/%m/%Y %H:%M"):
    """Return what a spreadsheet that expects the other order makes of a time."""
    return time.replace(month=time.day, day=time.month) if time.day <= 12 else f"{time:{original}}"


def log_text(times):
    return "case,activity,time\n" + "".join(f"c{i // 3:03},x,{t}\n" for i, t in enumerate(times))


def times_in(cases):
    return [event["time"].replace(tzinfo=None) for events in cases.values() for event in events]


@pytest.mark.parametrize("original", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M", "%d.%m.%y %H:%M"])
@pytest.mark.parametrize("saved", ["%Y-%m-%d %H:%M:%S", "%d-%b-%y %H:%M"])
@pytest.mark.parametrize("block_bytes", [200, 1 << 20])
def test_a_swap_is_refused_until_the_flag_undoes_it(
    original, saved, block_bytes, tmp_path, monkeypatch
):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", block_bytes)
    cells = (opened(time, original) for time in TIMES)
    text = log_text(cell if isinstance(cell, str) else f"{cell:{saved}}" for cell in cells)
    with pytest.raises(InputError, match=REFUSAL):
        read(tmp_path, text)
    assert times_in(read(tmp_path, text, time_format="swapped")) == TIMES


def test_a_workbook_is_mended_with_its_due_dates_and_the_flag_is_not_remembered(base, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["case", "activity", "time", "due"])
    for number, time in enumerate(TIMES):
        book.active.append([f"c{number:03}", "x", opened(time), opened(time + timedelta(2))])
    book.save(path := tmp_path / "log.xlsx")
    with pytest.raises(InputError, match=REFUSAL):
        base.load(path, time_format="day-first")
    base.load(path, time_format="swapped")
    cases = exported(base)
    assert times_in(cases) == TIMES and cases["c000"][0]["due"] == "2024-03-03T09:00:00Z"
    (log := tmp_path / "log.csv").write_text("case,activity,time,due\nnew,x,2024-05-06,\n")
    base.load(log)
    assert exported(base)["new"][0]["time"] == datetime(2024, 5, 6, tzinfo=UTC)


def test_a_swap_in_the_due_dates_alone_is_refused(tmp_path):
    rows = "".join(f"a,x,{time},{opened(time)}\n" for time in TIMES)
    text = "case,activity,time,due\n" + rows
    with pytest.raises(InputError, match="swapped day and month in 'due'"):
        read(tmp_path, text)
    events = read(tmp_path, text, time_format="swapped")["a"]
    assert [event["due"] for event in events] == [f"{time.isoformat()}Z" for time in TIMES]


def test_two_styles_load_where_a_day_above_12_rules_out_a_swap(tmp_path, caplog):
    text = log_text(f"{t:%d/%m/%Y %H:%M}" if i % 2 else t for i, t in enumerate(TIMES))
    assert times_in(read(tmp_path, text)) == TIMES and not caplog.messages


def test_two_styles_can_be_declared_right(tmp_path):
    text = log_text(time if time.day <= 12 else opened(time) for time in TIMES)
    assert times_in(read(tmp_path, text, time_format="as-written")) == TIMES


def test_chunks_that_each_have_one_style_are_refused_together(base, tmp_path, monkeypatch):
    early = [f"{opened(time):%Y-%m-%d %H:%M}" for time in TIMES if time.day <= 12][:45]
    late = [opened(time) for time in TIMES if time.day > 12][:45]
    (log := tmp_path / "log.csv").write_text(log_text([*early, *late]))
    in_small_chunks(monkeypatch, 1100)
    with pytest.raises(InputError, match=REFUSAL):
        base.load(log, time_format="day-first", jobs=1)
    assert not base.path.exists()
