"""Which cases each list showed, so that a later list can be seen to lack some."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import Ints, single, text, to_arrow, to_numpy
from cbr.data.log import SNAPSHOT

from .snapshots import ROW_BEGINS, Versions


class Listing(NamedTuple):
    """The rows of one list: for each, its case, its first time and its version."""

    name: str
    ids: pa.StringArray
    created_us: Ints
    version_us: Ints

    @staticmethod
    def of(name: str, table: pa.Table) -> Listing:
        """Summarise the events of a list, which come row by row."""
        ids = single(table["case"]).cast(pa.string())
        firsts = np.flatnonzero(np.append(True, to_numpy(pc.not_equal(ids[1:], ids[:-1]))))
        created_us = np.minimum.reduceat(to_numpy(table["time"]), firsts)
        version_us = np.maximum.reduceat(Versions.of(text(table[SNAPSHOT])).time_us, firsts)
        return Listing(name, ids.take(to_arrow(firsts)), created_us, version_us)

    @staticmethod
    def concat(parts: Sequence[Listing]) -> Listing:
        names, ids, *times_us = zip(*parts, strict=True)
        return Listing(names[0], pa.concat_arrays(ids), *map(np.concatenate, times_us))

    @property
    def newest_us(self) -> int:
        return int(self.version_us.max())


def is_list(table: pa.Table) -> bool:
    """Whether these events were read from a list, and not from an export of ours."""
    return ROW_BEGINS in table.column_names and bool(table.num_rows)
