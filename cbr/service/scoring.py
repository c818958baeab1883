"""Score cases: choose them and the moment, get a model and an index, and run the cycle in jobs."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cbr import cycle
from cbr.cases.cases import Cases
from cbr.cases.deadlines import Deadline
from cbr.cases.progress import CaseProgress
from cbr.cases.survey import no_end_advice
from cbr.cases.verdicts import Verdicts, decode_dictionaries, sort_by_urgency
from cbr.cycle import Model, Moment, SearchOptions
from cbr.data.columns import is_in, to_arrow, to_datetime, to_strings
from cbr.data.errors import InputError, Message, Option
from cbr.data.log import EventLog
from cbr.data.merge import extend, is_snapshot
from cbr.data.text import quote_all
from cbr.db.snapshot import select_cases, without_cases
from cbr.kernels.backends import Backend
from cbr.kernels.events import split_cases
from cbr.kernels.threads import count_threads, map_in_threads
from cbr.measures.features.bottlenecks import BEFORE_US
from cbr.measures.graph import TOO_LONG, is_too_long
from cbr.measures.registry import GRAPH, MeasureChoice
from cbr.planning.work_order import WorkOrder
from cbr.retrieve.rerank import Rerank, apply_rerank
from cbr.retrieve.search import Index
from cbr.reuse.custom import Adapt
from cbr.reuse.explain import Explanation, explain, order_precedents
from cbr.reuse.forecast import Forecast
from cbr.sla.conditions import require_column
from cbr.sla.moments import LAST_EVENT, MomentArgument, resolve_moment_us
from cbr.sla.rules import ALL, DEFAULT, Rules, as_names
from cbr.stores.protocols import History, Stores
from cbr.training.train import WORK
from cbr.training.work import WorkModel

from .options import Duration, Names
from .settings_file import apply_file_rules, read_file_rules
from .verdict_table import ScoredCases, Selection, public_columns, shown_columns, verdict_rows

MAX_K = 10_000
# A large batch is cut into about `JOBS` jobs, so that threads can work on some while a GPU searches
# for others. Each job costs some 20 ms of waiting for the interpreter lock, so none is very small.
JOBS = 16
JOB_CASES = (20_000, 65_536)
JOB_PRECEDENTS = (2_000_000, 5_000_000)  # at most, on the CPU and on a GPU
_PRECEDENT_BYTES = 300  # that a job needs on a GPU for each precedent, with trees and pauses
_log = logging.getLogger("cbr")


@dataclass(frozen=True)
class ScoringOptions:
    """The parsed `ExplainKeywords`, with the rules of any settings file in `file_rules`."""

    at: MomentArgument = None
    deadline: Duration = None
    measure: MeasureChoice = field(default_factory=MeasureChoice)
    k: int | None = None
    backend: Backend = "auto"
    sla: str | None = None
    show: Names = None
    rerank: Rerank | None = None
    adapt: Adapt | None = None
    file_rules: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def parse(keywords: Mapping[str, Any], reads_logs: bool) -> ScoringOptions:
        """Take these options from the keywords of a call."""
        values = {entry.name: keywords.get(entry.name) for entry in fields(ScoringOptions)}
        values["measure"] = MeasureChoice.parse(keywords.get("measure"), keywords.get("weights"))
        values["file_rules"] = read_file_rules(keywords.get("config"), reads_logs)
        return ScoringOptions(**{name: x for name, x in values.items() if x is not None})

    def __post_init__(self) -> None:
        if self.rerank is not None and not callable(self.rerank):
            raise InputError(Option("rerank"), " takes a function of a case and its candidates")
        if self.adapt is not None and not callable(self.adapt):
            raise InputError(Option("adapt"), " takes a function of the precedents' proposals")
        if self.k is not None and not 1 <= self.k <= MAX_K:
            raise InputError(Option("k"), f" must be from 1 to {MAX_K:,}")

    def to_search(self, find_events: Callable[[pa.StringArray], EventLog]) -> SearchOptions:
        """Return the options of the cycle. To rerank, it needs a way to find past cases' events."""
        rerank = partial(apply_rerank, self.rerank, find_events) if self.rerank else None
        return SearchOptions(self.k, self.backend, rerank, self.adapt)


@dataclass(frozen=True)
class ForecastJob:
    """The arguments of `cycle.forecast` for some of the cases."""

    model: Model
    index: Index
    cases: Cases
    moment: Moment
    options: SearchOptions

    def run(self) -> Forecast:
        return cycle.forecast(self.model, self.index, self.cases, self.moment, self.options)


class CasesToScore(NamedTuple):
    """Some cases under one SLA, with all that is needed to score them."""

    cases: Cases
    stores: Stores
    deadline: Deadline
    options: ScoringOptions
    attributes: list[str]  # the columns of the history and of any given log
    at_us: int

    @property
    def now_us(self) -> int | None:
        """The moment, or None if each case is scored at its last event."""
        return None if self.options.at == LAST_EVENT else self.at_us

    @property
    def at(self) -> datetime | None:
        return None if self.now_us is None else to_datetime(self.now_us)

    def only_case(self, case: str, or_finished: bool) -> CasesToScore:
        """Keep only this case. With `or_finished`, it may also be any other stored case."""
        ids = to_strings([case])
        cases = self.cases.take(is_in(self.cases.log.ids, ids))
        if or_finished and not cases:
            cases = self.stores.cases.find(ids)
        return self._replace(cases=cases)

    def warn_of_long_cases(self) -> None:
        """Name the cases that are too long for the measure `graph`, if that is in use."""
        if self.options.measure.name == GRAPH.name:
            too_long = self.cases.log.ids.filter(to_arrow(is_too_long(self.cases))).to_pylist()
            if too_long:
                _log.warning("no precedents for %s: %s", quote_all(too_long), TOO_LONG)

    def prepare_jobs(self, with_survival: bool = True) -> list[ForecastJob]:
        """Load or train what the cases need, and cut them into one or more jobs.

        Jobs do not use the stores, except to rerank, so any thread may run them.
        """
        is_mixed = self.cases.finished.any() and not self.cases.finished.all()
        runs = _cut(self.cases, JOB_CASES[1]) if is_mixed else [self.cases]  # to split in parallel
        batches = map_in_threads(self.options.measure.split_cases, runs)
        groups = [group for batch in batches for group in batch if len(group[1])] or batches[0][:1]
        k, backend = self.options.k, self.options.backend
        search = self.options.to_search(lambda ids: self.stores.cases.find(ids).log)
        jobs = []
        for measure in dict.fromkeys(measure for measure, _ in groups):
            chosen = [cases for used, cases in groups if used == measure]
            has_open = not all(cases.finished.all() for cases in chosen)
            needs_survival = with_survival and measure.uses_trees and has_open
            model, index = self.stores.prepare(measure, needs_survival, backend)
            when = self._moment(model)
            size = _choose_job_size(sum(map(len, chosen)), k or measure.k, index, backend)
            pieces = [piece for cases in chosen for piece in _cut(cases, size)]
            jobs += [ForecastJob(model, index, piece, when, search) for piece in pieces]
        return jobs

    def score(self, inner: bool = True) -> ScoredCases:
        """Return the verdicts. `inner` adds the columns that only the monitor and outlook read."""
        shown = self._shown_columns()

        def run(job: ForecastJob) -> tuple[pa.Table, str]:
            order = WorkOrder.from_forecast(job.run(), work)
            return verdict_rows(order, job.moment.revisions, shown, inner), order.forecast.backend

        jobs, work = self.prepare_jobs(), self.work_model()
        results = map(run, jobs) if self.options.rerank else map_in_threads(run, jobs)
        tables, backends = zip(*results, strict=True)
        table = sort_by_urgency(pa.concat_tables(tables))
        return ScoredCases(table, self.cases.log, self.attributes, self.at_us, backends[-1])

    def explain(self) -> tuple[Explanation, Cases]:
        """Explain the verdict on the only case, and also return its precedents in their order."""
        forecast, store = self.prepare_jobs()[0].run(), self.stores.cases
        past = store.find(forecast.precedents.compact().finished.ids)
        order = WorkOrder.from_forecast(forecast, self.work_model())
        row = verdict_rows(order, store.revisions, self._shown_columns(), inner=False)
        verdicts = Verdicts(decode_dictionaries(public_columns(row)), self.at, forecast.backend)
        explanation = explain(forecast, verdicts, past, store.revisions)
        if self.options.adapt and explanation.vote and explanation.precedents:
            late = f"{explanation.late} of {len(explanation.precedents)} precedents"
            first = f"{late} propose that it will be late, as your adaptation has changed them."
            explanation = replace(explanation, reasons=(first, *explanation.reasons[1:]))
        if placement := order.describe():
            reasons = (*explanation.reasons, placement)
            explanation = replace(explanation, reasons=reasons, placement=placement)
        return explanation, order_precedents(forecast, past)

    def work_model(self) -> WorkModel:
        """Load or train the model of the work order, which only open cases need."""
        if len(self.cases) and self.cases.finished.all():
            return WorkModel()
        return self.stores.models.load_or_train(WORK).value

    def recently_finished(self) -> CaseProgress:
        """Return the cases that finished within `BEFORE_US` of the moment."""
        cases = self.stores.cases.finished_since(self.at_us - BEFORE_US)
        return CaseProgress.at(cases, None, self.deadline)

    def _moment(self, model: Model) -> Moment:
        # Queues are counted among the stored cases, and never among those of a given log.
        store, queues = self.stores.cases, None
        if queue_model := model.queue_model:
            last_us = self.cases.log.time_us[self.cases.last]
            earliest_us = int(last_us.min()) if self.now_us is None else self.now_us
            active = store.for_training.active_since(
                earliest_us - queue_model.queues.memory_us(store.rules)
            )
            queues = model.observe_queues(active)
        return Moment(self.now_us, self.deadline, store.revisions, queues)

    def _shown_columns(self) -> dict[str, str]:
        show = self.options.show
        wanted = self.cases.rules.show if show is None else as_names(show)
        return shown_columns(wanted, self.attributes)


def choose_cases(
    history: History, log: EventLog | None, options: ScoringOptions
) -> list[CasesToScore]:
    """Return, for each SLA asked for, the cases of `log` or else the open stored cases."""
    if log is None and not history.rules.has_ends:
        raise InputError(no_end_advice(history.sample_events()))
    if options.deadline and options.sla == ALL:
        raise InputError(Option("deadline"), " is for one SLA: name it with ", Option("sla"))
    slas = [
        rules.with_changes({"deadline": options.deadline})
        for rules in apply_file_rules(history.rules, options.file_rules, options.sla)
    ]
    attributes = list(dict.fromkeys(history.attributes() + (log.attributes if log else [])))
    for name in as_names(options.show or ()):
        require_column(Option("show"), name, attributes)
    at_us = resolve_moment_us(options.at, history.rules, history.newest_us(), log)
    stores = {rules.name: history.stores_at(rules, at_us) for rules in slas}
    whole = None if log is None else _with_stored_events(log, history, stores.get(DEFAULT), at_us)
    chosen = []
    for rules in slas:
        cases = stores[rules.name].cases.open if whole is None else _cases_at(whole, rules, at_us)
        is_new = bool(options.deadline)
        is_new |= rules.deadline != history.rules.for_sla(rules.name).deadline
        deadline = _check_deadline(history, cases, log, attributes, is_new)
        chosen.append(CasesToScore(cases, stores[rules.name], deadline, options, attributes, at_us))
    if whole is not None and (len(chosen[0].cases) < len(whole) or slas[0].repeats):
        _warn_of_later_cases(whole, at_us)
    return chosen


def choose_cases_of_one_sla(
    history: History, log: EventLog | None, options: ScoringOptions
) -> CasesToScore:
    """Like `choose_cases`, for the questions that do not take `sla="all"`."""
    if options.sla == ALL:
        raise InputError("name one SLA with ", Option("sla"))
    return choose_cases(history, log, options)[0]


def choose_open_cases(
    history: History, stores: Stores, at_us: int, options: ScoringOptions
) -> CasesToScore:
    """Return the open cases of stores that are at hand, under their own rules."""
    cases, deadline = stores.cases.open, stored_deadline(history, stores.cases.rules)
    return CasesToScore(cases, stores, deadline, options, history.attributes(), at_us)


def collect_verdicts(slas: Sequence[CasesToScore], selection: Selection) -> Verdicts:
    """Score the cases of each SLA, and return the selected verdicts in order."""
    slas[0].warn_of_long_cases()
    scored = [sla.score(inner=False) for sla in slas]
    exact = all(
        CaseProgress.at(sla.cases, sla.now_us, sla.deadline).is_exact
        for sla in slas
        if sla.cases.rules.pause
    )
    return Verdicts(selection.table(scored), slas[0].at, scored[0].backend, exact)


def stored_deadline(history: History, rules: Rules) -> Deadline:
    """Return the deadline for stored cases, where one case's bad value must not stop the others."""
    return replace(Deadline.parse(rules, history.default_deadline_us()), lenient=True)


def _check_deadline(
    history: History, cases: Cases, log: EventLog | None, attributes: list[str], is_new: bool
) -> Deadline:
    """Return the deadline of the cases' rules, checked against whatever this call brings.

    A bad value is an error if the rule `is_new`, or if it is in the given log. A stored case with
    a bad value only goes without a deadline.
    """
    lenient = stored_deadline(history, cases.rules)
    if log is None and not is_new:
        if reasons := lenient.find_unreadable(cases):
            names, example = quote_all(list(reasons)), min(reasons.values())
            _log.warning("set aside, without a deadline: %s (%s)", names, example)
        return lenient
    strict = replace(lenient, lenient=False)
    if is_new:
        strict.check(attributes)
    if strict.by_value:
        logs = history.sample_events() if is_new else None, log
        values = (strict.values(events) for events in logs if events is not None)
        strict.check_values(set().union(*values), strict=is_new)
    if not is_new and strict.reads_dues(attributes):
        strict.stated(cases)
    return strict if is_new else lenient


def _with_stored_events(
    log: EventLog, history: History, stores: Stores | None, at_us: int
) -> EventLog:
    """Add the stored events of those cases in a log that are open under the default SLA."""
    stored = EventLog.empty()
    if history.rules.has_ends:
        store = (stores or history.stores_at(history.rules, at_us)).cases
        stored = select_cases(store.open.log, log.ids) if len(store.open) else stored
        if (is_listed := is_snapshot(log)).any():
            # A stored row of a list may be the later one, even if it has finished its case.
            rows = store.find(log.ids.filter(to_arrow(is_listed))).log
            stored = EventLog.concat(
                [stored, without_cases(rows.take(is_snapshot(rows)), stored.ids)]
            )
    return extend(stored, log)


def _warn_of_later_cases(log: EventLog, at_us: int) -> None:
    if later := np.count_nonzero(log.time_us[log.offsets[:-1]] > at_us):
        notice = f"left out {later:,} of the cases, which begin after {to_datetime(at_us)}: see "
        _log.warning(Message(notice, Option("at")))


def _cases_at(log: EventLog, rules: Rules, at_us: int) -> Cases:
    """Run `Cases.at` on all cores, treating a case without an end as open."""
    if len(runs := split_cases(log.offsets)) == 1:
        return Cases.at(log, rules, at_us, running=True)
    pieces = [log.slice(*run) for run in runs]
    parts = map_in_threads(lambda piece: Cases.at(piece, rules, at_us, running=True), pieces)
    if any(part.log is not piece for part, piece in zip(parts, pieces, strict=True)):
        return Cases.concat(parts, rules)
    columns = zip(*(part.columns for part in parts), strict=True)
    return Cases(log, rules, *map(np.concatenate, columns))


def _choose_job_size(count: int, k: int, index: Index, backend: Backend) -> int:
    """Return the most cases in a job. A GPU gets few large jobs, as far as its memory allows."""
    size = min(max(-(-count // JOBS), JOB_CASES[0]), JOB_CASES[1], JOB_PRECEDENTS[0] // k)
    if count <= size or not (gpu_bytes := index.expect_queries(count, backend)):
        return size
    affordable = gpu_bytes // (2 * _PRECEDENT_BYTES * count_threads())
    return max(size, min(JOB_CASES[1], min(affordable, JOB_PRECEDENTS[1]) // k))


def _cut(cases: Cases, limit: int) -> list[Cases]:
    """Cut cases into one or more runs of about equal size, each within the limit."""
    if len(cases) <= limit:
        return [cases]
    count = -(-len(cases) // limit)
    size = -(-len(cases) // count)
    return [cases.slice(start, start + size) for start in range(0, len(cases), size)]
