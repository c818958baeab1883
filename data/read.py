"""Read event logs from any source.

A source is cut into pieces (`sources`, `formats`), which workers parse into drafts (`drafts`).
The drafts of a source then settle on one reading of each column (`settle`) and become batches.
"""

from __future__ import annotations

import io
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from . import limits, notices
from .casetables import read_case_table
from .drafts import CaseTable, Draft, draft
from .errors import InputError
from .formats import stream_pieces, text_pieces
from .log import EventLog
from .merge import Batch, merge
from .options import ReadOptions
from .parallel import in_order
from .rejects import Rejects
from .rows import Piece
from .settle import Settler
from .sources import Source, blamed, expand
from .streams import codec_named
from .text import printable, quoted
from .times import layouts_for
from .zones import zone_named

Progress = Callable[[int, int | None], None]
_DEFAULTS = ReadOptions()


def read_log(
    sources: Sequence[Any], options: ReadOptions = _DEFAULTS, progress: Progress | None = None
) -> EventLog:
    """All events of the sources, each once."""
    log = merge(read_batches(sources, options, progress))
    check_cases(log)
    return log


def read_batches(
    sources: Sequence[Any],
    options: ReadOptions = _DEFAULTS,
    progress: Progress | None = None,
    may_be_empty: bool = False,
) -> Iterator[Batch]:
    """The events in file order, in bounded memory. A fault may show only after many batches.

    A source is a path, a folder, "-", an HTTP or SQLAlchemy URL, or a table. `progress` is told
    the bytes done, and the bytes in all where they are known.
    """
    found = expand(sources, options.case_attributes)
    events = 0
    for batch in _read(found, options, progress, live=False):
        events += batch.table.num_rows
        yield batch
    if not events and not may_be_empty:
        names = printable(found[0].name) if len(found) == 1 else "the logs"
        raise InputError(f"{names}: no events found")


def read_bytes(data: bytes, name: str, options: ReadOptions, packed: bool = False) -> list[Batch]:
    """The events of a request's body or of a followed log, if any. Only if it may be `packed`, or
    binary, can it grow beyond its size."""
    read = stream_pieces if packed else text_pieces

    def pieces(source: Source, options: ReadOptions, events: bool) -> Iterator[Piece]:
        return read(source.counted(io.BytesIO(data)), options, events)

    if not data or data.isspace():
        return []
    return list(_read([Source(name, pieces)], replace(options, jobs=1), None, live=True))


def source_names(sources: Sequence[Any], options: ReadOptions = _DEFAULTS) -> list[str]:
    """The name of each `Batch.source`."""
    return [source.name for source in expand(sources, options.case_attributes)]


def check_cases(log: EventLog) -> None:
    """Refuse a case of absurd length, which shows only once the batches are merged."""
    if len(log) and log.lengths.max() > limits.CASE_EVENTS:
        case = quoted(log.ids[int(log.lengths.argmax())].as_py())
        raise InputError(
            f"case {case} has more than {limits.CASE_EVENTS:,} events, which is the limit; "
            "is --case the right column?"
        )


class _Step(NamedTuple):
    """A piece on its way to being a draft. An error travels too, so that the first is reported."""

    source: int
    done: int
    content: Piece | Draft | InputError


def _read(
    sources: list[Source], options: ReadOptions, progress: Progress | None, live: bool
) -> Iterator[Batch]:
    _check(options)
    cases = read_case_table(options) if options.case_attributes else None
    sizes = [source.size for source in sources]
    total = None if None in sizes else sum(filter(None, sizes))
    work = partial(_work, options=options, cases=cases, live=live)
    steps = in_order(work, _steps(sources, options), options.jobs, _holds_gil)
    activities: set[str] = set()
    said: set[str] = set()
    with closing(Rejects(options)) as rejects, closing(steps):  # type: ignore[type-var]
        for number, own in groupby(steps, lambda step: step.source):
            source = sources[number]
            with blamed(source.name), closing(Settler(options)) as settler:
                for step in own:
                    if isinstance(step.content, InputError):
                        raise step.content
                    assert isinstance(step.content, Draft)
                    rejects.add(source.name, step.content.unit, step.content.bad)
                    _count_activities(step.content, activities)
                    yield from (Batch(number, table) for table in settler.add(step.content))
                    if progress:
                        progress(step.done, total)
                yield from (Batch(number, table) for table in settler.finish())
                if not live:
                    settler.check_complete()
            if (found := notices.detected(source.notes, settler)) not in said:
                said.add(found)
                logging.getLogger("cbr").log(
                    logging.DEBUG if live else logging.INFO, "%s: %s", printable(source.name), found
                )
            notices.warn(source.name, source.notes, settler)
    if progress and total is not None:
        progress(total, total)


def _check(options: ReadOptions) -> None:
    layouts_for(options)
    zone_named(options.timezone)
    if options.encoding:
        codec_named(options.encoding)
    if options.jobs is not None and options.jobs < 1:
        raise InputError("--jobs must be at least 1")


def _steps(sources: list[Source], options: ReadOptions) -> Iterator[_Step]:
    done = 0
    for number, source in enumerate(sources):
        try:
            for piece in source.pieces(options):
                yield _Step(number, done + source.done, piece)
        except InputError as error:
            yield _Step(number, done, error)
            return
        done += source.size or source.done


def _work(step: _Step, options: ReadOptions, cases: CaseTable | None, live: bool) -> _Step:
    if not isinstance(step.content, Piece):
        return step
    try:
        return step._replace(content=draft(step.content, options, cases, live))
    except InputError as error:
        return step._replace(content=error)


def _holds_gil(step: _Step) -> bool:
    return isinstance(step.content, Piece) and step.content.holds_gil


def _count_activities(events: Draft, seen: set[str]) -> None:
    if events.core:
        seen.update(events.core["activity"].dictionary[: limits.ACTIVITIES + 1].to_pylist())
    if len(seen) > limits.ACTIVITIES:
        raise InputError(
            f"more than {limits.ACTIVITIES:,} distinct activities, which is the limit; "
            "is --activity the right column?"
        )
