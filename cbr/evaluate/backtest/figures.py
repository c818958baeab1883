"""What a backtest found."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from cbr.data.text import plain
from cbr.model.slas import DEFAULT

from .outlook import OutlookCheck
from .scores import Scores


@dataclass(frozen=True)
class Figures:
    """`at_events` and `at_moments` hold the scores of learned, igsl, elapsed and boosting."""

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

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"cutoff": plain(self.cutoff)}
