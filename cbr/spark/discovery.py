"""Discovery on Spark: each partition counts its own cases, and the counts add up."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from cbr.cases.steps import lifecycles
from cbr.data.errors import InputError
from cbr.data.log import EventLog
from cbr.data.options import ReadOptions
from cbr.discovery.counts import LogCounts
from cbr.discovery.models.variants import Variants
from cbr.discovery.plan import DiscoveryPlan
from cbr.discovery.result import Discovery

from .cluster import Cluster, exporting_errors, importing_errors
from .grouping import group_by_case

MOST_EVENTS = 20_000_000  # of the distinct paths, which the driver mines
_Summary = tuple[LogCounts, Variants | None]


def discover_on(
    spark: Any, sources: Sequence[Any], options: ReadOptions, plan: DiscoveryPlan
) -> Discovery:
    """Run discovery on a cluster. Only counts and distinct paths reach the driver."""
    with closing(Cluster(spark)) as cluster, importing_errors():
        logs, backend = group_by_case(cluster, sources, options, None).filter(len), plan.backend
        seen = logs.map(lambda log: (lifecycles(log), int(log.time_us.max()))).collect()
        if not seen:
            raise InputError("the logs have no events")
        phases, ends_us = zip(*seen, strict=True)
        clock, at_us = plan.rules.clock, max(ends_us)
        kind = plan.choose_step_kind(len(set().union(*phases)) > 1)

        def count(log: EventLog) -> _Summary:
            with exporting_errors():
                counts = plan.count(log, kind, backend, clock, at_us)
                return counts, _if_few(plan.find_variants(log, kind, at_us))

        counts, variants = logs.map(count).treeReduce(_joined)
    least = int(plan.threshold.compute_min_count(counts.cases))
    return Discovery(
        counts, kind, "spark", least, plan.choose_reference(counts, kind), clock=clock,
        variants=variants.deduplicate if variants else None, noise=plan.noise,
    )  # fmt: skip


def _if_few(variants: Variants) -> Variants | None:
    return variants if len(variants.step) <= MOST_EVENTS else None


def _joined(a: _Summary, b: _Summary) -> _Summary:
    variants = _if_few(Variants.merge([a[1], b[1]])) if a[1] and b[1] else None
    return LogCounts.merge([a[0], b[0]]), variants
