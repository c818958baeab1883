"""Read event logs from any source.

A source is cut into pieces (`sources`, `formats`), and its columns are mapped on the first of them
(`planning`). Workers parse the pieces (`blocks`), which then settle on one reading of each column
(`resolve`) and become batches.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from cbr.data import limits
from cbr.data.errors import InputError, Option
from cbr.data.formats.encodings import codec_named
from cbr.data.formats.raw import Piece
from cbr.data.infer.mapping.memory import InformedOptions, informed
from cbr.data.infer.mapping.plan import Plan
from cbr.data.infer.times import layouts_for
from cbr.data.infer.zones import zone_named
from cbr.data.log import EventLog
from cbr.data.merge import Batch, merge
from cbr.data.merge.listings import Listing, noting_lists
from cbr.data.merge.moved import new_keys, ticket_keys, with_moved_joined
from cbr.data.options import ReadOptions
from cbr.data.parallel import in_order
from cbr.data.profiles.profile import ticket_system
from cbr.data.sources.detect import stream_pieces, text_pieces
from cbr.data.sources.locate import Source, blamed, expand
from cbr.data.text import printable, quoted

from .blocks import CaseTable, ParsedBlock, parse_block
from .case_tables import read_case_table
from .notices import Findings
from .planning import planned
from .rejects import Rejects
from .resolve import FormatResolver

Progress = Callable[[int, int | None], None]
_DEFAULTS = ReadOptions()


def read_log(
    sources: Sequence[Any],
    options: ReadOptions = _DEFAULTS,
    progress: Progress | None = None,
    listings: list[Listing] | None = None,
) -> EventLog:
    """Return all events of the sources, each once, and each ticket under its newest key."""
    options = informed(options)
    log = merge(read_batches(sources, options, progress, listings=listings))
    if profile := ticket_system(options.memory.ticket_system or ""):
        log = with_moved_joined(log, new_keys(ticket_keys(profile, log)))
    check_cases(log)
    return log


def read_batches(
    sources: Sequence[Any],
    options: ReadOptions = _DEFAULTS,
    progress: Progress | None = None,
    may_be_empty: bool = False,
    listings: list[Listing] | None = None,
) -> Iterator[Batch]:
    """The events in file order, in bounded memory. A fault may show only after many batches.

    A source is a path, a folder, "-", an HTTP or SQLAlchemy URL, or a table. `progress` is told
    the bytes done, and the bytes in all where they are known. Each source that is a list is added
    to `listings`.
    """
    found = expand(sources, options.case_attributes, warn=True)
    events, batches = 0, _read(found, options, progress, live=False)
    if listings is not None:
        batches = noting_lists(batches, [source.name for source in found], listings)
    for batch in batches:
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
        return read(source.counted(io.BytesIO(data).read), options, events)

    if not data or data.isspace():
        return []
    return read_live(Source(name, pieces), options)


def read_live(source: Source, options: ReadOptions) -> list[Batch]:
    """A part of a feed, which may be too small to show all that a log must have."""
    return list(_read([source], replace(options, jobs=1), None, live=True))


def read_quietly(source: Source, options: ReadOptions) -> tuple[list[Batch], list[Findings]]:
    """On one core, and with what was found in place of any notice."""
    found: list[Findings] = []
    options = replace(options, jobs=1, skip_bad_rows=False)
    return list(_read([source], options, None, False, lambda _, one: found.append(one))), found


def source_names(sources: Sequence[Any], options: ReadOptions = _DEFAULTS) -> list[str]:
    """The name of each `Batch.source`."""
    return [source.name for source in expand(sources, options.case_attributes)]


def look_ahead(sources: Sequence[Any], options: InformedOptions) -> None:
    """Note the first source's shape in the options' memory, for readers that each see a part."""
    _check(options)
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


class _Step(NamedTuple):
    """A piece on its way to being a draft. An error travels too, so that the first is reported."""

    source: int
    done: int
    content: Piece | ParsedBlock | InputError
    plan: Plan


def _read(
    sources: list[Source],
    options: ReadOptions,
    progress: Progress | None,
    live: bool,
    report: Callable[[str, Findings], None] | None = None,
) -> Iterator[Batch]:
    _check(options)
    options = informed(options)
    cases = read_case_table(options) if options.case_attributes else None
    sizes = [source.size for source in sources]
    total = None if None in sizes else sum(filter(None, sizes))
    work = partial(_work, cases=cases, live=live)
    plans: dict[int, Plan] = {}
    steps = in_order(work, _steps(sources, options, live, plans), options.jobs, _holds_gil)
    activities: set[str] = set()
    said: set[str] = set()
    report = report or (lambda name, found: found.tell(name, said, live))
    with closing(Rejects(options)) as rejects, closing(steps):  # type: ignore[type-var]
        for number, own in groupby(steps, lambda step: step.source):
            source = sources[number]
            with (
                blamed(source.name),
                closing(FormatResolver(Plan(options), source.name)) as resolver,
            ):
                for step in own:
                    # The first blocks may have had no rows to map. A process returns a copy.
                    resolver.plan = plans[number]
                    if isinstance(step.content, InputError):
                        raise step.content
                    assert isinstance(step.content, ParsedBlock)
                    rejects.add(source.name, step.content.unit, step.content.bad)
                    _count_activities(step.content, activities)
                    yield from (Batch(number, table) for table in resolver.add(step.content))
                    if progress:
                        progress(step.done, total)
                yield from (Batch(number, table) for table in resolver.finish())
                if not live:
                    resolver.check_complete()
            report(source.name, Findings.of(source.notes, resolver))
    if progress and total is not None:
        progress(total, total)


def _check(options: ReadOptions) -> None:
    layouts_for(options)
    zone_named(options.timezone)
    if options.encoding:
        codec_named(options.encoding)
    if options.jobs is not None and options.jobs < 1:
        raise InputError(Option("jobs"), " must be at least 1")


def _steps(
    sources: list[Source], options: InformedOptions, live: bool, plans: dict[int, Plan]
) -> Iterator[_Step]:
    done = 0
    for number, source in enumerate(sources):
        plans[number] = Plan(options)
        try:
            for piece, plan in planned(source, options, live, sources[number + 1 :]):
                plans[number] = plan
                yield _Step(number, done + source.done, piece, plan)
        except InputError as error:
            yield _Step(number, done, error, Plan(options))
            return
        done += source.size or source.done


def _work(step: _Step, cases: CaseTable | None, live: bool) -> _Step:
    if not isinstance(step.content, Piece):
        return step
    try:
        return step._replace(content=parse_block(step.content, step.plan, cases, live))
    except InputError as error:
        return step._replace(content=error)


def _holds_gil(step: _Step) -> bool:
    return isinstance(step.content, Piece) and step.content.holds_gil


def _count_activities(events: ParsedBlock, seen: set[str]) -> None:
    if events.core:
        seen.update(events.core["activity"].dictionary[: limits.ACTIVITIES + 1].to_pylist())
    if len(seen) > limits.ACTIVITIES:
        raise InputError(
            f"more than {limits.ACTIVITIES:,} distinct activities, which is the limit; is ",
            Option("activity"),
            " the right column?",
        )
