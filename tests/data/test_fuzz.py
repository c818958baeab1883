"""Damaged files give events or an `InputError`. CBR_FUZZ=50000 tries that many of each kind."""

import faulthandler
import gzip
import io
import os
import random
import zipfile
from datetime import timedelta

import pyarrow as pa
import pytest
from making import at, events_of
from saving import as_json, as_json_lines, as_mxml, as_xlsx, ocel_json

from cbr import InputError
from cbr.data.export import write_log
from cbr.data.formats import xes
from cbr.data.options import ReadOptions
from cbr.data.reading.read import read_log

ROUNDS = int(os.environ.get("CBR_FUZZ", 150))
ROWS = [
    {"case": f"c{i // 2}", "activity": 'a "b"', "time": at(i) + timedelta(milliseconds=i),
     "resource": "é", "note": "1,5"}
    for i in range(4)
]  # fmt: skip
SPLICES = [
    *(bytes([byte]) for byte in b"\"',;\t\r\n\0\xff\xc3<>/&{}[]:\\-+.09 "),
    *b"<!-- --> <![CDATA[ <trace> </trace> <event> </event> <event/> &#0;".split(),
    *b"\\ud800 null 1e999".split(),
    b"9" * 25,
]


def samples(folder):
    log = read_log([pa.Table.from_pylist(ROWS)])
    for kind in ("csv", "xes", "parquet"):
        write_log([log], folder / f"a.{kind}", log.attributes)
    for write in (as_json, as_json_lines, as_mxml, as_xlsx):
        write(ROWS, folder / f"a.{write.__name__[3:]}")
    found = {path.suffix[1:]: path.read_bytes() for path in folder.glob("a.*")}
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("a.csv"), found["csv"])
    return found | {
        "gz": gzip.compress(found["csv"], mtime=0),
        "zip": packed.getvalue(),
        "ocel": ocel_json(folder).read_bytes(),
        "local": b"Case ID;Activity;Start Date;End Date;due\r\n"
        b"1;a;13.3.10 8:05;14.3.10 8:05 PM;01/02/2024\r\n2;b;9.3.10 8:05;;1709528767\r\n",
    }


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data) + 1)
        other = rng.randrange(len(data) + 1)
        new = rng.choice([b"", rng.choice(SPLICES), rng.randbytes(1), data[other : other + 30]])
        data[start : start + rng.choice([0, 1, 1, len(new), 20])] = new
    return bytes(data[: rng.randrange(len(data) + 1)] if rng.random() < 0.1 else data)


def outcome(path, **options):
    try:
        return events_of(read_log([path], ReadOptions(object_type="order", jobs=1, **options)))
    except InputError as error:
        assert min(str(error)) >= " "
        return None


KINDS = "csv local xes mxml json json_lines ocel parquet xlsx gz zip"


@pytest.mark.parametrize("kind", KINDS.split())
def test_no_damage_gives_a_traceback_or_a_hang(kind, tmp_path):
    sample, rng, path, refused = samples(tmp_path)[kind], random.Random(kind), tmp_path / "log", 0
    try:
        for number in range(ROUNDS):
            faulthandler.dump_traceback_later(60, exit=True, file=2)
            path.write_bytes(damaged(sample, rng))
            lenient = {"skip_bad_rows": True, "rejects": os.devnull, "timezone": "Asia/Tokyo"}
            refused += outcome(path, **(lenient if number % 2 else {})) is None
    finally:
        faulthandler.cancel_dump_traceback_later()
    assert refused


def test_the_quick_xes_reader_agrees_with_expat(tmp_path, monkeypatch):
    sample, rng, path = samples(tmp_path)["xes"], random.Random(0), tmp_path / "log"
    for _ in range(2 * ROUNDS):
        path.write_bytes(damaged(sample, rng))
        quick = outcome(path)
        with monkeypatch.context() as patched:
            patched.setattr(xes, "read_events", lambda _: None)
            assert outcome(path) == quick
