"""Discover the process of some logs or a case base, and compare it with a reference."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.cases.rule_checks import LogContents, check_rules
from cbr.data.columns import from_codes, to_strings
from cbr.data.errors import InputError, Option
from cbr.data.log import EventLog
from cbr.data.merge import EventBatch, merge
from cbr.data.options import ReadOptions
from cbr.data.reading.read import check_cases, list_source_names, read_batches, read_log
from cbr.data.text import error_text, sanitize
from cbr.discovery.conformance import ReferenceFootprint
from cbr.discovery.models.references import (
    UnusableModelError,
    find_model_links,
    parse_xml,
    read_bpmn,
    read_pnml,
)
from cbr.discovery.plan import STEP_KINDS, DiscoveryPlan, StoredReference
from cbr.discovery.relations import NoiseThreshold
from cbr.discovery.result import Discovery
from cbr.kernels.backends import require_backend
from cbr.sla.rules import Rules
from cbr.spark.discovery import discover_on

from .bases import is_base, read_base
from .options import ClockKeywords, DiscoverKeywords, ReadKeywords, split_options
from .settings_file import with_settings

FILE = "file"


def discover(sources: Sequence[Any], keywords: DiscoverKeywords) -> Discovery:
    """Discover the process of logs or of one base. `keywords` must include the defaults."""
    spark, backend, reference = keywords["spark"], keywords["backend"], keywords["reference"]
    steps = keywords["steps"]
    noise = keywords["noise"]
    by = keywords["by"]
    window = keywords["window"]
    require_backend("cpu" if spark and backend == "cuda" else backend)
    if steps not in STEP_KINDS:
        raise InputError(Option("steps"), f" is one of {', '.join(STEP_KINDS)}, not {steps!r}")
    if not 0 <= noise <= 1:
        raise InputError(Option("noise"), f" is a share from 0 to 1, like 0.2, not {noise}")
    values = with_settings(keywords, ReadKeywords) | with_settings(keywords, ClockKeywords)
    options, changes = split_options(values, Rules())
    rules = Rules().with_changes(changes)
    expected = None if reference is None else read_reference(reference, options)
    is_path = isinstance(reference, str | os.PathLike) and os.path.exists(reference)
    name = os.fspath(reference) if is_path else "the reference log"
    threshold = NoiseThreshold(keywords["min_count"], keywords["min_share"])
    plan = DiscoveryPlan(steps, threshold, expected, name, backend, rules, noise)
    if spark is not None:
        if by or window:
            left_out = Option("by"), " and ", Option("window")
            raise InputError(Option("spark"), " cannot compare groups: leave out ", *left_out)
        return discover_on(spark, sources, options, plan)
    log, stored_rules = _read_sources(sources, options, by == FILE)
    check_rules(rules, Rules(), LogContents.from_log(log, options.memory.milestones))
    if rules.end and not rules.ticket_system:  # then a ticket's latest status decides, as in a base
        system = options.memory.ticket_system or stored_rules.ticket_system
        rules = replace(rules, ticket_system=system)
    clock = rules.clock if rules.hours or rules.holidays else stored_rules.clock
    return replace(plan, rules=rules, base_rules=stored_rules).run(log, clock, by, window)


def _read_sources(
    sources: Sequence[Any], options: ReadOptions, by_file: bool = False
) -> tuple[EventLog, Rules]:
    """Read logs, or one case base with its rules."""
    if any(map(is_base, sources)):
        if len(sources) > 1:
            raise InputError("give a case base alone, or only logs")
        log, rules = read_base(sources[0])
        if by_file and FILE not in log.attributes:
            raise InputError(Option("by", FILE), " needs logs: a base does not record its files")
        return log, rules
    if not by_file:
        return read_log(sources, options), Rules()
    names = list_source_names(sources, options)
    log = merge(
        _with_file_name(batch, names[batch.source]) for batch in read_batches(sources, options)
    )
    check_cases(log)
    return log, Rules()


def read_reference(source: Any, options: ReadOptions) -> StoredReference | EventLog:
    """Read a reference: a BPMN or PNML model, a saved footprint, a log or a base."""
    if isinstance(source, str | os.PathLike) and os.path.isfile(source):
        path = Path(source)
        try:
            if _is_model(path):
                return _read_model(path)
            if saved := _read_saved(path):
                return saved
        except OSError as error:
            raise InputError(sanitize(f"cannot read {path}: {error_text(error)}")) from None
    return _read_sources([source], options)[0]


def _with_file_name(batch: EventBatch, name: str) -> EventBatch:
    """Add a column with the file's name, and prefix the ids, since branches may share them."""
    table, name = batch.table, sanitize(name)
    ids = pc.binary_replace_slice(table["case"].cast(pa.string()), 0, 0, f"{name}: ")
    columns = dict(zip(table.column_names, table.columns, strict=True))
    columns |= {
        "case": ids,
        FILE: from_codes(np.zeros(table.num_rows, np.int32), to_strings([name])),
    }
    return EventBatch(batch.source, pa.table(columns))


def _is_model(path: Path) -> bool:
    if path.suffix.lower() != ".xml":
        return path.suffix.lower() in (".bpmn", ".bpmn2", ".pnml")
    with path.open("rb") as file:
        return bool(re.search(rb"omg\.org/spec/BPMN|<pnml\b", file.read(4096)))


def _read_model(path: Path) -> StoredReference:
    try:
        root = parse_xml(path)
        is_net = root.tag.endswith("pnml") or path.suffix.lower() == ".pnml"
        model = read_pnml(root) if is_net else read_bpmn(root)
        links = find_model_links(model)
    except UnusableModelError as error:
        raise InputError(
            f"{path.name} {error}: give ",
            Option("reference"),
            " a model of named tasks with exclusive and parallel gateways, or a log",
        ) from None
    steps = model.steps if model.steps in STEP_KINDS[1:] else None
    return StoredReference(ReferenceFootprint(str(path), frozenset(links)), steps)


def _read_saved(path: Path) -> StoredReference | None:
    """Read a footprint from our own JSON. Return None for any other file, which may be a log."""
    if path.suffix.lower() != ".json":
        return None
    try:
        saved = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        return None
    if not isinstance(saved, dict) or "flow" not in saved:
        return None
    try:
        least, steps = saved.get("min_count", 1), saved.get("step_kind")
        links = {(link["from"], link["to"]) for link in saved["flow"] if link["count"] >= least}
        sound = all(isinstance(step, str) for link in links for step in link)
    except (KeyError, TypeError):
        sound = False
    if not sound or steps not in (None, *STEP_KINDS[1:]):
        raise InputError(f"{sanitize(path.name)} is a damaged footprint: save it again")
    return StoredReference(ReferenceFootprint(str(path), frozenset(links)), steps)
