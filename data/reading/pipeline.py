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
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

from cbr.data import limits, parallel
from cbr.data.errors import InputError, Option
from cbr.data.files.spool import Spool
from cbr.data.formats import raw
from cbr.data.formats.encodings import codec_named
from cbr.data.formats.raw import Piece
from cbr.data.formats.text_blocks import OpenQuoteError
from cbr.data.infer.mapping.memory import HeaderMemory, InformedOptions, informed
from cbr.data.infer.mapping.plan import Plan
from cbr.data.infer.times import layouts_for
from cbr.data.infer.zones import zone_named
from cbr.data.merge import Batch
from cbr.data.merge.listings import Listing
from cbr.data.options import ReadOptions
from cbr.data.parallel import in_order, worker_count
from cbr.data.sources.locate import Source, blamed
from cbr.data.text import printable

from .case_tables import read_case_table
from .chunks import Chunk, ChunkReader, ChunkResult
from .evidence import Evidence
from .file_order import FileOrder
from .notices import report
from .planning import planned
from .rejects import Rejects
from .resolve import FormatResolver, Formats

T = TypeVar("T")
Progress = Callable[[int, int | None], None]

LARGE_BYTES = 128 << 20  # in total; below this, large chunks and loading Numba do not pay off
LARGE_BLOCK_BYTES = 64 << 20
PROCESSES_FROM = 4  # this many threads would wait for the GIL
PROCESSES_FROM_BYTES = 256 << 20  # below this, starting processes does not pay off


class _PendingChunk(NamedTuple):
    """A chunk that has been read, and that waits until the formats of its source are known."""

    task: Chunk
    evidence: Evidence
    formats: Formats | None
    order: FileOrder | None
    listing: Listing | None
    load_mapped: Callable[[], Any]
    load_value: Callable[[], Any]


def read_chunks(
    sources: Sequence[Source],
    options: ReadOptions,
    process: Callable[[Batch, HeaderMemory], T],
    spool: Spool | None = None,
    progress: Progress | None = None,
    listings: list[Listing] | None = None,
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
    options = _sized(checked(options), sources, may_use_processes=spool is not None)
    sizes = [source.size for source in sources]
    total = None if None in sizes else sum(filter(None, sizes))
    cases = read_case_table(options) if options.case_attributes else None
    reader = ChunkReader(process, cases, live, listings is not None)
    hold = spool.hold if spool else lambda value: lambda: value
    results = _results(reader, _chunks(sources, options, live), options)
    activities, reported = set[str](), set[str]()
    with closing(Rejects(options)) as rejects, closing(results):
        for number, group in groupby(results, lambda pair: pair[0].source):
            source, resolver, waiting = sources[number], FormatResolver(Plan(options)), []
            with blamed(source.name):
                for task, result in group:
                    if isinstance(result, InputError):
                        raise result
                    resolver.plan = task.plan  # the first chunks may have had no rows to map
                    rejects.add(source.name, result.evidence.notes.unit, result.evidence.notes.bad)
                    _count_activities(result.evidence, activities)
                    resolver.add(result.evidence)
                    if result.evidence.has_events:
                        waiting.append(_waiting(task, result, resolver, hold))
                    if progress:
                        progress(task.done, total)
                formats = resolver.finish()
                if not live:
                    resolver.check_complete()
                settled = _settled(waiting, formats, reader, hold, options) if formats else []
            if not quiet:
                report(source.name, source.notes, resolver, reported, live)
            parts = [pending.listing for pending in settled if pending.listing]
            if listings is not None and parts:
                listings.append(Listing.concat(parts))
            yield from (pending.load_value for pending in settled)
    if not activities and not may_be_empty:
        names = printable(sources[0].name) if len(sources) == 1 else "the logs"
        raise InputError(f"{names}: no events found")
    if progress and total is not None:
        progress(total, total)


def checked(options: ReadOptions) -> InformedOptions:
    """Refuse options that no source could be read with, and return them with a memory."""
    layouts_for(options)
    zone_named(options.timezone)
    if options.encoding:
        codec_named(options.encoding)
    if options.jobs is not None and options.jobs < 1:
        raise InputError(Option("jobs"), " must be at least 1")
    return informed(options)


def _sized(
    options: InformedOptions, sources: Sequence[Source], may_use_processes: bool
) -> InformedOptions:
    """Choose the size of chunks, and the kind of workers, by the size of all sources."""
    size, workers = sum(source.text_size for source in sources), worker_count(options.jobs)
    if size < LARGE_BYTES:
        return replace(options, block_bytes=raw.BLOCK_BYTES)
    share = min(size, parallel.MEMORY_BYTES // 3) // workers  # a chunk takes thrice its size
    is_worth_processes = workers >= PROCESSES_FROM and size >= PROCESSES_FROM_BYTES
    return replace(
        options,
        block_bytes=min(LARGE_BLOCK_BYTES, max(raw.BLOCK_BYTES, share)),
        is_large=True,
        uses_processes=may_use_processes and is_worth_processes and not options.case_attributes,
    )


def _chunks(sources: Sequence[Source], options: InformedOptions, live: bool) -> Iterator[Chunk]:
    """Split all sources into tasks. An error becomes the last task."""
    done = 0
    for number, source in enumerate(sources):
        try:
            for chunk, plan in planned(source, options, live, sources[number + 1 :]):
                yield Chunk(number, source.name, done + source.done, chunk, plan)
        except InputError as error:
            yield Chunk(number, source.name, done, error, Plan(options))
            return
        done += source.size or source.done


def _results(
    reader: ChunkReader, tasks: Iterable[Chunk], options: InformedOptions
) -> Generator[tuple[Chunk, ChunkResult | InputError]]:
    """Yield each task with its result. A chunk that ends inside quotes is joined with the next."""

    def needs_process(task: Chunk) -> bool:
        chunk = task.content
        if not isinstance(chunk, Piece):
            return options.uses_processes
        return chunk.holds_gil or (options.uses_processes and chunk.is_portable)

    sent, unfinished = deque[Chunk](), None

    def send(task: Chunk) -> Chunk:
        sent.append(task)
        return task

    with closing(in_order(reader, map(send, tasks), options.jobs, needs_process)) as results:
        for result in results:
            task = sent.popleft()
            if isinstance(unfinished, Piece) and isinstance(task.content, Piece):
                task = task._replace(content=unfinished.joined(task.content))
                result = reader(task)
            unfinished = task.content if isinstance(result, OpenQuoteError) else None
            if not isinstance(result, OpenQuoteError):
                yield task, result


def _waiting(
    task: Chunk, result: ChunkResult, resolver: FormatResolver | None, hold: Callable[[Any], Any]
) -> _PendingChunk:
    """Store a result, and its mapped rows too if later chunks may still overrule its formats."""
    evidence, mapped, formats, order, listing, value = result
    if mapped:
        task = task._replace(content=InputError("the chunk is no longer at hand"))
        is_final = resolver and formats and resolver.is_settled(evidence, formats)
        mapped = None if is_final and not (order and order.needs_earlier) else mapped
    evidence = evidence._replace(notes=replace(evidence.notes, bad=[]))
    return _PendingChunk(task, evidence, formats, order, listing, hold(mapped), hold(value))


def _settled(
    waiting: list[_PendingChunk],
    formats: Formats,
    reader: ChunkReader,
    hold: Callable[[Any], Any],
    options: InformedOptions,
) -> list[_PendingChunk]:
    """Return a source's chunks, oldest first, after redoing those that guessed wrongly."""

    def make_task(old: _PendingChunk) -> Chunk:
        return old.task._replace(content=old.load_mapped() or old.task.content, formats=formats)

    waiting = waiting[::-1] if formats.newest_first else waiting
    wrong = [
        i
        for i, pending in enumerate(waiting)
        if pending.formats != formats.of_block(pending.evidence)
    ]
    results = _results(reader, (make_task(waiting[i]) for i in wrong), options)
    for i, (task, result) in zip(wrong, results, strict=True):
        if isinstance(result, InputError):
            raise result
        waiting[i] = _waiting(task, result, None, hold)
    order = waiting[0].order
    for i, pending in enumerate(waiting[1:], 1):
        assert order and pending.order
        if pending.order.needs_earlier:
            task = make_task(pending)._replace(order=order)
            waiting[i] = _waiting(task, reader.read(task), None, hold)
        else:
            order.follow(pending.order)
    return waiting


def _count_activities(evidence: Evidence, seen: set[str]) -> None:
    seen.update(evidence.activities)
    if len(seen) > limits.ACTIVITIES:
        raise InputError(
            f"more than {limits.ACTIVITIES:,} distinct activities, which is the limit; is ",
            Option("activity"),
            " the right column?",
        )
