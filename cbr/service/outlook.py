"""The outlook: for each group of open cases, how many are late and how many soon will be."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.cases.cases import Cases
from cbr.cases.progress import CaseProgress
from cbr.data.columns import Flags, to_codes, to_numpy
from cbr.data.errors import InputError, Option
from cbr.data.infer.zones import DAY
from cbr.data.log import EventLog
from cbr.measures.features.bottlenecks import find_bottlenecks
from cbr.reuse.breaches import breach_counts
from cbr.sla.conditions import all_hold, find_column, latest_values, require_column
from cbr.sla.moments import LAST_EVENT
from cbr.sla.rules import ALL
from cbr.stores.protocols import History

from .scoring import ScoringOptions, choose_cases
from .verdict_table import ScoredCases, Selection

LATELY_US = 28 * DAY


@dataclass(frozen=True)
class Outlook:
    """The state of one group of cases under one SLA.

    Attributes:
        group: The group's value in the column, or "all".
        open: The open cases. The next four fields count those in each state.
        expected_late: How many open cases will newly breach within the period. `low` and `high`
            bound its 80% range.
        finished: The cases that finished in the last four weeks.
        met_share: The share of those that met the SLA.
        bottleneck: A sentence if the group's queue is backing up, or a step has slowed.
        no_estimate: The open cases without a forecast, which add nothing to `expected_late`.
        exact: False if a ticket list hides past pauses. The breaches are then at most these, and
            the share met is at least this.
    """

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


def outlook(
    history: History, options: ScoringOptions, by: str | None, within_us: int, selection: Selection
) -> list[Outlook]:
    """Score the open cases, and return a row for each group under each SLA that is asked for."""
    if options.at == LAST_EVENT:
        raise InputError("an outlook is as of one moment: give ", Option("at"), " a time, or now")
    slas = choose_cases(history, None, options)
    logging.getLogger("cbr").info("as of %s UTC", f"{slas[0].at:%Y-%m-%d %H:%M:%S}")
    scored = [sla.score() for sla in slas]
    selection.warn_of_typos(scored)
    rows = []
    for sla, verdicts in zip(slas, scored, strict=True):
        rows += count_outlook(
            verdicts, sla.recently_finished(), sla.cases, by, within_us, selection
        )
    return rows


def count_outlook(
    scored: ScoredCases,
    before: CaseProgress,
    running: Cases,
    by: str | None,
    within_us: int,
    selection: Selection,
) -> list[Outlook]:
    """Count one SLA's cases by group, with the groups in most trouble first.

    `before` holds the cases that finished within `BEFORE_US`, and `running` the open ones.
    """
    for option, name in [
        ("by", by),
        *(("where", condition.column) for condition in selection.where),
    ]:
        if name:
            require_column(Option(option), name, scored.attributes)
    lately = CaseProgress.at(
        before.cases.ended_since(scored.at_us - LATELY_US), None, before.deadline
    )
    past, is_open = lately.cases.log, len(scored.table)

    def values(name: str) -> pa.Array:
        """Return a column's values for the open cases, then for the finished ones."""
        column = find_column(name, scored.attributes) or name
        both = scored.latest(column), latest_values(past, column)
        return pa.concat_arrays([column_values.cast(pa.string()) for column_values in both])

    keep = all_hold(selection.where, values, is_open + len(past))
    keep[is_open:] &= ~np.isnan(lately.deadline_us) & ~lately.cases.discarded
    names: list[str | None] = [ALL]
    group = np.zeros(len(keep), np.int64)
    if by:
        coded = pc.dictionary_encode(values(by), null_encoding="encode")
        names, group = coded.dictionary.to_pylist(), to_codes(coded).astype(np.int64)

    def count(flags: Flags | bool, part: slice = slice(is_open)) -> list[int]:
        return np.bincount(group[part][keep[part] & flags], minlength=len(names)).tolist()

    chance = scored.breach_chance_by(scored.at_us + within_us) * keep[:is_open]
    expected, low, high = (x.tolist() for x in breach_counts(chance, group[:is_open], len(names)))
    states = [count(scored.in_state(state)) for state in ("overdue", "at_risk", "dormant")]
    finished = count(True, slice(is_open, None))
    met = count(lately.elapsed_us <= lately.deadline_us, slice(is_open, None))
    shares = [good / total if total else None for good, total in zip(met, finished, strict=True)]
    columns = count(True), *states, count(to_numpy(scored.table["paused"])), expected, low, high
    recent = Cases.concat([running, before.cases], running.rules)
    sentences = _describe_bottlenecks(recent, scored, by, selection)
    queues = [sentences.get(name if by else None) for name in names]
    no_estimate = count(scored.in_state("no_estimate"))
    watched = Cases.concat([running, lately.cases], running.rules)
    exact = CaseProgress.at(watched, scored.at_us, before.deadline).is_exact
    rows = [
        replace(Outlook(name, lately.cases.rules.name, *figures), exact=exact)
        for name, *figures in zip(
            names, *columns, finished, shares, queues, no_estimate, strict=True
        )
    ]
    rows.sort(key=lambda row: (-row.overdue - row.expected_late, -row.open, row.group or ""))
    return [row for row in rows if row.open or row.finished or not by]


def _describe_bottlenecks(
    cases: Cases, scored: ScoredCases, by: str | None, selection: Selection
) -> dict[str | None, str]:
    """Return a sentence for each group that has a bottleneck."""

    def values(log: EventLog, name: str) -> pa.Array:
        return latest_values(log, find_column(name, scored.attributes) or name).cast(pa.string())

    cases = cases.take(all_hold(selection.where, partial(values, cases.log), len(cases)))
    phrases: dict[str | None, list[str]] = {}
    for bottleneck in find_bottlenecks(
        cases, by and find_column(by, scored.attributes), scored.at_us
    ):
        phrases.setdefault(bottleneck.group, []).append(bottleneck.describe(cases.rules.clock))
    return {group: "; ".join(of_group) for group, of_group in phrases.items()}
