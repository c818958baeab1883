"""A base remembers how a header was read."""

import sqlite3
from contextlib import closing

import openpyxl
import pytest
from making import exported

from cbr import InputError

NAMES = {"case": "Číslo", "activity": "Krok", "time": "Kdy"}


@pytest.fixture
def load(base, tmp_path):
    def load(text, saved_as="utf-8", **options):
        (tmp_path / "log.csv").write_bytes(text.encode(saved_as))
        base.load(tmp_path / "log.csv", **options)
        return exported(base)

    return load


def test_columns_and_reading_options_serve_the_next_file_and_classify(load, base, tmp_path):
    options = {"encoding": "cp1250", "separator": "^", "time_format": "%d %m %Y"} | NAMES
    load("Číslo^Krok^Kdy\na^příjem^01 02 2024\n", "cp1250", **options)
    [event] = load("Číslo^Krok^Kdy\nb^příjem^03 04 2024\n", "cp1250")["b"]
    assert (event["activity"], event["time"].month) == ("příjem", 4)
    assert load("Kdy,Krok,Číslo,Nové\n2024-05-06,příjem,c,x\n")["c"][0]["activity"] == "příjem"
    (tmp_path / "new.csv").write_bytes("Číslo^Krok^Kdy\nn^příjem^07 05 2024\n".encode("cp1250"))
    assert base.classify(tmp_path / "new.csv")[0].case == "n"


@pytest.mark.parametrize(
    "first", [("25/03/2024", {}), ("01/03/2024", {"time_format": "day-first"})]
)
def test_the_order_of_day_and_month_serves_only_where_a_file_does_not_tell(first, load):
    load(f"case,activity,time\na,x,{first[0]}\n", **first[1])
    assert load("case,activity,time\nb,x,02/04/2024\n")["b"][0]["time"].month == 4
    assert load("case,activity,time\nc,x,05/26/2024\n")["c"][0]["time"].month == 5
    with pytest.raises(InputError, match="ambiguous"):
        load("Case ID,Task,Timestamp\nd,x,02/04/2024\n")


def test_options_given_now_win_and_are_remembered_in_turn(load):
    text = "ticket,Status,Team,opened,closed\n{},new,red,2024-03-14,2024-03-15\n"
    load(text.format("a"), activity="Status", time="opened")
    load(text.format("b"), activity="Team")
    load(text.format("c"))
    load(text.format("d"), milestone="closed")
    cases = load(text.format("e"))
    assert [cases[case][0]["activity"] for case in "abcde"] == [
        "new",
        "red",
        "red",
        "closed",
        "closed",
    ]


def test_a_second_systems_zone_stays_with_its_header(load):
    ours, theirs = (
        "case,activity,time\n{},x,2024-01-15 12:00\n",
        "trace,task,ts\n{},x,2024-01-15 12:00\n",
    )
    load(ours.format("a"), timezone="Europe/Berlin")
    load(theirs.format("b"), timezone="Asia/Tokyo")
    load(ours.format("c"), timezone="UTC")
    load(theirs.format("d"))
    cases = load(ours.format("e"))
    assert [cases[case][0]["time"].hour for case in "abcde"] == [11, 3, 12, 3, 11]


def test_a_list_and_a_history_of_one_system_are_told_apart(load):
    load("Issue key,Status,Updated\na,Open,2024-03-14\n")
    load("Issue key,Status,Updated,Created,Resolved\nb,Open,2024-03-14,2024-03-14,\n")
    cases = load("Issue key,Status,Updated\nc,Open,2024-03-14\n")
    assert [cases[case][0]["activity"] for case in "abc"] == ["Open", "Created", "Open"]


def test_the_sheet_is_remembered(base, tmp_path):
    for case, options in (("a", {"sheet": "new"}), ("b", {})):
        book = openpyxl.Workbook()
        for sheet, own in ((book.active, "old"), (book.create_sheet("new"), case)):
            sheet.append(["case", "activity", "time"])
            sheet.append([own, "x", "2024-03-14"])
        book.save(tmp_path / "log.xlsx")
        base.load(tmp_path / "log.xlsx", **options)
    assert sorted(exported(base)) == ["a", "b"]


def test_the_table_is_remembered(base, tmp_path):
    with closing(sqlite3.connect(tmp_path / "desk.db", isolation_level=None)) as connection:
        for name in ("old", "new"):
            connection.execute(f"CREATE TABLE {name} AS SELECT 'a' Číslo, 'x' Krok, 1e9 Kdy")
        base.load(tmp_path / "desk.db", table="new", **NAMES)
        connection.execute("UPDATE new SET Číslo = 'b'")
    assert base.load(tmp_path / "desk.db").cases == 2


def test_no_query_and_no_file_is_remembered_and_a_failed_load_leaves_nothing(load, base, tmp_path):
    with closing(sqlite3.connect(tmp_path / "secret.db")) as connection:
        connection.execute("CREATE TABLE t AS SELECT 'a' Číslo, 'x' Krok, '2024-03-14' Kdy")
    (tmp_path / "secret.csv").write_text("Číslo,size\na,1\n", encoding="utf-8")
    files = {"case_attributes": tmp_path / "secret.csv", "rejects": tmp_path / "secret.bad"}
    base.load(tmp_path / "secret.db", query="SELECT * FROM t WHERE 'secret' > ''", **files, **NAMES)
    assert b"secret" not in base.path.read_bytes()
    with pytest.raises(InputError, match="cannot read the time"):
        load("Číslo,Krok,Kdy\nb,x,soon\n", case="Krok", activity="Číslo")
    assert "b" in load("Číslo,Krok,Kdy\nb,x,2024-03-15\n")
