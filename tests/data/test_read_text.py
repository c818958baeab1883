"""CSV as people and spreadsheets save it."""

import csv
from datetime import UTC, datetime

import pytest
from making import read

from cbr import InputError
from cbr.data.formats import chunks

PLAIN = "case,activity,time\n007,prüfen,2024-03-04 05:06:07\nNA,close,2024-03-25 08:00:00\n"
FIRST, SECOND = datetime(2024, 3, 4, 5, 6, 7, tzinfo=UTC), datetime(2024, 3, 25, 8, tzinfo=UTC)
WANTED = {
    "007": [{"activity": "prüfen", "time": FIRST}],
    "NA": [{"activity": "close", "time": SECOND}],
}


def timed(*times):
    return "case;activity;time\n" + "".join(f"c{i};a;{time}\n" for i, time in enumerate(times))


def times_of(cases):
    return [events[0]["time"] for events in cases.values()]


SAVED = {
    "semicolons": PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "a hint": "sep=;\n" + PLAIN.replace(",", ";"),
    "CRLF": PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "no last line end": PLAIN.rstrip(),
    "a mark": PLAIN.encode("utf-8-sig"),
    "UTF-16": PLAIN.encode("utf-16"),
    "title rows": "Tickets of March\nexported by, me\n\n" + PLAIN,
    "empty rows": PLAIN.replace("\n", "\n\n,,\n"),
    "padding": PLAIN.replace(",", " , "),
    "quotes": "".join('"' + line.replace(",", '", "') + '"\n' for line in PLAIN.splitlines()),
    "Disco": PLAIN.replace("case,activity,time", "Case ID,Activity,Complete Timestamp"),
    "Celonis": PLAIN.replace("case,activity,time", "_CASE_KEY,ACTIVITY_EN,EVENTTIME"),
    "pm4py": PLAIN.replace("case,activity,time", "case:concept:name,concept:name,time:timestamp"),
    "a repeated header": PLAIN.replace("NA,", "case,activity,time\nNA,"),
}


@pytest.mark.parametrize("how", SAVED)
def test_the_way_of_saving_changes_nothing(how, tmp_path):
    assert read(tmp_path, SAVED[how]) == WANTED


@pytest.mark.parametrize(
    "times",
    [
        ("04.03.2024 05:06:07", "25.03.2024 08:00"),
        ("3/4/2024 5:06:07 AM", "3/25/2024 8:00 AM"),
        ("4.3.24 5:06:07", "25.3.24 8:00"),
        ("04-Mar-2024 05:06:07", "25-Mar-2024 08:00:00"),
        ("2024/03/04 05:06:07.000", "2024/03/25 08:00"),
        ("2024-03-04T06:06:07+01:00", "2024-03-25T03:00:00.000000000-0500"),
        ("20240304050607", "20240325080000"),
        ("1709528767", "1711353600"),
        ("1709528767000", "1711353600000"),
        ("45355,21258101852", "45376,333333333336"),
    ],
)
def test_one_format_is_chosen_on_all_values(times, tmp_path):
    assert times_of(read(tmp_path, timed(*times))) == [FIRST, SECOND]


def test_the_last_row_of_a_large_file_can_settle_day_and_month(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 256)
    found = read(tmp_path, timed(*["04/03/2024 05:06:07"] * 200, "25/03/2024 08:00"))
    assert set(times_of(found)) == {FIRST, SECOND}


def test_ambiguous_dates_ask_and_mixed_ones_are_refused(tmp_path):
    doubtful = timed("04/03/2024 05:06:07", "05/03/2024 05:06:07")
    with pytest.raises(InputError, match="time_format='day-first' or time_format='month-first'"):
        read(tmp_path, doubtful)
    assert times_of(read(tmp_path, doubtful, time_format="day-first"))[0] == FIRST
    assert times_of(read(tmp_path, doubtful, time_format="%m/%d/%Y %H:%M:%S"))[0].month == 4
    with pytest.raises(InputError, match="another format"):
        read(tmp_path, timed("25/03/2024", "03/25/2024"))


def test_local_times_follow_daylight_saving(tmp_path, caplog):
    caplog.set_level("INFO", "cbr")
    text = timed("2024-01-01 12:00", "2024-07-01 12:00", "2024-10-27 02:30")
    found = times_of(read(tmp_path, text, timezone="Europe/Berlin"))
    assert [time.hour for time in found] == [11, 10, 0]
    assert "1 time fell in an hour that the clocks repeated" in caplog.text


def test_decimal_commas_become_points_but_thousands_stay(tmp_path, caplog):
    text = "case;activity;time;cost;size\na;x;2024-01-01;1.234,5;1,234\nb;x;2024-01-01;7;12,000\n"
    first = read(tmp_path, text)["a"][0]
    assert (first["cost"], first["size"]) == ("1234.5", "1,234")
    assert "kept 'size' as text" in caplog.text


def test_start_and_completion_become_two_events(tmp_path):
    text = "case,activity,start time,end time\na,x,2024-03-04 05:06:07,2024-03-25 08:00\n"
    assert read(tmp_path, text)["a"] == [
        {"activity": "x", "time": FIRST, "lifecycle": "start"},
        {"activity": "x", "time": SECOND, "lifecycle": "complete"},
    ]


@pytest.mark.parametrize("jobs", [1, 2])
def test_quoted_line_ends_survive_any_cut_into_blocks(jobs, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 64)
    notes = {f"c{i:03}": f'one\n"two",\r\n{"x" * (i % 50)}.' for i in range(150)}
    with open(tmp_path / "notes.csv", "w", newline="") as file:
        lines = [[case, "a", "2024-01-01", note] for case, note in notes.items()]
        csv.writer(file).writerows([["case", "activity", "time", "note"], *lines])
    found = read(tmp_path, (tmp_path / "notes.csv").read_bytes(), jobs=jobs)
    assert {case: events[0]["note"] for case, events in found.items()} == notes


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("b,x,yesterday", "cannot read the time 'yesterday'"),
        ("b,x,2024-02-30", "cannot read the time"),
        (",x,2024-01-01", "the case id is empty"),
        ("b,,2024-01-01", "the activity is empty"),
        ("b,x,2024-01-01,=more", "4 cells where the header has 3"),
        ('b,"x,2024-01-01', "an unclosed quote"),
    ],
)
def test_a_bad_row_stops_the_load_or_goes_to_the_rejects(row, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 100)
    good = [f"c{i},x,2024-01-01\n" for i in range(40)]
    text = "".join(["case,activity,time\n", *good[:30], row + "\n", *good[30:]])
    with pytest.raises(InputError, match=f"log.csv: line 32: {cause}"):
        read(tmp_path, text)
    rejects = tmp_path / "bad.csv"
    assert len(read(tmp_path, text, skip_bad_rows=True, rejects=str(rejects))) == 40
    [rejected] = csv.DictReader(rejects.read_text().splitlines())
    assert (rejected["line"], rejected["row"]) == ("32", row)


def test_rejects_never_replace_another_file(tmp_path):
    (tmp_path / "mine.csv").write_text("precious")
    with pytest.raises(InputError, match="no rejects file"):
        read(tmp_path, timed("never"), skip_bad_rows=True, rejects=str(tmp_path / "mine.csv"))
    assert (tmp_path / "mine.csv").read_text() == "precious"


def test_an_unknown_column_is_asked_for_by_its_flag(tmp_path):
    text = PLAIN.replace("case,", "Vorgang,")
    with pytest.raises(InputError, match="name it with case="):
        read(tmp_path, text)
    assert read(tmp_path, text, case="vorgang") == WANTED
