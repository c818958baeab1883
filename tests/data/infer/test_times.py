"""Times as exports write them: in two columns, with named months, or as a word for none."""

from datetime import UTC, date, datetime, time

import openpyxl
import pyarrow as pa
import pytest
from babel.dates import format_date
from making import events_of, read

from cbr import InputError
from cbr.data.formats import chunks
from cbr.data.reading.read import read_log

MOMENT = datetime(2024, 3, 14, 9, 30, tzinfo=UTC)


def times(cases):
    return [event["time"] for events in cases.values() for event in events]


def timed(*values):
    return "case;activity;time\n" + "".join(f"c{i:02};x;{v}\n" for i, v in enumerate(values))


@pytest.mark.parametrize(
    "names",
    [
        *("Date;Time", "Datum;Uhrzeit", "event_date;event_time", "Start Date;Start Time"),
        *("Date;Heure", "Date;Time of day", "EventDate;Time", "date;start", "End date;End time"),
    ],
)
def test_a_date_and_a_clock_are_joined_by_name(names, tmp_path):
    found = read(tmp_path, f"case;activity;{names}\na;x;14.03.2024;09:30\n")
    assert found == {"a": [{"activity": "x", "time": MOMENT}]}


@pytest.mark.parametrize(
    "cells",
    [
        *("20240314;093000", "20240314;93000", "20240314;0930", "3/14/2024;9:30 AM"),
        *("2024-03-14 00:00:00;09:30:00.000", "2024-03-14;1899-12-30 09:30:00", "14.03.2024;09.30"),
        *("14-Mar-24;9h30", "45365;0,395833333333", "2024-03-14;10:30:00+01:00"),
    ],
)
@pytest.mark.parametrize("given", [["ERDAT", "ERZET"], ["ERZET", "ERDAT"], "ERDAT"])
def test_the_spellings_of_a_date_and_a_clock(cells, given, tmp_path):
    assert times(read(tmp_path, f"case;activity;ERDAT;ERZET\na;x;{cells}\n", time=given)) == [
        MOMENT
    ]


def test_typed_dates_and_clocks_are_joined(tmp_path):
    row = {"case": "a", "activity": "x", "date": date(2024, 3, 14), "time": time(9, 30)}
    book = openpyxl.Workbook()
    book.active.append(list(row))
    book.active.append(list(row.values()))
    book.save(tmp_path / "log.xlsx")
    for source in (tmp_path / "log.xlsx", pa.Table.from_pylist([row])):
        assert times(events_of(read_log([source]))) == [MOMENT]


def test_a_date_is_never_loaded_alone_in_silence(tmp_path, caplog):
    log = read(tmp_path, "case,activity,date,wann\na,x,2024-03-14,09:00\na,y,2024-03-14,17:00\n")
    assert [event["time"].hour for event in log["a"]] == [9, 17]
    with pytest.raises(InputError, match=r"time=\['date', 'p'\] or time=\['date', 'q'\]"):
        read(tmp_path, "case,activity,date,p,q\na,x,2024-03-14,09:30,10:30\n")
    read(tmp_path, "case,activity,date,time\na,x,2024-03-14,09:30\nb,x,2024-03-14,\n")
    assert "1 date had no clock time" in caplog.text
    with pytest.raises(InputError, match="twice names a date and a clock time"):
        read(
            tmp_path, "case,activity,p,q\na,x,2024-03-14 09:00,2024-03-14 10:00\n", time=["p", "q"]
        )


@pytest.mark.parametrize("names", ["start,stop", "Start Time,End Time", "von,bis"])
def test_two_clocks_on_one_date_may_run_past_midnight_or_still_run(names, tmp_path):
    text = f"case,activity,date,{names}\na,x,2024-03-30,22:00,06:00\nb,x,2024-03-31,09:00,\n"
    found = times(read(tmp_path, text, timezone="Europe/Berlin"))
    assert [(each.day, each.hour) for each in found] == [(30, 21), (31, 4), (31, 7)]


def test_a_start_and_an_end_each_have_their_own_date(tmp_path):
    text = "case,activity,Start Date,Start Time,End Date,End Time\n"
    text += "a,x,2024-03-14,09:30,2024-03-16,08:00\n"
    assert times(read(tmp_path, text)) == [MOMENT, datetime(2024, 3, 16, 8, tzinfo=UTC)]


@pytest.mark.parametrize(
    "none",
    [
        *("NULL", "null", "NA", "N/A", "n/a", "#N/A", "?", "-", "\\N", "None"),
        *("NaT", "nan", "(null)"),
        *("0000-00-00", "0000-00-00 00:00:00", "00.00.0000", "00000000", "0", "1900-01-01"),
        *("1900-01-01 00:00:00.000", "01/01/1900", "30.12.1899", "1/0/1900", "1753-01-01"),
        *("0001-01-01T00:00:00", "1970-01-01T00:00:00Z", "1970-01-01 01:00", "12/31/1969 19:00"),
        *("9999-12-31 23:59:59", "31.12.9999", "2999-12-31"),
    ],
)
@pytest.mark.parametrize("real", ["2024-03-14 10:30", "14.03.2024 10:30"])
def test_words_and_placeholders_are_no_times_and_are_counted(none, real, tmp_path, caplog):
    assert times(read(tmp_path, timed(none, real, none), timezone="Europe/Berlin")) == [MOMENT]
    assert "2 cells held no time" in caplog.text and "left out 2 events" in caplog.text


def test_typed_placeholders_are_no_times():
    stamps = [
        datetime(1, 1, 1),
        datetime(1900, 1, 1),
        datetime(9999, 12, 31),
        MOMENT.replace(tzinfo=None),
    ]
    rows = pa.table({"case": ["a"] * 4, "activity": ["x"] * 4, "time": stamps})
    assert times(events_of(read_log([rows]))) == [MOMENT]


def test_a_simulated_log_may_begin_in_1970(tmp_path):
    assert len(read(tmp_path, timed("0", "90"), time_unit="s")) == 2
    assert len(read(tmp_path, timed("1970-01-01 00:00", "1970-01-01 01:00"))) == 2


def test_a_column_of_dates_may_have_gaps_in_any_block(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 100)
    values = ["?"] * 20 + ["01/02/2024 09:00", "13/02/2024"]
    text = "case,activity,time,due,land\n" + "".join(
        f"c{i:02},x,2024-01-01,{value},NA\n" for i, value in enumerate(values)
    )
    events = [each for [each] in read(tmp_path, text).values()]
    assert [event["due"] for event in events[-3:]] == ["?", "2024-02-01T09:00:00Z", "2024-02-13"]
    assert "in 'due', 20 cells held no time" in caplog.text and "land" not in caplog.text


LANGUAGES = "en de de_AT fr es it pt nl sv da nb fi pl cs hu ro el tr ru uk"


@pytest.mark.parametrize("language", LANGUAGES.split())
def test_every_month_of_a_language(language, tmp_path):
    days = [date(2024, month, 14) for month in range(1, 13)]
    for pattern in ("dd/MMM/yy", "d MMMM y", "d. LLLL y", "dd-LLL-y"):
        written = [format_date(day, pattern, language) for day in days]
        for spelled in (written, [each.upper().replace(".", "") for each in written]):
            assert [each.date() for each in times(read(tmp_path, timed(*spelled)))] == days


@pytest.mark.parametrize(
    "written",
    [
        *("14 de marzo de 2024 9:30", "jueves, 14 de marzo de 2024, 9:30", "14. Mrz 2024 09:30"),
        *("Donnerstag, 14. März 2024 um 09:30", "14 Marz 2024 09:30", "14 mars 2024 à 09:30"),
        *("14 de març de 2024 9:30", "2024. márc. 14. 9:30", "14 marca 2024 09:30"),
    ],
)
def test_dates_in_words(written, tmp_path):
    assert times(read(tmp_path, timed(written))) == [MOMENT]


def test_short_and_unaccented_names_of_months(tmp_path):
    names = "jän févr fevr mär mrt avr abr mei juil aout ago sept okt dez déc dic"
    found = times(read(tmp_path, timed(*(f"14 {name} 2024" for name in names.split()))))
    assert [each.month for each in found] == [1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 8, 9, 10, 12, 12, 12]
    with pytest.raises(InputError, match="cannot read the time '14 jui 2024'"):
        read(tmp_path, timed("14 jui 2024"))


@pytest.mark.parametrize(
    ("cell", "wanted"),
    [
        ("45365", "2024-03-14"),
        ("45365,5", "2024-03-14T11:00:00Z"),
        ("1710417600000", "2024-03-14T12:00:00Z"),
    ],
)
def test_a_due_date_may_be_a_number(cell, wanted, tmp_path):
    text = f"case;activity;time;Due date;due\na;x;2024-03-01;{cell};43200\n"
    [event] = read(tmp_path, text, timezone="Europe/Berlin")["a"]
    assert (event["Due date"], event["due"]) == (wanted, "43200")
