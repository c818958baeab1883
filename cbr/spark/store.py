"""A history's events on a cluster, and what is known about them as a whole."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from operator import add, or_
from pathlib import Path
from typing import Any

import numpy as np

from cbr.data.columns import Ints, latest
from cbr.data.errors import InputError
from cbr.data.infer.mapping.ends import Evidence, evidence
from cbr.data.infer.mapping.memory import HeaderMemory, InformedOptions
from cbr.data.log import EventLog
from cbr.data.merge.moved import new_keys, ticket_keys
from cbr.data.merge.snapshots import newest_seen_us
from cbr.data.profiles.profile import ticket_system
from cbr.db.snapshot import only
from cbr.model import survey
from cbr.model.cases import Cases
from cbr.model.checks import Contents, Values, check_rules, values_of
from cbr.model.clock import now_us
from cbr.model.deadlines import Deadline, default_deadline_us
from cbr.model.endings import has_finished
from cbr.model.inferred_ends import sample_of, sampled_parts, with_inferred_ends
from cbr.model.missing_tickets import ListedTickets, MissingChanges, StoredCases, reconcile
from cbr.model.rules import Rules
from cbr.model.slas import about
from cbr.model.survey import Survey
from cbr.retrieve.cache import Cache, digest

from .cluster import Cluster, carried
from .grouping import files_of, grouped, is_frame, listings_of, packed, unpacked
from .partitions import Partitions
from .precedents import SparkPrecedents

_CUTS = 1000  # for each partition


class SparkStore:
    """With a folder to `keep` things in, a later process need not read the same files again."""

    def __init__(
        self,
        cluster: Cluster,
        sources: Sequence[Any],
        options: InformedOptions,
        changes: Mapping[str, Any],
        partitions: int | None,
        keep: Path | None,
    ) -> None:
        if keep and any(map(is_frame, sources)):
            raise InputError("only a history in files can be kept: a DataFrame may change unseen")
        self.cluster, self.rules, self.cache = cluster, Rules().changed(changes), Cache(None)
        self.cache.folder = keep and keep.resolve()
        self._held: list[Any] = []
        self._hold(grouped(cluster, sources, options, partitions))
        files = (
            files_of([*sources, *filter(None, [options.case_attributes])], options) if keep else []
        )
        stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        key = digest(stamps, vars(options) | {"memory": None}, self.rules.shaping(), self.count)
        self._partitions = Partitions(cluster, self.logs, self.count, self.cache, key)
        self._sources: dict[str, SparkPrecedents] = {}  # the latest for each SLA
        self._milestones = options.memory.milestones
        if renames := self._partitions.kept("moved", None, partial(self._new_keys, options.memory)):
            self._hold(grouped(cluster, sources, options, partitions, renames))
        infer = partial(self._with_ends, changes, options.memory)
        self.rules = self.rules.changed(self._partitions.kept("ends", None, infer))
        if self._milestones and self.rules.has_ends and not any(map(is_frame, sources)):
            find = partial(self._missing_tickets, files_of(sources, options), options)
            if ended_us := self._partitions.kept("missing", None, find):
                self._hold(self.logs.map(MissingChanges(ended_us, set()).applied_to))
        key = digest(key, self.rules.shaping())
        self._partitions = Partitions(cluster, self.logs, self.count, self.cache, key)
        for one in self.rules.each():
            with about(one.scope):
                self._check_map(Deadline.parse(one, None))

    def _hold(self, logs: Any) -> None:
        """Make these the history, and keep them packed on the executors."""
        from pyspark import StorageLevel

        self._held.append(logs.map(packed).persist(StorageLevel.MEMORY_AND_DISK))
        self.logs, self.count = self._held[-1].map(unpacked), self._held[-1].getNumPartitions()

    def _new_keys(self, memory: HeaderMemory) -> dict[str, str]:
        profile = ticket_system(memory.ticket_system or "")
        if not profile or "permanent_id" not in profile.columns:
            return {}
        return new_keys(self.logs.flatMap(partial(ticket_keys, profile)).collect())

    def _missing_tickets(self, files: list[Path], options: InformedOptions) -> dict[str, int]:
        """Return the tickets that a later list lacks, each with the time at which it ends."""
        if len(files) < 2:
            return {}
        logs, rules = self.logs, self.rules
        at_us = logs.map(partial(_summarise, now_us())).treeReduce(_joined)["newest_us"] or now_us()
        running = logs.map(lambda log: log.take(~has_finished(log, rules, at_us)))
        cases = StoredCases(
            EventLog.concat(running.collect()),
            lambda ids: EventLog.concat(logs.map(lambda log: only(log, ids)).collect()),
        )
        listings = listings_of(self.cluster, files, options)
        return reconcile(ListedTickets(), listings, cases, options.missing).ended_us

    def _with_ends(self, changes: Mapping[str, Any], memory: HeaderMemory) -> dict[str, Any]:
        """Return the rules that the history implies."""

        def counted() -> Evidence:
            return self.logs.map(partial(evidence, memory.products)).treeReduce(add)

        rules = with_inferred_ends(Rules(), changes, memory, counted, self._sample)
        return {name: value for name, value in rules.items() if value is not changes.get(name)}

    def _sample(self) -> EventLog:
        parts = sampled_parts(self.logs.map(lambda log: len(log.case)).sum())
        return EventLog.concat(self.logs.map(partial(sample_of, parts)).collect())

    def _check_map(self, deadline: Deadline) -> None:
        if deadline.by_value:
            found = self.logs.map(deadline.values)
            values = self._partitions.kept(
                "mapped", deadline.column, lambda: sorted(found.treeReduce(or_))
            )
            deadline.check_values(values, strict=True)

    def attributes(self) -> list[str]:
        return self._summary["attributes"]

    def newest_us(self) -> int | None:
        return self._summary["newest_us"]

    def default_deadline_us(self) -> int | None:
        return self._partitions.kept("deadline", None, self._deadline_us)

    def some(self) -> EventLog:
        return self.logs.filter(len).map(lambda log: log.split(100_000)[0]).first()

    def source(self, rules: Rules, at_us: int) -> SparkPrecedents:
        newest_us = self.newest_us() or at_us
        # Later moments all see the same cases, unless silence can end one or events are to come.
        same = at_us >= newest_us and not rules.quiet_after and not self._summary["future"]
        wanted = rules, newest_us if same else at_us, min(at_us, newest_us)
        if (old := self._sources.get(rules.name)) is None or old.wanted != wanted:
            if old:
                old.release()
            self._sources[rules.name] = SparkPrecedents(self._partitions, *wanted)
        return self._sources[rules.name]

    def release(self) -> None:
        for source in self._sources.values():
            source.release()
        for blobs in self._held:
            blobs.unpersist()

    @cached_property
    def _summary(self) -> dict[str, Any]:
        def compute() -> dict[str, Any]:
            summary = self.logs.map(partial(_summarise, now_us())).treeReduce(_joined)
            if not summary["activities"]:
                raise InputError("the history has no events")
            return summary

        summary = self._partitions.kept("summary", None, compute)

        def scan(columns: list[str]) -> list[Values]:
            return self.logs.map(partial(values_of, columns)).collect()

        steps = [*summary["activities"], *self._milestones]
        contents = Contents(
            steps, summary["attributes"], bool(self._milestones), scan, self._sample
        )
        check_rules(self.rules, Rules(), contents)
        return summary

    def _deadline_us(self) -> int | None:
        """Exact, from counts alone: first between coarse cuts, then within the one bin that holds
        the answer. Every open case's age is a cut, so no bin has a case dropping out inside it."""
        lengths = self.logs.map(partial(_lengths, self.rules, self.newest_us() or now_us()))
        lengths.cache()
        try:
            coarse = lengths.map(lambda both: (_cuts(both[0]), both[1])).collect()
            ends_us, ages_us = (np.concatenate(column) for column in zip(*coarse, strict=True))
            cuts_us = np.unique(np.concatenate([ends_us, ages_us]))

            def percentile_us(cuts_us: Ints) -> int | None:
                counts = lengths.map(partial(_between, cuts_us)).treeReduce(np.add)
                return default_deadline_us(cuts_us[counts > 0], counts[counts > 0], ages_us)

            if (high_us := percentile_us(cuts_us)) is None:
                return None
            low_us = cuts_us[cuts_us < high_us].max(initial=-1)
            inside = lengths.map(
                lambda both: np.unique(both[0][(low_us < both[0]) & (both[0] <= high_us)])
            )
            return percentile_us(np.unique(np.concatenate([cuts_us, *inside.collect()])))
        finally:
            lengths.unpersist()


def _summarise(now_us: int, log: EventLog) -> dict[str, Any]:
    return {
        "newest_us": newest_seen_us(log.events, now_us),
        "future": bool((log.time_us > now_us).any()),
        "activities": log.names("activity").to_pylist(),
        "attributes": log.attributes,
    }


def _joined(a: dict[str, Any], b: dict[str, Any]) -> dict[str, Any]:
    newest_us = latest(a["newest_us"], b["newest_us"])
    names = {kind: sorted({*a[kind], *b[kind]}) for kind in ("activities", "attributes")}
    return {"newest_us": newest_us, "future": a["future"] or b["future"], **names}


@carried()
def _lengths(rules: Rules, at_us: int, log: EventLog) -> tuple[Ints, Ints]:
    """The sorted durations of the finished cases, and the ages of the open ones."""
    cases = Cases.at(log, rules, at_us)
    return np.sort(Survey.of(cases).ended_us[0]), survey.ages_us(cases, at_us)


def _cuts(ended_us: Ints) -> Ints:
    return ended_us[:: -max(1, len(ended_us) // _CUTS)]


def _between(cuts_us: Ints, lengths: tuple[Ints, Ints]) -> Ints:
    return np.diff(lengths[0].searchsorted(cuts_us, "right"), prepend=0)
