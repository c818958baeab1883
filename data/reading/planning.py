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
    """The source's pieces, each with the plan for reading it."""
    pieces, plan = source.pieces(options), Plan(options)
    for piece in pieces:
        if piece.has_roles:
            _refuse_mappings(options)
        elif not plan.known:
            unseen = parsed(chain([piece], pieces))
            seen = deque([next(unseen)])
            if seen[0][1].table.num_rows:
                sample = Sample(_tables(seen, unseen), seen[0][1].sparse)
                others = partial(_any_varies, later, options, sample.names)
                plan = make_plan(sample, options, live, others)
                del sample  # so that each block is freed once it is read
            while seen:
                piece, rows = seen.popleft()
                is_sent = piece.is_portable and options.uses_processes
                yield piece if is_sent else Piece(partial(_itself, rows)), plan
            continue
        yield piece, plan


def _itself(rows: RawTable) -> RawTable:
    return rows


def _tables(
    seen: deque[tuple[Piece, RawTable]], unseen: Iterator[tuple[Piece, RawTable]]
) -> Iterator[pa.Table]:
    yield seen[0][1].table
    for piece, rows in unseen:
        seen.append((piece, rows))
        yield rows.table


def _refuse_mappings(options: InformedOptions) -> None:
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
    """Whether a file with this header shows it to be a history's, so that the order of the files
    does not decide. A source without a size can be read only once."""
    for source in (replace(each, notes=[]) for each in sources if each.size is not None):
        with suppress(InputError), closing(source.pieces(options)) as pieces:  # type: ignore[type-var]
            sample = Sample(rows.table for _, rows in parsed(x for x in pieces if not x.has_roles))
            if keys(sample.names) == keys(header):
                sample.read_on(sample_bytes(options, is_first=False))
                own, *columns = (column_named(x, sample.names) or x for x in (case, *names))
                if sample.varying(own, columns)[0]:
                    return True
    return False
