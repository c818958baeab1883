"""A Delta table gives its current rows, and no others."""

import json
import shutil
import struct
import sys
import zlib

import pytest
from deltalake import DeltaTable, write_deltalake
from making import events_of, table

import cbr
from cbr.data.reading.read import read_log


def write(path, cases, **options):
    rows = table(*((case, "open", 1, {"team": "first line"}) for case in cases))
    write_deltalake(path, rows, **options)
    return path


def cases_in(source):
    return sorted(events_of(read_log([source])))


def test_deleted_and_replaced_rows_are_left_out_after_a_checkpoint(tmp_path):
    write(tmp_path, "xy", partition_by="team")
    write(tmp_path, "abc", mode="overwrite")
    delta = DeltaTable(tmp_path)
    delta.delete("\"case\" = 'b'")
    delta.create_checkpoint()
    for commit in sorted(tmp_path.glob("_delta_log/*.json"))[:-1]:
        commit.unlink()
    events = events_of(read_log([tmp_path]))
    assert sorted(events) == ["a", "c"] and events["a"][0]["team"] == "first line"


def test_rows_in_a_deletion_vector_are_left_out(tmp_path):
    write(tmp_path, "abc", configuration={"delta.enableDeletionVectors": "true"})
    first_commit = (tmp_path / f"_delta_log/{0:020}.json").read_text().splitlines()
    (added,) = (action["add"] for action in map(json.loads, first_commit) if "add" in action)
    # The library cannot write one. This is a portable Roaring bitmap that holds only row 1.
    bitmap = struct.pack("<IQIIIHHIH", 1681511377, 1, 0, 12346, 1, 0, 0, 16, 1)
    vector_file = tmp_path / "deletion_vector.bin"
    size, checksum = struct.pack(">I", len(bitmap)), struct.pack(">I", zlib.crc32(bitmap))
    vector_file.write_bytes(b"\1" + size + bitmap + checksum)
    vector = {"storageType": "p", "pathOrInlineDv": vector_file.as_uri(), "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": 1}
    actions = [
        {"remove": {"path": added["path"], "dataChange": True}},
        {"add": added | {"deletionVector": vector}},
    ]
    (tmp_path / f"_delta_log/{1:020}.json").write_text("\n".join(map(json.dumps, actions)))
    assert cases_in(tmp_path) == ["a", "c"]


def test_a_table_beside_other_logs_gives_no_uncommitted_file(tmp_path):
    (uncommitted,) = write(tmp_path / "other", "x").glob("*.parquet")
    shutil.copy(uncommitted, write(tmp_path / "logs/table", "ab"))
    (tmp_path / "logs/more.csv").write_text("case,activity,time\nc,open,2024-01-01 09:00\n")
    assert cases_in(tmp_path / "logs") == ["a", "b", "c"]


def test_events_at_one_time_keep_the_order_of_their_rows(tmp_path):
    steps = [f"step {number % 7}" for number in range(30_000)]
    write_deltalake(tmp_path, table(*((f"c{i // 7}", step, 1) for i, step in enumerate(steps))))
    orders = {
        tuple(event["activity"] for event in case)
        for case in events_of(read_log([tmp_path])).values()
    }
    assert orders == {tuple(steps[:7]), tuple(steps[: 30_000 % 7])}


@pytest.mark.parametrize("pattern", ["team=*", "team=*/*.parquet"])
def test_a_part_of_a_table_is_refused(tmp_path, pattern):
    (part,) = write(tmp_path, "ab", partition_by="team").glob(pattern)
    with pytest.raises(cbr.InputError, match="part of a Delta table"):
        cases_in(part)


def test_a_table_in_an_archive_is_refused(tmp_path):
    folder = write(tmp_path / "table", "ab")
    with pytest.raises(cbr.InputError, match="Delta table; unpack it first"):
        cases_in(shutil.make_archive(folder, "zip", folder))


@pytest.mark.parametrize("pattern", ["_delta_log/*.json", "*.parquet"])
def test_a_damaged_table_is_refused(tmp_path, pattern):
    (file,) = write(tmp_path, "ab").glob(pattern)
    file.write_text("{")
    with pytest.raises(cbr.InputError, match="cannot read"):
        cases_in(tmp_path)


def test_the_extra_is_named_where_it_is_missing(tmp_path, monkeypatch):
    write(tmp_path, "ab")
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(cbr.InputError, match="pip install deltalake"):
        cases_in(tmp_path)
