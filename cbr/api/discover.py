"""`discover`: from logs, or a case base, to a `Discovery`."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any, Unpack

from cbr.data.errors import InputError, Option
from cbr.data.sources.locate import flat
from cbr.discovery.plan import STEP_KINDS, Plan
from cbr.discovery.relations import Threshold
from cbr.discovery.result import Discovery
from cbr.kernels.backends import Backend, require
from cbr.model.checks import Contents, check_rules
from cbr.model.rules import Rules
from cbr.spark.counts import discover_on

from .discovery_inputs import FILE, read, read_reference
from .keywords import DiscoverKeywords, settled, split_options, takes
from .settings_file import defaults_from_config


@defaults_from_config
@takes(DiscoverKeywords)
def discover(
    *sources: Any,
    by: str | None = None,
    window: str | None = None,
    reference: Any = None,
    min_count: int = 1,
    min_share: float = 0.0,
    noise: float = 0.0,
    steps: str = "auto",
    backend: Backend = "auto",
    spark: Any = None,
    **keywords: Unpack[DiscoverKeywords],
) -> Discovery:
    """Find the flow, handovers, relations, gateways and conformance of logs or of a case base.

    Sources are paths or tables. `by` (a column, or "file") and `window` (like "7d") give a
    footprint for each group of cases. `reference` is a log, a case base, a saved footprint or a
    BPMN or PNML model. What occurs under `min_count` times, or `min_share` times a case, is left
    out of the relations; `noise`, from 0 to 1, is the threshold of the model. `steps` is
    "activity", "lifecycle" or "complete". `spark` is a master's URL or a session, which then
    counts. With `end` or `quiet_after`, only finished cases count towards the ends of the process,
    and the model; with a calendar, waits are working time. Other keywords read the logs, as in
    `CaseBase.load`.
    """
    require("cpu" if spark and backend == "cuda" else backend)
    if steps not in STEP_KINDS:
        raise InputError(Option("steps"), f" is one of {', '.join(STEP_KINDS)}, not {steps!r}")
    if not 0 <= noise <= 1:
        raise InputError(Option("noise"), f" is a share from 0 to 1, like 0.2, not {noise}")
    options, changes = split_options(settled(keywords, DiscoverKeywords), Rules())
    rules = Rules().changed(changes)
    given = None if reference is None else read_reference(reference, options)
    is_path = isinstance(reference, str | os.PathLike) and os.path.exists(reference)
    name = os.fspath(reference) if is_path else "the reference log"
    plan = Plan(steps, Threshold(min_count, min_share), given, name, backend, rules, noise)
    if spark is None:
        log, own = read(flat(sources), options, by == FILE)
        check_rules(rules, Rules(), Contents.of(log, options.memory.milestones))
        if rules.end and not rules.ticket_system:
            rules = replace(rules, ticket_system=options.memory.ticket_system or own.ticket_system)
        clock = rules.clock if rules.hours or rules.holidays else own.clock
        return replace(plan, rules=rules, own_rules=own).on(log, clock, by, window)
    if by or window:
        raise InputError(
            Option("spark"),
            " sums one footprint: leave out ",
            Option("by"),
            " and ",
            Option("window"),
        )
    return discover_on(spark, flat(sources), options, plan)
