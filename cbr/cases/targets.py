"""What `predict` can ask about a case: its next step, whether it reaches one, a final value."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from cbr.data.columns import Codes, Flags
from cbr.data.errors import InputError, Option
from cbr.data.text import quote_text, replace_no_break_spaces, suggest_name
from cbr.sla.conditions import find_column

from .cases import Cases
from .steps import encode_column, is_activity

NEXT, REACHES = "next", "reaches:"
NO_YES = ["no", "yes"]


@dataclass(frozen=True)
class Target:
    """A thing to predict. With neither a step nor a column, it is the next step."""

    name: str
    step: str | None = None
    column: str | None = None

    @staticmethod
    def parse(text: str, past: Cases) -> Target:
        """Parse a `--target`, and check it against the finished cases."""
        text, attributes = text.strip(), past.log.attributes
        if not len(past):
            raise InputError("no case has finished yet, so there is nothing to predict from")
        if text == NEXT:
            return Target(NEXT)
        if text.lower().startswith(REACHES):
            step = replace_no_break_spaces(text[len(REACHES) :]).strip()
            known = encode_column(past.log, "activity")[1]
            if matches := [step] * (step in known) or [
                x for x in known if x.lower() == step.lower()
            ]:
                return Target(REACHES + matches[0], step=matches[0])
            raise InputError(
                f"no finished case has the step {quote_text(step)}{suggest_name(step, known)}; "
                "one that comes after an end counts only as a ",
                Option("reopen", "step"),
            )
        if (column := find_column(text, attributes)) and (past.log.codes(column) >= 0).any():
            return Target(column, column=column)
        if text.lower() == NEXT:
            return Target(NEXT)
        raise InputError(
            Option("target"),
            f" is next, reaches:STEP or a column of finished cases, not {quote_text(text)}",
            suggest_name(text, [NEXT, *attributes]),
        )

    def select_examples(self, past: Cases) -> Cases:
        """Select the finished cases that have an answer, up to the event that gives it."""
        log = past.log
        if self.column:
            return past.take(log.latest_codes(self.column)[past.last] >= 0)
        if self.step:
            hits = is_activity(log, [self.step])
            earlier = hits.cumsum() - hits
            return replace(past, log=log.filter(earlier == earlier[past.first][log.case]))
        return past

    def answers(self, past: Cases) -> tuple[Codes, list[str]]:
        """Return the true class at each event of finished cases, and the class names."""
        log = past.log
        if self.step:
            return self.reached(past)[log.case].astype(np.int32), NO_YES
        if not self.column:
            codes = np.roll(log.codes("activity"), -1)
            codes[past.last] = log.codes("activity")[past.last]
        else:
            codes = log.latest_codes(self.column)[past.last][log.case]
        used, place = np.unique(codes, return_inverse=True)
        names = np.array(log.names(self.column or "activity").to_pylist(), object)[used]
        return np.argsort(np.argsort(names))[place].astype(np.int32), sorted(names)

    def reached(self, cases: Cases) -> Flags:
        """Flag the cases that have reached the target's step."""
        hits = is_activity(cases.log, [self.step] if self.step else [])
        return np.bincount(cases.log.case[hits], minlength=len(cases)) > 0

    def leaking_columns(self, past: Cases) -> dict[str, str]:
        """Return the target's column if cases show its final value from the start."""
        if not self.column:
            return {}
        latest = past.log.latest_codes(self.column)
        stamped = (latest[past.first] == latest[past.last]).mean() > 0.98
        return {self.column: "the target"} if stamped else {}
