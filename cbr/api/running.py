"""From a request to verdicts: which cases run at which moment, and their turns of the cycle."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbr import cycle
from cbr.data.columns import among, moment, strings, to_arrow
from cbr.data.errors import InputError, Message, Option
from cbr.data.log import EventLog
from cbr.data.merge import extend, is_snapshot
from cbr.db.snapshot import only, without
from cbr.kernels.backends import Backend
from cbr.measures.registry import MEASURES, by_default
from cbr.model.cases import Cases
from cbr.model.deadlines import Deadline
from cbr.model.moments import LAST_EVENT, moment_us
from cbr.model.rules import Rules
from cbr.model.standing import Standing
from cbr.model.survey import no_end_advice
from cbr.model.verdicts import Verdicts, by_urgency
from cbr.retrieve.source import CaseStore, PrecedentSource
from cbr.reuse.explain import Explanation, explain
from cbr.reuse.forecast import Forecast
from cbr.reuse.table import tabulate

from .request import ClassifyOptions, Selection

_CELLS = 2_000_000  # precedents in memory at once


class RunningCases(NamedTuple):
    """Cases to judge, and what to judge them by. Without `now_us`, none has been idle."""

    cases: Cases
    source: PrecedentSource
    deadline: Deadline
    now_us: int | None
    options: ClassifyOptions

    @staticmethod
    def of(store: CaseStore, given: EventLog | None, options: ClassifyOptions) -> RunningCases:
        """The cases of `given`, or else the open cases of the store."""
        rules = store.rules.changed({"deadline": options.deadline})
        if given is None and not rules.has_ends:
            raise InputError(no_end_advice(store.some()))
        deadline = Deadline.parse(rules, store.default_deadline_us())
        if options.deadline:
            deadline.check(store.attributes() + (given.attributes if given else []))
        if deadline.by_value and (options.deadline or given is not None):
            logs = store.some() if options.deadline else None, given
            values = (deadline.values(log) for log in logs if log is not None)
            deadline.check_values(set().union(*values), strict=bool(options.deadline))
        at_us = moment_us(options.at, rules, store.newest_us(), given)
        source = store.source(rules, at_us)
        if given is None:
            cases = source.open
        else:
            joined = only(source.open.log, given.ids) if rules.has_ends else EventLog.empty()
            if rules.has_ends and (rows := is_snapshot(given)).any():
                # A stored row may be the later one, even if it has finished its case.
                stored = source.find(given.ids.filter(to_arrow(rows))).log
                joined = EventLog.concat(
                    [joined, without(stored.take(is_snapshot(stored)), joined.ids)]
                )
            cases = _seen_at(extend(joined, given), rules, at_us)
        now_us = None if options.at == LAST_EVENT else at_us
        return RunningCases(cases, source, deadline, now_us, options)

    @staticmethod
    def open_in(
        store: CaseStore, source: PrecedentSource, at_us: int, backend: Backend
    ) -> RunningCases:
        """The open cases of a source that is at hand, under the store's own rules."""
        deadline = Deadline.parse(store.rules, store.default_deadline_us())
        return RunningCases(source.open, source, deadline, at_us, ClassifyOptions(backend=backend))

    @property
    def at(self) -> datetime | None:
        return None if self.now_us is None else moment(self.now_us)

    def about(self, case: str, or_finished: bool) -> RunningCases:
        """With that one of the cases, or else of the source's; with none if it is unknown."""
        ids = strings([case])
        cases = self.cases.take(among(self.cases.log.ids, ids))
        return self._replace(cases=self.source.find(ids) if or_finished and not cases else cases)

    def forecasts(self) -> Iterator[Forecast]:
        """At least one; each on as many cases as memory bears."""
        options, size = self.options, _CELLS // (self.options.k or 100)
        groups = by_default(self.cases)
        if options.measure:
            groups = [(MEASURES[options.measure], self.cases)]
        for measure, group in [group for group in groups if len(group[1])] or groups[:1]:
            for start in range(0, len(group) or 1, size):
                some = group.take(np.arange(start, min(len(group), start + size)))
                idle_us = some.duration_us * 0 if self.now_us is None else some.idle_us(self.now_us)
                standing = Standing(some, idle_us, self.deadline)
                yield cycle.forecast(standing, self.source, measure, options.k, options.backend)

    def table(self) -> pa.Table:
        """The verdicts, the most urgent first."""
        tables = [tabulate(forecast, self.source.revisions) for forecast in self.forecasts()]
        return by_urgency(pa.concat_tables(tables))

    def verdicts(self, selection: Selection) -> Verdicts:
        return Verdicts(selection.of_table(self.table()), self.at, self.source.backend_used)

    def explanation(self) -> Explanation:
        """For one case."""
        forecast, source = next(self.forecasts()), self.source
        fit, past = source.fit(forecast.measure.name), source.find(forecast.precedents.finished.ids)
        return explain(forecast, fit, past, source.revisions, self.at, source.backend_used)


def _seen_at(given: EventLog, rules: Rules, at_us: int) -> Cases:
    cases = Cases.at(given, rules, at_us, running=True)
    if later := len(given) - len(cases):
        said = f"left out {later:,} of the cases, which begin after {moment(at_us)}: see "
        logging.getLogger("cbr").warning(Message(said, Option("at")))
    return cases
