from collections import Counter

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from cbr.data.columns import TIME, stable_hash
from cbr.data.log import EventLog
from cbr.data.merge import EventBatch, merge

NAMES = ["case", "activity", "time", "resource", "lifecycle", "note"]
event = st.tuples(
    st.sampled_from(["007", "7", "NA", "é"]),
    st.sampled_from("ab"),
    st.integers(0, 3),
    st.sampled_from([None, "r"]),
    st.none(),
    st.sampled_from([None, "x", "y"]),
)


def table(rows):
    types = [TIME if name == "time" else pa.string() for name in NAMES]
    return pa.table([pa.array([r[i] for r in rows], t) for i, t in enumerate(types)], NAMES)


def rows_of(log):
    events = log.to_table()
    events = events.set_column(2, "time", events["time"].cast(pa.int64()))
    return [tuple(row.values()) for row in events.to_pylist()]


@given(st.lists(st.lists(event, max_size=12), max_size=4))
def test_each_event_is_kept_once_in_order_with_its_newest_attributes(files):
    notes = {}
    for rows in files:
        seen = Counter()
        for *key, note in rows:
            seen[tuple(key)] += 1
            identity = (*key, seen[tuple(key)])
            notes[identity] = note or notes.get(identity)
    expected = sorted(((*k[:5], v) for k, v in notes.items()), key=lambda r: (r[0], r[2]))
    halves = [EventBatch(i, table(h)) for i, rows in enumerate(files) for h in (rows[:3], rows[3:])]
    assert rows_of(merge(halves)) == expected


@given(st.lists(event, max_size=20), st.integers(1, 6))
def test_splitting_and_joining_a_log_changes_nothing(rows, size):
    log = merge([EventBatch(0, table(rows))])
    assert rows_of(EventLog.concat(log.split(size))) == rows_of(log)


@given(st.lists(st.text(max_size=30), min_size=1, unique=True))
def test_a_hash_depends_on_the_id_alone(ids):
    together = stable_hash(pa.array(["pad", *ids])[1:]).tolist()
    assert together == [stable_hash(pa.array([one]))[0] for one in ids]
    assert len(set(together)) == len(ids)
