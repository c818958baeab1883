"""The outlook: for each group of open cases, how many are late and how many soon will be."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from cbr.cases.cases import Cases
from cbr.cases.progress import CaseProgress
from cbr.data.columns import Flags, Ints, to_numpy
from cbr.data.errors import InputError, Option
from cbr.data.infer.zones import DAY
from cbr.data.log import EventLog
from cbr.data.text import fold_case
from cbr.measures.features.bottlenecks import BEFORE_US, find_bottlenecks
from cbr.planning.capacity.arrivals import Horizon
from cbr.planning.capacity.extrapolation import forecast_new_cases
from cbr.planning.capacity.planner import HISTORY_US
from cbr.planning.outcomes import ClockOutcomes
from cbr.reuse.breaches import breach_counts
from cbr.sla.conditions import (
    all_hold,
    find_column,
    group_rows,
    latest_values,
    name_group,
    require_column,
)
from cbr.sla.moments import LAST_EVENT
from cbr.stores.protocols import History

from .scoring import ScoringOptions, choose_cases
from .verdict_table import ScoredCases, Selection

LATELY_US = 28 * DAY
_COUNTED_STATES = ("overdue", "at_risk", "dormant", "no_estimate")


@dataclass(frozen=True)
class Outlook:
    """The state of one group of cases under one SLA.

    Attributes:
        group: The group's value in the column, "A / B" for several columns, or "all".
        open: The open cases. The next four fields count those in each state.
        expected_late: How many open cases will newly breach within the period. `low` and `high`
            bound its 80% range.
        finished: The cases that finished in the last four weeks.
        met_share: `met` as a share of `met` and `breached`.
        bottleneck: A sentence if the group's queue is backing up, or a step has slowed.
        no_estimate: The open cases without a forecast, which add nothing to `expected_late`.
        exact: False if a ticket list hides past pauses. The breaches are then at most these, and
            the share met is at least this.
        met: The cases that stopped on time in the last four weeks.
        breached: The cases that passed their deadline in those weeks, even if they are still open.
        groups: The group's value in each column.
        expected_new_late: How many cases that are yet to arrive will breach within the period. It
            is None with under two weeks of history, or for a period of over half a year.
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
    met: int = 0
    breached: int = 0
    groups: dict[str, str | None] = field(default_factory=dict, hash=False)
    expected_new_late: float | None = None


def outlook(
    history: History,
    options: ScoringOptions,
    by: Sequence[str],
    within_us: int,
    selection: Selection,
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
    by: Sequence[str],
    within_us: int,
    selection: Selection,
) -> list[Outlook]:
    """Count one SLA's cases by group, with the groups in most trouble first.

    `before` holds the cases that finished within `BEFORE_US`, and `running` the open ones.
    """
    columns = [require_column(Option("by"), name, scored.attributes) for name in by]
    for condition in selection.where:
        require_column(Option("where"), condition.column, scored.attributes)
    since_us, is_open = scored.at_us - LATELY_US, len(scored.table)
    recent = Cases.concat([running, before.cases], running.rules)
    progress = CaseProgress.at(recent, scored.at_us, before.deadline)

    def values(name: str) -> pa.Array:
        """Return a column's values for the verdicts, and then for the recent cases."""
        column = find_column(name, scored.attributes) or name
        both = scored.latest(column), latest_values(recent.log, column)
        return pa.concat_arrays([column_values.cast(pa.string()) for column_values in both])

    keep = all_hold(selection.where, values, is_open + len(recent))
    group, groups = group_rows(list(map(values, columns)), len(keep))

    def count(flags: Flags | bool, part: slice = slice(is_open)) -> list[int]:
        return np.bincount(group[part][keep[part] & flags], minlength=len(groups)).tolist()

    chance = scored.breach_chance_by(scored.at_us + within_us) * keep[:is_open]
    breaches = breach_counts(chance, group[:is_open], len(groups))
    outcomes, of_recent = ClockOutcomes.from_progress(progress), slice(is_open, None)
    is_counted = ~np.isnan(progress.deadline_us) & ~recent.discarded
    ended_lately = recent.finished & (outcomes.ended_us >= since_us)
    figures = {
        "open": count(True),
        **{state: count(scored.in_state(state)) for state in _COUNTED_STATES},
        "paused": count(to_numpy(scored.table["paused"])),
        **dict(zip(("expected_late", "low", "high"), (x.tolist() for x in breaches), strict=True)),
        "finished": count(is_counted & ended_lately, of_recent),
        "met": count(outcomes.is_met & ended_lately, of_recent),
        "breached": count(outcomes.is_breached & (outcomes.due_us >= since_us), of_recent),
    }
    watched = recent.take(~recent.finished | ended_lately)
    is_exact = CaseProgress.at(watched, scored.at_us, before.deadline).is_exact
    new_late = _forecast_new_breaches(
        progress, np.where(keep, group, len(groups))[of_recent], len(groups), within_us
    )
    sentences, rows = _describe_bottlenecks(recent, scored, columns, selection), []
    for number, group_values in enumerate(groups):
        row = {name: figure[number] for name, figure in figures.items()}
        name, decided = name_group(group_values), row["met"] + row["breached"]
        if row["open"] or row["finished"] or not by:
            rows.append(
                Outlook(
                    name,
                    running.rules.name,
                    **row,
                    met_share=row["met"] / decided if decided else None,
                    bottleneck=sentences.get(fold_case(name or "") if by else ""),
                    exact=is_exact,
                    groups=dict(zip(by, group_values, strict=True)),
                    expected_new_late=new_late[number],
                )
            )
    return sorted(
        rows, key=lambda row: (-row.overdue - row.expected_late, -row.open, row.group or "")
    )


def _forecast_new_breaches(
    recent: CaseProgress, group: Ints, groups: int, within_us: int
) -> Sequence[float | None]:
    """Forecast each group's breaches by new cases. The group `groups` holds those filtered out."""
    at_us = recent.now_us or 0
    seen_us = min(at_us, int(recent.cases.log.time_us.max(initial=0)))
    horizon = Horizon(np.array([at_us, at_us + within_us]), at_us - BEFORE_US, seen_us)
    if not 0 < within_us <= HISTORY_US or not horizon.has_history(recent.cases):
        return [None] * groups
    breaches = forecast_new_cases(recent, group, groups + 1, horizon).breaches
    return [round(count, 2) for count in breaches[:groups, 0].tolist()]


def _describe_bottlenecks(
    cases: Cases, scored: ScoredCases, columns: Sequence[str], selection: Selection
) -> dict[str, str]:
    """Return a sentence for each group that has a bottleneck, by its name in lower case."""

    def values(log: EventLog, name: str) -> pa.Array:
        return latest_values(log, find_column(name, scored.attributes) or name).cast(pa.string())

    cases = cases.take(all_hold(selection.where, partial(values, cases.log), len(cases)))
    phrases: dict[str, list[str]] = {}
    for bottleneck in find_bottlenecks(cases, columns, scored.at_us):
        phrase = bottleneck.describe(cases.rules.clock)
        phrases.setdefault(fold_case(bottleneck.group or ""), []).append(phrase)
    return {group: "; ".join(of_group) for group, of_group in phrases.items()}
