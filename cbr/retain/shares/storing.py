"""Fill an empty base from shares: each worker takes its share from bytes to finished segments, and
the one writer stores them as they come. Cases that turn out to span shares are then joined.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa

from cbr.data import limits
from cbr.data.log import EventLog
from cbr.data.merge import Batch
from cbr.data.parallel import MEMORY_BYTES, in_order
from cbr.data.reading.read import Progress
from cbr.data.reading.shares import IrregularError, Shares
from cbr.db import segments
from cbr.db.first_load import FirstWriter
from cbr.db.segments import Segment
from cbr.db.snapshot import only, unpack, without
from cbr.db.writer import Writer
from cbr.kernels.threads import threads
from cbr.model.clock import now_us
from cbr.model.rules import Rules
from cbr.model.survey import Survey
from cbr.retain.buckets import Buckets, store_logs
from cbr.retain.segment_builder import SegmentBuilder
from cbr.retain.settings import keep_headers

from .apart import in_processes
from .carrier import Carrier
from .prepared import Prepared

PROCESSES_FROM = 4  # cores; on more, threads would queue for the interpreter
PROCESSES_FROM_BYTES = 256 << 20  # less does not repay starting them


class _Split(NamedTuple):
    number: int
    kept: Segment | None
    taken: EventLog


def store_shares(
    writer: FirstWriter, shares: Shares, rules: Rules, progress: Progress | None, indexing: bool
) -> tuple[Survey, list[Prepared]]:
    """The survey lacks the ages, which only the newest event tells."""
    builder, jobs = SegmentBuilder(rules, now_us()), shares.options.jobs or threads()
    carry = Carrier(builder, shares.options, shares.size, shares.worth_splitting, indexing).carry
    apart = (
        sys.platform == "linux" and jobs >= PROCESSES_FROM and shares.size >= PROCESSES_FROM_BYTES
    )
    carried = (in_processes if apart else in_order)(carry, shares.each, jobs)
    survey, hashes, prepared = Survey(), [], list[Prepared]()
    sources, done, held = [0], 0, 0  # segments count from 1
    with closing(carried):  # type: ignore[type-var]
        for share, one in zip(shares.each, carried, strict=True):
            if share.path not in shares.found:
                keep_headers(writer, one.memory.headers[:1])
            shares.note(share, one.findings)
            survey.add(one.survey)
            if len(survey.events) > limits.ACTIVITIES:
                raise IrregularError("too many activities")
            writer.put([one.pending])
            hashes.append(one.hashes)
            if (
                one.prepared
                and (held := held + one.prepared.courses.reading_us.nbytes) <= MEMORY_BYTES
            ):
                prepared.append(one.prepared)  # any others will be read back
            sources += [share.source] * len(one.pending.segments)
            if progress:
                progress(done := done + share.size, shares.size)
    _join(writer, writer.take_repeated(hashes), sources, builder, survey, jobs)
    survey.ages_us.clear()
    return survey, prepared


def _join(
    writer: Writer,
    repeated: dict[int, pa.StringArray],
    sources: list[int],
    builder: SegmentBuilder,
    survey: Survey,
    jobs: int,
) -> None:
    """Take the `repeated` cases out of their segments, and store them whole."""
    finished = {info.id: info.finished for info in writer.segment_infos()}

    def split(some: list[tuple[Any, pa.StringArray]]) -> tuple[list[_Split], Survey]:
        done = []
        for blob, ids in some:
            number, log = blob[0], unpack(blob)
            kept = without(log, ids)
            segment = segments.encode(kept, finished[number]) if len(kept) else None
            done.append(_Split(number, segment, only(log, ids)))
        return done, builder.survey(EventLog.concat([one.taken for one in done]))

    def taken_out() -> Iterator[Batch]:
        blobs = ((writer.blobs([number])[0], ids) for number, ids in repeated.items())
        for done, surveyed in in_order(split, iter(lambda: list(islice(blobs, 32)), []), jobs):
            survey.withdraw(surveyed)
            for number, segment, taken in done:
                writer.replace_segment(number, segment)
                yield Batch(sources[number], taken.to_table())

    with closing(Buckets(taken_out(), writer.folder, jobs, builder.at_us)) as buckets:
        survey.add(
            store_logs(
                writer, builder, range(len(buckets)), buckets.whole, min(jobs, buckets.at_once)
            )
        )
