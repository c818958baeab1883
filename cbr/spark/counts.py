"""Discovery on Spark: each partition counts its own cases, and the counts add up."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from cbr.data.errors import InputError
from cbr.data.log import EventLog
from cbr.data.options import ReadOptions
from cbr.discovery.counts import Counts
from cbr.discovery.plan import Plan, counted_events
from cbr.discovery.result import Discovery
from cbr.model.steps import lifecycles

from .cluster import Cluster, carried, explained
from .grouping import grouped


def discover_on(spark: Any, sources: Sequence[Any], options: ReadOptions, plan: Plan) -> Discovery:
    with closing(Cluster(spark)) as cluster, explained():
        logs, backend = grouped(cluster, sources, options, None).filter(len), plan.backend
        seen = logs.map(lambda log: (lifecycles(log), int(log.time_us.max()))).collect()
        if not seen:
            raise InputError("the logs have no events")
        phases, ends_us = zip(*seen, strict=True)
        clock, at_us = plan.rules.clock, max(ends_us)
        kind = plan.step_kind(len(set().union(*phases)) > 1)

        def count(log: EventLog) -> Counts:
            with carried():
                return plan.counts(counted_events(log, kind), kind, backend, clock, at_us)

        counts = logs.map(count).treeReduce(lambda a, b: Counts.merge([a, b]))
    least = int(plan.threshold.least(counts.cases))
    return Discovery(counts, kind, "spark", least, plan.reference(counts, kind), clock=clock)
