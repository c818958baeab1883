"""Join the cases of a ticket that moved to a new key, by the id that it keeps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbr.data.columns import encode_text, from_codes, is_in, to_codes, to_strings
from cbr.data.log import EventLog
from cbr.data.profiles.profile import Profile

from .events import EventBatch, merge
from .snapshots import find_last_seen_us, is_snapshot

_SOURCE = "branch"  # the attribute that tells followed sources apart


class TicketKey(NamedTuple):
    """A case's key, with what identifies its ticket under any key.

    Attributes:
        identity: The permanent id, and what tells it from another system's: the creation time
            where that is known, and otherwise the followed source.
    """

    identity: tuple[str, str | None]
    seen_us: int
    key: str


def find_ticket_keys(profile: Profile, log: EventLog) -> list[TicketKey]:
    """Return the keys of the cases that have a permanent id."""
    if not len(log) or not (column := profile.find_column("permanent_id", log.attributes)):
        return []
    first, last = log.offsets[:-1], log.offsets[1:] - 1

    def get_latest_values(name: str) -> list[str | None]:
        return from_codes(log.latest_codes(name)[last], log.names(name)).to_pylist()

    origins = get_latest_values(profile.find_created_column(log.attributes) or _SOURCE)
    for case in np.flatnonzero(is_snapshot(log)).tolist():
        origins[case] = str(log.time_us[first[case]])
    rows = zip(
        get_latest_values(column),
        origins,
        find_last_seen_us(log).tolist(),
        log.ids.to_pylist(),
        strict=True,
    )
    return [TicketKey((number, origin), *rest) for number, origin, *rest in rows if number]


def map_moved_keys(keys: Iterable[TicketKey], recent: Collection[str] = ()) -> dict[str, str]:
    """Map each old key to its ticket's newest key. In a tie, a key in `recent` is the newer."""
    by_ticket = defaultdict(list)
    for identity, seen_us, key in keys:
        by_ticket[identity].append((seen_us, key in recent, key))
    moved = (sorted(sightings) for sightings in by_ticket.values() if len(sightings) > 1)
    return {old[-1]: sightings[-1][-1] for sightings in moved for old in sightings[:-1]}


def rename_cases(table: pa.Table, renames: Mapping[str, str]) -> pa.Table:
    """Return events with their cases under the new keys."""
    cases = encode_text(table["case"])
    names = to_strings([renames.get(key, key) for key in cases.dictionary.to_pylist()])
    return table.set_column(0, "case", from_codes(to_codes(cases), names).cast(pa.string()))


def join_moved_cases(log: EventLog, renames: Mapping[str, str]) -> EventLog:
    """Return the log with each old key's events under the new key."""
    if not renames:
        return log
    is_old = is_in(log.ids, to_strings(list(renames)))
    # Each old key is a source of its own, so that the events which two of them share count once.
    olds = (log.slice(case, case + 1) for case in np.flatnonzero(is_old).tolist())
    tables = [
        *(rename_cases(old.to_table(), renames) for old in olds),
        log.take(~is_old).to_table(),
    ]
    return merge(EventBatch(source, table) for source, table in enumerate(tables))
