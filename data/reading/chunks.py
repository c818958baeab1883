"""A worker's part in reading: parse one chunk, map it to events, and take these further."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cbr.data.columns import Ints, by_value, to_arrow
from cbr.data.errors import InputError
from cbr.data.formats.raw import CUT_OFF, Piece
from cbr.data.formats.text_blocks import OpenQuoteError
from cbr.data.infer.mapping.memory import HeaderMemory
from cbr.data.infer.mapping.plan import Plan
from cbr.data.infer.zones import EARLIEST, TimeKind
from cbr.data.log import CORE, LOCAL, SNAPSHOT, UPDATE
from cbr.data.merge import Batch
from cbr.data.merge.listings import Listing, is_list, with_skipped
from cbr.data.merge.snapshots import ROW_BEGINS, Versions, row_beginnings

from .blocks import CaseTable, ParsedBlock, parse_block
from .evidence import Evidence
from .file_order import FileOrder
from .local_marks import local_marks
from .resolve import FormatResolver, Formats


class Chunk(NamedTuple):
    """A part of a source, with all that is needed to read it.

    Attributes:
        content: The part. An error travels here too, so that the first one is reported.
        formats: Those of the whole source. Until they are known, a chunk goes by its own rows.
        order: What the earlier chunks show about the hour that the clocks repeat.
    """

    source: int
    name: str
    done: int  # the bytes of all sources up to its end
    content: Piece | ParsedBlock | InputError
    plan: Plan
    formats: Formats | None = None
    order: FileOrder | None = None


class ChunkResult(NamedTuple):
    """What became of a chunk.

    Attributes:
        block: The parsed rows, unless they are quick to read again.
        formats: As far as they concern this chunk; None if it has not been mapped.
        value: What `ChunkReader.then` has made of the events.
    """

    evidence: Evidence
    block: ParsedBlock | None
    formats: Formats | None = None
    order: FileOrder | None = None
    listing: Listing | None = None
    value: Any = None


@dataclass(frozen=True)
class ChunkReader:
    """Reads chunks, in a thread or in another process.

    Attributes:
        then: Takes a chunk's events, and what has been recognised in the sources so far.
        live: Whether the rows are part of a feed.
        notes_lists: Whether to note which cases a list shows.
    """

    then: Callable[[Batch, HeaderMemory], Any]
    cases: CaseTable | None
    live: bool
    notes_lists: bool

    def __call__(self, chunk: Chunk) -> ChunkResult | InputError | OpenQuoteError:
        try:
            return self.read(chunk)
        except (InputError, OpenQuoteError) as error:
            return error.with_traceback(None)

    def read(self, chunk: Chunk) -> ChunkResult:
        content, plan = chunk.content, chunk.plan
        if isinstance(content, InputError):
            raise content
        if isinstance(content, Piece):
            block, is_on_disk = (
                parse_block(content, plan, self.cases, self.live),
                content.is_on_disk,
            )
        else:
            block, is_on_disk = content, False
        evidence = Evidence.of(block, plan)
        result = ChunkResult(evidence, None if is_on_disk else block)
        if not evidence.has_events or (block.notes.bad and not plan.options.skip_bad_rows):
            return result
        if not (formats := chunk.formats or _guessed(evidence, plan)):
            return result
        order = chunk.order or FileOrder(plan.options.timezone)
        table = order.settle(_events(block, formats, chunk))
        if block.notes.bad and is_list(table):
            rows = [row.content for row in block.notes.bad]
            table = with_skipped(table, rows, bool(block.notes.remarks[CUT_OFF]))
        return result._replace(
            formats=formats.of_block(evidence),
            order=order,
            listing=Listing.of(chunk.name, table) if self.notes_lists and is_list(table) else None,
            value=self.then(Batch(chunk.source, table), plan.options.memory),
        )


def _guessed(evidence: Evidence, plan: Plan) -> Formats | None:
    """Return the likeliest formats by this block alone, or None if none fit all its rows."""
    with suppress(InputError):
        resolver = FormatResolver(plan)
        resolver.add(evidence)
        return resolver.decide(may_guess=True)
    return None


def _events(block: ParsedBlock, formats: Formats, chunk: Chunk) -> pa.Table:
    """Return a block's events in the form of `Batch.table`, oldest row first."""
    reading = block.times[formats.time]
    core, kinds, reserved = block.core | {"time": reading.to_arrow()}, reading.kinds, {}
    if block.is_update is not None:
        core["time"] = core["time"].filter(to_arrow(~block.is_update))
        kinds = np.minimum(kinds[~block.is_update], np.int8(TimeKind.LOCAL))
        reserved = _list_marks(reading.us, block, formats.listed_us)
    columns = {name: core[name] for name in CORE}
    for name, versions in block.attributes.items():
        if versions:
            columns[formats.names[name]] = versions[formats.attributes[name]]
    local = {formats.names[name]: flags for name, flags in block.local_attributes.items()}
    if marks := local_marks(kinds, local, chunk.name, chunk.plan.options):
        columns[LOCAL] = marks
    table = pa.table(columns | reserved)
    if not formats.newest_first:
        return table
    rows = np.arange(len(table)) if block.rows is None else block.rows
    return table.take(to_arrow(np.argsort(-rows, kind="stable")))


def _list_marks(time_us: Ints, block: ParsedBlock, listed_us: int | None) -> dict[str, pa.Array]:
    """Say for each event of a list from which row it comes, and as of when that row is."""
    rows, is_update = block.rows, block.is_update
    assert rows is not None and is_update is not None
    version_us = np.full(rows[-1] + 1, EARLIEST if listed_us is None else listed_us)
    np.maximum.at(version_us, rows, time_us)
    dated = np.zeros(len(version_us), np.bool_)
    version_us[rows[is_update]], dated[rows[is_update]] = time_us[is_update], True
    rows = rows[~is_update]
    is_change = by_value(block.core["activity"], UPDATE.__eq__, False)
    versions = Versions(version_us[rows], dated[rows], is_change)
    return {SNAPSHOT: versions.to_column(), ROW_BEGINS: row_beginnings(rows)}
