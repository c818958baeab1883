"""How cases are to be judged."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta

from cbr.data.errors import InputError, Option
from cbr.kernels.backends import Backend
from cbr.measures.registry import MEASURES
from cbr.model.moments import Moment

from .keywords import Names

MAX_K = 10_000


@dataclass(frozen=True)
class ClassifyOptions:
    at: Moment = None
    deadline: str | timedelta | None = None
    measure: str | None = None
    k: int | None = None
    backend: Backend = "auto"
    sla: str | None = None  # a name, or `all`
    show: Names = None

    def __post_init__(self) -> None:
        if self.measure not in (None, *MEASURES):
            raise InputError(
                Option("measure"), f" is {' or '.join(MEASURES)}, not {self.measure!r}"
            )
        if self.k is not None and not 1 <= self.k <= MAX_K:
            raise InputError(Option("k"), f" must be from 1 to {MAX_K:,}")
