"""How cases are to be judged."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from cbr.data.errors import InputError, Option
from cbr.kernels.backends import Backend
from cbr.measures.registry import Choice
from cbr.model.moments import Moment
from cbr.retrieve.rerank import Rerank

from .keywords import Names

MAX_K = 10_000


@dataclass(frozen=True)
class ClassifyOptions:
    at: Moment = None
    deadline: str | timedelta | None = None
    measure: Choice = field(default_factory=Choice)
    k: int | None = None
    backend: Backend = "auto"
    sla: str | None = None  # a name, or `all`
    show: Names = None
    rerank: Rerank | None = None
    file_rules: Mapping[str, Any] = field(default_factory=dict)  # of a settings file

    def __post_init__(self) -> None:
        if self.rerank is not None and not callable(self.rerank):
            raise InputError(Option("rerank"), " takes a function of a case and its candidates")
        if self.k is not None and not 1 <= self.k <= MAX_K:
            raise InputError(Option("k"), f" must be from 1 to {MAX_K:,}")
