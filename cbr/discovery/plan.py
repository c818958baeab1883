"""Run discovery on a log: choose what counts as a step, count, and choose the reference."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cbr.cases import steps as stepping
from cbr.cases.endings import has_finished
from cbr.cases.steps import is_activity
from cbr.data.columns import Flags, find_positions
from cbr.data.errors import InputError, Message, Option
from cbr.data.log import NO_LONGER_LISTED, UPDATE, EventLog
from cbr.data.text import quote_all, sanitize
from cbr.kernels.backends import Backend
from cbr.kernels.count import choose_count_backend, count_pairs
from cbr.kernels.count.pairs import CodedEvents
from cbr.sla.clock import Clock
from cbr.sla.rules import Rules

from .conformance import ReferenceFootprint
from .counts import LogCounts, decode_keys
from .groups import GroupFootprints, group_cases
from .models.variants import Variants
from .relations import NoiseThreshold
from .result import Discovery

_logger = logging.getLogger("cbr")
_STEP_KIND_NOTICES = {
    "lifecycle": "a step is an activity with its lifecycle",
    "complete": "only completions count, to match the reference",
}


STEP_KINDS = ("auto", "activity", "lifecycle", "complete")


class StoredReference(NamedTuple):
    """A reference that was read from a saved footprint or a model, and not from a log."""

    reference: ReferenceFootprint
    steps: str | None  # the kind of step that it was saved with; None for a model


@dataclass(frozen=True)
class DiscoveryPlan:
    """The options of a discovery, whether it runs on one machine or on a cluster."""

    steps: str = "auto"
    threshold: NoiseThreshold = field(default_factory=NoiseThreshold)
    reference_source: StoredReference | EventLog | None = None
    reference_name: str = ""  # if the reference is a log
    backend: Backend = "auto"
    rules: Rules = field(default_factory=Rules)  # from the request; they show which cases are open
    noise: float = 0.0
    base_rules: Rules = field(default_factory=Rules)  # a base's rules, for what those leave open

    def run(
        self, log: EventLog, clock: Clock, by: str | None, window: str | None, at_us: int = 0
    ) -> Discovery:
        """Discover the process in a log, with groups if `by` or `window` is given.

        Cases are open or finished as of the last event, or as of `at_us` if that is later.
        """
        kind = self.choose_step_kind(stepping.lifecycle_varies(log))
        whole, log = log, select_step_events(log, kind)
        groups = None if by is None and window is None else group_cases(log, by, window)
        backend = choose_count_backend(self.backend, log.offsets)
        at_us = int(whole.time_us.max(initial=at_us))
        counts = self.count(whole, kind, backend, clock, at_us)
        reference, footprints = self.choose_reference(counts, kind), None
        if groups is not None:
            codes, names = stepping.encode_steps(log, kind == "lifecycle")
            finished = self._flag_finished(whole, log, at_us)
            footprints = GroupFootprints.from_log(
                log, codes, names, groups, reference, self.threshold, finished, backend
            )
        min_count = int(self.threshold.compute_min_count(len(log)))
        variants = partial(self.find_variants, whole, kind, at_us)
        return Discovery(
            counts,
            kind,
            backend,
            min_count,
            reference,
            log,
            footprints,
            clock,
            variants,
            self.noise,
        )

    def find_variants(self, log: EventLog, kind: str, at_us: int) -> Variants:
        """Return the variants of the finished cases, from which the model is mined."""
        kept = self._flag_finished(log, log, at_us)
        if self.base_rules.start:
            kept &= is_activity(log, self.base_rules.start)[log.offsets[:-1]]
        return Variants.from_log(select_step_events(log.take(kept), kind), kind == "lifecycle")

    def count(
        self, log: EventLog, kind: str, backend: Backend, clock: Clock, at_us: int
    ) -> LogCounts:
        """Count the steps of a log. The last step of an open case is not an end."""
        steps = select_step_events(log, kind)
        counts = LogCounts.from_log(steps, kind == "lifecycle", backend, clock)
        if (finished := self._flag_finished(log, steps, at_us)).all():
            return counts
        last = steps.offsets[1:][finished] - 1
        codes = stepping.encode_steps(steps, kind == "lifecycle")[0][last]
        return replace(counts, ends=np.bincount(codes, minlength=len(counts.steps)))

    def _flag_finished(self, log: EventLog, steps: EventLog, at_us: int) -> Flags:
        """Flag the finished cases of `steps`, by all their events in `log`.

        An event that is no step, such as a ticket's leaving a list, may still end its case.
        """
        rules = self.rules if self.rules.has_ends else self.base_rules
        if not rules.has_ends:
            return np.ones(len(steps), np.bool_)
        finished = has_finished(log, rules, at_us)
        return finished if len(steps) == len(log) else finished[find_positions(steps.ids, log.ids)]

    def choose_step_kind(self, log_varies: bool) -> str:
        """Return what counts as a step: "activity", "lifecycle" or "complete".

        By default, lifecycles tell steps apart if they vary, unless the reference has none.
        """
        source = self.reference_source
        if isinstance(source, StoredReference) and source.steps:
            if self.steps not in ("auto", source.steps):
                raise InputError(
                    "the reference was saved with ",
                    Option("steps", source.steps),
                    ": give the same",
                )
            return source.steps
        if self.steps != "auto":
            return self.steps
        reference_varies = log_varies
        if source is not None:
            reference_varies = isinstance(source, EventLog) and stepping.lifecycle_varies(source)
        if not log_varies and not reference_varies:
            return "activity"
        kind = "lifecycle" if log_varies and reference_varies else "complete"
        _logger.info(Message(_STEP_KIND_NOTICES[kind], "; ", Option("steps"), " chooses otherwise"))
        return kind

    def choose_reference(self, counts: LogCounts, kind: str) -> ReferenceFootprint:
        """Return the reference that was given, or else the log's own frequent links."""
        if not counts.cases:
            raise InputError(
                "no event has the lifecycle 'complete': give ", Option("steps", "activity")
            )
        if self.reference_source is None:
            return ReferenceFootprint.from_frequent_links(counts)
        if isinstance(self.reference_source, EventLog):
            reference = ReferenceFootprint(
                self.reference_name,
                _find_reference_links(self.reference_source, kind, self.threshold),
            )
        else:
            reference = self.reference_source.reference
        _check_reference(reference, counts.steps)
        return reference


def select_step_events(log: EventLog, kind: str) -> EventLog:
    """Return the events that are steps of this kind. An update of values is not a step."""
    if (is_no_step := is_activity(log, [UPDATE, NO_LONGER_LISTED])).any():
        log = log.filter(~is_no_step)
    if kind != "complete":
        return log
    codes, names = stepping.encode_column(log, "lifecycle")
    completes = np.array([name.lower() == "complete" for name in names] + [True])  # -1 is last
    return log.filter(completes[codes])


def _find_reference_links(log: EventLog, kind: str, threshold: NoiseThreshold) -> frozenset[Any]:
    """Return the links of a reference log that reach the threshold."""
    log = select_step_events(log, kind)
    codes, names = stepping.encode_steps(log, kind == "lifecycle")
    flow = count_pairs("flow", CodedEvents(log.offsets, codes, len(names)), "cpu")
    return frozenset(
        decode_keys(flow.keys[flow.counts >= threshold.compute_min_count(len(log))], names)
    )


def _check_reference(reference: ReferenceFootprint, steps: list[str]) -> None:
    """Reject an empty reference, and warn of its steps that the log lacks.

    Names that differ only in spelling would otherwise look like a log that does not conform.
    """
    name, absent = sanitize(reference.name), sorted(reference.steps.difference(steps))
    if not reference.links:
        raise InputError(
            f"{name} has no links: give another ", Option("reference"), ", or a lower threshold"
        )
    if absent:
        _logger.warning("steps of %s that the log never shows: %s", name, quote_all(absent))
