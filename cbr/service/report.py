"""Report how many cases met their SLAs, from a base's stored events. No model is needed."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, get_args

import numpy as np

from cbr.cases.cases import Cases
from cbr.cases.progress import CaseProgress
from cbr.data.columns import is_in, to_datetime
from cbr.data.errors import InputError, Option
from cbr.data.export import write_text
from cbr.data.markup.notebook import display_page, to_data_frame
from cbr.db.snapshot import Snapshot, without_cases
from cbr.measures.features.queues import guess_team_column
from cbr.planning.periods import PeriodLength, Periods, parse_range_us
from cbr.planning.report import CaseOutcomes, ReportRow, count_report
from cbr.planning.report_page import ReportSection, add_up_time, write_page
from cbr.retain.cases import SqliteCases
from cbr.retain.history import SqliteHistory
from cbr.retrieve.cache import digest
from cbr.sla.clock import FOREVER
from cbr.sla.conditions import Condition, all_hold, find_column, require_column
from cbr.sla.moments import LAST_EVENT, resolve_moment_us
from cbr.sla.rules import Rules, as_names
from cbr.stores.models import storage_name

from .scoring import stored_deadline
from .settings_file import apply_file_rules, read_file_rules
from .verdict_table import parse_where

LISTED_BREACHES = 5000  # on the page, for each SLA


@dataclass(frozen=True)
class ReportScope:
    """The parsed `ReportKeywords`.

    Attributes:
        by: The columns to group by, under the names that were given.
        until_us: The first time that is not covered, which is at most just after the moment.
    """

    slas: list[Rules]
    at_us: int
    length: PeriodLength
    since_us: int | None
    until_us: int
    by: dict[str, str]
    where: list[Condition]

    @staticmethod
    def parse(history: SqliteHistory, keywords: Mapping[str, Any]) -> ReportScope:
        rules, attributes = history.rules, history.attributes()
        length: Any = keywords.get("period") or "month"
        if length not in get_args(PeriodLength):
            raise InputError(Option("period"), f" is week, month or quarter, not {length!r}")
        if keywords.get("at") == LAST_EVENT:
            raise InputError("a report is as of one moment: give ", Option("at"), " a time, or now")
        at_us = resolve_moment_us(keywords.get("at"), rules, history.newest_us(), None)
        slas = apply_file_rules(
            rules, read_file_rules(keywords.get("config"), False), keywords.get("sla")
        )
        since_us, until_us = parse_range_us(
            keywords.get("since"), keywords.get("until"), length, slas[0]
        )
        names = as_names(keywords.get("by") or ())
        where = [
            condition._replace(column=require_column(Option("where"), condition.column, attributes))
            for condition in parse_where(keywords.get("where"))
        ]
        return ReportScope(
            slas,
            at_us,
            length,
            since_us,
            at_us + 1 if until_us is None else min(until_us, at_us + 1),
            {name: require_column(Option("by"), name, attributes) for name in names},
            where,
        )


class Report(list[ReportRow]):
    """The rows of an SLA report, by SLA, period and group.

    Attributes:
        at: The moment as of which the cases were counted.
    """

    def __init__(self, rows: Sequence[ReportRow], at: datetime, page: Callable[[], str]) -> None:
        super().__init__(rows)
        self.at, self._page = at, page

    def to_html(self) -> str:
        """Return a printable page with trends, the breached cases, and where their time went."""
        return self._page()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write that page to a file."""
        write_text(path, self.to_html())

    def to_pandas(self) -> Any:
        """Return the rows as a pandas DataFrame."""
        return to_data_frame(self, ReportRow)

    def _repr_html_(self) -> str:
        return display_page(self.to_html())


def count_rows(history: SqliteHistory, scope: ReportScope) -> list[ReportRow]:
    """Return the rows of a report, without what only its page needs."""
    return [
        row
        for rules in scope.slas
        for row in _count_sla(read_outcomes(history, rules, scope), rules, scope)
    ]


def report(history: SqliteHistory, scope: ReportScope, title: str) -> Report:
    """Return a report with all that its page shows."""
    attributes, sections = history.attributes(), []
    team = guess_team_column(list(scope.by.values())) or guess_team_column(attributes)
    for rules in scope.slas:
        shown = filter(None, (team, *(find_column(name, attributes) for name in rules.show)))
        outcomes = read_outcomes(history, rules, scope, list(shown))
        rows = np.flatnonzero(
            outcomes.clocks.counts_in("breached", scope.since_us or -FOREVER, scope.until_us)
        )
        latest = rows[np.argsort(-outcomes.clocks.due_us[rows], kind="stable")][:LISTED_BREACHES]
        breached = outcomes.take(latest)
        spent = add_up_time(
            _read_again(history.snapshot, rules, scope.at_us, breached), team, scope.at_us
        )
        sections.append(ReportSection(rules, _count_sla(outcomes, rules, scope), breached, spent))
    all_rows = [row for section in sections for row in section.rows]
    return Report(
        all_rows, to_datetime(scope.at_us), partial(write_page, title, sections, team, scope.at_us)
    )


def read_outcomes(
    history: SqliteHistory, rules: Rules, scope: ReportScope, columns: Sequence[str] = ()
) -> CaseOutcomes:
    """Return the outcomes of all cases that match `where`, with the values of `by` and `columns`.

    Those of the finished segments are kept in memory, so that a monitor counts them only once.
    """
    columns = list(
        dict.fromkeys([*scope.by.values(), *columns, *(part.column for part in scope.where)])
    )
    at_us, deadline = scope.at_us, stored_deadline(history, rules)

    def measure(cases: Cases, *_: object) -> CaseOutcomes:
        return CaseOutcomes.from_progress(CaseProgress.at(cases, at_us, deadline), columns)

    store = SqliteCases(history.snapshot, rules, at_us, history.cache)
    earlier = [info for info in store.catalogue.finished if info.last_us <= at_us]
    name = storage_name("outcomes", rules)
    key = digest(repr(rules), repr(deadline), columns, [info.stamp for info in earlier])
    if (stored := history.cache.recall(name, key)) is None:
        parts = [measure(Cases.concat([], rules)), *store.map_finished(measure, earlier)]
        stored = history.cache.hold(name, key, CaseOutcomes.concat(parts))
    pending = history.snapshot.pending.ids
    later = (
        history.snapshot.read_segment(info.id)
        for info in store.catalogue.finished
        if info.last_us > at_us
    )
    parts = [
        stored.take(~is_in(stored.ids, pending)) if len(pending) else stored,
        *(measure(Cases.at(without_cases(log, pending), rules, at_us)) for log in later),
        measure(store.unindexed),
    ]
    outcomes = CaseOutcomes.concat(parts)
    if not scope.where:
        return outcomes
    return outcomes.take(all_hold(scope.where, outcomes.values.__getitem__, len(outcomes.ids)))


def _count_sla(outcomes: CaseOutcomes, rules: Rules, scope: ReportScope) -> list[ReportRow]:
    first_us = int(outcomes.clocks.started_us.min(initial=scope.until_us))
    periods = Periods.between(
        max(first_us, scope.since_us or first_us), scope.until_us, scope.length, rules.zone
    )
    return list(count_report(outcomes, rules.name, scope.by, periods))


def _read_again(snapshot: Snapshot, rules: Rules, at_us: int, outcomes: CaseOutcomes) -> Cases:
    """Return the cases or cycles that some outcomes are of, with their events."""
    cases = Cases.at(snapshot.read_cases(outcomes.ids.unique()), rules, at_us)
    wanted = set(zip(outcomes.ids.to_pylist(), outcomes.clocks.started_us.tolist(), strict=True))
    keys = zip(cases.case_ids.to_pylist(), cases.log.time_us[cases.first].tolist(), strict=True)
    return cases.take(np.array([key in wanted for key in keys], np.bool_))
