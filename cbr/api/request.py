"""What is asked of `classify`: how to judge, and which verdicts to give."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import strings
from cbr.data.errors import InputError, Option
from cbr.kernels.backends import Backend
from cbr.measures.registry import MEASURES
from cbr.model.moments import Moment
from cbr.model.rules import STATES

MAX_K = 10_000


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

    def of_table(self, verdicts: pa.Table) -> pa.Table:
        wanted = pc.is_in(verdicts["state"], value_set=strings(self.states))
        return verdicts.filter(wanted).slice(0, self.top)
