"""Read a base's events and features as Arrow tables, or write them to a file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.cases.cases import Cases
from cbr.data.columns import TIME, find_positions, from_codes, is_in, to_arrow, to_numpy, to_strings
from cbr.data.errors import InputError
from cbr.data.export import to_node_links, write_log
from cbr.data.infer.zones import SECOND
from cbr.data.log import CATEGORY, SNAPSHOT, EventLog
from cbr.data.sources.locate import flatten_logs
from cbr.data.text import quote_all
from cbr.db import file
from cbr.db.snapshot import Snapshot
from cbr.measures.features.table import RESERVED
from cbr.retain.history import SqliteHistory
from cbr.training.train import FEATURE_TABLE


def read_events(history: SqliteHistory) -> pa.Table:
    """Return every event, by case and time."""
    return _read_all(history).to_plain_table()


def export(
    history: SqliteHistory, base: Path, path: str | os.PathLike[str], ids: Sequence[Any]
) -> None:
    """Write these cases, or else all, to a file that is no more readable than the base."""
    if file.is_case_base(path):
        raise InputError(f"{path} is a case base, and was left as it is: name another file")
    snapshot = history.snapshot
    reserved = {*snapshot.list_names("reserved"), *snapshot.pending.events.column_names}
    attributes = history.attributes() + [name for name in (CATEGORY, SNAPSHOT) if name in reserved]
    logs = (
        [find_cases(snapshot, flatten_logs(ids))]
        if ids
        else snapshot.iter_cases(snapshot.list_segments())
    )
    write_log(logs, path, attributes, base)


def find_cases(snapshot: Snapshot, case_ids: Sequence[Any]) -> EventLog:
    """Return these cases in this order, or raise an error if any is unknown."""
    ids = to_strings(list(dict.fromkeys(map(str, case_ids))))
    log = snapshot.read_cases(ids)
    if unknown := ids.filter(to_arrow(~is_in(ids, log.ids))).to_pylist():
        raise InputError(f"there is no case {quote_all(unknown)}")
    return log.take(find_positions(ids, log.ids))


def to_graph(log: EventLog) -> Any:
    """Return a log's first case as a networkx graph."""
    try:
        import networkx
    except ImportError:
        raise InputError("graphs need networkx: pip install networkx") from None
    return networkx.node_link_graph(next(to_node_links([log])), edges="edges")


def compute_features(history: SqliteHistory, sla: str | None) -> pa.Table:
    """Return the features at every event, with the time left where the case has finished."""
    stores = history.current_stores(sla=sla)
    table = stores.models.load_or_train(FEATURE_TABLE).value
    cases = Cases.at(_read_all(history), stores.cases.rules, stores.cases.at_us)
    log, rows = cases.log, np.arange(len(cases.log.case))
    left_s = (cases.duration_us[log.case] - cases.elapsed_us) / SECOND
    first = (
        from_codes(log.case, cases.case_ids).cast(pa.string()),
        to_arrow(log.time_us).view(TIME),
        to_arrow(left_s, cases.finished[log.case]),
    )
    columns = dict(zip(RESERVED, first, strict=True))
    if len(cases):
        features = table.compute(cases, rows, table.queues.observe(cases) if table.queues else None)
        columns |= zip(features.column_names, features.columns, strict=True)
    return pa.table(columns)


def _read_all(history: SqliteHistory) -> EventLog:
    """Return all cases, ordered by id."""
    log = EventLog.concat(list(history.snapshot.iter_cases(history.snapshot.list_segments())))
    return log.take(to_numpy(pc.sort_indices(log.ids)).astype(np.int64))
