import numpy as np
import pyarrow as pa
import pytest

from cbr.data.columns import TIME, from_codes, to_arrow, to_strings
from cbr.data.log import EventLog
from cbr.db import segments


def drawn(rng, cases):
    offsets = np.cumsum([0, *rng.integers(1, 6, cases)])

    def words(name, count, missing):
        codes = (
            rng.integers(-missing, count, offsets[-1]).clip(-1) if count else -np.ones(offsets[-1])
        )
        return from_codes(codes, to_strings([f"<{name} {n}>" for n in range(count)]))

    columns = {
        "activity": words("step", 3, 0),
        "time": to_arrow(rng.integers(2**50, 2**51, offsets[-1])).view(TIME),
        "resource": words("agent", 127, 20),
        "lifecycle": words("phase", 0, 0),
        "note": words("note", 128, 0),
        "rare": words("rare", 40, 2000),
    }
    return EventLog(to_strings([f"<case {n}>" for n in range(cases)]), offsets, pa.table(columns))


@pytest.mark.parametrize("seed", range(4))
def test_segments_hold_their_own_cases_and_no_trace_of_others(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    log, edges = drawn(rng, 300), [0, 1, *sorted(rng.choice(range(2, 300), 9, replace=False)), 300]
    whole = segments.decode(*(one.data for one in segments.encode_ranges(log, edges, True)))
    assert whole.to_plain_table().select(log.to_plain_table().column_names) == log.to_plain_table()
    monkeypatch.setattr(segments, "_WRITE_OPTIONS", pa.ipc.IpcWriteOptions())  # so that bytes show
    every = {x for column in log.to_plain_table().drop_columns("time") for x in column.to_pylist()}
    for start, stop, one in zip(edges, edges[1:], segments.encode_ranges(log, edges, True)):  # noqa: B905
        own = log.slice(start, stop)
        used = {x for column in own.to_plain_table() for x in column.to_pylist()}
        assert {x for x in every if x and x.encode() in bytes(one.data)} == every & used - {None}
        times = {int(us) for us in log.time_us if us.tobytes() in bytes(one.data)}
        assert times == set(own.time_us.tolist())
