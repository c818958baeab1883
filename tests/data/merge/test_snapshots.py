"""A row for each case replaces the earlier ones, whichever way it comes in."""

import io
import sqlite3
from contextlib import closing

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from listing import HEADER, LATEST, MONDAY, TUESDAY, past, saved, steps
from making import events_of, exported, table

import cbr
from cbr.data.merge import differs, extend, is_snapshot, merge
from cbr.data.options import ReadOptions
from cbr.data.reading.read import read_bytes, read_log


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("together", [True, False])
def test_the_later_update_wins_in_any_order(order, together, base, tmp_path):
    files = saved(tmp_path, monday=MONDAY, tuesday=TUESDAY)[::order]
    for some in [files] if together else [[file] for file in files]:
        counts = base.load(some)
    assert steps(exported(base)) == LATEST
    assert (counts.cases, counts.open, counts.events) == (4, 2, 6) and not base.check()


def test_without_updates_the_later_load_wins(base, tmp_path):
    days = (pd.read_csv(io.StringIO(text)).drop(columns="Updated") for text in (MONDAY, TUESDAY))
    monday, tuesday = days
    base.load(monday, tuesday)
    assert steps(exported(base)) == LATEST
    base.load(monday)
    assert steps(exported(base))["reopened"] == [("Created", 1, "red"), ("Resolved", 2, "red")]


def test_a_large_load_is_merged_alike_in_buckets(base, tmp_path, monkeypatch):
    monkeypatch.setattr("cbr.retain.buckets.SMALL_EVENTS", 2)
    monkeypatch.setattr("cbr.retain.buckets.MEMORY_BYTES", 1)
    base.load(saved(tmp_path, tuesday=TUESDAY, monday=MONDAY))
    assert steps(exported(base)) == LATEST and base.config()["end"] == ["Resolved"]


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
    assert steps(events_of(read_log(sorted(tmp_path.iterdir())))) == LATEST


@pytest.mark.parametrize("kind", ["csv", "xes", "parquet"])
def test_rows_stay_snapshots_through_an_export(kind, base, tmp_path):
    monday, tuesday = saved(tmp_path, monday=MONDAY, tuesday=TUESDAY)
    for first, then in ((monday, tuesday), (tuesday, monday)):
        one, other = cbr.CaseBase(":memory:"), cbr.CaseBase(":memory:")
        one.load(first)
        one.export(tmp_path / f"out.{kind}")
        other.load(tmp_path / f"out.{kind}", end="Resolved")
        other.load(then)
        assert steps(exported(other)) == LATEST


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
    assert [event["activity"] for event in exported(base)["reopened"]] == ["Created", "Comment"]


def test_classify_judges_the_later_row_and_stores_nothing(base, tmp_path):
    history, monday, tuesday = saved(tmp_path, past=past(), monday=MONDAY, tuesday=TUESDAY)
    for stored, asked in ((monday, tuesday), (tuesday, monday)):
        base.load(history, stored, replace_cases=True)
        before = exported(base)
        finished = {verdict.case for verdict in base.classify(asked) if verdict.state == "finished"}
        assert finished == {"moved", "solved"} and exported(base) == before


ROWS = st.tuples(
    st.sampled_from("ab"),
    st.integers(1, 3),
    st.sampled_from([None, 4, 5]),
    st.sampled_from(["", "red", "blue"]),
)


@settings(max_examples=60)
@given(st.lists(st.lists(ROWS, min_size=1, max_size=3), min_size=1, max_size=4))
def test_merging_at_once_or_in_turn_keeps_each_cases_latest_row(files):
    options, batches, latest = ReadOptions(milestone=["Created", "Resolved"]), [], {}
    log = merge([])
    for number, rows in enumerate(files):
        text, before = HEADER, dict(latest)
        for case, updated, resolved, team in rows:
            end = f"2024-03-0{resolved} 09:00" if resolved else ""
            text += f"{case},x,{team},2024-03-01 09:00,2024-03-0{updated} 09:00,{end}\n"
            if updated >= latest.get(case, (0,))[0]:
                latest[case] = updated, resolved, team
        own = [batch._replace(source=number) for batch in read_bytes(text.encode(), "x", options)]
        batches += own
        old, log = log, extend(log, merge(own))
        assert differs(old, log).tolist() == [latest[c] != before.get(c) for c in sorted(latest)]
    assert events_of(log) == events_of(merge(batches))
    for case, events in events_of(log).items():
        _, resolved, team = latest[case]
        wanted = [(day, team) for day in (1, resolved) if day]
        assert [(event["time"].day, event.get("Team", "")) for event in events] == wanted
