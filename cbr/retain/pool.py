"""Keep a large base's pool of training cases in the cache, so that a load rereads little.

Each case is kept with the stamp of its segment. A segment gets a new stamp when it changes.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cbr.data.columns import Ints, stable_hash
from cbr.data.log import EventLog
from cbr.data.parallel import map_in_order
from cbr.db import id_index, segments
from cbr.db.snapshot import Blob, SegmentInfo, Snapshot, batch_segments, unpack
from cbr.retrieve.cache import Cache, digest

_NAME = "pool"
REWRITE_SHARE = 0.02  # the file is written again if more of the base than this had to be read


class _Pool(NamedTuple):
    log: EventLog
    stamps: Ints  # of each case's segment
    covered: Ints  # the stamps of all segments that were searched


def read_pool(snapshot: Snapshot, cache: Cache, bound: int) -> EventLog:
    """Return the stored cases whose ids hash to at most `bound`."""
    infos, key = snapshot.list_segments(), digest(bound)
    current = np.array([info.stamp for info in infos], np.int64)
    if kept := cache.recall(_NAME, key) or _load(cache, key):
        is_valid = np.isin(kept.stamps, current)
        parts = [(kept.log.take(is_valid), kept.stamps[is_valid])]
        unread = [infos[i] for i in np.flatnonzero(~np.isin(current, kept.covered))]
    else:
        numbers = id_index.find_segments_up_to(snapshot.connection, bound)
        parts, unread = [], [info for info in infos if info.id in numbers]

    def select(job: tuple[list[SegmentInfo], list[Blob]]) -> tuple[EventLog, Ints]:
        log = unpack(*job[1])
        stamps = np.repeat([info.stamp for info in job[0]], [info.cases for info in job[0]])
        is_pooled = stable_hash(log.ids) <= bound
        return log.take(is_pooled).trim_dictionaries(), stamps[is_pooled]

    batches = batch_segments(unread)
    parts += map_in_order(
        select, ((batch, snapshot.read_blobs([info.id for info in batch])) for batch in batches)
    )
    log = EventLog.concat([log for log, _ in parts])
    pool = _Pool(log, np.concatenate([current[:0], *(stamps for _, stamps in parts)]), current)
    share = sum(info.cases for info in unread) / sum(info.cases for info in infos)
    if len(log) and (not kept or share > REWRITE_SHARE):
        data = np.frombuffer(segments.encode(log, True).data, np.uint8)
        cache.write(_NAME, key, None, {"log": data, "stamps": pool.stamps, "covered": current})
    cache.hold(_NAME, key, pool)
    return log


def _load(cache: Cache, key: str) -> _Pool | None:
    if not (entry := cache.read(_NAME, key)):
        return None
    arrays = entry[1]
    return _Pool(segments.decode(arrays["log"]), arrays["stamps"], arrays["covered"])
