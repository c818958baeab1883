"""Settle what is asked: which cases, at which moment, and under which measure."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.cycle import Forecast
from cbr.data.columns import among, latest, microseconds, moment, newest_until, strings, to_numpy
from cbr.data.errors import InputError, Message, Option
from cbr.data.log import EventLog
from cbr.data.merge import extend
from cbr.db.snapshot import only
from cbr.kernels.backends import Backend
from cbr.model.cases import Cases
from cbr.model.clock import now_us, zone_of
from cbr.model.deadlines import Deadline
from cbr.model.rules import MEASURES, STATES, Rules
from cbr.model.survey import no_end_advice
from cbr.retrieve.source import CaseStore, PrecedentSource
from cbr.reuse.table import Verdicts, by_urgency, tabulate

LAST_EVENT = "last-event"
MAX_K = 10_000
_CELLS = 2_000_000  # precedents in memory at once

Moment = str | datetime | date | None


@dataclass(frozen=True)
class ClassifyOptions:
    at: Moment = None
    deadline: str | timedelta | None = None
    measure: str | None = None
    k: int | None = None
    backend: Backend = "auto"

    def __post_init__(self) -> None:
        if self.measure not in (None, *MEASURES):
            raise InputError(
                Option("measure"), f" is {' or '.join(MEASURES)}, not {self.measure!r}"
            )
        if self.k is not None and not 1 <= self.k <= MAX_K:
            raise InputError(Option("k"), f" must be from 1 to {MAX_K:,}")


class RunningCases(NamedTuple):
    """Cases to judge, and what to judge them by. Without `now_us`, none has been idle."""

    cases: Cases
    history: PrecedentSource
    deadline: Deadline
    now_us: int | None
    asking: ClassifyOptions

    @property
    def at(self) -> datetime | None:
        return None if self.now_us is None else moment(self.now_us)

    def about(self, case: str, or_finished: bool) -> RunningCases:
        """With that one of the cases, or else of the history's; with none if it is unknown."""
        ids = strings([case])
        cases = self.cases.take(among(self.cases.log.ids, ids))
        return self._replace(cases=self.history.find(ids) if or_finished and not cases else cases)

    def inquiries(self) -> list[Forecast]:
        """At least one. Finished cases on a labelled base default to the paper's measure."""
        cases, asking = self.cases, self.asking
        groups = [(asking.measure or "learned", cases)]
        if not asking.measure and cases.rules.label and cases.finished.any():
            groups = [
                ("igsl", cases.take(cases.finished)),
                ("learned", cases.take(~cases.finished)),
            ]
        size, inquiries = _CELLS // (asking.k or 100), []
        for measure, group in [group for group in groups if len(group[1])] or groups:
            for start in range(0, len(group) or 1, size):
                some = group.take(np.arange(start, min(len(group), start + size)))
                idle_us = some.duration_us * 0 if self.now_us is None else some.idle_us(self.now_us)
                inquiries.append(
                    Forecast(
                        some,
                        idle_us,
                        self.deadline,
                        self.history,
                        measure,
                        asking.k,
                        asking.backend,
                    )
                )
        return inquiries

    def verdicts(self) -> pa.Table:
        inquiries, tables = self.inquiries(), []
        while inquiries:  # let go of each one's precedents
            tables.append(tabulate(inquiries.pop()))
        return by_urgency(pa.concat_tables(tables))


class Selection(NamedTuple):
    """Which verdicts are wanted."""

    states: list[str]
    top: int | None

    @staticmethod
    def of(state: str | Sequence[str] | None, top: int | None) -> Selection:
        states = state.split(",") if isinstance(state, str) else list(state or STATES)
        if unknown := set(states) - set(STATES):
            raise InputError(
                Option("state"), f" is one of {', '.join(STATES)}, not {min(unknown)!r}"
            )
        if top is not None and top < 0:
            raise InputError(Option("top"), " cannot be negative")
        return Selection(states, top)

    def verdicts(self, scene: RunningCases) -> Verdicts:
        table = scene.verdicts()
        table = table.filter(pc.is_in(table["state"], value_set=strings(self.states)))
        return Verdicts(table.slice(0, self.top), scene.at, scene.history.backend_used)


def scene_of(store: CaseStore, given: EventLog | None, asking: ClassifyOptions) -> RunningCases:
    """The cases of `given`, or else the open cases of the archive."""
    rules = store.rules.changed({"deadline": asking.deadline})
    if given is None and not rules.has_ends:
        raise InputError(no_end_advice(store.some()))
    deadline = Deadline.parse(rules, store.default_deadline_us())
    if asking.deadline:
        deadline.check(store.attributes() + (given.attributes if given else []))
    at_us = moment_us(asking.at, rules, store.newest_us(), given)
    history = store.history(rules, at_us)
    if given is None:
        cases = history.open
    else:
        joined = only(history.open.log, given.ids) if rules.has_ends else EventLog.empty()
        cases = seen_at(extend(joined, given), rules, at_us)
    return RunningCases(
        cases, history, deadline, None if asking.at == LAST_EVENT else at_us, asking
    )


def open_scene(
    store: CaseStore, history: PrecedentSource, at_us: int, backend: Backend
) -> RunningCases:
    """The open cases of a history that is at hand, under the archive's own rules."""
    deadline = Deadline.parse(store.rules, store.default_deadline_us())
    return RunningCases(history.open, history, deadline, at_us, ClassifyOptions(backend=backend))


def seen_at(given: EventLog, rules: Rules, at_us: int) -> Cases:
    cases = Cases.at(given, rules, at_us, running=True)
    if later := len(given) - len(cases):
        logging.getLogger("cbr").warning(
            Message(
                f"left out {later:,} of the cases, which begin after {moment(at_us)}: see ",
                Option("at"),
            )
        )
    return cases


def moment_us(at: Moment, rules: Rules, newest_us: int | None, given: EventLog | None) -> int:
    """By default the newest event of base and input, leaving aside times in the future."""
    if at == "now":
        return now_us()
    if at is None or at == LAST_EVENT:
        if given is not None:
            newest_us = latest(newest_us, newest_until(given.time_us, now_us()))
        return now_us() if newest_us is None else newest_us
    hint = Message(Option("at"), " takes a time like 2024-05-06T12:00, now or last-event")
    return time_us(at, rules, hint)


def time_us(at: str | datetime | date, rules: Rules, hint: Message) -> int:
    """A time that names no zone is in the zone of the rules."""
    try:
        when = datetime.fromisoformat(at if isinstance(at, str) else at.isoformat())
    except ValueError:
        from cbr.data.infer.times import parse_times

        try:
            return int(to_numpy(parse_times(strings([str(at)]), rules.zone), None)[0])
        except (InputError, TypeError):
            raise InputError(f"cannot read the time {at!r}: ", hint) from None
    return microseconds(when if when.tzinfo else when.replace(tzinfo=zone_of(rules.zone)))
