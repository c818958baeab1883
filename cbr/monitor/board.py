"""The monitor's published results: the latest verdict on each open case under each SLA."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.cases.cases import Cases
from cbr.cases.verdicts import URGENCY, urgency_order
from cbr.data.columns import (
    Flags,
    combine_chunks,
    find_positions,
    to_arrow,
    to_numpy,
    to_strings,
)
from cbr.data.log import EventLog, to_offsets
from cbr.db import case_records
from cbr.db.snapshot import Snapshot, without_cases
from cbr.retain.settings import count_erasures
from cbr.service.verdict_table import CYCLE, INNER, ScoredCases
from cbr.sla.rules import DEFAULT, STATES, Rules

# Hidden columns: how many events a case had when it was last scored, and in which round that was.
_SEEN, _ROUND = INNER + "seen", INNER + "round"


@dataclass(frozen=True)
class Board:
    """The latest verdicts. It is immutable, so requests can read it while the next is made."""

    slas: dict[str, ScoredCases]
    rules: Rules
    at_us: int
    version: int = 0
    changed: list[str] | None = None  # by an event, since the version before; None if unknown

    def for_slas(self, sla: str | None) -> list[ScoredCases]:
        """Return the verdicts of one SLA, or of every SLA for `all`."""
        return [self.slas[rules.name] for rules in self.rules.for_slas(sla)]

    @property
    def shown(self) -> list[str]:
        return self.slas[DEFAULT].shown

    def counts(self, sla: str = DEFAULT) -> dict[str, int]:
        """Count one SLA's open cases by state."""
        return {state: int(self.slas[sla].in_state(state).sum()) for state in STATES[:-1]}


class BoardChanges(NamedTuple):
    """How the open cases of one SLA compare with their verdicts on the board."""

    changed: Flags  # by new events
    waiting: Flags  # not yet scored in this round
    ended: set[tuple[str, int]]  # the board's cases that are no longer open, each with its cycle

    @staticmethod
    def compare(old: ScoredCases, cases: Cases, number: int) -> BoardChanges:
        """Compare the open cases with the board, in the round with this number."""
        on_board, log = combine_chunks(old.table["case"]), cases.log
        position, cycle_us = find_positions(on_board, log.ids), to_numpy(old.table[CYCLE])
        is_over = np.append(cases.cycle_us, -1)[position] != cycle_us
        ended = zip(
            on_board.filter(to_arrow(is_over)).to_pylist(), cycle_us[is_over].tolist(), strict=True
        )
        rows = old.table.select([_SEEN, _ROUND]).take(pc.index_in(log.ids, on_board))
        changed = to_numpy(rows[_SEEN], -1) != log.lengths
        changed[position[is_over & (position >= 0)]] = True
        return BoardChanges(changed, to_numpy(rows[_ROUND], -1) < number, set(ended))


def merge_verdicts(
    old: ScoredCases | None, new: ScoredCases, log: EventLog, number: int
) -> ScoredCases:
    """Merge new verdicts into the old ones, and keep those of the open cases in `log`."""
    ids = combine_chunks(new.table["case"])
    earlier = ids[:0] if old is None else combine_chunks(old.table["case"])
    in_log = find_positions(pa.concat_arrays([ids, earlier]), log.ids)
    fresh, stale = in_log[: len(ids)], in_log[len(ids) :]
    table = new.table.append_column(_SEEN, to_arrow(log.lengths[fresh]))
    table = table.append_column(_ROUND, to_arrow(np.full(len(ids), number)))
    if old is not None:
        kept = np.flatnonzero(np.append(fresh >= 0, (stale >= 0) & ~np.isin(stale, fresh)))
        table = pa.concat_tables([table, old.table]).combine_chunks()
        kept = kept[to_numpy(urgency_order(table.select(URGENCY).take(to_arrow(kept))))]
        table, in_log = table.take(to_arrow(kept)), in_log[kept]
    # Each page would join its chunks again.
    return new._replace(table=table.combine_chunks(), log=log, in_log=in_log)


@dataclass(frozen=True)
class Publication:
    """A board, with the other results that name cases.

    Forgotten cases can be removed from it at once, without waiting for the next tick.
    """

    board: Board
    set_aside: dict[str, dict[str, str]]  # for each SLA, the cases and the reasons
    ahead: list[str]  # the cases with an event after the present
    erasures: int  # the number of erasures that it reflects

    def without_forgotten(self, snapshot: Snapshot) -> Publication:
        """Return it without the cases that were forgotten since, also as precedents."""
        if (count := count_erasures(snapshot)) <= self.erasures:
            return self
        erased = {
            case
            for case, tombstone in case_records.find_tombstones(
                snapshot, self._named_cases()
            ).items()
            if tombstone.erasure > self.erasures
        }
        board, ids = self.board, to_strings(list(erased))
        slas = {name: _verdicts_without(scored, ids) for name, scored in board.slas.items()}
        return Publication(
            replace(board, slas=slas, version=board.version + 1, changed=None),
            {
                sla: {case: reason for case, reason in reasons.items() if case not in erased}
                for sla, reasons in self.set_aside.items()
            },
            [case for case in self.ahead if case not in erased],
            count,
        )

    def _named_cases(self) -> list[str]:
        ids = set(self.ahead).union(*self.set_aside.values())
        for scored in self.board.slas.values():
            ids.update(scored.table["case"].to_pylist())
            ids.update(pc.unique(_precedents(scored.table).field("case")).to_pylist())
        return list(ids)


def _verdicts_without(scored: ScoredCases, erased: pa.StringArray) -> ScoredCases:
    """Drop the erased cases from the verdicts, and from their lists of precedents."""
    table = scored.table.filter(
        to_arrow(find_positions(combine_chunks(scored.table["case"]), erased) < 0)
    )
    lists, precedents = combine_chunks(table["precedents"]), _precedents(table)
    kept = find_positions(precedents.field("case"), erased) < 0
    rows = np.repeat(np.arange(len(table)), to_numpy(pc.list_value_length(lists)))
    offsets = to_offsets(np.bincount(rows[kept], minlength=len(table))).astype(np.int32)
    cited = pa.ListArray.from_arrays(to_arrow(offsets), precedents.filter(to_arrow(kept)))
    table = table.set_column(table.column_names.index("precedents"), "precedents", cited)
    log = without_cases(scored.log, erased)
    return scored._replace(
        table=table, log=log, in_log=find_positions(combine_chunks(table["case"]), log.ids)
    )


def _precedents(verdicts: pa.Table) -> pa.StructArray:
    return pc.list_flatten(combine_chunks(verdicts["precedents"]))
