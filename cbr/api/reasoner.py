"""`classify` and `explain`, for a case base and for a history on Spark alike."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from typing import Any, Self, TypeVar, Unpack

import pyarrow as pa

from cbr.data.errors import InputError, Option
from cbr.data.infer.mapping.memory import HeaderMemory
from cbr.data.log import EventLog
from cbr.data.reading.read import read_log
from cbr.data.sources.locate import flat
from cbr.data.text import quoted
from cbr.kernels.backends import Backend, require
from cbr.measures.registry import Choice
from cbr.measures.weights import GivenWeights
from cbr.model.moments import LAST_EVENT, Moment
from cbr.model.rules import Rules
from cbr.model.verdicts import Verdicts
from cbr.retrieve.rerank import Rerank
from cbr.retrieve.source import CaseStore
from cbr.reuse.explain import Explanation

from .file_rules import rules_in
from .keywords import Duration, Names, ReadKeywords, split_options, takes
from .outlook import Outlook, outlook_of
from .predictions import Prediction, predictions
from .request import ClassifyOptions
from .running import RunningCases, verdicts_on
from .selection import Selection, wall_us
from .settings_file import Settings, defaults_from_config
from .similar import NEAREST, ids_of, nearest_cases

T = TypeVar("T")


class Reasoner(ABC):
    @defaults_from_config
    @takes(ReadKeywords)
    def classify(
        self,
        *logs: Any,
        at: Moment = None,
        deadline: str | timedelta | None = None,
        measure: str | None = None,
        weights: GivenWeights = None,
        k: int | None = None,
        rerank: Rerank | None = None,
        state: str | Sequence[str] | None = None,
        top: int | None = None,
        sla: str | None = None,
        show: Names = None,
        where: Names = None,
        sort: Names = None,
        due_within: Duration = None,
        backend: Backend = "auto",
        config: Settings = None,
        **reading: Unpack[ReadKeywords],
    ) -> Verdicts:
        """Judge the cases of `logs`, or else the open cases of the base. Stores nothing."""
        self._require(backend)
        choice, rules = Choice.of(measure, weights), rules_in(config, bool(logs))
        options = ClassifyOptions(at, deadline, choice, k, backend, sla, show, rerank, rules)
        selection = Selection.of(state, top, where, sort, due_within)
        with self._opened() as opened:
            given = opened._given(logs, reading, options)
            return opened._read(
                lambda store: verdicts_on(RunningCases.each(store, given, options), selection)
            )

    @defaults_from_config
    @takes(ReadKeywords)
    def explain(
        self,
        case_id: str,
        /,
        *logs: Any,
        at: Moment = None,
        deadline: str | timedelta | None = None,
        measure: str | None = None,
        weights: GivenWeights = None,
        k: int | None = None,
        rerank: Rerank | None = None,
        sla: str | None = None,
        show: Names = None,
        backend: Backend = "auto",
        config: Settings = None,
        **reading: Unpack[ReadKeywords],
    ) -> Explanation:
        """The reasons for the verdict on one case of `logs`, or of the base."""
        self._require(backend)
        choice, rules = Choice.of(measure, weights), rules_in(config, bool(logs))
        options = ClassifyOptions(at, deadline, choice, k, backend, sla, show, rerank, rules)
        given = self._given(logs, reading, options)

        def reason(store: CaseStore) -> Explanation:
            one = RunningCases.of(store, given, options).about(
                str(case_id), or_finished=given is None
            )
            if not len(one.cases):
                when = f" at {one.at}" if at and one.at else ""
                under = f" under the SLA {quoted(sla)}" if sla else ""
                raise InputError(f"there is no case {quoted(case_id)}{when}{under}")
            return one.explanation()

        return self._read(reason)

    @defaults_from_config
    @takes(ReadKeywords)
    def similar(
        self,
        cases: str | Iterable[str] | None = None,
        *logs: Any,
        at: Moment = None,
        measure: str | None = None,
        weights: GivenWeights = None,
        k: int = NEAREST,
        rerank: Rerank | None = None,
        sla: str | None = None,
        backend: Backend = "auto",
        config: Settings = None,
        **reading: Unpack[ReadKeywords],
    ) -> pa.Table:
        """A row for each of the `k` nearest past cases of each of `cases`, which are ids in `logs`
        or else in the base. None stands for all of `logs`, or else for the open cases."""
        self._require(backend)
        choice, rules = Choice.of(measure, weights), rules_in(config, bool(logs))
        options = ClassifyOptions(at, None, choice, k, backend, sla, None, rerank, rules)
        ids, given = ids_of(cases), self._given(logs, reading, options)
        return self._read(lambda store: nearest_cases(store, ids, given, options))

    @defaults_from_config
    @takes(ReadKeywords)
    def predict(
        self,
        *logs: Any,
        target: str,
        at: Moment = None,
        measure: str | None = None,
        weights: GivenWeights = None,
        k: int | None = None,
        backend: Backend = "auto",
        config: Settings = None,
        **reading: Unpack[ReadKeywords],
    ) -> list[Prediction]:
        """For the running cases of `logs`, or else of the base: the chances of each answer to
        `target`, which is `next`, `reaches:STEP`, or a column for its final value."""
        self._require(backend)
        choice, rules = Choice.of(measure, weights), rules_in(config, bool(logs))
        options = ClassifyOptions(at, None, choice, k, backend, file_rules=rules)
        given = self._given(logs, reading, options)
        return self._read(lambda store: predictions(RunningCases.of(store, given, options), target))

    @defaults_from_config
    @takes()
    def outlook(
        self,
        *,
        by: str | None = None,
        within: str | timedelta = "7d",
        at: Moment = None,
        deadline: str | timedelta | None = None,
        measure: str | None = None,
        weights: GivenWeights = None,
        k: int | None = None,
        sla: str | None = None,
        where: Names = None,
        backend: Backend = "auto",
        config: Settings = None,
    ) -> list[Outlook]:
        """For each value of a column: what is open, overdue, and about to breach."""
        self._require(backend)
        if at == LAST_EVENT:
            raise InputError(
                "an outlook is as of one moment: give ", Option("at"), " a time, or now"
            )
        choice, rules = Choice.of(measure, weights), rules_in(config, reads_logs=False)
        options = ClassifyOptions(at, deadline, choice, k, backend, sla, file_rules=rules)
        selection, within_us = Selection.of(where=where), wall_us(within, "within")

        def count(store: CaseStore) -> list[Outlook]:
            running = RunningCases.each(store, None, options)
            logging.getLogger("cbr").info("as of %s UTC", f"{running[0].at:%Y-%m-%d %H:%M:%S}")
            judged = [one.judged() for one in running]
            selection.warn_of_slips(judged)
            return [
                row
                for one, its in zip(running, judged, strict=True)
                for row in outlook_of(its, one.lately(), one.cases, by, within_us, selection)
            ]

        return self._read(count)

    def _given(
        self, logs: Sequence[Any], reading: ReadKeywords, options: ClassifyOptions
    ) -> EventLog | None:
        """Read the logs of a call, in which its deadlines may name columns of due dates."""
        if not logs:
            return None
        rules, headers = self._reading_settings()
        deadlines = {key: options.file_rules.get(key) for key in ("deadline", "sla")}
        rules = rules.changed(deadlines).changed({"deadline": options.deadline})
        logs, how = flat(logs), split_options(reading, rules, headers)[0]
        return read_log(logs, how)

    def _opened(self) -> AbstractContextManager[Self]:
        """The same, for a call that reads it twice: opening it takes a tenth of a verdict."""
        return nullcontext(self)

    def _require(self, backend: Backend) -> None:
        require(backend)

    @abstractmethod
    def _rules(self) -> Rules: ...

    @abstractmethod
    def _reading_settings(self) -> tuple[Rules, HeaderMemory]: ...

    @abstractmethod
    def _read(self, work: Callable[[CaseStore], T]) -> T: ...
