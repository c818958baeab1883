"""Read the log that is to be discovered, and the reference that it is compared with."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import from_codes, strings
from cbr.data.errors import InputError, Option
from cbr.data.log import EventLog
from cbr.data.merge import Batch, merge
from cbr.data.options import ReadOptions
from cbr.data.reading.read import check_cases, read_batches, read_log, source_names
from cbr.data.text import first_line, printable
from cbr.db.file import is_case_base
from cbr.db.snapshot import reading
from cbr.discovery.conformance import Reference
from cbr.discovery.models.bpmn import bpmn_moves
from cbr.discovery.models.petri import petri_moves
from cbr.discovery.models.tokens import UnusableError, links_of, parsed
from cbr.discovery.plan import STEP_KINDS, Footprint
from cbr.model.rules import Rules
from cbr.retain.settings import rules_of

from .base import CaseBase

FILE = "file"


def read(
    sources: Sequence[Any], options: ReadOptions, by_file: bool = False
) -> tuple[EventLog, Rules]:
    """Logs, or one case base with its rules."""
    if any(map(_is_base, sources)):
        if len(sources) > 1 or by_file:
            raise InputError("give a case base alone, and group it with ", Option("by"), " COLUMN")
        return _base_log(sources[0])
    if not by_file:
        return read_log(sources, options), Rules()
    names = source_names(sources, options)
    log = merge(_of_file(batch, names[batch.source]) for batch in read_batches(sources, options))
    check_cases(log)
    return log, Rules()


def read_reference(source: Any, options: ReadOptions) -> Footprint | EventLog:
    if isinstance(source, str | os.PathLike) and os.path.isfile(source):
        path = Path(source)
        try:
            if _is_model(path):
                return _modelled(path)
            if saved := _saved(path):
                return saved
        except OSError as error:
            raise InputError(printable(f"cannot read {path}: {first_line(error)}")) from None
    return read([source], options)[0]


def _is_base(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike):
        return isinstance(source, CaseBase)
    return is_case_base(source)


def _base_log(source: Any) -> tuple[EventLog, Rules]:
    with reading(Path(getattr(source, "path", source))) as snapshot:
        log = EventLog.concat(list(snapshot.current(snapshot.segment_infos())))
        rules = rules_of(snapshot)
    if not len(log):
        raise InputError("the case base is empty: fill it with cbr load")
    return log, rules


def _of_file(batch: Batch, name: str) -> Batch:
    """Branches number their cases alike, so the file's name becomes part of each id."""
    table, name = batch.table, printable(name)
    ids = pc.binary_replace_slice(table["case"].cast(pa.string()), 0, 0, f"{name}: ")
    columns = dict(zip(table.column_names, table.columns, strict=True))
    columns |= {"case": ids, FILE: from_codes(np.zeros(table.num_rows, np.int32), strings([name]))}
    return Batch(batch.source, pa.table(columns))


def _is_model(path: Path) -> bool:
    if path.suffix.lower() != ".xml":
        return path.suffix.lower() in (".bpmn", ".bpmn2", ".pnml")
    with path.open("rb") as file:
        return bool(re.search(rb"omg\.org/spec/BPMN|<pnml\b", file.read(4096)))


def _modelled(path: Path) -> Footprint:
    try:
        root = parsed(path)
        is_net = root.tag.endswith("pnml") or path.suffix.lower() == ".pnml"
        model = petri_moves(root) if is_net else bpmn_moves(root)
        links = links_of(model)
    except UnusableError as error:
        raise InputError(
            f"{path.name} {error}: give ",
            Option("reference"),
            " a model of named tasks with exclusive and parallel gateways, or a log",
        ) from None
    steps = model.steps if model.steps in STEP_KINDS[1:] else None
    return Footprint(Reference(str(path), frozenset(links)), steps)


def _saved(path: Path) -> Footprint | None:
    """The footprint in our own JSON; None for any other file, which may be a log."""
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
        raise InputError(f"{printable(path.name)} is a damaged footprint: save it again")
    return Footprint(Reference(str(path), frozenset(links)), steps)
