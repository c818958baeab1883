"""`discover`: from logs to a `Discovery`."""

from __future__ import annotations

import logging
import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cbr.api.discovery_inputs import FILE, STEP_KINDS, Footprint, read, read_reference
from cbr.data.errors import InputError, Message, Option
from cbr.data.log import EventLog
from cbr.data.options import ReadOptions
from cbr.data.sources.locate import flat
from cbr.data.text import listed, printable
from cbr.kernels.backends import Backend, require
from cbr.kernels.count import choose, count
from cbr.kernels.count.pairs import Events
from cbr.model import steps as stepping
from cbr.model.clock import Clock

from .conformance import Reference
from .counts import Counts, named
from .groups import Groups, grouping
from .relations import Threshold
from .result import Discovery

_notice = logging.getLogger("cbr")
_KINDS_SAID = {
    "lifecycle": "a step is an activity with its lifecycle",
    "complete": "only completions count, to match the reference",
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
    spark: Any = None,
    **reading: Any,
) -> Discovery:
    """Find the flow, handovers, relations, gateways and conformance of logs or of a case base.

    Sources are paths or tables. `by` (a column, or "file") and `window` (like "7d") give a
    footprint for each group of cases. `reference` is a log, a case base, a saved footprint or a
    BPMN model. What occurs under `min_count` times, or `min_share` times a case, is noise. `steps`
    is "activity", "lifecycle" or "complete". `spark` is a master's URL or a session, which then
    counts. Other keywords are those of `CaseBase.load`.
    """
    require("cpu" if spark and backend == "cuda" else backend)
    if steps not in STEP_KINDS:
        raise InputError(Option("steps"), f" is one of {', '.join(STEP_KINDS)}, not {steps!r}")
    options = ReadOptions(**reading)
    given = None if reference is None else read_reference(reference, options)
    is_path = isinstance(reference, str | os.PathLike) and os.path.exists(reference)
    name = os.fspath(reference) if is_path else "the reference log"
    plan = Plan(steps, Threshold(min_count, min_share), given, name, backend)
    if spark is None:
        return plan.on(*read(flat(sources), options, by == FILE), by, window)
    if by or window:
        raise InputError(
            Option("spark"),
            " sums one footprint: leave out ",
            Option("by"),
            " and ",
            Option("window"),
        )
    from cbr.spark.counts import discover_on

    return discover_on(spark, flat(sources), options, plan)


@dataclass(frozen=True)
class Plan:
    """What is asked of a log, whether one machine counts it or many."""

    steps: str = "auto"
    threshold: Threshold = field(default_factory=Threshold)
    given: Footprint | EventLog | None = None
    name: str = ""  # of a reference that is a log
    backend: Backend = "auto"

    def on(self, log: EventLog, clock: Clock, by: str | None, window: str | None) -> Discovery:
        kind = self.step_kind(stepping.lifecycle_varies(log))
        log = counted_events(log, kind)
        groups = None if by is None and window is None else grouping(log, by, window)
        backend = choose(self.backend, log.offsets)
        counts = Counts.of(log, kind == "lifecycle", backend, clock)
        model, stacked = self.reference(counts, kind), None
        if groups is not None:
            codes, names = stepping.steps(log, kind == "lifecycle")
            stacked = Groups.of(log, codes, names, groups, model, self.threshold, backend)
        least = int(self.threshold.least(len(log)))
        return Discovery(counts, kind, backend, least, model, log, stacked, clock)

    def step_kind(self, ours_vary: bool) -> str:
        """Lifecycles tell steps apart where they vary, unless the reference knows none."""
        given = self.given
        if isinstance(given, Footprint) and given.steps:
            if self.steps not in ("auto", given.steps):
                raise InputError(
                    "the reference was saved with ",
                    Option("steps", given.steps),
                    ": give the same",
                )
            return given.steps
        if self.steps != "auto":
            return self.steps
        theirs_vary = ours_vary
        if given is not None:
            theirs_vary = isinstance(given, EventLog) and stepping.lifecycle_varies(given)
        if not ours_vary and not theirs_vary:
            return "activity"
        kind = "lifecycle" if ours_vary and theirs_vary else "complete"
        _notice.info(Message(_KINDS_SAID[kind], "; ", Option("steps"), " chooses otherwise"))
        return kind

    def reference(self, counts: Counts, kind: str) -> Reference:
        if not counts.cases:
            raise InputError(
                "no event has the lifecycle 'complete': give ", Option("steps", "activity")
            )
        if self.given is None:
            return Reference.frequent(counts)
        if isinstance(self.given, EventLog):
            model = Reference(self.name, _links(self.given, kind, self.threshold))
        else:
            model = self.given.reference
        _check(model, counts.steps)
        return model


def counted_events(log: EventLog, kind: str) -> EventLog:
    if kind != "complete":
        return log
    codes, names = stepping.labels(log, "lifecycle")
    completes = np.array([name.lower() == "complete" for name in names] + [True])  # -1 is last
    return log.filter(completes[codes])


def _links(log: EventLog, kind: str, threshold: Threshold) -> frozenset[Any]:
    log = counted_events(log, kind)
    codes, names = stepping.steps(log, kind == "lifecycle")
    flow = count("flow", Events(log.offsets, codes, len(names)), "cpu")
    return frozenset(named(flow.keys[flow.counts >= threshold.least(len(log))], names))


def _check(reference: Reference, steps: list[str]) -> None:
    """Names that differ only in spelling would pass for a log that does not conform."""
    name, absent = printable(reference.name), sorted(reference.steps.difference(steps))
    if not reference.links:
        raise InputError(
            f"{name} has no links: give another ", Option("reference"), ", or a lower threshold"
        )
    if absent:
        _notice.warning("steps of %s that the log never shows: %s", name, listed(absent))
