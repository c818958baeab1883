"""Read event logs from any source into memory, through the stages of `pipeline`."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from cbr.data import limits
from cbr.data.errors import InputError, Option
from cbr.data.files import Spool
from cbr.data.formats.chunks import RawChunk
from cbr.data.infer.mapping.headers import HeaderMemory, OptionsWithMemory, with_memory
from cbr.data.log import EventLog
from cbr.data.merge import EventBatch
from cbr.data.merge.moved_tickets import find_ticket_keys, join_moved_cases, map_moved_keys
from cbr.data.merge.partition import PartitionedBatch, merge_partitions
from cbr.data.merge.snapshots import TicketListing
from cbr.data.options import ReadOptions
from cbr.data.profiles.profile import get_ticket_profile
from cbr.data.sources.detect import split_stream, split_text
from cbr.data.sources.locate import InputSource, expand_sources, prefix_errors
from cbr.data.text import quote_text

from .pipeline import check_options, read_chunks, split_with_plan

_DEFAULTS = ReadOptions()


def read_log(
    sources: Sequence[Any],
    options: ReadOptions = _DEFAULTS,
    listings: list[TicketListing] | None = None,
    quiet: bool = False,
) -> EventLog:
    """Return all events of the sources, each once, and each ticket under its newest key."""
    options = with_memory(options)
    logs = expand_sources(sources, options.case_attributes, warn=True)
    results = read_chunks(logs, options, _partition, listings=listings, quiet=quiet)
    log = merge_partitions([result() for result in results])
    if profile := get_ticket_profile(options.memory.ticket_system or ""):
        log = join_moved_cases(log, map_moved_keys(find_ticket_keys(profile, log)))
    check_cases(log)
    return log


def read_batches(
    sources: Sequence[Any],
    options: ReadOptions = _DEFAULTS,
    may_be_empty: bool = False,
    listings: list[TicketListing] | None = None,
) -> Iterator[EventBatch]:
    """Yield the events in the order of their sources, in bounded memory."""
    with closing(Spool()) as spool:
        logs = expand_sources(sources, options.case_attributes, warn=True)
        for result in read_chunks(logs, options, _keep_batch, spool, None, listings, may_be_empty):
            yield result()


def _partition(batch: EventBatch, _: HeaderMemory) -> PartitionedBatch:
    return PartitionedBatch.from_batch(batch)


def _keep_batch(batch: EventBatch, _: HeaderMemory) -> EventBatch:
    return batch


def read_bytes(
    data: bytes, name: str, options: ReadOptions, packed: bool = False
) -> list[EventBatch]:
    """Return the events in a request's body or in a part of a followed log, if any.

    Compressed and binary formats can grow beyond their size, and are read only if `packed` is set.
    """
    split = split_stream if packed else split_text

    def open_source(
        source: InputSource, options: ReadOptions, has_events: bool
    ) -> Iterator[RawChunk]:
        return split(source.open_stream(io.BytesIO(data).read), options, has_events)

    if not data or data.isspace():
        return []
    return read_live(InputSource(name, open_source), options)


def read_live(source: InputSource, options: ReadOptions) -> list[EventBatch]:
    """Read a part of a feed, which may be too small to show all that a log must have."""
    results = read_chunks(
        [source], replace(options, jobs=1), _keep_batch, may_be_empty=True, live=True
    )
    return [result() for result in results]


def list_source_names(sources: Sequence[Any], options: ReadOptions = _DEFAULTS) -> list[str]:
    """Return the names of the sources, indexed by `EventBatch.source`."""
    return [source.name for source in expand_sources(sources, options.case_attributes)]


def remember_mapping(sources: Sequence[Any], options: OptionsWithMemory) -> None:
    """Record the first source's mapping in the options' memory, without reading all of it.

    Readers that each see only a part of the log can then map it in the same way.
    """
    check_options(options)
    first, *later = expand_sources(sources, options.case_attributes)
    with prefix_errors(first.name):
        next(split_with_plan(first, options, False, later), None)


def check_cases(log: EventLog) -> None:
    """Refuse a case of absurd length, which shows only once the batches are merged."""
    if len(log) and log.lengths.max() > limits.CASE_EVENTS:
        case = quote_text(log.ids[int(log.lengths.argmax())].as_py())
        raise InputError(
            f"case {case} has more than {limits.CASE_EVENTS:,} events, which is the limit; is ",
            Option("case"),
            " the right column?",
        )
