"""Group a history's events by case on a cluster.

Executors read the files with our own readers, and Spark shuffles the events as Arrow blocks by the
hash of their case's id.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from cbr.data.errors import InputError, Option
from cbr.data.infer.mapping.headers import with_memory
from cbr.data.infer.roles import try_find_roles
from cbr.data.log import EventLog
from cbr.data.merge import EventBatch, merge, split_into_buckets
from cbr.data.merge.moved_tickets import rename_cases
from cbr.data.merge.snapshots import TicketListing
from cbr.data.options import ReadOptions
from cbr.data.profiles.profile import recognise_profile
from cbr.data.reading.read import check_cases, read_batches, remember_mapping
from cbr.data.sources.folders import find_log_files, measure_size
from cbr.data.sources.locate import prefix_errors
from cbr.db import segments

from .cluster import Cluster, exporting_errors

PARTITION_BYTES = 96 << 20  # of text; packed files count five times their size
_SAMPLE_ROWS = 200_000

ShuffledEvents = tuple[
    int, tuple[int, int, bytes]
]  # its partition; its source, its place there, its events


def is_frame(source: Any) -> bool:
    """Return whether a source is a Spark DataFrame."""
    return hasattr(source, "mapInArrow")


def list_files(sources: Sequence[Any], options: ReadOptions) -> list[Path]:
    """List the files of these sources, in the order in which one machine would load them."""
    files = []
    for source in sources:
        if not isinstance(source, str | os.PathLike) or not os.path.exists(source):
            raise InputError(
                f"{source}: no such file or folder; ",
                Option("spark"),
                " reads files that the driver and all executors see at one path",
            )
        with prefix_errors(os.fspath(source)):
            files += find_log_files(Path(source).resolve(), options.case_attributes, warn=True)
    return files


def group_by_case(
    cluster: Cluster,
    sources: Sequence[Any],
    options: ReadOptions,
    count: int | None,
    renames: Mapping[str, str] | None = None,
) -> Any:
    """Return an RDD with one `EventLog` of whole cases in each partition.

    `renames` has the new keys of tickets that have moved.
    """
    if options.skip_bad_rows:
        raise InputError(
            Option("spark"), " has no place for rejects: mend the rows, or use a case base"
        )
    if count is not None and count < 1:
        raise InputError(Option("partitions"), " must be at least 1")
    options, least = replace(with_memory(options), jobs=1), cluster.context.defaultParallelism
    if len(sources) == 1 and is_frame(sources[0]):
        count = count or max(least, sources[0].rdd.getNumPartitions())
        names = tuple(sources[0].columns)
        if recognise_profile(names) or not try_find_roles(
            names, options
        ):  # a partition cannot tell the shape
            remember_mapping([sources[0].limit(_SAMPLE_ROWS).toArrow()], options)
        schema = "part int, place long, events binary"
        rows = sources[0].mapInArrow(partial(_frame_blocks, options, count), schema).rdd
        blocks = rows.map(lambda row: (row.part, (0, row.place, bytes(row.events))))
    else:
        files = list_files(sources, options)
        remember_mapping(files, options)
        size = sum(measure_size(f) * (1 if f.suffix == ".csv" else 5) for f in files)
        count = count or max(least, -(-size // PARTITION_BYTES))
        numbered = cluster.context.parallelize(enumerate(files), min(len(files), 4 * count))
        blocks = numbered.flatMap(partial(_file_blocks, options, count))
    if renames:
        blocks = blocks.flatMap(partial(_renamed_blocks, renames, count))
    return blocks.partitionBy(count, int).mapPartitions(_merged)


def read_listings(
    cluster: Cluster, files: Sequence[Path], options: ReadOptions
) -> list[TicketListing]:
    """Return which cases each of the files shows that is a list."""
    read = partial(_listings, replace(with_memory(options), jobs=1))
    return cluster.context.parallelize(files, len(files)).flatMap(read).collect()


@exporting_errors()
def _listings(options: ReadOptions, file: Path) -> list[TicketListing]:
    listings: list[TicketListing] = []
    deque(read_batches([file], options, may_be_empty=True, listings=listings), maxlen=0)
    return listings


def _renamed_blocks(
    renames: Mapping[str, str], count: int, block: ShuffledEvents
) -> Iterator[ShuffledEvents]:
    source, place, data = block[1]
    for part, piece in split_into_buckets(
        rename_cases(segments.from_stream(data), renames), count
    ).items():
        yield part, (source, place, segments.to_stream(piece).to_pybytes())


def pack_log(log: EventLog) -> list[bytes]:
    """Encode a log as segments, which are compact and quick to decode, for Spark to cache."""
    return [
        segments.encode(piece, True).data.tobytes() for piece in log.split(64 * segments.EVENTS)
    ]


def unpack_log(blobs: Iterable[bytes]) -> EventLog:
    return segments.decode(*blobs)


def _blocks(
    batches: Iterable[EventBatch], count: int, file: int, first: int
) -> Iterator[ShuffledEvents]:
    with exporting_errors():
        for place, (member, table) in enumerate(batches, first):
            for part, piece in split_into_buckets(table, count).items():
                yield part, (file << 32 | member, place, segments.to_stream(piece).to_pybytes())


def _file_blocks(
    options: ReadOptions, count: int, file: tuple[int, Path]
) -> Iterator[ShuffledEvents]:
    return _blocks(read_batches([file[1]], options, may_be_empty=True), count, file[0], 0)


def _frame_blocks(
    options: ReadOptions, count: int, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    from pyspark import TaskContext

    if partition := list(batches):
        read = read_batches(
            [pa.Table.from_batches(partition).combine_chunks()], options, may_be_empty=True
        )
        for part, (_, place, data) in _blocks(
            read, count, 0, TaskContext.get().partitionId() << 32
        ):
            columns = [pa.array([part], pa.int32()), pa.array([place]), pa.array([data])]
            yield pa.record_batch(columns, ["part", "place", "events"])


@exporting_errors()
def _merged(blocks: Iterable[ShuffledEvents]) -> list[EventLog]:
    """Merge a partition's blocks in their original order, which decides between equal times."""
    ordered = sorted(block for _, block in blocks)
    sources = {source: i for i, source in enumerate(dict.fromkeys(b[0] for b in ordered))}
    log = merge(
        EventBatch(sources[source], segments.from_stream(data)) for source, _, data in ordered
    )
    check_cases(log)
    return [log]
