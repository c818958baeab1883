import gzip
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from making import at, exported, table, tickets, until
from monitoring import alerts, running
from sqlalchemy import create_engine

import cbr
from cbr.data.columns import to_strings
from cbr.db import file, schema, segments
from cbr.db.incoming import inbox
from cbr.db.migrations import upgrade
from cbr.db.snapshot import open_snapshot
from cbr.retain import staging
from cbr.retrieve.index import newest_first
from cbr.service import bases

COUNTS = {
    "helpdesk": (4580, 21348, 14),
    "sepsis": (1050, 15214, 16),
    "receipt": (1434, 8577, 27),
    "bpic2012": (13087, 262200, 24),
    "bpic2020_domestic": (10357, 55628, 14),
    "road_fines": (150370, 561470, 11),
}


def post(base, events):
    from cbr.data.reading.read import read_batches

    with file.connect(base.path) as connection, file.transaction(connection, write=True):
        inbox.append(connection, [batch.table for batch in read_batches([table(*events)])])


event = st.tuples(
    st.sampled_from(["007", "7", "NA", "o'; DROP TABLE cases; --", "é"]),
    st.sampled_from(["open", "close", "reopen"]),
    st.integers(0, 3),
    st.sampled_from([{}, {"note": "x"}, {"note": "y"}]),
)


@settings(max_examples=30)
@given(
    st.lists(
        st.tuples(st.booleans(), st.lists(event, min_size=1, max_size=8)), min_size=1, max_size=4
    )
)
def test_any_mix_of_loads_and_live_events_keeps_each_event_once(deliveries):
    notes = {}
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(segments, "EVENTS", 4)
        base = cbr.CaseBase(Path(folder, "base.db"))
        steps = [("first", name, 0) for name in ("open", "reopen", "close")]
        base.load(table(*steps), end="close", reopen="reopen")
        for live, events in deliveries:
            events = sorted(events, key=lambda event: event[2])  # or it may count as newest first
            post(base, events) if live else base.load(table(*events))
            for i, (*key, said) in enumerate(events):
                identity = (*key, sum(list(e[:3]) == key for e in events[:i]))
                notes[identity] = said or notes.get(identity, {})
        expected = {}
        for (case, activity, hours, _), note in sorted(notes.items(), key=lambda i: i[0][2]):
            expected.setdefault(case, []).append({"activity": activity, "time": at(hours), **note})
        found = exported(base)
        assert len(found.pop("first")) == 3
        assert found == expected
        assert base.check() == []
        with open_snapshot(base.path) as snapshot:
            counts = bases.count(snapshot)
    traces = ["".join(e["activity"][0] for e in events) for events in expected.values()]
    assert (counts.cases, counts.events) == (len(expected) + 1, len(notes) + 3)
    assert counts.open == sum("c" not in trace.rpartition("r")[2] for trace in traces)


def test_overlapping_exports_give_the_same_events_and_verdicts_as_a_whole_one(base, tmp_path):
    events = until(tickets(150), 290)
    events += events[:3]  # exact repeats
    whole = cbr.CaseBase(tmp_path / "whole.db")
    whole.load(table(*events), end="close", deadline="1d")
    base.load(table(*[e for e in events if e[2] > 120]), end="close", deadline="1d")
    base.classify()  # leaves an index behind that must not be used again
    base.load(table(*until(events, 200)), table(*until(events, 50)))
    assert exported(base) == exported(whole)
    assert len(base.classify()) > 5
    assert list(base.classify()) == list(whole.classify())


def test_a_load_that_spills_to_disk_stores_the_same(base, tmp_path, monkeypatch):
    files = cbr.generate(tmp_path / "orders", 600, files=3, running=20)
    base.load(files, end="Deliver")
    monkeypatch.setattr(staging, "SMALL_EVENTS", 100)
    monkeypatch.setattr("cbr.data.parallel.MEMORY_BYTES", 100_000)
    spilled = cbr.CaseBase(tmp_path / "spilled.db")
    assert spilled.load(files[:2], end="Deliver").cases < spilled.load(files * 2).cases == 620
    assert exported(spilled) == exported(base)
    assert spilled.check() == []


def test_replace_cases_takes_corrected_times(base):
    base.load(table(("a", "open", 0), ("a", "close", 9), ("b", "open", 3)), end="close")
    base.revise("a", note="kept")
    base.load(table(("a", "open", 2), ("a", "close", 3)), replace_cases=True)
    assert {case: [e["time"] for e in events] for case, events in exported(base).items()} == {
        "a": [at(2), at(3)],
        "b": [at(3)],
    }
    assert base.classify()[0].precedents[0].note == "kept"


@pytest.mark.parametrize("name", COUNTS)
def test_real_logs_load_and_survive_export(shared, base, tmp_path, name):
    counts = base.load(shared / "logs" / f"{name}.xes.gz")
    assert (counts.cases, counts.events, counts.activities) == COUNTS[name]
    for suffix in (".parquet", ".csv", ".xes")[: 1 if counts.events > 50_000 else 3]:
        base.export(tmp_path / f"out{suffix}")
        again = cbr.CaseBase(tmp_path / f"again{suffix}.db")
        assert again.load(tmp_path / f"out{suffix}") == counts
        assert exported(again) == exported(base)


def layout(path):
    with closing(sqlite3.connect(path)) as connection:
        rows = connection.execute("SELECT name, sql FROM sqlite_master").fetchall()
        version = connection.execute("PRAGMA user_version").fetchone()
    return version, {name: "".join((sql or "").split()) for name, sql in rows}


def test_the_migrations_lead_to_the_schema_of_a_new_base(base, tmp_path):
    base.load(table(("a", "open", 0)))
    engine = create_engine(f"sqlite:///{tmp_path / 'migrated.db'}")
    with engine.begin() as connection:
        upgrade(connection)
    engine.dispose()
    assert layout(tmp_path / "migrated.db") == layout(base.path)


def test_a_newer_format_is_refused_by_name(base):
    base.load(table(("a", "open", 0)))
    with closing(sqlite3.connect(base.path)) as connection:
        connection.execute(f"PRAGMA user_version = {schema.FORMAT + 1}")
    with pytest.raises(cbr.InputError, match=f"has format {schema.FORMAT + 1}"):
        base.info()


def test_a_base_of_format_1_opens_whole(base):
    """The file was written by the first release, with a monitor on it. Never write it again."""
    stored = Path(__file__).parent / "bases" / "format-1.db.gz"
    base.path.write_bytes(gzip.decompress(stored.read_bytes()))
    found, cases = base.info(), exported(base)
    assert (found.cases, found.events, found.rules["timezone"]) == (252, 981, "Europe/Berlin")
    assert cases["live"] == [{"activity": "open", "time": at(501), "kind": "hard"}]
    assert not base.check() and base.explain("live").trees_p_late > 0.5
    with running(base) as client:
        assert client.get("/cases/t1").json()["revision"]["note"] == "called the customer"
        assert client.get("/cases/t2").json()["revision"]["barred"]
        assert client.get("/record").json()["finished"] == 1


def test_a_base_of_format_2_opens_whole(base):
    """The file was written by the second release, with a monitor on it. Never write it again."""
    stored = Path(__file__).parent / "bases" / "format-2.db.gz"
    base.path.write_bytes(gzip.decompress(stored.read_bytes()))
    cases = exported(base)
    assert len(cases) == 230 and not base.check()
    assert [event["activity"] for event in cases["live"]] == ["open", "work"]  # from the inbox
    assert [event["activity"] for event in cases["S-1"]] == ["Created", "Resolved"]
    with closing(sqlite3.connect(base.path)) as connection:
        keys = {key for (key,) in connection.execute("SELECT key FROM settings")}
    assert {"monitor:follow:north", "monitor:follow:south"} <= keys
    with running(base) as client:
        assert client.get("/cases/t1").json()["revision"]["note"] == "called the customer"
        assert client.get("/cases/t2").json()["revision"]["barred"]
        assert client.get("/alerts").json()["alerts"][-1]["acknowledged_by"] == "desk lead"
        assert ("overdue", "late") in alerts(client)


def test_the_ledger_of_format_1_keeps_every_row_as_the_default_sla(base):
    stored = Path(__file__).parent / "bases" / "format-1.db.gz"
    base.path.write_bytes(gzip.decompress(stored.read_bytes()))

    def rows():
        with closing(sqlite3.connect(base.path)) as connection:
            connection.row_factory = lambda cursor, row: dict(
                zip([c[0] for c in cursor.description], row, strict=True)
            )
            names = "settings", "segments", "inbox", "verdicts", "outcomes", "alerts", "outbox"
            queries = {name: f"SELECT * FROM {name}" for name in names}
            queries["cases"] = "SELECT * FROM cases ORDER BY id"
            return {name: connection.execute(query).fetchall() for name, query in queries.items()}

    before = rows()
    assert base.check() == []
    before["settings"] = [row for row in before["settings"] if not row["key"].startswith("fit:")]
    for name in ("verdicts", "outcomes", "alerts"):
        added = {"sla": "default", "cycle_us": 0, "rule_set": None}
        added["term_us" if name == "verdicts" else "alert_at"] = None
        before[name] = [row | added for row in before[name]]
    before["alerts"] = [
        row | {"term_us": None, "acknowledged_by": None} for row in before["alerts"]
    ]
    before["outbox"] = [row | {"channel": "webhook", "refused": 0} for row in before["outbox"]]
    before["settings"].append({"key": "unmarked_zones", "value": "[]"})
    assert rows() == before and all(before.values())


def test_threads_order_cases_as_one_does(monkeypatch):
    monkeypatch.setattr("cbr.retrieve.index._ROWS_FOR_A_THREAD", 10)
    monkeypatch.setattr("cbr.retrieve.index.count_threads", lambda: 7)
    rng = np.random.default_rng(0)
    for values in (1, 3, 500):
        ends, ids = rng.integers(-values, values, 300), [f"c{n}" for n in rng.permutation(300)]
        wanted = sorted(range(300), key=lambda n: (-ends[n], ids[n]))
        assert newest_first(ends, to_strings(ids)).tolist() == wanted


def test_naming_the_resource_later_does_not_double_the_events(base, tmp_path):
    rows = ["case,activity,time,Who", "a,open,2024-01-01,Ann", "a,close,2024-01-02,Bob"]
    (old := tmp_path / "old.csv").write_text("\n".join(rows))
    (new := tmp_path / "new.csv").write_text(f"{rows[0]}\nb,open,2024-01-03,Ann\n")
    base.load(old, end="close")
    with pytest.raises(cbr.InputError, match="would count twice"):
        base.load(old, resource="Who")
    assert base.load(old, resource="Who", replace_cases=True).events == 2
    assert base.load(new, old).events == 3
