"""Which cases each list showed, so that a later list can be seen to lack some."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import Ints, single, text, to_arrow, to_numpy
from cbr.data.log import SNAPSHOT

from .snapshots import ROW_BEGINS, Versions

_SKIPPED = b"cbr:skipped"


class Listing(NamedTuple):
    """The cases that one ticket list showed, so that missing cases can be detected.

    Attributes:
        created_us: The first time in each row.
        version_us: The version of each row.
        unread: The text of the bad rows that were skipped.
        is_cut_off: Whether the last of those was the end of a file that is incomplete.
    """

    name: str
    ids: pa.StringArray
    created_us: Ints
    version_us: Ints
    unread: str = ""
    is_cut_off: bool = False

    @staticmethod
    def of(name: str, table: pa.Table) -> Listing:
        """Summarise the events of a list, which come row by row."""
        ids = single(table["case"]).cast(pa.string())
        firsts = np.flatnonzero(np.append(True, to_numpy(pc.not_equal(ids[1:], ids[:-1]))))
        created_us = np.minimum.reduceat(to_numpy(table["time"]), firsts)
        version_us = np.maximum.reduceat(Versions.of(text(table[SNAPSHOT])).time_us, firsts)
        skipped = json.loads((table.schema.metadata or {}).get(_SKIPPED, "[]"))
        return Listing(name, ids.take(to_arrow(firsts)), created_us, version_us, *skipped)

    @staticmethod
    def concat(parts: Sequence[Listing]) -> Listing:
        names, ids, created_us, version_us, unread, are_cut_off = zip(*parts, strict=True)
        times_us = np.concatenate(created_us), np.concatenate(version_us)
        text = "\n".join(filter(None, unread))
        return Listing(names[0], pa.concat_arrays(ids), *times_us, text, any(are_cut_off))

    @property
    def newest_us(self) -> int:
        return int(self.version_us.max())


def with_skipped(table: pa.Table, rows: Sequence[str], is_cut_off: bool) -> pa.Table:
    """Attach the skipped rows to a list's events, so that their cases do not count as missing."""
    return table.replace_schema_metadata({_SKIPPED: json.dumps(["\n".join(rows), is_cut_off])})


def is_list(table: pa.Table) -> bool:
    """Return whether these events were read from a ticket list, and not from our own export."""
    return ROW_BEGINS in table.column_names and bool(table.num_rows)
