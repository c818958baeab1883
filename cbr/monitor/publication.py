"""The engine's latest results, from which forgotten cases are removed without waiting for it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.api.judged import Judged
from cbr.data.columns import places, single, strings, to_arrow, to_numpy
from cbr.data.log import offsets_of
from cbr.db.case_rows import tombstones
from cbr.db.snapshot import Snapshot, without
from cbr.retain.settings import erasures

from .board import Board


@dataclass(frozen=True)
class Publication:
    """All that the engine has published about cases."""

    board: Board
    set_aside: dict[str, dict[str, str]]  # for each SLA, the cases and the reasons
    ahead: list[str]  # the cases with an event after the present
    erasures: int  # the number of erasures that it reflects

    def without_forgotten(self, snapshot: Snapshot) -> Publication:
        """Return it without the cases that were forgotten since, also as precedents."""
        if (count := erasures(snapshot)) <= self.erasures:
            return self
        erased = {
            case
            for case, tombstone in tombstones.find(snapshot, self._named_cases()).items()
            if tombstone.erasure > self.erasures
        }
        board, ids = self.board, strings(list(erased))
        slas = {name: _verdicts_without(judged, ids) for name, judged in board.slas.items()}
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
        for judged in self.board.slas.values():
            ids.update(judged.table["case"].to_pylist())
            ids.update(pc.unique(_precedents(judged.table).field("case")).to_pylist())
        return list(ids)


def _verdicts_without(judged: Judged, erased: pa.StringArray) -> Judged:
    table = judged.table.filter(to_arrow(places(single(judged.table["case"]), erased) < 0))
    lists, precedents = single(table["precedents"]), _precedents(table)
    kept = places(precedents.field("case"), erased) < 0
    rows = np.repeat(np.arange(len(table)), to_numpy(pc.list_value_length(lists)))
    offsets = offsets_of(np.bincount(rows[kept], minlength=len(table))).astype(np.int32)
    cited = pa.ListArray.from_arrays(to_arrow(offsets), precedents.filter(to_arrow(kept)))
    table = table.set_column(table.column_names.index("precedents"), "precedents", cited)
    log = without(judged.log, erased)
    return judged._replace(table=table, log=log, in_log=places(single(table["case"]), log.ids))


def _precedents(verdicts: pa.Table) -> pa.StructArray:
    return pc.list_flatten(single(verdicts["precedents"]))
