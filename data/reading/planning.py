"""Map a source's columns on its first rows, before its blocks go to the workers."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import chain

import pyarrow as pa

from cbr.data.errors import InputError, Option
from cbr.data.formats.raw import Piece, RawTable, parsed
from cbr.data.infer.mapping.memory import InformedOptions, keys
from cbr.data.infer.mapping.plan import Plan, make_plan
from cbr.data.infer.mapping.sample import Sample
from cbr.data.infer.mapping.shapes import sample_bytes
from cbr.data.infer.roles import column_named
from cbr.data.sources.locate import Source


def planned(
    source: Source, options: InformedOptions, live: bool, later: Sequence[Source] = ()
) -> Iterator[tuple[Piece, Plan]]:
    """Split a source, and yield each chunk with the plan for mapping it.

    The plan is made from the first rows, before any chunk goes to a worker. The `later` sources may
    be consulted to tell a status history from a ticket list.
    """
    raw_chunks, plan = source.pieces(options), Plan(options)
    for chunk in raw_chunks:
        if chunk.has_roles:
            _refuse_mappings(options)
        elif not plan.known:
            unseen = parsed(chain([chunk], raw_chunks))
            seen = deque([next(unseen)])
            if seen[0][1].table.num_rows:
                sample = Sample(_tables(seen, unseen), seen[0][1].sparse)
                varies_elsewhere = partial(_any_varies, later, options, sample.names)
                plan = make_plan(sample, options, live, varies_elsewhere)
                del sample  # so that each block is freed once it is read
            while seen:
                chunk, rows = seen.popleft()
                is_sent = chunk.is_portable and options.uses_processes
                yield chunk if is_sent else Piece(partial(_itself, rows)), plan
            continue
        yield chunk, plan


def _itself(rows: RawTable) -> RawTable:
    return rows


def _tables(
    seen: deque[tuple[Piece, RawTable]], unseen: Iterator[tuple[Piece, RawTable]]
) -> Iterator[pa.Table]:
    """Yield the tables for a sample, and add each chunk that this parses to `seen`."""
    yield seen[0][1].table
    for chunk, rows in unseen:
        seen.append((chunk, rows))
        yield rows.table


def _refuse_mappings(options: InformedOptions) -> None:
    """Refuse options that apply only to tables, for a format that defines its own roles."""
    if options.milestone:
        raise InputError(Option("milestone"), " is for tables, and this is a log of events")
    if isinstance(options.time, tuple):
        raise InputError("an event of this format has one time; give ", Option("time"), " once")


def _any_varies(
    sources: Sequence[Source],
    options: InformedOptions,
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
        with suppress(InputError), closing(source.pieces(options)) as raw_chunks:  # type: ignore[type-var]
            sample = Sample(
                rows.table
                for _, rows in parsed(chunk for chunk in raw_chunks if not chunk.has_roles)
            )
            if keys(sample.names) == keys(header):
                sample.read_on(sample_bytes(options, is_first=False))
                case_name, *columns = (
                    column_named(name, sample.names) or name for name in (case, *names)
                )
                if sample.varying(case_name, columns)[0]:
                    return True
    return False
