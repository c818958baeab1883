"""The board: the latest verdict on each open case, in the order of `classify`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import Flags, among, single, strings, to_arrow, to_numpy
from cbr.model.rules import STATES
from cbr.model.verdicts import by_urgency

_SEEN, _ROUND = "seen", "round"  # the case's events when it was judged, and the round then


@dataclass(frozen=True)
class Board:
    """Immutable, so that requests can read one while the next is made."""

    table: pa.Table
    at_us: int
    version: int = 0
    changed: list[str] = field(default_factory=list)  # by an event, since the version before

    @staticmethod
    def judged(verdicts: pa.Table, ids: pa.StringArray, lengths: Any, number: int) -> pa.Table:
        """Verdicts on the cases `ids`, as rows of a board."""
        seen = to_arrow(lengths).take(pc.index_in(verdicts["case"], value_set=ids))
        rounds = to_arrow(np.full(len(verdicts), number))
        return verdicts.append_column(_SEEN, seen).append_column(_ROUND, rounds)

    def compare(self, ids: pa.StringArray, lengths: Any, number: int) -> tuple[Flags, Flags]:
        """Which of these open cases have new events, and which are yet to be judged this round."""
        rows = self.table.select([_SEEN, _ROUND]).take(pc.index_in(ids, self.table["case"]))
        return to_numpy(rows[_SEEN], -1) != lengths, to_numpy(rows[_ROUND], -1) < number

    def closed(self, ids: pa.StringArray) -> pa.StringArray:
        """The board's cases that are not among these open ones."""
        own = single(self.table["case"])
        return own.filter(to_arrow(~among(own, ids)))

    def updated(
        self, rows: pa.Table, gone: pa.StringArray, at_us: int, changed: list[str]
    ) -> Board:
        replaced = pa.concat_arrays([gone, single(rows["case"])])
        kept = self.table.filter(to_arrow(~among(single(self.table["case"]), replaced)))
        return Board(by_urgency(pa.concat_tables([kept, rows])), at_us, self.version + 1, changed)

    def counts(self) -> dict[str, int]:
        states = to_numpy(pc.index_in(self.table["state"], value_set=strings(STATES)))
        return dict(zip(STATES[:-1], np.bincount(states, minlength=4).tolist(), strict=True))

    def matching(
        self, states: Sequence[str], delay: str | None, search: str | None, min_p_late: float | None
    ) -> pa.Table:
        table = self.table.drop_columns([_SEEN, _ROUND])
        table = table.filter(pc.is_in(table["state"], value_set=strings(states)))
        if delay:
            table = table.filter(pc.is_in(table["delay"], value_set=strings(delay.split(","))))
        if min_p_late is not None:
            table = table.filter(to_arrow(to_numpy(table["p_late"], -1) >= min_p_late))
        if search:
            hits = (pc.match_substring(table[n], search, ignore_case=True) for n in _SEARCHED)
            table = table.filter(pc.or_(*hits))
        return table


_SEARCHED = ("case", "last_activity")
