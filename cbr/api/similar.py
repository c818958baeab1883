"""The nearest past cases of many cases at once, as a table: retrieval without a vote."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr import cycle
from cbr.data.columns import among, places, single, strings, to_arrow
from cbr.data.errors import InputError
from cbr.data.infer.zones import SECOND
from cbr.data.log import EventLog
from cbr.data.text import listed
from cbr.kernels.nearest import or_on_cpu
from cbr.measures.measure import Measure
from cbr.model.cases import Cases
from cbr.model.moments import moment_us
from cbr.model.slas import ALL
from cbr.model.standing import Standing
from cbr.retrieve.source import CaseStore

from .file_rules import apply_file_rules
from .request import ClassifyOptions
from .running import RunningCases, deadline_in

NEAREST = 10


def ids_of(cases: Any) -> pa.StringArray | None:
    """One id or many, each once."""
    if cases is None:
        return None
    cases = cases.to_pylist() if hasattr(cases, "to_pylist") else cases
    many = isinstance(cases, Iterable) and not isinstance(cases, str)
    return strings(list(dict.fromkeys(map(str, cases if many else [cases]))))


def nearest_cases(
    store: CaseStore, ids: pa.StringArray | None, given: EventLog | None, options: ClassifyOptions
) -> pa.Table:
    """In the order of `ids`; without them, for the given or else the open cases, by their ids."""
    if given is None and ids is not None and options.sla != ALL:  # a base needs no ends for this
        (rules,) = apply_file_rules(store.rules, options.file_rules, options.sla)
        at_us = moment_us(options.at, rules, store.newest_us(), None)
        source, deadline = store.source(rules, at_us), deadline_in(store, rules)
        running = RunningCases(source.find(ids), source, deadline, options, [], at_us)
    else:
        running = RunningCases.of(store, given, options)
    known = running.cases.log.ids
    ids = known.sort() if ids is None else ids
    if unknown := ids.filter(to_arrow(~among(ids, known))).to_pylist():
        when = f" at {running.at}" if options.at and running.at else ""
        raise InputError(f"there is no case {listed(unknown)}{when}")
    running = running._replace(cases=running.cases.take(among(known, ids)))
    running.name_too_long()
    table = pa.concat_tables(_rows(running, *job) for job in running.jobs())
    logging.getLogger("cbr").info("backend %s", running.source.backend_used)
    order = pc.sort_indices(to_arrow(places(single(table["case"]), ids)))
    return table.take(order)


def _rows(running: RunningCases, measure: Measure, cases: Cases) -> pa.Table:
    standing, options = Standing.at(cases, running.now_us, running.deadline), running.options
    how = running.source, measure, options.k, options.backend, options.rerank
    _, found, similarity = or_on_cpu(options.backend, lambda: cycle.retrieve(standing, *how))
    query, place = at = np.nonzero(found.case >= 0)
    past = found.finished.take(found.case[at])
    return pa.table(
        {
            "case": cases.log.ids.take(to_arrow(query)),
            "rank": to_arrow(place + 1),
            "precedent": past.ids,
            "similarity": to_arrow(similarity[at]),
            "position": to_arrow(found.position[at].astype(np.int64)),
            "duration_s": to_arrow(past.duration_us / SECOND),
            "measure": strings([measure.name]).take(to_arrow(np.zeros_like(query))),
        }
    )
