"""`classify` and `explain`, for a case base and for a history on Spark alike."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar, Unpack

from cbr.data.errors import InputError
from cbr.data.infer.mapping.memory import HeaderMemory
from cbr.data.log import EventLog
from cbr.data.reading.read import read_log
from cbr.data.sources.locate import flat
from cbr.data.text import quoted
from cbr.kernels.backends import Backend, require
from cbr.model.moments import Moment
from cbr.model.rules import Rules
from cbr.model.verdicts import Verdicts
from cbr.retrieve.source import CaseStore
from cbr.reuse.explain import Explanation

from .keywords import ReadKeywords, split_options, takes
from .request import ClassifyOptions, Selection
from .running import RunningCases

T = TypeVar("T")


class Reasoner(ABC):
    @takes(ReadKeywords)
    def classify(
        self,
        *logs: Any,
        at: Moment = None,
        deadline: str | timedelta | None = None,
        measure: str | None = None,
        k: int | None = None,
        state: str | Sequence[str] | None = None,
        top: int | None = None,
        backend: Backend = "auto",
        **reading: Unpack[ReadKeywords],
    ) -> Verdicts:
        """Judge the cases of `logs`, or else the open cases of the base. Stores nothing."""
        self._require(backend)
        options = ClassifyOptions(at, deadline, measure, k, backend)
        selection = Selection.of(state, top)
        given = self._given(logs, reading)
        return self._read(lambda store: RunningCases.of(store, given, options).verdicts(selection))

    @takes(ReadKeywords)
    def explain(
        self,
        case_id: str,
        /,
        *logs: Any,
        at: Moment = None,
        deadline: str | timedelta | None = None,
        measure: str | None = None,
        k: int | None = None,
        backend: Backend = "auto",
        **reading: Unpack[ReadKeywords],
    ) -> Explanation:
        """The reasons for the verdict on one case of `logs`, or of the base."""
        self._require(backend)
        options = ClassifyOptions(at, deadline, measure, k, backend)
        given = self._given(logs, reading)

        def reason(store: CaseStore) -> Explanation:
            one = RunningCases.of(store, given, options).about(case_id, or_finished=given is None)
            if not len(one.cases):
                when = f" at {one.at}" if at and one.at else ""
                raise InputError(f"there is no case {quoted(case_id)}{when}")
            return one.explanation()

        return self._read(reason)

    def _given(self, logs: Sequence[Any], reading: ReadKeywords) -> EventLog | None:
        if not logs:
            return None
        return read_log(flat(logs), split_options(reading, self._rules(), self._headers())[0])

    def _require(self, backend: Backend) -> None:
        require(backend)

    @abstractmethod
    def _rules(self) -> Rules: ...

    @abstractmethod
    def _headers(self) -> HeaderMemory: ...

    @abstractmethod
    def _read(self, work: Callable[[CaseStore], T]) -> T: ...
