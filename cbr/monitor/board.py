"""The board: the latest verdict on each open case under each SLA, in the order of `classify`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.api.judged import INNER, Judged
from cbr.data.columns import Flags, among, places, single, to_arrow, to_numpy
from cbr.data.log import EventLog
from cbr.model.rules import STATES, Rules
from cbr.model.slas import DEFAULT
from cbr.model.urgency import URGENCY, urgency

# The case's events when it was judged, and the round then.
_SEEN, _ROUND = INNER + "seen", INNER + "round"


@dataclass(frozen=True)
class Board:
    """Immutable, so that requests can read one while the next is made."""

    slas: dict[str, Judged]
    rules: Rules
    at_us: int
    version: int = 0
    changed: list[str] | None = None  # by an event, since the version before; None if unknown

    def under(self, sla: str | None) -> list[Judged]:
        """One SLA, or `all`."""
        return [self.slas[one.name] for one in self.rules.each(sla)]

    @property
    def shown(self) -> list[str]:
        return self.slas[DEFAULT].shown

    def counts(self, sla: str = DEFAULT) -> dict[str, int]:
        return {state: int(self.slas[sla].in_state(state).sum()) for state in STATES[:-1]}


class Changes(NamedTuple):
    """How the open cases of one SLA compare with their verdicts on the board."""

    changed: Flags  # by new events
    waiting: Flags  # to be judged in this round
    closed: pa.StringArray  # the board's cases that are no longer open

    @staticmethod
    def of(old: Judged, log: EventLog, number: int) -> Changes:
        own = single(old.table["case"])
        rows = old.table.select([_SEEN, _ROUND]).take(pc.index_in(log.ids, own))
        closed = own.filter(to_arrow(~among(own, log.ids)))
        return Changes(
            to_numpy(rows[_SEEN], -1) != log.lengths, to_numpy(rows[_ROUND], -1) < number, closed
        )


def updated(old: Judged | None, new: Judged, log: EventLog, number: int) -> Judged:
    """The verdicts on the open cases in `log`: the `new` ones, and else the `old`."""
    ids = single(new.table["case"])
    earlier = ids[:0] if old is None else single(old.table["case"])
    in_log = places(pa.concat_arrays([ids, earlier]), log.ids)
    fresh, stale = in_log[: len(ids)], in_log[len(ids) :]
    table = new.table.append_column(_SEEN, to_arrow(log.lengths[fresh]))
    table = table.append_column(_ROUND, to_arrow(np.full(len(ids), number)))
    if old is not None:
        kept = np.flatnonzero(np.append(fresh >= 0, (stale >= 0) & ~np.isin(stale, fresh)))
        table = pa.concat_tables([table, old.table]).combine_chunks()
        kept = kept[to_numpy(urgency(table.select(URGENCY).take(to_arrow(kept))))]
        table, in_log = table.take(to_arrow(kept)), in_log[kept]
    # Each page would join its chunks again.
    return new._replace(table=table.combine_chunks(), log=log, in_log=in_log)
