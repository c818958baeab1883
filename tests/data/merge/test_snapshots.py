"""The rows that lists have for a case add up to its history, whichever way they come in."""

import io
import sqlite3
from contextlib import closing

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from listing import HEADER, HISTORY, MONDAY, TUESDAY, past, saved, steps
from making import events_of, exported, table

import cbr
from cbr.data.columns import to_strings
from cbr.data.merge import extend, flag_changed_cases, is_snapshot, merge
from cbr.data.merge.snapshots import NO_VERSION, SnapshotVersions
from cbr.data.options import ReadOptions
from cbr.data.reading.read import read_bytes, read_log


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("together", [True, False])
def test_the_later_update_wins_in_any_order(order, together, base, tmp_path):
    files = saved(tmp_path, monday=MONDAY, tuesday=TUESDAY)[::order]
    for some in [files] if together else [[file] for file in files]:
        counts = base.load(some)
    assert steps(exported(base)) == HISTORY
    assert (counts.cases, counts.open, counts.events) == (4, 2, 9) and not base.check()


def test_without_updates_the_later_load_wins(base, tmp_path):
    days = (pd.read_csv(io.StringIO(text)).drop(columns="Updated") for text in (MONDAY, TUESDAY))
    monday, tuesday = days
    base.load(monday, tuesday)
    assert {verdict.case for verdict in base.classify()} == {"reopened", "gone"}
    assert steps(exported(base))["moved"] == HISTORY["moved"]
    base.load(monday)
    assert "reopened" not in {verdict.case for verdict in base.classify()}


def test_a_large_load_is_merged_alike_in_buckets(base, tmp_path, monkeypatch):
    monkeypatch.setattr("cbr.retain.staging.SMALL_EVENTS", 2)
    monkeypatch.setattr("cbr.data.parallel.MEMORY_BYTES", 1)
    base.load(saved(tmp_path, tuesday=TUESDAY, monday=MONDAY))
    assert steps(exported(base)) == HISTORY and base.config()["end"] == ["Resolved"]


def as_database(frame, path):
    with closing(sqlite3.connect(path)) as connection:
        frame.to_sql("issues", connection, index=False)


WRITERS = {
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "json": lambda frame, path: frame.to_json(path, orient="records"),
    "jsonl": lambda f, path: f.to_json(path, orient="records", lines=True, date_format="iso"),
    "sqlite": as_database,
}


@pytest.mark.filterwarnings("ignore:.*epoch")
@pytest.mark.parametrize("kind", WRITERS)
def test_every_kind_of_table_takes_this_shape(kind, tmp_path):
    for name, text in (("a", TUESDAY), ("b", MONDAY)):
        frame = pd.read_csv(io.StringIO(text), parse_dates=["Created", "Updated", "Resolved"])
        WRITERS[kind](frame, tmp_path / f"{name}.{kind}")
    assert steps(events_of(read_log(sorted(tmp_path.iterdir())))) == HISTORY


@pytest.mark.parametrize("kind", ["csv", "xes", "parquet"])
def test_rows_stay_snapshots_through_an_export(kind, base, tmp_path):
    monday, tuesday = saved(tmp_path, monday=MONDAY, tuesday=TUESDAY)
    for first, then in ((monday, tuesday), (tuesday, monday)):
        one, other = cbr.CaseBase(":memory:"), cbr.CaseBase(":memory:")
        one.load(first)
        one.export(tmp_path / f"out.{kind}")
        other.load(tmp_path / f"out.{kind}", end="Resolved")
        other.load(then)
        assert steps(exported(other)) == HISTORY


def test_the_marker_is_no_attribute_and_tells_snapshots_from_histories(base, tmp_path):
    [listed] = saved(tmp_path, past=past())
    log = read_log([listed, table(("z", "open", 0))])
    assert log.attributes == ["Status", "Team", "Updated"]
    assert is_snapshot(log).tolist() == [True] * 60 + [False]
    base.load(listed, use="Team")  # it parts the durations as cleanly as hindsight would
    assert "Team" in base.info().features and "cbr:" not in str(base.info())


def test_events_of_a_history_stay_beside_a_row(base, tmp_path):
    monday, tuesday = saved(tmp_path, monday=MONDAY, tuesday=TUESDAY)
    base.load(monday, table(("reopened", "Comment", 24 * 64)))
    base.load(tuesday)
    assert [event["activity"] for event in exported(base)["reopened"]] == [
        "Created",
        "Done",
        "Open",
        "Comment",
    ]


def test_classify_judges_the_later_row_and_stores_nothing(base, tmp_path):
    history, monday, tuesday = saved(tmp_path, past=past(), monday=MONDAY, tuesday=TUESDAY)
    for stored, asked in ((monday, tuesday), (tuesday, monday)):
        base.load(history, stored, replace_cases=True)
        before = exported(base)
        finished = {verdict.case for verdict in base.classify(asked) if verdict.state == "finished"}
        assert finished == {"moved", "solved"} and exported(base) == before


ROWS = st.tuples(
    st.sampled_from("ab"),
    st.integers(1, 6),
    st.sampled_from(["Open", "Pending", "Done"]),
    st.sampled_from(["", "red", "blue"]),
)


@settings(max_examples=80, derandomize=True)
@given(st.lists(ROWS, min_size=1, max_size=7, unique_by=lambda row: row[:2]), st.data())
def test_lists_add_up_to_one_history_in_any_order_and_however_often(rows, data):
    def batch(number, case, day, status, team):
        updated = f"2024-03-0{day} 09:00"
        text = f"{case},{status},{team},2024-03-01 09:00,{updated},{updated * (status == 'Done')}\n"
        [read] = read_bytes((HEADER + text).encode(), "list", ReadOptions())
        return read._replace(source=number)

    batches = [batch(number, *row) for number, row in enumerate(sorted(rows))]
    log = merge([])
    for some in data.draw(st.permutations(batches)):
        log = extend(log, merge([some]))
    assert events_of(log) == events_of(merge(batches))
    assert not flag_changed_cases(
        log, extend(log, merge([data.draw(st.sampled_from(batches))]))
    ).any()
    for case, day, status, team in rows:
        known = [event for event in events_of(log)[case] if event["time"].day <= day]
        assert (known[-1]["Status"], known[-1].get("Team", "")) == (status, team)


def test_the_versions_that_format_2_stored_are_read():
    versions = SnapshotVersions.from_column(
        to_strings(["undated", "updated 1970-01-01T00:00:01.000000Z"]).dictionary_encode()
    )
    assert versions.time_us.tolist() == [NO_VERSION, 10**6]
    assert versions.dated.tolist() == [False, True]
