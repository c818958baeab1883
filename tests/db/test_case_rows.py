import numpy as np
import pyarrow as pa
import pytest
from sqlalchemy import create_engine

from cbr.db import case_rows, schema


@pytest.mark.parametrize("seed", range(12))
def test_rows_are_stored_as_given_however_many_numbers_they_need(seed, monkeypatch):
    monkeypatch.setattr(case_rows, "RUN_ROWS", 40)
    monkeypatch.setattr(case_rows, "_SAMPLED", 4)
    rng = np.random.default_rng(seed)
    unit, reach = [(10**6, 10**7), (1, 10**13), (1, 6 * 10**16), (7, 1)][seed % 4]
    names = ["id", "start_us", "end_us", "label", "segment"]
    ids = [*map(str, range(150)), " 1 2", "é", 'a"b', "1e5", "-3"]
    wanted = []
    for case in sorted(ids):
        start, took = (unit * int(x) for x in rng.integers([-reach, 0], reach))
        label = [None, "none", "it's"][rng.integers(1 + seed % 3)]
        end = start + took if rng.random() < 0.8 else None
        wanted.append((case, start, end, label, int(rng.integers(1, 10 ** (1 + seed % 5)))))
    types = [pa.string(), pa.int64(), pa.int64(), pa.string(), pa.int32()]
    tables = [
        pa.table(list(map(pa.array, zip(*wanted[part::3], strict=True), types)), names)
        for part in range(3)
    ]
    with create_engine("sqlite://").begin() as connection:
        schema.cases.create(connection)
        for known_ids in (False, True):
            case_rows.insert(connection, tables, known_ids)
            stored = connection.exec_driver_sql(f"SELECT {', '.join(names)}, status FROM cases")
            assert stored.all() == [(*x, "open" if x[2] is None else "finished") for x in wanted]
