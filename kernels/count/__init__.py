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

from cbr.kernels.backends import Backend, require, twin
from cbr.kernels.runs import Codes, Ints, case_runs

from . import cpu
from .pairs import KINDS, Events, Kind, Pairs

__all__ = ["KINDS", "Events", "Kind", "Pairs", "choose", "count", "link_counts"]


def count(kind: Kind, events: Events, backend: Backend = "auto") -> Pairs:
    """Return the pairs of one kind, and how often each occurs."""
    backend = choose(backend, events.offsets)
    if backend == "cuda":
        return twin(__name__, "cuda").Resident(events).count(kind)
    runs = case_runs(events.offsets) if backend == "cpu" else [(0, len(events.offsets) - 1)]
    return cpu.count(kind, events, runs)


def choose(backend: Backend, offsets: Ints) -> Backend:
    """Return the backend to count with.

    `auto` never chooses the GPU, because threads count a log faster than it can be copied there.
    """
    require(backend)
    if backend != "auto":
        return backend
    return "cpu" if len(case_runs(offsets)) > 1 else "serial"


def link_counts(offsets: Ints, codes: Codes, n: int) -> tuple[Ints, Ints]:
    """Return the sorted keys `a * n + b` of the directly-follows links, and their counts.

    A link to or from an unknown step (-1) is left out.
    """
    return count("flow", Events(offsets, codes, n))[:2]
