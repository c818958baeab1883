"""The outlook: for each group of open cases, how many are late and how many are about to be."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import Flags, codes_of, to_numpy
from cbr.data.errors import Option
from cbr.data.infer.zones import DAY
from cbr.data.log import EventLog
from cbr.measures.features.bottlenecks import bottlenecks
from cbr.model.cases import Cases
from cbr.model.conditions import all_hold, column_of, known_column, latest_values
from cbr.model.slas import ALL
from cbr.model.standing import Standing
from cbr.reuse.breaches import breach_counts

from .judged import Judged
from .selection import Selection

LATELY_US = 28 * DAY


@dataclass(frozen=True)
class Outlook:
    """`expected_late` open cases will newly breach within the time: from `low` to `high`, four
    times in five. `met_share` is over the `finished` cases of the last four weeks.
    `bottleneck` says if the group's queue is backing up, or any of its steps has slowed.
    The `no_estimate` cases have no forecast, so they add nothing to `expected_late`.
    Unless the row is `exact`, a list hides past pauses: the breaches are at most these, and the
    share met is at least this."""

    group: str | None
    sla: str
    open: int
    overdue: int
    at_risk: int
    dormant: int
    paused: int
    expected_late: float
    low: int
    high: int
    finished: int
    met_share: float | None
    bottleneck: str | None = None
    no_estimate: int = 0
    exact: bool = True


def outlook_of(
    judged: Judged,
    before: Standing,
    running: Cases,
    by: str | None,
    within_us: int,
    selection: Selection,
) -> list[Outlook]:
    """`before` finished within `BEFORE_US`. The groups most in trouble come first."""
    for option, name in [("by", by), *(("where", one.column) for one in selection.where)]:
        if name:
            known_column(Option(option), name, judged.attributes)
    lately = Standing.at(before.cases.ended_since(judged.at_us - LATELY_US), None, before.deadline)
    past, is_open = lately.cases.log, len(judged.table)

    def values(name: str) -> pa.Array:
        """Of the open cases, and then of the finished ones."""
        column = column_of(name, judged.attributes) or name
        both = judged.latest(column), latest_values(past, column)
        return pa.concat_arrays([some.cast(pa.string()) for some in both])

    keep = all_hold(selection.where, values, is_open + len(past))
    keep[is_open:] &= ~np.isnan(lately.deadline_us) & ~lately.cases.discarded
    names: list[str | None] = [ALL]
    group = np.zeros(len(keep), np.int64)
    if by:
        coded = pc.dictionary_encode(values(by), null_encoding="encode")
        names, group = coded.dictionary.to_pylist(), codes_of(coded).astype(np.int64)

    def count(flags: Flags | bool, part: slice = slice(is_open)) -> list[int]:
        return np.bincount(group[part][keep[part] & flags], minlength=len(names)).tolist()

    chance = judged.chance_by(judged.at_us + within_us) * keep[:is_open]
    expected, low, high = (x.tolist() for x in breach_counts(chance, group[:is_open], len(names)))
    states = [count(judged.in_state(state)) for state in ("overdue", "at_risk", "dormant")]
    finished = count(True, slice(is_open, None))
    met = count(lately.elapsed_us <= lately.deadline_us, slice(is_open, None))
    shares = [good / total if total else None for good, total in zip(met, finished, strict=True)]
    columns = count(True), *states, count(to_numpy(judged.table["paused"])), expected, low, high
    recent = Cases.concat([running, before.cases], running.rules)
    sentences = _bottlenecks(recent, judged, by, selection)
    queues = [sentences.get(name if by else None) for name in names]
    no_estimate = count(judged.in_state("no_estimate"))
    watched = Cases.concat([running, lately.cases], running.rules)
    exact = Standing.at(watched, judged.at_us, before.deadline).is_exact
    rows = [
        replace(Outlook(name, lately.cases.rules.name, *figures), exact=exact)
        for name, *figures in zip(
            names, *columns, finished, shares, queues, no_estimate, strict=True
        )
    ]
    rows.sort(key=lambda row: (-row.overdue - row.expected_late, -row.open, row.group or ""))
    return [row for row in rows if row.open or row.finished or not by]


def _bottlenecks(
    cases: Cases, judged: Judged, by: str | None, selection: Selection
) -> dict[str | None, str]:
    def values(log: EventLog, name: str) -> pa.Array:
        return latest_values(log, column_of(name, judged.attributes) or name).cast(pa.string())

    cases = cases.take(all_hold(selection.where, partial(values, cases.log), len(cases)))
    said: dict[str | None, list[str]] = {}
    for one in bottlenecks(cases, by and column_of(by, judged.attributes), judged.at_us):
        said.setdefault(one.group, []).append(one.words(cases.rules.clock))
    return {group: "; ".join(some) for group, some in said.items()}
