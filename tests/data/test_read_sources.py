"""Where logs come from: archives, folders, pipes, URLs, databases, tables and OCEL 2."""

import gzip
import io
import sqlite3
import sys
import zipfile
from contextlib import closing
from types import SimpleNamespace

import polars as pl
import pyarrow as pa
import pytest
from making import at, events_of, read, table
from saving import ocel_json
from serving import served

from cbr import InputError
from cbr.data.options import ReadOptions
from cbr.data.reading.read import read_log

TEXT = b"case,activity,time\n007,open,2024-01-01T00:00Z\n007,close,2024-01-01T02:00Z\n"
WANTED = {"007": [{"activity": "open", "time": at(0)}, {"activity": "close", "time": at(2)}]}


def events(*sources, **options):
    return events_of(read_log(sources, ReadOptions(**options)))


def test_a_folder_gives_its_logs_and_nothing_else(tmp_path):
    header, first, second = TEXT.splitlines(keepends=True)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(header + first))
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.writestr("b.csv", header + second)
        archive.writestr("__MACOSX/._b.csv", b"\0\5")
    (tmp_path / "notes.txt").write_text("no log")
    assert events(tmp_path) == WANTED


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(gzip.compress(TEXT))))
    assert events("-") == WANTED


def test_a_url_and_its_failure_without_its_secrets():
    with served({"/log.csv": TEXT}) as server:
        assert events(f"{server.url}/log.csv") == WANTED
        with pytest.raises(InputError, match="404") as raised:
            events(f"{server.url}/other.csv?key=secret")
    assert "secret" not in str(raised.value)


def test_a_download_is_decoded_by_its_declared_charset():
    with served() as server:
        body = TEXT.decode().replace("open", "Приём").encode("cp1251")
        server.reply = 200, body, {"Content-Type": "text/csv; charset=windows-1251"}
        assert events(f"{server.url}/log.csv")["007"][0]["activity"] == "Приём"


def test_a_download_follows_redirects_and_is_never_cut_short():
    with served({"/a": TEXT, "/a.gz": gzip.compress(TEXT)}) as server:
        server.moved["/old"] = "/a.gz"
        assert events(f"{server.url}/old") == WANTED
        server.withheld = 10
        for name in ("a", "a.gz"):
            with pytest.raises(InputError, match="cannot download it"):
                events(f"{server.url}/{name}")


def test_a_table_or_query_of_a_database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "erp.db")) as database:
        database.executescript(
            """CREATE TABLE other (x); CREATE TABLE "my log" (case_id, activity, time);
            INSERT INTO "my log" VALUES ('007', 'open', '2024-01-01 00:00'),
                                        ('007', 'close', '2024-01-01 02:00')"""
        )
    url = f"sqlite:///{tmp_path / 'erp.db'}"
    assert events(url, table="my log") == events(url, query='SELECT * FROM "my log"') == WANTED
    with pytest.raises(InputError, match="table= or query="):
        events(url)
    with pytest.raises(InputError, match="readonly"):
        events(url, query='DELETE FROM "my log"')


@pytest.mark.parametrize("kind", [lambda t: t, pl.from_arrow, pa.Table.to_pandas])
def test_tables_in_memory(kind):
    assert events(kind(table(("007", "open", 0), ("007", "close", 2)))) == WANTED


def test_a_cut_off_archive_is_no_shorter_log(tmp_path):
    with pytest.raises(InputError, match="damaged or cut off"):
        read(tmp_path, gzip.compress(TEXT)[:-10])


def test_case_attributes_join_by_id_and_must_agree(tmp_path):
    cases = tmp_path / "cases.csv"
    cases.write_text("case;region\n7;south\n007;north\n")
    assert read(tmp_path, TEXT, case_attributes=str(cases))["007"][0]["region"] == "north"
    cases.write_text("case;region\n007;south\n007;north\n")
    with pytest.raises(InputError, match="several rows"):
        read(tmp_path, TEXT, case_attributes=str(cases))


def test_ocel_is_flattened_and_shows_no_later_attribute(tmp_path):
    path = ocel_json(tmp_path)
    with pytest.raises(InputError, match="object_type=: 'item', 'order'"):
        events(path)
    found = events(path, object_type="order")["o1"]
    assert [(e["activity"], e["price"]) for e in found] == [("open", "5"), ("close", "9")]


@pytest.mark.parametrize("kind", ["xml", "sqlite"])
def test_ocel_as_pm4py_writes_it(kind, tmp_path):
    import pm4py

    log, path = pm4py.read_ocel2_json(str(ocel_json(tmp_path))), tmp_path / f"log.{kind}"
    getattr(pm4py, f"write_ocel2_{kind}")(log, str(path))
    found = events(path, object_type="item")["i1"]
    assert [(e["activity"], e["time"]) for e in found] == [("open", at(0)), ("pick", at(1))]
