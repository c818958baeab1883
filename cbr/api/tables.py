"""A base's events, and their features, as Arrow tables; and a case as a graph."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import TIME, among, from_codes, places, strings, to_arrow, to_numpy
from cbr.data.errors import InputError
from cbr.data.export.graphs import node_links
from cbr.data.infer.zones import SECOND
from cbr.data.log import EventLog
from cbr.data.text import listed
from cbr.db.snapshot import Snapshot
from cbr.measures.features.prefixes import CATEGORIES, DATES, Prefixes
from cbr.measures.features.queues import FIGURES, Queues
from cbr.measures.features.values import MISSING
from cbr.measures.registry import LEARNED
from cbr.model.cases import Cases
from cbr.retain.store import SqliteStore


def events_of(store: SqliteStore) -> pa.Table:
    return _whole(store).to_plain_table()


def log_of(snapshot: Snapshot, case_ids: Sequence[Any]) -> EventLog:
    """Those cases, in that order."""
    ids = strings(list(dict.fromkeys(map(str, case_ids))))
    log = snapshot.find(ids)
    if unknown := ids.filter(to_arrow(~among(ids, log.ids))).to_pylist():
        raise InputError(f"there is no case {listed(unknown)}")
    return log.take(places(ids, log.ids))


def graph_of(log: EventLog) -> Any:
    try:
        import networkx
    except ImportError:
        raise InputError("graphs need networkx: pip install 'cbr-monitor[graphs]'") from None
    return networkx.node_link_graph(next(node_links([log])), edges="edges")


def features_of(store: SqliteStore, sla: str | None) -> pa.Table:
    source = store.present(sla=sla)
    fit, cases = source.fit(LEARNED.name), Cases.at(_whole(store), source.rules, source.at_us)
    log, prefixes, rows = cases.log, Prefixes(cases, fit.vocabulary), np.arange(len(cases.log.case))
    left_s = (cases.duration_us[log.case] - cases.elapsed_us) / SECOND
    columns = {
        "case": from_codes(log.case, log.ids).cast(pa.string()),
        "time": to_arrow(log.time_us).view(TIME),
        "remaining_s": to_arrow(left_s, cases.finished[log.case]),
    }

    def add(name: str, values: pa.Array) -> None:
        while name in columns:
            name += "_"
        columns[name] = values

    for j, feature in enumerate(fit.features if len(cases) else ()):
        title, vocabulary = fit.vocabulary.title(feature), fit.vocabulary
        if feature.kind in ("step", "previous"):
            add(title, from_codes(prefixes[feature], strings(vocabulary.steps)).cast(pa.string()))
        elif feature.kind in CATEGORIES:
            name = feature.of or "resource"
            add(title, from_codes(log.latest(name), log.names(name)).cast(pa.string()))
        elif feature.kind == "word" and title in columns:
            continue
        elif feature.kind != "text":  # whose score has seen the answers
            values = fit.values(prefixes, j, rows)
            unit = SECOND if feature.kind in ("elapsed", "gap", *DATES) else 1
            title += f" topic {feature.of + 1}" if feature.kind == "topic" else ""
            add(title, to_arrow(values / unit, values != MISSING))
    if len(past := cases.precedents()) and (past.log.lengths > 1).any():
        queues = Queues.of(past, fit.vocabulary, fit.features, 1)
        queued = queues.values(cases, cases, rows, log.time_us)
        for (j, column), (i, figure) in product(enumerate(queues.columns), enumerate(FIGURES)):
            add(f"{column} queue: {figure}", to_arrow(queued[:, j, i]))
    return pa.table(columns)


def _whole(store: SqliteStore) -> EventLog:
    """By the cases' ids."""
    log = EventLog.concat(list(store.snapshot.current(store.snapshot.segment_infos())))
    return log.take(to_numpy(pc.sort_indices(log.ids)).astype(np.int64))
