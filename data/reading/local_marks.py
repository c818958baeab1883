"""Build the column `LOCAL` for the events of a block."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from cbr.data.columns import Flags, from_codes, strings
from cbr.data.infer.mapping.memory import InformedOptions
from cbr.data.infer.zones import Kinds, TimeKind
from cbr.data.merge.local_times import LocalMark, source_hash


def local_marks(
    kinds: Kinds, attributes: dict[str, Flags | None], source: str, options: InformedOptions
) -> pa.DictionaryArray | None:
    """Build the column `LOCAL` for a chunk's events, or return None if no time was local.

    `attributes` has the attributes with local times. If some of an attribute's times had an offset,
    its value flags the events with local ones.
    """
    if not attributes and not kinds.any():
        return None
    mixed = {name: flags for name, flags in attributes.items() if flags is not None}
    if mixed:
        patterns, codes = np.unique(
            np.column_stack([kinds, *mixed.values()]), axis=0, return_inverse=True
        )
    elif kinds.min() == kinds.max():
        patterns, codes = kinds[:1, None], np.zeros(len(kinds), np.int32)
    else:
        distinct = np.flatnonzero(np.bincount(kinds))
        patterns, codes = distinct[:, None], distinct.searchsorted(kinds)
    zone, marks = options.timezone or "UTC", []
    for kind, *are_local in patterns.tolist():
        is_local = dict(zip(mixed, are_local, strict=True))
        names = tuple(sorted(name for name in attributes if is_local.get(name, True)))
        marks.append(LocalMark(zone, options.own_zone, source_hash(source), TimeKind(kind), names))
    return from_codes(codes.ravel(), strings([mark.to_text() for mark in marks]))
