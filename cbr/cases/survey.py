"""Summarise how cases begin and end, and how long they take, for defaults and for advice."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from cbr.data.columns import Ints
from cbr.data.errors import Message, Option
from cbr.data.log import EventLog
from cbr.data.text import quote_all
from cbr.sla.clock import FOREVER
from cbr.sla.rules import Rules

from .cases import Cases


@dataclass
class CaseSurvey:
    """Counts of activities among all events, first events and last events."""

    events: Counter[str] = field(default_factory=Counter)
    firsts: Counter[str] = field(default_factory=Counter)
    lasts: Counter[str] = field(default_factory=Counter)
    ended_us: list[Ints] = field(default_factory=list)  # the durations of finished cases
    mapped: Counter[str] = field(default_factory=Counter)  # the values in a deadline map's column

    @staticmethod
    def from_cases(cases: Cases) -> CaseSurvey:
        codes, names = cases.log.codes("activity"), cases.log.names("activity").to_pylist()
        events, firsts, lasts = (
            +Counter(dict(zip(names, np.bincount(chosen).tolist(), strict=False)))
            for chosen in (codes, codes[cases.first], codes[cases.last])
        )
        return CaseSurvey(events, firsts, lasts, [cases.duration_us[cases.whole & cases.finished]])

    def add(self, other: CaseSurvey) -> None:
        for name, value in vars(other).items():
            getattr(self, name).__iadd__(value)

    def suggest_ends(self) -> Option:
        """Suggest `--end` for the activities that mostly come last, and end 1% of the cases."""
        ranked = sorted(self.lasts.items(), key=lambda item: (-item[1], item[0]))
        likely = [
            name
            for name, count in ranked
            if count >= self.lasts.total() / 100 and count >= self.events[name] / 2
        ]
        names = likely[:6] or [name for name, _ in ranked[:1]] or ["ACTIVITY"]
        return Option("end", tuple(names))

    def odd_starts(self) -> Message | None:
        """Return a warning if the export seems to have cut off the starts of cases."""
        ranked = [name for name, _ in sorted(self.firsts.items(), key=lambda i: (-i[1], i[0]))]
        odd = [name for name in ranked[1:] if self.firsts[name] < self.events[name] / 2]
        if not odd:
            return None
        usual = Option("start", tuple(name for name in ranked if name not in odd))
        count = sum(self.firsts[name] for name in odd)
        return Message(
            f"{count:,} {'case begins' if count == 1 else 'cases begin'} with an unusual step "
            f"({quote_all(odd, 3)}); if the export cut off their starts, ",
            usual,
            " keeps them out of the precedents",
        )


def ages_us(cases: Cases, now_us: int) -> Ints:
    """Return how long the open cases have lasted so far."""
    return (cases.duration_us + cases.idle_us(now_us))[cases.whole & ~cases.finished]


def no_end_advice(log: EventLog) -> Message:
    """Return the message for a base without ends, with the likeliest ones."""
    ends = CaseSurvey.from_cases(Cases.at(log, Rules(), FOREVER)).suggest_ends()
    return Message(
        "no end is named, so every case counts as finished and none is open: "
        "name the closing activities with `config`, as in ",
        ends,
        ", or give ",
        Option("quiet_after"),
    )
