"""Other questions about a running case: its next step, whether it reaches one, a final value."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from cbr.data.columns import Codes, Flags
from cbr.data.errors import InputError, Option
from cbr.data.text import nearest_name, quoted, spaced

from .activities import is_activity
from .cases import Cases
from .conditions import column_of
from .steps import labels

NEXT, REACHES = "next", "reaches:"
NO_YES = ["no", "yes"]


@dataclass(frozen=True)
class Target:
    """With neither a step nor a column, it is the next step."""

    name: str
    step: str | None = None
    column: str | None = None

    @staticmethod
    def parse(text: str, past: Cases) -> Target:
        """`past` has the finished cases that the answers are to come from."""
        text, attributes = text.strip(), past.log.attributes
        if not len(past):
            raise InputError("no case has finished yet, so there is nothing to predict from")
        if text == NEXT:
            return Target(NEXT)
        if text.lower().startswith(REACHES):
            said, known = spaced(text[len(REACHES) :]).strip(), labels(past.log, "activity")[1]
            if alike := [said] * (said in known) or [x for x in known if x.lower() == said.lower()]:
                return Target(REACHES + alike[0], step=alike[0])
            raise InputError(
                f"no finished case has the step {quoted(said)}{nearest_name(said, known)}; "
                "one that comes after an end counts only as a ",
                Option("reopen", "step"),
            )
        if (column := column_of(text, attributes)) and (past.log.codes(column) >= 0).any():
            return Target(column, column=column)
        if text.lower() == NEXT:
            return Target(NEXT)
        raise InputError(
            Option("target"),
            f" is next, reaches:STEP or a column of finished cases, not {quoted(text)}",
            nearest_name(text, [NEXT, *attributes]),
        )

    def asking(self, past: Cases) -> Cases:
        """The finished cases that have an answer, each as far as the question stays open."""
        log = past.log
        if self.column:
            return past.take(log.latest(self.column)[past.last] >= 0)
        if self.step:
            hits = is_activity(log, [self.step])
            earlier = hits.cumsum() - hits
            return replace(past, log=log.filter(earlier == earlier[past.first][log.case]))
        return past

    def answers(self, past: Cases) -> tuple[Codes, list[str]]:
        """For each event of finished cases a place among the classes, and those."""
        log = past.log
        if self.step:
            return self.reached(past)[log.case].astype(np.int32), NO_YES
        if not self.column:
            codes = np.roll(log.codes("activity"), -1)
            codes[past.last] = log.codes("activity")[past.last]
        else:
            codes = log.latest(self.column)[past.last][log.case]
        used, place = np.unique(codes, return_inverse=True)
        names = np.array(log.names(self.column or "activity").to_pylist(), object)[used]
        return np.argsort(np.argsort(names))[place].astype(np.int32), sorted(names)

    def reached(self, cases: Cases) -> Flags:
        hits = is_activity(cases.log, [self.step] if self.step else [])
        return np.bincount(cases.log.case[hits], minlength=len(cases)) > 0

    def giveaways(self, past: Cases) -> dict[str, str]:
        """The column, if cases show its final value from the start."""
        if not self.column:
            return {}
        latest = past.log.latest(self.column)
        stamped = (latest[past.first] == latest[past.last]).mean() > 0.98
        return {self.column: "the target"} if stamped else {}
