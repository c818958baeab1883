"""A worker's part of a read: parse one chunk, map it to events, and process them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cbr.data.columns import Ints, map_values, to_arrow
from cbr.data.errors import InputError
from cbr.data.formats.chunks import CUT_OFF, RawChunk
from cbr.data.formats.streams import OpenQuoteError
from cbr.data.infer.mapping.headers import HeaderMemory
from cbr.data.infer.mapping.plan import MappingPlan
from cbr.data.infer.zones import EARLIEST, TimeKind
from cbr.data.log import CORE, LOCAL, SNAPSHOT, UPDATE
from cbr.data.merge import EventBatch
from cbr.data.merge.local_times import build_local_marks
from cbr.data.merge.ordering import FileOrder
from cbr.data.merge.snapshots import (
    ROW_BEGINS,
    SnapshotVersions,
    TicketListing,
    is_from_ticket_list,
    mark_row_beginnings,
    with_skipped_rows,
)

from .map_rows import CaseTable, MappedChunk, map_chunk
from .source_formats import ChunkEvidence, FormatResolver, SourceFormats


class ChunkTask(NamedTuple):
    """A chunk, with all that a worker needs in order to read it.

    Attributes:
        source: The number of its source.
        name: The name of its source.
        bytes_done: The bytes of all sources up to its end, for showing progress.
        content: The chunk. An error from splitting is passed here too, so that errors are reported
            in the order of the input.
        formats: The formats of the whole source. While they are unknown, the worker guesses them.
        order: What the earlier chunks show about the hour that the clocks repeat.
    """

    source: int
    name: str
    bytes_done: int  # the bytes of all sources up to its end
    content: RawChunk | MappedChunk | InputError
    plan: MappingPlan
    formats: SourceFormats | None = None
    order: FileOrder | None = None


class ChunkResult(NamedTuple):
    """What a worker returns for a chunk.

    Attributes:
        mapped: The mapped rows, unless the chunk is cheap to read again.
        formats: The formats that were applied to this chunk, or None if it gave no batch.
        value: The result of `ChunkReader.process`.
    """

    evidence: ChunkEvidence
    mapped: MappedChunk | None
    formats: SourceFormats | None = None
    order: FileOrder | None = None
    listing: TicketListing | None = None
    value: Any = None


@dataclass(frozen=True)
class ChunkReader:
    """The function that a worker calls for each chunk, in a thread or in another process.

    Attributes:
        process: Takes a chunk's events, and what has been recognised in the sources so far.
        live: Whether the rows are part of a feed.
        notes_lists: Whether to record which cases a ticket list shows.
    """

    process: Callable[[EventBatch, HeaderMemory], Any]
    cases: CaseTable | None
    live: bool
    notes_lists: bool

    def __call__(self, task: ChunkTask) -> ChunkResult | InputError | OpenQuoteError:
        """Read a chunk, and return any error so that it can be handled in order."""
        try:
            return self.read(task)
        except (InputError, OpenQuoteError) as error:
            return error.with_traceback(None)

    def read(self, task: ChunkTask) -> ChunkResult:
        """Map a chunk, apply the formats, and process the resulting batch of events."""
        content, plan = task.content, task.plan
        if isinstance(content, InputError):
            raise content
        if isinstance(content, RawChunk):
            mapped = map_chunk(content, plan, self.cases, self.live)
            is_on_disk = content.is_on_disk
        else:
            mapped, is_on_disk = content, False
        evidence = ChunkEvidence.from_chunk(mapped, plan)
        result = ChunkResult(evidence, None if is_on_disk else mapped)
        if not evidence.has_events or (mapped.notes.bad and not plan.options.skip_bad_rows):
            return result
        if not (formats := task.formats or _guess_formats(evidence, plan)):
            return result
        order = task.order or FileOrder(plan.options.timezone)
        table = order.settle(_apply_formats(mapped, formats, task))
        if mapped.notes.bad and is_from_ticket_list(table):
            rows = [row.content for row in mapped.notes.bad]
            table = with_skipped_rows(table, rows, bool(mapped.notes.remarks[CUT_OFF]))
        return result._replace(
            formats=formats.restrict_to(evidence),
            order=order,
            listing=TicketListing.from_events(task.name, table)
            if self.notes_lists and is_from_ticket_list(table)
            else None,
            value=self.process(EventBatch(task.source, table), plan.options.memory),
        )


def _guess_formats(evidence: ChunkEvidence, plan: MappingPlan) -> SourceFormats | None:
    """Return the likeliest formats by this chunk alone, or None if none fit all its rows."""
    with suppress(InputError):
        resolver = FormatResolver(plan)
        resolver.add(evidence)
        return resolver.decide(may_guess=True)
    return None


def _apply_formats(mapped: MappedChunk, formats: SourceFormats, task: ChunkTask) -> pa.Table:
    """Apply the formats to a chunk, and return the table of its batch, oldest row first."""
    reading = mapped.times[formats.time]
    core, kinds, reserved = mapped.core | {"time": reading.to_arrow()}, reading.kinds, {}
    if mapped.is_update is not None:
        core["time"] = core["time"].filter(to_arrow(~mapped.is_update))
        kinds = np.minimum(kinds[~mapped.is_update], np.int8(TimeKind.LOCAL))
        reserved = _build_list_marks(reading.us, mapped, formats.listed_us)
    columns = {name: core[name] for name in CORE}
    for name, by_layout in mapped.attributes.items():
        if by_layout:
            columns[formats.names[name]] = by_layout[formats.attributes[name]]
    local = {formats.names[name]: flags for name, flags in mapped.local_attributes.items()}
    if marks := build_local_marks(kinds, local, task.name, task.plan.options):
        columns[LOCAL] = marks
    table = pa.table(columns | reserved)
    if not formats.newest_first:
        return table
    rows = np.arange(len(table)) if mapped.rows is None else mapped.rows
    return table.take(to_arrow(np.argsort(-rows, kind="stable")))


def _build_list_marks(
    time_us: Ints, mapped: MappedChunk, listed_us: int | None
) -> dict[str, pa.Array]:
    """Build the columns `SNAPSHOT` and `ROW_BEGINS` for the events of a ticket list."""
    rows, is_update = mapped.rows, mapped.is_update
    assert rows is not None and is_update is not None
    version_us = np.full(rows[-1] + 1, EARLIEST if listed_us is None else listed_us)
    np.maximum.at(version_us, rows, time_us)
    dated = np.zeros(len(version_us), np.bool_)
    version_us[rows[is_update]], dated[rows[is_update]] = time_us[is_update], True
    rows = rows[~is_update]
    is_change = map_values(mapped.core["activity"], UPDATE.__eq__, False)
    versions = SnapshotVersions(version_us[rows], dated[rows], is_change)
    return {SNAPSHOT: versions.to_column(), ROW_BEGINS: mark_row_beginnings(rows)}
