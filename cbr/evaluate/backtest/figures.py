"""What a backtest found."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any

from cbr.data.text import to_jsonable
from cbr.evaluate.alerting import Alerting
from cbr.sla.rules import DEFAULT

from .outlook import OutlookCheck
from .scores import Scores


@dataclass(frozen=True)
class Fold:
    """One cutoff of a rolling backtest, tested on the cases that began before the next."""

    cutoff: datetime
    history_cases: int
    test_cases: int
    at_events: dict[str, Scores]
    at_moments: dict[str, Scores]


@dataclass(frozen=True)
class Figures:
    """A backtest's results. The two kinds of scores are by method, over all cutoffs."""

    at_events: dict[str, Scores]
    at_moments: dict[str, Scores]
    cutoff: datetime
    history_cases: int
    open_at_cutoff: int
    test_cases: int
    deadline_s: float
    alert_at: float
    backend: str
    warnings: list[str]
    sla: str = DEFAULT
    outlook: OutlookCheck | None = None
    target: str | None = None  # None for lateness
    rolling: list[Fold] = field(default_factory=list)
    logs: list[str] = field(default_factory=list)
    rules: dict[str, Any] = field(default_factory=dict)  # as `cbr config` gives them
    alerting: Alerting | None = None  # the alerts of `measure`, checked from start to deadline
    measure: str = "learned"  # the method that the report is about

    def to_dict(self) -> dict[str, Any]:
        folds = [asdict(fold) | {"cutoff": to_jsonable(fold.cutoff)} for fold in self.rolling]
        return asdict(self) | {"cutoff": to_jsonable(self.cutoff), "rolling": folds}
