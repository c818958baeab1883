"""A first look at cases, for advice: how they begin, how they end, and how long they take."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from cbr.data.columns import Ints
from cbr.data.errors import Message, Option
from cbr.data.log import EventLog
from cbr.data.text import listed

from .cases import Cases
from .clock import FOREVER
from .rules import Rules


@dataclass
class Survey:
    """Activities are counted among all events, first events and last events."""

    events: Counter[str] = field(default_factory=Counter)
    firsts: Counter[str] = field(default_factory=Counter)
    lasts: Counter[str] = field(default_factory=Counter)
    ended_us: list[Ints] = field(default_factory=list)  # the durations of finished cases
    ages_us: list[Ints] = field(default_factory=list)  # of open ones
    withdrawn_us: list[Ints] = field(default_factory=list)  # durations that were no whole case's
    mapped: Counter[str] = field(default_factory=Counter)  # the values in a deadline map's column

    @staticmethod
    def of(cases: Cases, now_us: int) -> Survey:
        codes, names = cases.log.codes("activity"), cases.log.names("activity").to_pylist()
        events, firsts, lasts = (
            +Counter(dict(zip(names, np.bincount(some).tolist(), strict=False)))
            for some in (codes, codes[cases.first], codes[cases.last])
        )
        duration_us = cases.duration_us + cases.idle_us(now_us)
        ended, running = cases.whole & cases.finished, cases.whole & ~cases.finished
        return Survey(events, firsts, lasts, [duration_us[ended]], [duration_us[running]])

    def add(self, other: Survey) -> None:
        for name, value in vars(other).items():
            getattr(self, name).__iadd__(value)

    def add_ages(self, other: Survey) -> None:
        self.ages_us += other.ages_us

    def withdraw(self, other: Survey) -> None:
        """Take back the survey of some cases that had been added. Ages are left as they are."""
        for name in ("events", "firsts", "lasts"):
            getattr(self, name).__isub__(getattr(other, name))
        self.withdrawn_us += other.ended_us

    def lengths(self) -> tuple[Ints, Ints, Ints]:
        """The distinct durations in order, how many cases had each, and the ages."""
        ended_us, withdrawn_us, ages_us = (
            np.concatenate([np.empty(0, np.int64), *some])
            for some in (self.ended_us, self.withdrawn_us, self.ages_us)
        )
        ended_us, counts = np.unique(ended_us, return_counts=True)
        counts -= np.bincount(ended_us.searchsorted(withdrawn_us), minlength=len(counts))
        return ended_us[counts > 0], counts[counts > 0], ages_us

    def ends(self) -> Option:
        """The activities that mostly come last, and end 1% of the cases or more."""
        ranked = sorted(self.lasts.items(), key=lambda item: (-item[1], item[0]))
        likely = [
            name
            for name, count in ranked
            if count >= self.lasts.total() / 100 and count >= self.events[name] / 2
        ]
        names = likely[:6] or [name for name, _ in ranked[:1]] or ["ACTIVITY"]
        return Option("end", tuple(names))

    def odd_starts(self) -> Message | None:
        """An export of a date window cuts off the starts of its first cases."""
        ranked = [name for name, _ in sorted(self.firsts.items(), key=lambda i: (-i[1], i[0]))]
        odd = [name for name in ranked[1:] if self.firsts[name] < self.events[name] / 2]
        if not odd:
            return None
        usual = Option("start", tuple(name for name in ranked if name not in odd))
        count = sum(self.firsts[name] for name in odd)
        return Message(
            f"{count:,} {'case begins' if count == 1 else 'cases begin'} with an unusual step "
            f"({listed(odd, 3)}); if the export cut off their starts, ",
            usual,
            " keeps them out of the precedents",
        )


def no_end_advice(log: EventLog) -> Message:
    ends = Survey.of(Cases.at(log, Rules(), FOREVER), FOREVER).ends()
    return Message(
        "no end is named, so every case counts as finished and none is open: "
        "name the closing activities with `config`, as in ",
        ends,
        ", or give ",
        Option("quiet_after"),
    )
