"""`classify` and `explain`, for a case base and for a history on Spark alike."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from datetime import timedelta
from typing import Any, TypeVar

from cbr.data.errors import InputError
from cbr.data.log import EventLog
from cbr.data.options import ReadOptions
from cbr.data.text import quoted
from cbr.kernels.backends import Backend, require
from cbr.model.rules import Rules
from cbr.retrieve.source import CaseStore
from cbr.reuse.explain import Explanation, explain
from cbr.reuse.table import Verdicts

from .request import ClassifyOptions, Moment, Selection, scene_of

T = TypeVar("T")


class Reasoner(ABC):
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
        **reading: Any,
    ) -> Verdicts:
        """Judge the cases of `logs`, or else the open cases of the base. Stores nothing."""
        self._require(backend)
        asking = ClassifyOptions(at, deadline, measure, k, backend)
        selection = Selection.of(state, top)
        given = self._given(logs, reading)

        def judge(store: CaseStore) -> Verdicts:
            return selection.verdicts(scene_of(store, given, asking))

        return self._read(judge)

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
        **reading: Any,
    ) -> Explanation:
        """The reasons for the verdict on one case of `logs`, or of the base."""
        self._require(backend)
        asking = ClassifyOptions(at, deadline, measure, k, backend)
        given = self._given(logs, reading)

        def reason(store: CaseStore) -> Explanation:
            scene = scene_of(store, given, asking)
            one = scene.about(case_id, or_finished=given is None)
            if not len(one.cases):
                when = f" at {scene.at}" if at and scene.at else ""
                raise InputError(f"there is no case {quoted(case_id)}{when}")
            return explain(one.inquiries()[0], scene.at)

        return self._read(reason)

    def _given(self, logs: Sequence[Any], reading: dict[str, Any]) -> EventLog | None:
        options = ReadOptions(**reading)
        if not logs:
            return None
        from cbr.data.reading.read import read_log
        from cbr.data.sources.locate import flat

        zone = self._rules().timezone
        return read_log(flat(logs), replace(options, timezone=options.timezone or zone))

    def _require(self, backend: Backend) -> None:
        require(backend)

    @abstractmethod
    def _rules(self) -> Rules: ...

    @abstractmethod
    def _read(self, work: Callable[[CaseStore], T]) -> T: ...


def split_options(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The keywords for reading, and those for the rules."""
    names = {field.name for field in fields(ReadOptions)}
    reading = {name: value for name, value in options.items() if name in names}
    return reading, {name: value for name, value in options.items() if name not in names}
