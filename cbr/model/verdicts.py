"""Verdicts: one Arrow table, which reads as a sequence of typed results."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, overload

import numpy as np
import pyarrow as pa

from cbr.data.columns import to_arrow, to_python

from .slas import DEFAULT

SHOWN = 5


@dataclass(frozen=True)
class Precedent:
    """A past case. `delay` is how it turned out; `vote` is the class it foretells for the query."""

    case: str
    similarity: float
    delay: str | None
    vote: str | None
    duration_s: float
    note: str | None


@dataclass(frozen=True)
class Verdict:
    """An estimate is None where there is nothing to go by, and for a dormant case."""

    case: str
    state: str
    delay: str | None
    p_late: float | None
    remaining_s: float | None
    remaining_low_s: float | None
    remaining_high_s: float | None
    expected_finish: datetime | None
    finish_low: datetime | None
    finish_high: datetime | None
    due: datetime | None
    started: datetime
    last_activity: str
    last_event: datetime
    measure: str
    precedents: tuple[Precedent, ...]
    sla: str = DEFAULT
    paused: bool = False
    shown: dict[str, str | None] = field(default_factory=dict, hash=False)

    def to_dict(self) -> dict[str, Any]:
        """As in the JSON, where the shown columns stand beside the fields."""
        return {name: getattr(self, name) for name in FIELDS} | self.shown


FIELDS = tuple(one.name for one in fields(Verdict) if one.name != "shown")


class Verdicts(Sequence[Verdict]):
    """The most urgent first. `at` is the moment of asking, or None for each case's last event.

    Unless they are `exact`, a list hides past pauses, so some cases may be less late than stated.
    """

    def __init__(
        self, table: pa.Table, at: datetime | None, backend: str, exact: bool = True
    ) -> None:
        self._table, self.at, self.backend, self.exact = table, at, backend, exact

    def __len__(self) -> int:
        return self._table.num_rows

    @overload
    def __getitem__(self, index: int) -> Verdict: ...
    @overload
    def __getitem__(self, index: slice) -> Verdicts: ...
    def __getitem__(self, index: int | slice) -> Verdict | Verdicts:
        if isinstance(index, slice):
            rows = np.arange(len(self))[index]
            return Verdicts(self._table.take(to_arrow(rows)), self.at, self.backend, self.exact)
        place = range(len(self))[index]
        return next(iter(self[place : place + 1]))

    def __iter__(self) -> Iterator[Verdict]:
        for batch in self._table.to_batches(1000):
            for row in to_python(batch):
                row["precedents"] = tuple(Precedent(**one) for one in row["precedents"])
                yield Verdict(**{name: row.pop(name) for name in FIELDS}, shown=row)

    def __repr__(self) -> str:
        return f"<Verdicts on {len(self):,} cases at {self.at or 'their last events'}>"

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self._table.__arrow_c_stream__(requested_schema)

    def to_arrow(self) -> pa.Table:
        return self._table

    def to_pandas(self) -> Any:
        return self._table.to_pandas()
