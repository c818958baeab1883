"""What a deadline's column may hold, and which steps end nothing."""

from datetime import date, datetime, timedelta

import openpyxl
import pandas as pd
import pytest
from making import table, tickets

import cbr

BERLIN = {"timezone": "Europe/Berlin"}
OFFICE = BERLIN | {"hours": "Mon-Fri 09:00-17:00"}
ROW = {"case": "a", "activity": "open", "time": "2024-03-28 09:00"}  # a Thursday


def due(base, source, **rules):
    base.load(source, end="close", deadline="due", **rules)
    found = base.classify(measure="igsl")[0].due
    return found and f"{found:%m-%d %H:%M}"


@pytest.mark.parametrize(
    ("value", "rules", "wanted"),
    [
        ("2024-03-28", {}, "03-29 00:00"),
        ("28.03.2024", BERLIN, "03-28 23:00"),
        ("31 März 2024", BERLIN, "03-31 22:00"),  # a day of 23 hours
        ("20240328", {}, "03-29 00:00"),
        ("3/28/2024", OFFICE, "03-28 16:00"),
        ("2024-03-30", OFFICE, "03-29 16:00"),  # a Saturday
        (date(2024, 3, 28), BERLIN, "03-28 23:00"),
        (datetime(2024, 3, 28), BERLIN, "03-28 23:00"),
        ("2024-03-29 00:00", {}, "03-29 00:00"),
        ("2024-03-29T00:00:00Z", BERLIN, "03-29 00:00"),
        ("48:00:00", {}, "03-30 09:00"),
        ("4:30", {}, "03-28 13:30"),
        ("1 days 02:00:00", {}, "03-29 11:00"),
        ("1.02:00:00", {}, "03-29 11:00"),
        ("1 day, 0:00:00", OFFICE, "04-01 15:00"),
        *((none, BERLIN, None) for none in ("N/A", "?", "0000-00-00", "1900-01-01", "31.12.9999")),
        ("1970-01-01 00:00:00", {}, None),
    ],
)
def test_when_a_value_falls_due(value, rules, wanted, base):
    assert due(base, pd.DataFrame([ROW | {"due": value}]), **rules) == wanted


@pytest.mark.parametrize(
    ("value", "shown", "wanted"),
    [
        (2.0, "[h]:mm", "03-30 09:00"),
        (timedelta(hours=4), "[h]:mm:ss", "03-28 13:00"),
        (0.25, "h:mm", "03-28 15:00"),
        (datetime(2024, 3, 28), "dd.mm.yyyy", "03-29 00:00"),
        (datetime(2024, 3, 29), "dd.mm.yyyy hh:mm", "03-29 00:00"),
    ],
)
def test_cells_of_a_workbook(value, shown, wanted, base, tmp_path):
    book = openpyxl.Workbook()
    book.active.append([*ROW, "due"])
    book.active.append([*ROW.values(), value])
    book.active["D2"].number_format = shown
    book.save(tmp_path / "log.xlsx")
    assert due(base, tmp_path / "log.xlsx") == wanted


def test_a_due_date_takes_its_clock_time_and_a_date_survives_an_export(base, tmp_path):
    rows = pd.DataFrame([ROW | {"due": "2024-03-28", "due time": "15:00"}])
    assert due(cbr.CaseBase(":memory:"), rows) == "03-28 15:00"
    base.load(rows.drop(columns="due time"), **BERLIN)
    for kind in ("csv", "xes", "parquet"):
        base.export(tmp_path / f"out.{kind}")
        assert due(cbr.CaseBase(":memory:"), tmp_path / f"out.{kind}", **BERLIN) == "03-28 23:00"


def test_a_map_that_matches_nothing_is_refused_everywhere(base):
    log, wrong = table(*tickets(60)), "kind: big=2d, small=1d, *=3d"
    said = "names 'big', 'small', but the column 'kind' holds 'easy', 'hard'"
    with pytest.raises(cbr.InputError, match=said):
        base.load(log, end="close", deadline=wrong)
    assert not base.path.exists()
    base.load(log, end="close")
    for ask in (base.config, base.classify, lambda **rule: cbr.backtest(log, end="close", **rule)):
        with pytest.raises(cbr.InputError, match=said):
            ask(deadline=wrong)
    assert base.config()["deadline"] is None


def test_values_that_a_map_misses_are_reported_and_stop_no_later_load(base, caplog):
    base.load(table(*tickets(60)), end="close", deadline="kind: hard=48:00")
    assert "no duration for 'easy' in 'kind', so the default deadline serves" in caplog.text
    base.load(table(("n", "open", 0, {"kind": "odd"})))
    assert "no duration for 'odd'" in caplog.text
    base.classify(table(("m", "open", 0, {"kind": "new"})), measure="igsl")
    assert "no duration for 'new'" in caplog.text


def test_an_end_that_is_only_under_way_ends_nothing(base):
    under_way = [
        "started",
        "STARTED",
        "Scheduled",
        "in_progress",
        "In Progress",
        "assigned",
        "begin",
    ]
    over = ["complete", "COMPLETED", "done", "ate_abort", "autoskip"]
    log = table(*((phase, "close", 0, {"lifecycle": phase}) for phase in under_way + over))
    base.load(log, end="close")
    assert {verdict.case for verdict in base.classify(measure="igsl")} == set(under_way)
