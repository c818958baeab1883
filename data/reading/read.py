"""Read event logs from any source into memory, through the stages of `pipeline`."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from cbr.data import limits
from cbr.data.errors import InputError, Option
from cbr.data.files.spool import Spool
from cbr.data.formats.raw import Piece
from cbr.data.infer.mapping.memory import HeaderMemory, InformedOptions, informed
from cbr.data.log import EventLog
from cbr.data.merge import Batch
from cbr.data.merge.listings import Listing
from cbr.data.merge.moved import new_keys, ticket_keys, with_moved_joined
from cbr.data.merge.partition import Partition, joined
from cbr.data.options import ReadOptions
from cbr.data.profiles.profile import ticket_system
from cbr.data.sources.detect import stream_pieces, text_pieces
from cbr.data.sources.locate import Source, blamed, expand
from cbr.data.text import quoted

from .pipeline import checked, read_chunks
from .planning import planned

_DEFAULTS = ReadOptions()


def read_log(
    sources: Sequence[Any],
    options: ReadOptions = _DEFAULTS,
    listings: list[Listing] | None = None,
    quiet: bool = False,
) -> EventLog:
    """Return all events of the sources, each once, and each ticket under its newest key."""
    options = informed(options)
    logs = expand(sources, options.case_attributes, warn=True)
    results = read_chunks(logs, options, _partitioned, listings=listings, quiet=quiet)
    log = joined([result() for result in results])
    if profile := ticket_system(options.memory.ticket_system or ""):
        log = with_moved_joined(log, new_keys(ticket_keys(profile, log)))
    check_cases(log)
    return log


def read_batches(
    sources: Sequence[Any],
    options: ReadOptions = _DEFAULTS,
    may_be_empty: bool = False,
    listings: list[Listing] | None = None,
) -> Iterator[Batch]:
    """Yield the events in the order of their sources, in bounded memory."""
    with closing(Spool()) as spool:
        logs = expand(sources, options.case_attributes, warn=True)
        for result in read_chunks(logs, options, _unchanged, spool, None, listings, may_be_empty):
            yield result()


def _partitioned(batch: Batch, _: HeaderMemory) -> Partition:
    return Partition.of(batch)


def _unchanged(batch: Batch, _: HeaderMemory) -> Batch:
    return batch


def read_bytes(data: bytes, name: str, options: ReadOptions, packed: bool = False) -> list[Batch]:
    """Return the events in a request's body or in a part of a followed log, if any.

    Compressed and binary formats can grow beyond their size, and are read only if `packed` is set.
    """
    split = stream_pieces if packed else text_pieces

    def open_source(source: Source, options: ReadOptions, has_events: bool) -> Iterator[Piece]:
        return split(source.counted(io.BytesIO(data).read), options, has_events)

    if not data or data.isspace():
        return []
    return read_live(Source(name, open_source), options)


def read_live(source: Source, options: ReadOptions) -> list[Batch]:
    """Read a part of a feed, which may be too small to show all that a log must have."""
    results = read_chunks(
        [source], replace(options, jobs=1), _unchanged, may_be_empty=True, live=True
    )
    return [result() for result in results]


def source_names(sources: Sequence[Any], options: ReadOptions = _DEFAULTS) -> list[str]:
    """Return the names of the sources, indexed by `EventBatch.source`."""
    return [source.name for source in expand(sources, options.case_attributes)]


def look_ahead(sources: Sequence[Any], options: InformedOptions) -> None:
    """Record the first source's mapping in the options' memory, without reading all of it.

    Readers that each see only a part of the log can then map it in the same way.
    """
    checked(options)
    first, *later = expand(sources, options.case_attributes)
    with blamed(first.name):
        next(planned(first, options, False, later), None)


def check_cases(log: EventLog) -> None:
    """Refuse a case of absurd length, which shows only once the batches are merged."""
    if len(log) and log.lengths.max() > limits.CASE_EVENTS:
        case = quoted(log.ids[int(log.lengths.argmax())].as_py())
        raise InputError(
            f"case {case} has more than {limits.CASE_EVENTS:,} events, which is the limit; is ",
            Option("case"),
            " the right column?",
        )
