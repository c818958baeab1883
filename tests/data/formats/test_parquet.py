"""Parquet as Spark writes it."""

import shutil
from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from making import at, events_of

from cbr.data.options import ReadOptions
from cbr.data.reading.read import read_log

NOON = at(12).replace(tzinfo=None)


def save(path, int96=True, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    columns = {"case": ["a"], "activity": ["open"], "time": [NOON]} | columns
    table = pa.table({name: cells for name, cells in columns.items() if cells is not None})
    pq.write_table(table, path, use_deprecated_int96_timestamps=int96, store_schema=False)
    return path


def events(source, **options):
    return events_of(read_log([source], ReadOptions(**options)))


def test_int96_times_are_utc_and_do_not_wrap(tmp_path):
    end = datetime(9999, 12, 31, 23, 59, 59)
    path = save(tmp_path / "a.parquet", valid_to=[end], order=[{"placed": NOON}])
    [event] = events(path, timezone="Asia/Tokyo")["a"]
    assert event["time"] == at(12)
    assert event["valid_to"].startswith("9999-12-31")
    assert event["order.placed"] == "2024-01-01T12:00:00Z"
    assert events(save(path, int96=False), timezone="Asia/Tokyo")["a"][0]["time"] == at(3)


def test_structs_are_flattened_and_may_hold_the_case(tmp_path):
    order = [{"id": "007", "to": {"zip": "01"}}, {"id": "8", "to": None}]
    path = save(tmp_path / "a.parquet", case=None, activity=["x"] * 2, time=[NOON] * 2, o=order)
    found = events(path, case="o.id")
    assert found["007"][0]["o.to.zip"] == "01" and found["8"][0].keys() == {"activity", "time"}


@pytest.mark.parametrize("kind", [(38, 0), (10, 2), (38, 10), (38, 18)])
def test_whole_decimals_have_no_fraction(kind, tmp_path):
    ids = pa.array(map(Decimal, ["12", "0", "100", "-7"]), pa.decimal128(*kind))
    cost = pa.array(map(Decimal, ["12.50", "0.00000001", "10", "0"]), pa.decimal128(20, 8))
    path = save(tmp_path / "a.parquet", case=ids, activity=["x"] * 4, time=[NOON] * 4, cost=cost)
    found = {case: first["cost"] for case, [first] in events(path).items()}
    assert found == {"12": "12.50000000", "0": "0.00000001", "100": "10", "-7": "0"}


@pytest.mark.parametrize("zipped", [False, True])
def test_partition_columns_stay_and_bookkeeping_is_passed_over(zipped, tmp_path):
    top = tmp_path / "env=prod" / "log"
    save(top / "activity=open/team=a%2Fb%3D+é/zip=007/part-0.parquet", activity=None)
    null = "activity=close/team=__HIVE_DEFAULT_PARTITION__/zip=1"
    save(top / null / "part-0.parquet", case=["b"], activity=None)
    for folder in ("_temporary/0/task", "_spark_metadata", "_change_data"):
        save(top / folder / "part-1.parquet", case=["stray"])
    (top / "_SUCCESS").touch()
    assert events(shutil.make_archive(tmp_path / "a", "zip", top) if zipped else top) == {
        "a": [{"activity": "open", "time": at(12), "team": "a/b=+é", "zip": "007"}],
        "b": [{"activity": "close", "time": at(12), "zip": "1"}],
    }


@pytest.mark.parametrize("name", ["time", "timestamp", "created_at"])
def test_a_folder_for_each_date_leaves_the_times_alone(name, tmp_path):
    save(tmp_path / "date=2023-12-31/part-0.parquet", **{"time": None} | {name: [NOON]})
    assert events(tmp_path)["a"] == [{"activity": "open", "time": at(12), "date": "2023-12-31"}]
