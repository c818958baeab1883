"""A history on a cluster: its events, its rules, and what is known about it as a whole."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from operator import add, or_
from pathlib import Path
from typing import Any

import numpy as np

from cbr.cases import survey
from cbr.cases.cases import Cases
from cbr.cases.deadlines import Deadline, default_deadline_us
from cbr.cases.endings import has_finished
from cbr.cases.inferred_ends import sample_by_hash, sampled_parts, with_inferred_ends
from cbr.cases.missing_tickets import ListedTickets, MissingChanges, StoredCases, reconcile
from cbr.cases.rule_checks import LogContents, Values, check_rules, distinct_values
from cbr.cases.survey import CaseSurvey
from cbr.data.columns import Ints, max_time
from cbr.data.errors import InputError
from cbr.data.infer.mapping.ends import EndEvidence, count_end_evidence
from cbr.data.infer.mapping.headers import HeaderMemory, OptionsWithMemory
from cbr.data.log import EventLog
from cbr.data.merge.moved_tickets import find_ticket_keys, map_moved_keys
from cbr.data.merge.snapshots import find_newest_seen_us
from cbr.data.profiles.profile import get_ticket_profile
from cbr.db.snapshot import select_cases
from cbr.retrieve.cache import Cache, digest
from cbr.sla.clock import now_us
from cbr.sla.rules import Rules, naming_sla_in_errors
from cbr.stores.models import CachedModels

from .cluster import Cluster, Partitions, exporting_errors
from .grouping import group_by_case, is_frame, list_files, pack_log, read_listings, unpack_log
from .stores import SparkCases, SparkIndexes, SparkStores

_CUTS = 1000  # for each partition


class ClusterHistory:
    """The `History` of files or a DataFrame on Spark.

    With a folder in `keep`, a later process need not read the same files again.
    """

    def __init__(
        self,
        cluster: Cluster,
        sources: Sequence[Any],
        options: OptionsWithMemory,
        changes: Mapping[str, Any],
        partitions: int | None,
        keep: Path | None,
    ) -> None:
        if keep and any(map(is_frame, sources)):
            raise InputError("only a history in files can be kept: a DataFrame may change unseen")
        self.cluster, self.rules, self.cache = cluster, Rules().with_changes(changes), Cache(None)
        self.cache.folder = keep and keep.resolve()
        self._held: list[Any] = []
        self._hold(group_by_case(cluster, sources, options, partitions))
        files = (
            list_files([*sources, *filter(None, [options.case_attributes])], options)
            if keep
            else []
        )
        stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        key = digest(
            stamps, vars(options) | {"memory": None}, self.rules.training_settings(), self.count
        )
        self._partitions = Partitions(cluster, self.logs, self.count, self.cache, key)
        self._stores: dict[str, SparkStores] = {}  # the latest for each SLA
        self.headers, self._milestones = options.memory, options.memory.milestones
        if renames := self._partitions.compute_once(
            "moved", None, partial(self._new_keys, options.memory)
        ):
            self._hold(group_by_case(cluster, sources, options, partitions, renames))
        infer = partial(self._with_ends, changes, options.memory)
        self.rules = self.rules.with_changes(self._partitions.compute_once("ends", None, infer))
        if self._milestones and self.rules.has_ends and not any(map(is_frame, sources)):
            find = partial(self._missing_tickets, list_files(sources, options), options)
            if ended_us := self._partitions.compute_once("missing", None, find):
                self._hold(self.logs.map(MissingChanges(ended_us, set()).applied_to))
        key = digest(key, self.rules.training_settings())
        self._partitions = Partitions(cluster, self.logs, self.count, self.cache, key)
        for sla_rules in self.rules.for_slas():
            with naming_sla_in_errors(sla_rules.scope):
                self._check_map(Deadline.parse(sla_rules, None))

    def _hold(self, logs: Any) -> None:
        """Make these the history, and keep them packed on the executors."""
        from pyspark import StorageLevel

        self._held.append(logs.map(pack_log).persist(StorageLevel.MEMORY_AND_DISK))
        self.logs, self.count = self._held[-1].map(unpack_log), self._held[-1].getNumPartitions()

    def _new_keys(self, memory: HeaderMemory) -> dict[str, str]:
        profile = get_ticket_profile(memory.ticket_system or "")
        if not profile or "permanent_id" not in profile.columns:
            return {}
        return map_moved_keys(self.logs.flatMap(partial(find_ticket_keys, profile)).collect())

    def _missing_tickets(self, files: list[Path], options: OptionsWithMemory) -> dict[str, int]:
        """Return the tickets that a later list lacks, each with the time at which it ends."""
        if len(files) < 2:
            return {}
        logs, rules = self.logs, self.rules
        at_us = logs.map(partial(_summarise, now_us())).treeReduce(_joined)["newest_us"] or now_us()
        running = logs.map(lambda log: log.take(~has_finished(log, rules, at_us)))
        cases = StoredCases(
            EventLog.concat(running.collect()),
            lambda ids: EventLog.concat(logs.map(lambda log: select_cases(log, ids)).collect()),
        )
        listings = read_listings(self.cluster, files, options)
        return reconcile(ListedTickets(), listings, cases, options.missing).ended_us

    def _with_ends(self, changes: Mapping[str, Any], memory: HeaderMemory) -> dict[str, Any]:
        """Return the rules that the history implies."""

        def counted() -> EndEvidence:
            return self.logs.map(partial(count_end_evidence, memory.products)).treeReduce(add)

        rules = with_inferred_ends(Rules(), changes, memory, counted, self._sample)
        return {name: value for name, value in rules.items() if value is not changes.get(name)}

    def _sample(self) -> EventLog:
        parts = sampled_parts(self.logs.map(lambda log: len(log.case)).sum())
        return EventLog.concat(self.logs.map(partial(sample_by_hash, parts)).collect())

    def _check_map(self, deadline: Deadline) -> None:
        if deadline.by_value:
            by_partition = self.logs.map(deadline.values)
            values = self._partitions.compute_once(
                "mapped", deadline.column, lambda: sorted(by_partition.treeReduce(or_))
            )
            deadline.check_values(values, strict=True)

    def attributes(self) -> list[str]:
        return self._summary["attributes"]

    def newest_us(self) -> int | None:
        return self._summary["newest_us"]

    def default_deadline_us(self) -> int | None:
        return self._partitions.compute_once("deadline", None, self._deadline_us)

    def sample_events(self) -> EventLog:
        return self.logs.filter(len).map(lambda log: log.split(100_000)[0]).first()

    def stores_at(self, rules: Rules, at_us: int) -> SparkStores:
        newest_us = self.newest_us() or at_us
        # All later moments see the same cases, unless inactivity ends them or events are to come.
        if at_us >= newest_us and not rules.quiet_after and not self._summary["future"]:
            at_us = newest_us
        old = self._stores.get(rules.name)
        if old and (old.cases.rules, old.cases.at_us) == (rules, at_us):
            return old
        if old:
            old.indexes.release()
        cases = SparkCases(self._partitions, rules, at_us, min(at_us, newest_us))
        stores = SparkStores(cases, CachedModels(cases, self.cache), SparkIndexes(cases))
        self._stores[rules.name] = stores
        return stores

    def close(self) -> None:
        """Free the executors' memory, and stop the session if the cluster started it."""
        for stores in self._stores.values():
            stores.indexes.release()
        for blobs in self._held:
            blobs.unpersist()
        self.cluster.close()

    @cached_property
    def _summary(self) -> dict[str, Any]:
        def compute() -> dict[str, Any]:
            summary = self.logs.map(partial(_summarise, now_us())).treeReduce(_joined)
            if not summary["activities"]:
                raise InputError("the history has no events")
            return summary

        summary = self._partitions.compute_once("summary", None, compute)

        def scan(columns: list[str]) -> list[Values]:
            return self.logs.map(partial(distinct_values, columns)).collect()

        steps = [*summary["activities"], *self._milestones]
        contents = LogContents(
            steps, summary["attributes"], bool(self._milestones), scan, self._sample
        )
        check_rules(self.rules, Rules(), contents)
        return summary

    def _deadline_us(self) -> int | None:
        """Compute the default deadline exactly, from counts alone.

        Durations are first counted between coarse cuts, and then within the one bin that holds the
        answer. Every open case's age is a cut, so no case is censored inside a bin.
        """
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
        "newest_us": find_newest_seen_us(log.events, now_us),
        "future": bool((log.time_us > now_us).any()),
        "activities": log.names("activity").to_pylist(),
        "attributes": log.attributes,
    }


def _joined(a: dict[str, Any], b: dict[str, Any]) -> dict[str, Any]:
    newest_us = max_time(a["newest_us"], b["newest_us"])
    names = {kind: sorted({*a[kind], *b[kind]}) for kind in ("activities", "attributes")}
    return {"newest_us": newest_us, "future": a["future"] or b["future"], **names}


@exporting_errors()
def _lengths(rules: Rules, at_us: int, log: EventLog) -> tuple[Ints, Ints]:
    """Return the sorted durations of the finished cases, and the ages of the open ones."""
    cases = Cases.at(log, rules, at_us)
    return np.sort(CaseSurvey.from_cases(cases).ended_us[0]), survey.ages_us(cases, at_us)


def _cuts(ended_us: Ints) -> Ints:
    return ended_us[:: -max(1, len(ended_us) // _CUTS)]


def _between(cuts_us: Ints, lengths: tuple[Ints, Ints]) -> Ints:
    return np.diff(lengths[0].searchsorted(cuts_us, "right"), prepend=0)
