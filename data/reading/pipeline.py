"""The first stages of every load: split the sources into chunks, then parse and map each.

A chunk has a type for each stage that it passes:

    RawChunk -> ParsedChunk -> MappedChunk -> EventBatch -> PartitionedBatch

How a column should be read can depend on rows that other workers hold: 03/04 is in March or April.
So a worker guesses from its own chunk, and reports the evidence. At the end of a source, the few
chunks for which the whole source decides otherwise are mapped again.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from cbr.data import limits, parallel
from cbr.data.errors import InputError, Option
from cbr.data.files import Spool
from cbr.data.formats import chunks
from cbr.data.formats.chunks import ParsedChunk, RawChunk, parse_chunks
from cbr.data.formats.encodings import find_codec
from cbr.data.formats.streams import OpenQuoteError
from cbr.data.infer.mapping.headers import HeaderMemory, OptionsWithMemory, to_keys, with_memory
from cbr.data.infer.mapping.plan import MappingPlan, make_plan
from cbr.data.infer.mapping.sample import RowSample
from cbr.data.infer.mapping.table_shape import choose_sample_bytes
from cbr.data.infer.roles import match_column
from cbr.data.infer.times import list_layouts
from cbr.data.infer.zones import get_zone
from cbr.data.merge import EventBatch
from cbr.data.merge.ordering import FileOrder
from cbr.data.merge.snapshots import TicketListing
from cbr.data.options import ReadOptions
from cbr.data.parallel import count_workers, map_in_order
from cbr.data.sources.locate import InputSource, prefix_errors
from cbr.data.text import sanitize

from .map_rows import read_case_table
from .reports import RejectedRows, report_source
from .source_formats import ChunkEvidence, FormatResolver, SourceFormats
from .worker import ChunkReader, ChunkResult, ChunkTask

T = TypeVar("T")
Progress = Callable[[int, int | None], None]

LARGE_BYTES = 128 << 20  # in total; below this, large chunks and loading Numba do not pay off
LARGE_CHUNK_BYTES = 64 << 20
MIN_PROCESS_WORKERS = 4  # this many threads would wait for the GIL
MIN_PROCESS_BYTES = 256 << 20  # below this, starting processes does not pay off


class _PendingChunk(NamedTuple):
    """A chunk that has been read, and that waits until the formats of its source are known."""

    task: ChunkTask
    evidence: ChunkEvidence
    formats: SourceFormats | None
    order: FileOrder | None
    listing: TicketListing | None
    load_mapped: Callable[[], Any]
    load_value: Callable[[], Any]


def read_chunks(
    sources: Sequence[InputSource],
    options: ReadOptions,
    process: Callable[[EventBatch, HeaderMemory], T],
    spool: Spool | None = None,
    progress: Progress | None = None,
    listings: list[TicketListing] | None = None,
    may_be_empty: bool = False,
    live: bool = False,
    quiet: bool = False,
) -> Iterator[Callable[[], T]]:
    """Read the sources on all cores, and yield for each chunk a function that returns its result.

    Chunks come in the order of their sources, and within a source from its oldest rows on.

    Args:
        process: Makes the result from a chunk's events, in the worker that has read them.
        spool: Holds the results. Without one they stay in memory, and come from threads, since
            copying them from processes would take as long as reading them.
        progress: Is called with the bytes done, and the total bytes if they are known.
        listings: Gets an entry for each source that is a ticket list.
        may_be_empty: Whether sources without any events are allowed.
        live: Whether this is a part of a feed, which may be too small to show all of a log.
        quiet: Whether to suppress the messages about what was detected.
    """
    options = _adapt_to_size(check_options(options), sources, may_use_processes=spool is not None)
    sizes = [source.size for source in sources]
    total = None if None in sizes else sum(filter(None, sizes))
    cases = read_case_table(options) if options.case_attributes else None
    reader = ChunkReader(process, cases, live, listings is not None)
    hold = spool.hold if spool else lambda value: lambda: value
    results = _run_tasks(reader, _split_sources(sources, options, live), options)
    activities, reported = set[str](), set[str]()
    with closing(RejectedRows(options)) as rejects, closing(results):
        for number, group in groupby(results, lambda pair: pair[0].source):
            source, resolver, waiting = sources[number], FormatResolver(MappingPlan(options)), []
            with prefix_errors(source.name):
                for task, result in group:
                    if isinstance(result, InputError):
                        raise result
                    resolver.plan = task.plan  # the first chunks may have had no rows to map
                    rejects.add(source.name, result.evidence.notes.unit, result.evidence.notes.bad)
                    _count_activities(result.evidence, activities)
                    resolver.add(result.evidence)
                    if result.evidence.has_events:
                        waiting.append(_hold_result(task, result, resolver, hold))
                    if progress:
                        progress(task.bytes_done, total)
                formats = resolver.finish()
                if not live:
                    resolver.check_complete()
                settled = (
                    _settle_formats(waiting, formats, reader, hold, options) if formats else []
                )
            if not quiet:
                report_source(source.name, source.notes, resolver, reported, live)
            parts = [pending.listing for pending in settled if pending.listing]
            if listings is not None and parts:
                listings.append(TicketListing.concat(parts))
            yield from (pending.load_value for pending in settled)
    if not activities and not may_be_empty:
        names = sanitize(sources[0].name) if len(sources) == 1 else "the logs"
        raise InputError(f"{names}: no events found")
    if progress and total is not None:
        progress(total, total)


def check_options(options: ReadOptions) -> OptionsWithMemory:
    """Refuse options that no source could be read with, and return them with a memory."""
    list_layouts(options)
    get_zone(options.timezone)
    if options.encoding:
        find_codec(options.encoding)
    if options.jobs is not None and options.jobs < 1:
        raise InputError(Option("jobs"), " must be at least 1")
    return with_memory(options)


def _adapt_to_size(
    options: OptionsWithMemory, sources: Sequence[InputSource], may_use_processes: bool
) -> OptionsWithMemory:
    """Choose the size of chunks, and the kind of workers, by the size of all sources."""
    size, workers = sum(source.text_size for source in sources), count_workers(options.jobs)
    if size < LARGE_BYTES:
        return replace(options, chunk_bytes=chunks.CHUNK_BYTES)
    share = min(size, parallel.MEMORY_BYTES // 3) // workers  # a chunk takes thrice its size
    is_worth_processes = workers >= MIN_PROCESS_WORKERS and size >= MIN_PROCESS_BYTES
    return replace(
        options,
        chunk_bytes=min(LARGE_CHUNK_BYTES, max(chunks.CHUNK_BYTES, share)),
        is_large=True,
        uses_processes=may_use_processes and is_worth_processes and not options.case_attributes,
    )


def _split_sources(
    sources: Sequence[InputSource], options: OptionsWithMemory, live: bool
) -> Iterator[ChunkTask]:
    """Split all sources into tasks. An error becomes the last task."""
    done = 0
    for number, source in enumerate(sources):
        try:
            for chunk, plan in split_with_plan(source, options, live, sources[number + 1 :]):
                yield ChunkTask(number, source.name, done + source.bytes_read, chunk, plan)
        except InputError as error:
            yield ChunkTask(number, source.name, done, error, MappingPlan(options))
            return
        done += source.size or source.bytes_read


def _run_tasks(
    reader: ChunkReader, tasks: Iterable[ChunkTask], options: OptionsWithMemory
) -> Generator[tuple[ChunkTask, ChunkResult | InputError]]:
    """Yield each task with its result. A chunk that ends inside quotes is joined with the next."""

    def needs_process(task: ChunkTask) -> bool:
        chunk = task.content
        if not isinstance(chunk, RawChunk):
            return options.uses_processes
        return chunk.holds_gil or (options.uses_processes and chunk.is_portable)

    sent, unfinished = deque[ChunkTask](), None

    def send(task: ChunkTask) -> ChunkTask:
        sent.append(task)
        return task

    with closing(map_in_order(reader, map(send, tasks), options.jobs, needs_process)) as results:
        for result in results:
            task = sent.popleft()
            if isinstance(unfinished, RawChunk) and isinstance(task.content, RawChunk):
                task = task._replace(content=unfinished.concat(task.content))
                result = reader(task)
            unfinished = task.content if isinstance(result, OpenQuoteError) else None
            if not isinstance(result, OpenQuoteError):
                yield task, result


def _hold_result(
    task: ChunkTask,
    result: ChunkResult,
    resolver: FormatResolver | None,
    hold: Callable[[Any], Any],
) -> _PendingChunk:
    """Store a result, and its mapped rows too if later chunks may still overrule its formats."""
    evidence, mapped, formats, order, listing, value = result
    if mapped:
        task = task._replace(content=InputError("the chunk is no longer at hand"))
        is_final = resolver and formats and resolver.is_settled(evidence, formats)
        mapped = None if is_final and not (order and order.needs_earlier) else mapped
    evidence = evidence._replace(notes=replace(evidence.notes, bad=[]))
    return _PendingChunk(task, evidence, formats, order, listing, hold(mapped), hold(value))


def _settle_formats(
    waiting: list[_PendingChunk],
    formats: SourceFormats,
    reader: ChunkReader,
    hold: Callable[[Any], Any],
    options: OptionsWithMemory,
) -> list[_PendingChunk]:
    """Return a source's chunks, oldest first, after redoing those that guessed wrongly."""

    def make_task(old: _PendingChunk) -> ChunkTask:
        return old.task._replace(content=old.load_mapped() or old.task.content, formats=formats)

    waiting = waiting[::-1] if formats.newest_first else waiting
    wrong = [
        i
        for i, pending in enumerate(waiting)
        if pending.formats != formats.restrict_to(pending.evidence)
    ]
    results = _run_tasks(reader, (make_task(waiting[i]) for i in wrong), options)
    for i, (task, result) in zip(wrong, results, strict=True):
        if isinstance(result, InputError):
            raise result
        waiting[i] = _hold_result(task, result, None, hold)
    order = waiting[0].order
    for i, pending in enumerate(waiting[1:], 1):
        assert order and pending.order
        if pending.order.needs_earlier:
            task = make_task(pending)._replace(order=order)
            waiting[i] = _hold_result(task, reader.read(task), None, hold)
        else:
            order.follow(pending.order)
    return waiting


def _count_activities(evidence: ChunkEvidence, seen: set[str]) -> None:
    seen.update(evidence.activities)
    if len(seen) > limits.ACTIVITIES:
        raise InputError(
            f"more than {limits.ACTIVITIES:,} distinct activities, which is the limit; is ",
            Option("activity"),
            " the right column?",
        )


def split_with_plan(
    source: InputSource, options: OptionsWithMemory, live: bool, later: Sequence[InputSource] = ()
) -> Iterator[tuple[RawChunk, MappingPlan]]:
    """Split a source, and yield each chunk with the plan for mapping it.

    The plan is made from the first rows, before any chunk goes to a worker. The `later` sources may
    be consulted to tell a status history from a ticket list.
    """
    raw_chunks, plan = source.split_chunks(options), MappingPlan(options)
    for chunk in raw_chunks:
        if chunk.has_roles:
            _refuse_table_options(options)
        elif not plan.known:
            unseen = parse_chunks(chain([chunk], raw_chunks))
            seen = deque([next(unseen)])
            if seen[0][1].table.num_rows:
                sample = RowSample(_yield_sample_tables(seen, unseen), seen[0][1].sparse)
                varies_elsewhere = partial(_any_varies, later, options, sample.names)
                plan = make_plan(sample, options, live, varies_elsewhere)
                del sample  # so that each block is freed once it is read
            while seen:
                chunk, rows = seen.popleft()
                is_sent = chunk.is_portable and options.uses_processes
                yield chunk if is_sent else RawChunk(partial(_identity, rows)), plan
            continue
        yield chunk, plan


def _identity(rows: ParsedChunk) -> ParsedChunk:
    return rows


def _yield_sample_tables(
    seen: deque[tuple[RawChunk, ParsedChunk]], unseen: Iterator[tuple[RawChunk, ParsedChunk]]
) -> Iterator[pa.Table]:
    """Yield the tables for a sample, and add each chunk that this parses to `seen`."""
    yield seen[0][1].table
    for chunk, rows in unseen:
        seen.append((chunk, rows))
        yield rows.table


def _refuse_table_options(options: OptionsWithMemory) -> None:
    """Refuse options that apply only to tables, for a format that defines its own roles."""
    if options.milestone:
        raise InputError(Option("milestone"), " is for tables, and this is a log of events")
    if isinstance(options.time, tuple):
        raise InputError("an event of this format has one time; give ", Option("time"), " once")


def _any_varies(
    sources: Sequence[InputSource],
    options: OptionsWithMemory,
    header: list[str],
    case: str,
    names: list[str],
) -> bool:
    """Return whether a source with this header has rows of one case that differ in `names`.

    Then all files with this header are status histories, whatever their order. A source without a
    size is skipped, because it can be read only once.
    """
    for source in (
        replace(original, notes=[]) for original in sources if original.size is not None
    ):
        with suppress(InputError), closing(source.split_chunks(options)) as raw_chunks:  # type: ignore[type-var]
            sample = RowSample(
                rows.table
                for _, rows in parse_chunks(chunk for chunk in raw_chunks if not chunk.has_roles)
            )
            if to_keys(sample.names) == to_keys(header):
                sample.read_more(choose_sample_bytes(options, is_first=False))
                case_name, *columns = (
                    match_column(name, sample.names) or name for name in (case, *names)
                )
                if sample.count_varying(case_name, columns)[0]:
                    return True
    return False
