"""From a request to verdicts: which cases run at which moment, and their turns of the cycle."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

import pyarrow as pa

from cbr import cycle
from cbr.data.columns import among, moment, strings, to_arrow
from cbr.data.errors import InputError, Option
from cbr.data.log import EventLog
from cbr.data.text import listed
from cbr.kernels.backends import Backend
from cbr.kernels.threads import in_threads
from cbr.measures.features.bottlenecks import BEFORE_US
from cbr.measures.graph.fit import TOO_LONG, too_long
from cbr.measures.measure import Measure
from cbr.measures.registry import GRAPH, Choice
from cbr.model.cases import Cases
from cbr.model.conditions import known_column
from cbr.model.deadlines import Deadline
from cbr.model.moments import LAST_EVENT, moment_us
from cbr.model.rules import Rules
from cbr.model.slas import ALL, DEFAULT, as_names
from cbr.model.standing import Standing
from cbr.model.survey import no_end_advice
from cbr.model.urgency import by_urgency, spelled
from cbr.model.verdicts import Verdicts
from cbr.retrieve.source import CaseStore, PrecedentSource
from cbr.reuse.explain import Explanation, explain
from cbr.reuse.forecast import Forecast
from cbr.reuse.trees import TREES

from .file_rules import apply_file_rules
from .given import cases_at, joined, name_later
from .judged import Judged, rows_of, shown_columns
from .request import ClassifyOptions
from .selection import Selection

_CELLS = 2_000_000  # precedents in memory at once
# Threads work on some jobs while a GPU searches for others. Each job costs them some 20 ms of
# queueing for the interpreter.
JOBS, JOB_CASES = 16, (20_000, 65_536)


class RunningCases(NamedTuple):
    """Cases to judge, and what to judge them by. All are under one SLA."""

    cases: Cases
    source: PrecedentSource
    deadline: Deadline
    options: ClassifyOptions
    attributes: list[str]  # of the store and of any given log
    at_us: int

    @staticmethod
    def each(
        store: CaseStore, given: EventLog | None, options: ClassifyOptions
    ) -> list[RunningCases]:
        """For each SLA that is asked for: the cases of `given`, or else the store's open ones."""
        if given is None and not store.rules.has_ends:
            raise InputError(no_end_advice(store.some()))
        if options.deadline and options.sla == ALL:
            raise InputError(Option("deadline"), " is for one SLA: name it with ", Option("sla"))
        slas = [
            rules.changed({"deadline": options.deadline})
            for rules in apply_file_rules(store.rules, options.file_rules, options.sla)
        ]
        attributes = list(dict.fromkeys(store.attributes() + (given.attributes if given else [])))
        for name in as_names(options.show or ()):
            known_column(Option("show"), name, attributes)
        at_us = moment_us(options.at, store.rules, store.newest_us(), given)
        sources = {one.name: store.source(one, at_us) for one in slas}
        log = None if given is None else joined(given, store, sources.get(DEFAULT), at_us)
        found = []
        for rules in slas:
            source, deadline = sources[rules.name], deadline_in(store, rules)
            stored = store.rules.under(rules.name).deadline
            overridden = bool(options.deadline) or rules.deadline != stored
            deadline = replace(deadline, lenient=not overridden and given is None)
            if overridden:
                deadline.check(attributes)
            if deadline.by_value and (overridden or given is not None):
                logs = store.some() if overridden else None, given
                values = (deadline.values(one) for one in logs if one is not None)
                deadline.check_values(set().union(*values), strict=overridden)
            cases = source.open if log is None else cases_at(log, rules, at_us)
            if deadline.lenient:
                _name_set_aside(deadline.set_aside(cases))
            elif not overridden:  # only a bad value of the given cases is an error
                if deadline.reads_dues(attributes):
                    deadline.stated(cases)
                deadline = replace(deadline, lenient=True)
            found.append(RunningCases(cases, source, deadline, options, attributes, at_us))
        if log is not None and len(found[0].cases) < len(log):
            name_later(log, at_us)
        return found

    @staticmethod
    def of(store: CaseStore, given: EventLog | None, options: ClassifyOptions) -> RunningCases:
        if options.sla == ALL:
            raise InputError("name one SLA with ", Option("sla"))
        return RunningCases.each(store, given, options)[0]

    @staticmethod
    def open_in(
        store: CaseStore,
        source: PrecedentSource,
        at_us: int,
        backend: Backend,
        measure: Choice | None = None,
    ) -> RunningCases:
        """The open cases of a source that is at hand, under the store's own rules."""
        deadline = deadline_in(store, source.open.rules)
        options = ClassifyOptions(measure=measure or Choice(), backend=backend)
        return RunningCases(source.open, source, deadline, options, store.attributes(), at_us)

    @property
    def now_us(self) -> int | None:
        """None where each case stands at its last event."""
        return None if self.options.at == LAST_EVENT else self.at_us

    @property
    def at(self) -> datetime | None:
        return None if self.now_us is None else moment(self.now_us)

    def about(self, case: str, or_finished: bool) -> RunningCases:
        """With that one of the cases, or else of the source's; with none if it is unknown."""
        ids = strings([case])
        cases = self.cases.take(among(self.cases.log.ids, ids))
        return self._replace(cases=self.source.find(ids) if or_finished and not cases else cases)

    def name_too_long(self) -> None:
        if self.options.measure.name != GRAPH.name:
            return
        if long := self.cases.log.ids.filter(to_arrow(too_long(self.cases))).to_pylist():
            logging.getLogger("cbr").warning("no precedents for %s: %s", listed(long), TOO_LONG)

    def forecasts(self) -> Iterator[Forecast]:
        """At least one; each on as many cases as memory bears."""
        return (self._forecast(*job) for job in self.jobs())

    def judged(self, inner: bool = True) -> Judged:
        """`inner` adds the columns that only the monitor and the outlook read."""

        def rows(job: tuple[Measure, Cases]) -> pa.Table:
            return rows_of(self._forecast(*job), self.source.revisions, self._shown, inner)

        jobs = self.jobs()
        apart = len(jobs) > 1 and not self.options.rerank
        if apart:  # only this thread may read the store
            self._prepare(jobs)
        table = by_urgency(pa.concat_tables(in_threads(rows, jobs) if apart else map(rows, jobs)))
        return Judged(table, self.cases.log, self.attributes, self.at_us)

    def _prepare(self, jobs: list[tuple[Measure, Cases]]) -> None:
        queries: Counter[str] = Counter()
        for measure, cases in jobs:
            queries[measure.fitted] += len(cases)
        for name, count in queries.items():
            self.source.expect(name, count, self.options.backend)
        for measure, cases in jobs:
            if (trees := cycle.trees_for(cases, self.source, measure)) and trees.pressure:
                standing = Standing.at(cases, self.now_us, self.deadline)
                cycle.active_around(standing, self.source, trees.pressure.queues)

    def jobs(self) -> list[tuple[Measure, Cases]]:
        size = min(max(-(-len(self.cases) // JOBS), JOB_CASES[0]), JOB_CASES[1])
        shares = in_threads(self.options.measure.groups, _cut(self.cases, size))
        groups = [group for share in shares for group in share if len(group[1])] or shares[0][:1]
        if any(cycle.needs_trees(cases, measure) for measure, cases in groups):
            self.source.foresee(TREES)
        return [
            (measure, some)
            for measure, group in groups
            for some in _cut(group, _CELLS // (self.options.k or measure.k))
        ]

    def _forecast(self, measure: Measure, cases: Cases) -> Forecast:
        standing, options = Standing.at(cases, self.now_us, self.deadline), self.options
        return cycle.forecast(
            standing, self.source, measure, options.k, options.backend, options.rerank
        )

    def lately(self) -> Standing:
        """The cases that finished lately."""
        return Standing.at(self.source.finished_since(self.at_us - BEFORE_US), None, self.deadline)

    def explanation(self) -> Explanation:
        """For one case."""
        return self.explained()[0]

    def explained(self) -> tuple[Explanation, Cases]:
        """With its precedents, in any order."""
        forecast, source = next(self.forecasts()), self.source
        fit = forecast.measure.weighing(source.fit(forecast.measure.fitted))
        past = source.find(forecast.precedents.compact().finished.ids)
        row = spelled(rows_of(forecast, source.revisions, self._shown, inner=False))
        verdicts = Verdicts(row, self.at, source.backend_used)
        return explain(forecast, verdicts, fit, past, source.revisions), past

    @property
    def _shown(self) -> dict[str, str]:
        wanted = self.cases.rules.show if self.options.show is None else as_names(self.options.show)
        return shown_columns(wanted, self.attributes)


def verdicts_on(running: Sequence[RunningCases], selection: Selection) -> Verdicts:
    for one in running[:1]:
        one.name_too_long()
    table = selection.table([one.judged(inner=False) for one in running])
    with_pauses = (some for some in running if some.cases.rules.pause)
    exact = all(Standing.at(x.cases, x.now_us, x.deadline).is_exact for x in with_pauses)
    return Verdicts(table, running[0].at, running[0].source.backend_used, exact)


def deadline_in(store: CaseStore, rules: Rules) -> Deadline:
    """For stored cases, none of which may stop the others."""
    deadline = Deadline.parse(rules, store.default_deadline_us())
    return replace(deadline, lenient=True)


def _cut(cases: Cases, most: int) -> list[Cases]:
    """Runs of about one size; at least one."""
    if len(cases) <= most:
        return [cases]
    size = -(-len(cases) // -(-len(cases) // most))
    return [cases.slice(start, start + size) for start in range(0, len(cases), size)]


def _name_set_aside(reasons: dict[str, str]) -> None:
    if reasons:
        logging.getLogger("cbr").warning(
            "set aside, without a deadline: %s (%s)", listed(list(reasons)), min(reasons.values())
        )
