"""Events that come from a row for each case. Such a row is a snapshot, so one replaces another.

Its events carry the row's version in the column `SNAPSHOT`. Until they are merged, the first of
them is also marked in `ROW_BEGINS`, which tells two rows of one source apart.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cbr.data.columns import (
    TIME,
    Codes,
    Flags,
    Ints,
    codes_of,
    from_codes,
    strings,
    text,
    to_numpy,
    trimmed,
)
from cbr.data.log import SNAPSHOT, EventLog

ROW_BEGINS = "cbr:row"
_DATED, _UNDATED = "updated ", "undated"


def is_snapshot(log: EventLog) -> Flags:
    """For each case: whether its values are those of an export's day, and not of its events."""
    if SNAPSHOT not in log.events.column_names:
        return np.zeros(len(log), np.bool_)
    return np.bincount(log.case[log.codes(SNAPSHOT) >= 0], minlength=len(log)) > 0


def updated_us(log: EventLog) -> Ints:
    """For each case, when its row was last updated; -1 if it does not say, or there is none."""
    versions = trimmed(from_codes(log.latest(SNAPSHOT)[log.offsets[1:] - 1], log.names(SNAPSHOT)))
    dated = pc.starts_with(versions.dictionary, _DATED)
    written = pc.utf8_slice_codeunits(versions.dictionary.filter(dated), len(_DATED))
    time_us = np.full(len(dated) + 1, -1)
    time_us[np.flatnonzero(to_numpy(dated))] = to_numpy(written.cast(TIME))
    return time_us[codes_of(versions)]


def marks(updated: pa.StringArray, rows: Ints) -> dict[str, pa.DictionaryArray]:
    """The reserved columns, for events from these rows. `updated` is ISO times of one width."""
    dated = pc.binary_replace_slice(updated, 0, 0, _DATED)
    versions = text(pc.fill_null(dated, strings([_UNDATED])[0]))
    begins = np.diff(rows, prepend=-1) != 0
    return {
        SNAPSHOT: from_codes(codes_of(versions)[rows], versions.dictionary),
        ROW_BEGINS: from_codes(begins.astype(np.int32) - 1, strings(["1"])),
    }


def outdated(table: pa.Table, case: Codes, source: NDArray[Any]) -> Flags:
    """The events of rows that another row of their case replaces.

    A row replaces those that arrived before it, unless both have a version and its is the older.
    """
    versions = text(table[SNAPSHOT])
    stale = np.zeros(len(case), np.bool_)
    at = np.flatnonzero(codes_of(versions) >= 0)
    if not len(at):
        return stale
    at = at[np.lexsort((source[at], case[at]))]
    rank = to_numpy(pc.rank(versions.dictionary, tiebreaker="dense")).astype(np.int64)
    version = (rank * to_numpy(pc.starts_with(versions.dictionary, _DATED)))[codes_of(versions)[at]]
    begins = np.diff(case[at], prepend=-1) != 0
    begins[1:] |= (np.diff(source[at]) != 0) | (np.diff(version) != 0)
    if ROW_BEGINS in table.column_names:
        begins |= to_numpy(table[ROW_BEGINS].is_valid())[at]
    owner, version = case[at][begins], version[begins]
    since_undated = np.cumsum(version == 0)
    order = np.lexsort((version, since_undated, owner))
    wins = np.zeros(len(owner), np.bool_)
    wins[order[np.diff(owner[order], append=-1) != 0]] = True
    stale[at] = ~wins[np.cumsum(begins) - 1]
    return stale
