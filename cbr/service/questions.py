"""The questions that users ask about cases: `classify`, `explain`, `predict` and `similar`.

Each is about the cases of `log`, or without one, about the stored cases. None stores anything.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr import cycle
from cbr.cases.cases import Cases
from cbr.cases.cycles import to_case_ids
from cbr.cases.progress import CaseProgress
from cbr.cases.verdicts import SHOWN, Verdicts
from cbr.data.columns import combine_chunks, find_positions, is_in, to_arrow, to_strings
from cbr.data.errors import InputError
from cbr.data.infer.mapping.headers import HeaderMemory
from cbr.data.infer.zones import SECOND
from cbr.data.log import EventLog
from cbr.data.reading.read import read_log
from cbr.data.sources.locate import flatten_logs
from cbr.data.text import quote_all, quote_text
from cbr.kernels.nearest import run_with_cpu_fallback
from cbr.reuse.explain import Explanation
from cbr.sla.moments import resolve_moment_us
from cbr.sla.rules import ALL, Rules
from cbr.stores.protocols import History
from cbr.training.targets import TargetChances, TargetPredictor

from .options import ReadKeywords, select_keywords, split_options
from .scoring import (
    CasesToScore,
    ForecastJob,
    ScoringOptions,
    choose_cases,
    choose_cases_of_one_sla,
    collect_verdicts,
    stored_deadline,
)
from .settings_file import apply_file_rules
from .verdict_table import Selection

NEAREST = 10  # how many cases `similar` lists by default
MAX_CLASSES = 50  # in a prediction
_MAX_CELLS = 2_000_000  # of chances or precedents, in memory at once
_log = logging.getLogger("cbr")


@dataclass(frozen=True)
class PastOutcome:
    """A precedent of a prediction, with the class that it turned out to have."""

    case: str
    similarity: float
    outcome: str


@dataclass(frozen=True)
class Prediction:
    """The answer to a `predict` question for one case.

    Attributes:
        prediction: The likeliest class. For a target like `reaches:STEP`, it is yes or no.
        chances: Each class's chance, the likeliest first.
        precedents: The five nearest past cases.
    """

    case: str
    target: str
    prediction: str
    chances: dict[str, float]
    precedents: tuple[PastOutcome, ...]


def read_logs(
    logs: Sequence[Any],
    keywords: Mapping[str, Any],
    options: ScoringOptions,
    rules: Rules,
    headers: HeaderMemory,
) -> EventLog:
    """Read the logs of a question, whose own deadlines may name columns of due dates."""
    deadlines = {key: options.file_rules.get(key) for key in ("deadline", "sla")}
    rules = rules.with_changes(deadlines).with_changes({"deadline": options.deadline})
    reading, _ = split_options(select_keywords(keywords, ReadKeywords), rules, headers)
    return read_log(flatten_logs(logs), reading)


def classify(
    history: History, log: EventLog | None, options: ScoringOptions, selection: Selection
) -> Verdicts:
    """Return the selected verdicts."""
    return collect_verdicts(choose_cases(history, log, options), selection)


def explain(
    history: History, log: EventLog | None, options: ScoringOptions, case_id: str
) -> Explanation:
    """Return the reasons for one case's verdict."""
    chosen = choose_cases_of_one_sla(history, log, options)
    chosen = chosen.only_case(str(case_id), or_finished=log is None)
    if not len(chosen.cases):
        when = f" at {chosen.at}" if options.at and chosen.at else ""
        under = f" under the SLA {quote_text(options.sla)}" if options.sla else ""
        raise InputError(f"there is no case {quote_text(case_id)}{when}{under}")
    return chosen.explain()[0]


def predict(
    history: History, log: EventLog | None, options: ScoringOptions, target: str
) -> list[Prediction]:
    """Predict a target for each open case, in the order of their ids."""
    chosen = choose_cases_of_one_sla(history, log, options)
    store = chosen.stores.cases
    predictor = TargetPredictor(store.sample, target, store.revisions, options.measure.measure())
    chosen.warn_of_long_cases()
    if (column := predictor.target.column) in predictor.barred:
        _log.warning(
            "past cases show their final %s from the start, so a case's present value is withheld",
            quote_text(column or ""),
        )
    cases, predictions = chosen.cases.take(~chosen.cases.finished), list[Prediction]()
    size = _MAX_CELLS // max(options.k or 100, len(predictor.classes))
    for batch in (cases.slice(start, start + size) for start in range(0, len(cases), size)):
        idle_us = CaseProgress.at(batch, chosen.now_us, chosen.deadline).idle_us
        answers = predictor.predict(batch, idle_us, options.k, options.backend)
        predictions += _to_predictions(batch, answers, predictor)
    return sorted(predictions, key=lambda prediction: prediction.case)


def similar(
    history: History, log: EventLog | None, options: ScoringOptions, case_ids: Any
) -> pa.Table:
    """Return a row for each of the nearest past cases of one or more cases.

    With None for `case_ids`, that is for all cases of the log, or else for all open cases.
    """
    ids = None if case_ids is None else _distinct_ids(case_ids)
    options = replace(options, k=options.k or NEAREST)
    if log is None and ids is not None and options.sla != ALL:  # a base needs no ends for this
        (rules,) = apply_file_rules(history.rules, options.file_rules, options.sla)
        at_us = resolve_moment_us(options.at, rules, history.newest_us(), None)
        stores, deadline = history.stores_at(rules, at_us), stored_deadline(history, rules)
        chosen = CasesToScore(stores.cases.find(ids), stores, deadline, options, [], at_us)
    else:
        chosen = choose_cases_of_one_sla(history, log, options)
    known = chosen.cases.log.ids
    ids = known.filter(pc.equal(known, chosen.cases.case_ids)).sort() if ids is None else ids
    if unknown := ids.filter(to_arrow(~is_in(ids, known))).to_pylist():
        when = f" at {chosen.at}" if options.at and chosen.at else ""
        raise InputError(f"there is no case {quote_all(unknown)}{when}")
    chosen = chosen._replace(cases=chosen.cases.take(is_in(known, ids)))
    chosen.warn_of_long_cases()
    jobs = chosen.prepare_jobs(with_survival=False)
    tables, backends = zip(*map(_nearest_cases, jobs), strict=True)
    _log.info("backend %s", backends[-1])
    table = pa.concat_tables(tables)
    return table.take(pc.sort_indices(to_arrow(find_positions(combine_chunks(table["case"]), ids))))


def _to_predictions(
    cases: Cases, answers: TargetChances, predictor: TargetPredictor
) -> Iterator[Prediction]:
    classes, past_ids = predictor.classes, predictor.ids.to_pylist()
    likeliest = np.argsort(-answers.chances, axis=1, kind="stable")[:, :MAX_CLASSES].tolist()
    nearest = (column[:, :SHOWN].tolist() for column in answers[1:])
    for case, order, chances, *past in zip(
        cases.log.ids.to_pylist(), likeliest, answers.chances, *nearest, strict=True
    ):
        by_class = {classes[number]: float(chances[number]) for number in order}
        precedents = tuple(
            PastOutcome(past_ids[position], similarity, classes[outcome])
            for position, similarity, outcome in zip(*past, strict=True)
            if position >= 0
        )
        yield Prediction(case, predictor.target.name, classes[order[0]], by_class, precedents)


def _distinct_ids(cases: Any) -> pa.StringArray:
    """Convert one id, or any collection of ids, to distinct texts."""
    cases = cases.to_pylist() if hasattr(cases, "to_pylist") else cases
    is_collection = isinstance(cases, Iterable) and not isinstance(cases, str)
    return to_strings(list(dict.fromkeys(map(str, cases if is_collection else [cases]))))


def _nearest_cases(job: ForecastJob) -> tuple[pa.Table, str]:
    """Retrieve without a vote, and return the rows of `similar` and the backend."""
    model, cases, options = job.model, job.cases, job.options
    progress = job.moment.progress_of(cases)
    retrieve = partial(cycle.retrieve, model, job.index, progress, job.moment.revisions, options)
    _, precedents, similarity, backend = run_with_cpu_fallback(options.backend, retrieve)
    precedents, similarity = precedents.on_host(), np.asarray(similarity)
    query, rank = filled = np.nonzero(precedents.case >= 0)
    past = precedents.finished.take(precedents.case[filled])
    columns = {
        "case": cases.log.ids.take(to_arrow(query)),
        "rank": to_arrow(rank + 1),
        "precedent": to_case_ids(past.ids) if cases.rules.repeats else past.ids,
        "similarity": to_arrow(similarity[filled]),
        "position": to_arrow(precedents.position[filled].astype(np.int64)),
        "duration_s": to_arrow(past.duration_us / SECOND),
        "measure": to_strings([model.measure.name]).take(to_arrow(np.zeros_like(query))),
    }
    return pa.table(columns), backend
