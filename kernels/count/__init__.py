"""Count pairs of steps or of resources in a log (Ferreira and Santos).

The input is one column of the log as codes below `n` (`CodedEvents`). The key of a pair (a, b) is
`a * n + b`. Each twin makes one pass over the events and adds to a table, which is indexed by key
if there are few possible keys, and is a hash table otherwise. The kinds of pair are:

    flow      b directly follows a; a link to or from a missing code is left out
    triple    a, b, a in a row, where b is not a
    handover  b is the next code after a, skipping missing ones; b may be a
    together  a and b occur in the same case, where a < b; counted once for each case

`prefix` has running counts within each case.
"""

from __future__ import annotations

from cbr.kernels.backends import Backend, load_twin, require_backend
from cbr.kernels.events import Codes, Ints, split_cases

from . import cpu
from .pairs import KINDS, CodedEvents, PairCounts, PairKind

__all__ = [
    "KINDS",
    "CodedEvents",
    "PairCounts",
    "PairKind",
    "choose_count_backend",
    "count_links",
    "count_pairs",
]


def count_pairs(kind: PairKind, events: CodedEvents, backend: Backend = "auto") -> PairCounts:
    """Return the pairs of one kind, and how often each occurs."""
    backend = choose_count_backend(backend, events.offsets)
    if backend == "cuda":
        return load_twin(__name__, "cuda").DeviceEvents(events).count(kind)
    runs = split_cases(events.offsets) if backend == "cpu" else [(0, len(events.offsets) - 1)]
    return cpu.count_pairs(kind, events, runs)


def choose_count_backend(backend: Backend, offsets: Ints) -> Backend:
    """Return the backend to count with.

    `auto` never chooses the GPU, because threads count a log faster than it can be copied there.
    """
    require_backend(backend)
    if backend != "auto":
        return backend
    return "cpu" if len(split_cases(offsets)) > 1 else "serial"


def count_links(offsets: Ints, codes: Codes, n: int) -> tuple[Ints, Ints]:
    """Return the sorted keys `a * n + b` of the directly-follows links, and their counts.

    A link to or from an unknown step (-1) is left out.
    """
    return count_pairs("flow", CodedEvents(offsets, codes, n))[:2]
