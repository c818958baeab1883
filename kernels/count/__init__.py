"""Count the pairs in a log (Ferreira and Santos).

flow      b directly follows a; a link to or from a missing code is left out
triple    a, b, a in a row, where b is not a
handover  b is the next code after a, past any missing ones; b may be a
together  the cases in which both a and b occur, where a < b
"""

from __future__ import annotations

from cbr.kernels.backends import Backend, require, twin
from cbr.kernels.runs import Codes, Ints, case_runs

from . import cpu
from .pairs import KINDS, Events, Kind, Pairs

__all__ = ["KINDS", "Events", "Kind", "Pairs", "choose", "count", "link_counts"]


def count(kind: Kind, events: Events, backend: Backend = "auto") -> Pairs:
    """The pairs of that kind, and how often each occurs. Every backend gives the same."""
    backend = choose(backend, events.offsets)
    if backend == "cuda":
        return twin(__name__, "cuda").Resident(events).count(kind)
    runs = case_runs(events.offsets) if backend == "cpu" else [(0, len(events.offsets) - 1)]
    return cpu.count(kind, events, runs)


def choose(backend: Backend, offsets: Ints) -> Backend:
    """Resolve `auto`. It is never the GPU: threads count a log faster than it can be copied."""
    require(backend)
    if backend != "auto":
        return backend
    return "cpu" if len(case_runs(offsets)) > 1 else "serial"


def link_counts(offsets: Ints, codes: Codes, n: int) -> tuple[Ints, Ints]:
    """The sorted keys `a * n + b` of the directly-follows links, and how often each occurs.

    A link to or from an unknown step (-1) is left out.
    """
    return count("flow", Events(offsets, codes, n))[:2]
