"""`discover`: from logs to a `Discovery`."""

from __future__ import annotations

import logging
import os
from typing import Any

import numpy as np

from ..data.errors import InputError
from ..data.log import EventLog
from ..data.options import ReadOptions
from ..data.text import listed, printable
from ..kernels.backends import Backend, require
from ..kernels.count import choose, count
from ..kernels.pairs import Events
from . import steps as stepping
from .conformance import Reference
from .counts import Counts, named
from .groups import Groups, grouping
from .relations import Threshold
from .result import Discovery
from .sources import FILE, STEP_KINDS, Footprint, read, read_reference

_notice = logging.getLogger("cbr")
_KINDS_SAID = {
    "lifecycle": "a step is an activity with its lifecycle; --steps chooses otherwise",
    "complete": "only completions count, to match the reference; --steps chooses otherwise",
}


def discover(
    *sources: Any,
    by: str | None = None,
    window: str | None = None,
    reference: Any = None,
    min_count: int = 1,
    min_share: float = 0.0,
    steps: str = "auto",
    backend: Backend = "auto",
    **reading: Any,
) -> Discovery:
    """Find the flow, handovers, relations, gateways and conformance of logs or of a case base.

    Sources are paths or tables. `by` (a column, or "file") and `window` (like "7d") give a
    footprint for each group of cases. `reference` is a log, a case base, a saved footprint or a
    BPMN model. What occurs under `min_count` times, or `min_share` times a case, is noise. `steps`
    is "activity", "lifecycle" or "complete". Other keywords are those of `CaseBase.load`.
    """
    require(backend)
    if steps not in STEP_KINDS:
        raise InputError(f"--steps is one of {', '.join(STEP_KINDS)}, not {steps!r}")
    threshold, options = Threshold(min_count, min_share), ReadOptions(**reading)
    given = None if reference is None else read_reference(reference, options)
    flat = [one for s in sources for one in (s if isinstance(s, list | tuple) else [s])]
    log = read(flat, options, by == FILE)
    kind = _step_kind(steps, log, given)
    log = _counted_events(log, kind)
    groups = None if by is None and window is None else grouping(log, by, window)
    backend = choose(backend, log.offsets)
    counts = Counts.of(log, kind == "lifecycle", backend)

    if isinstance(given, EventLog):
        is_path = isinstance(reference, str | os.PathLike) and os.path.exists(reference)
        name = os.fspath(reference) if is_path else "the reference log"
        model = Reference(name, _links(given, kind, threshold, backend))
    else:
        model = given.reference if given else Reference.frequent(counts)
    if given is not None:
        _check(model, counts.steps)
    stacked = None
    if groups is not None:
        codes, names = stepping.steps(log, kind == "lifecycle")
        stacked = Groups.of(log, codes, names, groups, model, threshold, backend)
    return Discovery(counts, kind, backend, int(threshold.least(len(log))), model, log, stacked)


def _step_kind(asked: str, log: EventLog, given: Footprint | EventLog | None) -> str:
    """Lifecycles tell steps apart where they vary, unless the reference knows none."""
    if isinstance(given, Footprint) and given.steps:
        if asked not in ("auto", given.steps):
            raise InputError(f"the reference was saved with --steps {given.steps}: give the same")
        return given.steps
    if asked != "auto":
        return asked
    ours = theirs = stepping.lifecycle_varies(log)
    if given is not None:
        theirs = isinstance(given, EventLog) and stepping.lifecycle_varies(given)
    if not ours and not theirs:
        return "activity"
    kind = "lifecycle" if ours and theirs else "complete"
    _notice.info(_KINDS_SAID[kind])
    return kind


def _counted_events(log: EventLog, kind: str) -> EventLog:
    if kind != "complete":
        return log
    codes, names = stepping.labels(log, "lifecycle")
    completes = np.array([name.lower() == "complete" for name in names] + [True])  # -1 is last
    log = log.filter(completes[codes])
    if not len(log):
        raise InputError("no event has the lifecycle 'complete': give --steps activity")
    return log


def _links(log: EventLog, kind: str, threshold: Threshold, backend: Backend) -> frozenset[Any]:
    log = _counted_events(log, kind)
    codes, names = stepping.steps(log, kind == "lifecycle")
    flow = count("flow", Events(log.offsets, codes, len(names)), backend)
    return frozenset(named(flow.keys[flow.counts >= threshold.least(len(log))], names))


def _check(reference: Reference, steps: list[str]) -> None:
    """Names that differ only in spelling would pass for a log that does not conform."""
    name, absent = printable(reference.name), sorted(reference.steps.difference(steps))
    if not reference.links:
        raise InputError(f"{name} has no links: give another --reference, or a lower threshold")
    if absent:
        _notice.warning("steps of %s that the log never shows: %s", name, listed(absent))
