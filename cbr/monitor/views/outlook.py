"""The outlook from the board, and how each group's queue has grown or shrunk."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

import numpy as np

from cbr.cases.cases import Cases
from cbr.data.columns import Flags, to_datetime
from cbr.data.infer.zones import DAY
from cbr.monitor.board import Board
from cbr.retain.history import SqliteHistory
from cbr.service.outlook import Outlook, count_outlook
from cbr.service.scoring import ScoringOptions, choose_open_cases
from cbr.service.verdict_table import ScoredCases, Selection
from cbr.sla.conditions import all_hold, fold_group, group_rows, latest_values

from .news import Change, find_yesterday_us, flag_changes

TREND_DAYS = 28


@dataclass(frozen=True)
class OutlookWithTrend(Outlook):
    """A group's outlook, with how it has changed.

    Attributes:
        trend: The open cases at this time on each of the last 28 days, and now.
        new: The open cases that were opened, or became at risk or overdue, since `new_since`.
    """

    trend: list[int] = field(default_factory=list)
    new: dict[Change, int] = field(default_factory=dict)
    new_since: datetime | None = None


def compute_outlook(
    board: Board,
    history: SqliteHistory,
    slas: Sequence[str],
    by: Sequence[str],
    within_us: int,
    selection: Selection,
    trend: bool = False,
) -> list[Outlook]:
    """Return the outlook under each of these SLAs, with a row for each group of values in `by`."""
    rows: list[Outlook] = []
    for name in slas:
        stores = history.current_stores(board.at_us, name)
        to_score = choose_open_cases(history, stores, board.at_us, ScoringOptions())
        recent = to_score.recently_finished()
        outlook = count_outlook(board.slas[name], recent, to_score.cases, by, within_us, selection)
        if not trend:
            rows += outlook
            continue
        cases = Cases.concat([to_score.cases, recent.cases], to_score.cases.rules)
        cases = cases.take(all_hold(selection.where, partial(latest_values, cases.log), len(cases)))
        trends, zeros = _count_trends(cases, by, board.at_us), [0] * (TREND_DAYS + 1)
        changes = flag_changes(history.snapshot, board.slas[name], cases.rules)
        counts = _count_changes(board.slas[name], changes, by, selection)
        since = to_datetime(find_yesterday_us(cases.rules, board.at_us))
        for row in outlook:
            key = fold_group(list(row.groups.values()))
            new = counts.get(key) or dict.fromkeys(changes, 0)
            rows.append(
                OutlookWithTrend(
                    **vars(row), trend=trends.get(key, zeros), new=new, new_since=since
                )
            )
    return rows


def _count_changes(
    scored: ScoredCases, changes: dict[Change, Flags], by: Sequence[str], selection: Selection
) -> dict[tuple[str, ...], dict[Change, int]]:
    """Count each group's cases for each kind of change."""
    group, values = group_rows(list(map(scored.latest, by)), len(scored.table))
    keep = all_hold(selection.where, scored.latest, len(group))
    counts = {
        change: np.bincount(group[keep & flags], minlength=len(values)).tolist()
        for change, flags in changes.items()
    }
    return {
        fold_group(of_group): {change: counts[change][number] for change in counts}
        for number, of_group in enumerate(values)
    }


def _count_trends(cases: Cases, by: Sequence[str], at_us: int) -> dict[tuple[str, ...], list[int]]:
    """Count each group's open cases on each day. A case counts in its latest group throughout."""
    group, values = group_rows([latest_values(cases.log, name) for name in by], len(cases))
    names = list(map(fold_group, values))
    days_us, time_us = at_us - DAY * np.arange(TREND_DAYS, -1, -1), cases.log.time_us
    change = np.zeros((len(names), len(days_us) + 1), np.int64)
    np.add.at(change, (group, days_us.searchsorted(time_us[cases.first])), 1)
    left = days_us.searchsorted(time_us[cases.last[cases.finished]])
    np.add.at(change, (group[cases.finished], left), -1)
    return dict(zip(names, change.cumsum(axis=1)[:, :-1].tolist(), strict=True))
