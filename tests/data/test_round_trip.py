"""Any log, written in any format, reads back as the same events."""

import csv
from datetime import UTC, datetime
from operator import itemgetter

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from making import events_of
from saving import FIELDS, as_json, as_json_lines, as_mxml, as_xlsx, grouped

from cbr.data.export import write_log
from cbr.data.reading.read import read_log


def logs(alphabet):
    """Readers trim cells, so no text here has space around it."""
    text = st.text(alphabet, min_size=1, max_size=6).filter(lambda s: s == s.strip())
    text |= st.sampled_from(["007", "NA", "null", "1e3", "true"])
    time = st.datetimes(datetime(1971, 1, 1), datetime(2400, 1, 1)).map(
        lambda t: t.replace(microsecond=t.microsecond // 1000 * 1000, tzinfo=UTC, fold=0)
    )
    time = time.filter(lambda t: t.year not in (2099, 2100))  # 2099-12-31 stands for no time
    row = st.tuples(text, text, time, st.none() | text, st.none() | text)
    rows = row.map(lambda r: dict(zip(FIELDS, r, strict=True)))
    # Rows in any order may happen to be newest first, where ties run in reverse.
    when = itemgetter("time")
    rising = st.lists(rows, min_size=1, max_size=8).map(lambda some: sorted(some, key=when))
    return rising | st.lists(rows, min_size=1, max_size=8, unique_by=when)


@pytest.mark.parametrize("kind", ["csv", "csv.gz", "xes", "xes.gz", "parquet"])
@settings(max_examples=40)
@given(rows=logs("ab ,;\t\r\n\"'=+@<&>_x\x01\x1bé漢😀\\"))
def test_our_own_exports(kind, rows, tmp_path_factory):
    log, path = read_log([pa.Table.from_pylist(rows)]), tmp_path_factory.mktemp("t") / f"a.{kind}"
    write_log([log], path, log.attributes)
    assert events_of(read_log([path])) == grouped(rows)


def as_tsv(rows, path):
    with open(path, "w", newline="", encoding="utf-16") as file:
        csv.writer(file, "excel-tab").writerows([FIELDS, *(row.values() for row in rows)])


@pytest.mark.parametrize("write", [as_tsv, as_json, as_json_lines, as_xlsx, as_mxml])
@settings(max_examples=30)
@given(rows=logs('ab ,;\t\n"<&>é漢😀\\'))
def test_files_that_other_writers_make(write, rows, tmp_path_factory):
    path = tmp_path_factory.mktemp("t") / "log"
    write(rows, path)
    assert events_of(read_log([path])) == grouped(rows)
