"""Fill an empty base from shares: each worker takes its share from bytes to finished segments, and
the one writer stores them as they come. Cases that turn out to span shares are then joined.
"""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from copy import deepcopy
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cbr.data import limits
from cbr.data.columns import places, single, stable_hash, strings, to_arrow, to_numpy
from cbr.data.errors import InputError
from cbr.data.infer.mapping.memory import HeaderMemory, InformedOptions
from cbr.data.log import EventLog
from cbr.data.merge import Batch
from cbr.data.merge.events import merge
from cbr.data.parallel import in_order
from cbr.data.reading.notices import Findings
from cbr.data.reading.read import Progress
from cbr.data.reading.shares import IrregularError, Share
from cbr.db import segments
from cbr.db.segments import Segment
from cbr.db.snapshot import only, unpack, without
from cbr.db.writer import PendingSegment, Writer
from cbr.kernels.threads import threads
from cbr.model.clock import now_us
from cbr.model.rules import Rules
from cbr.model.survey import Survey

from .buckets import Buckets
from .segment_builder import SegmentBuilder, store_logs
from .settings import keep_headers

PROCESSES_FROM = 4  # cores; on more, threads would queue for the interpreter
PROCESSES_FROM_BYTES = 256 << 20  # less does not repay starting them


class _Carried(NamedTuple):
    segments: list[PendingSegment]
    survey: Survey
    findings: Findings
    memory: HeaderMemory
    hashes: list[NDArray[np.uint64]]  # of the ids in each segment's rows


class _Split(NamedTuple):
    number: int
    kept: Segment | None
    taken: EventLog


def store_shares(
    writer: Writer,
    shares: Sequence[Share],
    options: InformedOptions,
    rules: Rules,
    progress: Progress | None,
) -> tuple[Survey, Callable[[], None]]:
    """The writer must hold its rows. Gives the survey, without the ages that only the newest event
    tells, and the notices."""
    builder, jobs = SegmentBuilder(rules, now_us()), options.jobs or threads()
    sizes = np.cumsum([share.stop - share.start for share in shares]).tolist()
    apart = jobs >= PROCESSES_FROM and sizes[-1] >= PROCESSES_FROM_BYTES
    carry = partial(_carry, builder, options)
    carried = _from_processes(carry, shares, jobs) if apart else in_order(carry, shares, jobs)
    survey, hashes, sources = Survey(), dict[int, Any](), dict[int, int]()
    findings: dict[Path, Findings] = {}
    with closing(carried):  # type: ignore[type-var]
        for share, done, one in zip(shares, sizes, carried, strict=True):
            if share.path not in findings:
                keep_headers(writer, one.memory.headers[:1])
                findings[share.path] = one.findings
            elif findings[share.path].same(one.findings):
                findings[share.path] += one.findings
            else:
                raise IrregularError(f"the parts of {share.path} are read in different ways")
            survey.add(one.survey)
            if len(survey.events) > limits.ACTIVITIES:
                raise IrregularError("too many activities")
            for pending, hashed in zip(one.segments, one.hashes, strict=True):
                number = writer.add_segment(pending)
                hashes[number], sources[number] = hashed, share.source
            if progress:
                progress(done, sizes[-1])
    _join(writer, _repeated(writer, hashes), sources, builder, survey, jobs)
    survey.ages_us.clear()

    def tell() -> None:
        said: set[str] = set()
        for path, found in findings.items():
            found.tell(str(path), said)

    return survey, tell


def _from_processes(
    carry: Callable[[Share], _Carried], shares: Sequence[Share], jobs: int
) -> Iterator[_Carried]:
    """By way of files. Taking megabytes from a pipe would keep the writer from the interpreter."""
    with TemporaryDirectory(prefix="cbr-") as folder:
        files = in_order(partial(_into_file, carry, folder), shares, jobs, lambda _: True)
        with closing(files):  # type: ignore[type-var]
            for name in files:
                with open(name, "rb") as file:
                    one = pickle.load(file)
                os.unlink(name)
                yield one


def _into_file(carry: Callable[[Share], _Carried], folder: str, share: Share) -> str:
    one = carry(share)
    try:
        with NamedTemporaryFile(dir=folder, delete=False) as file:
            pickle.dump(one, file, pickle.HIGHEST_PROTOCOL)
    except OSError as error:
        raise IrregularError(str(error)) from None
    return file.name


def _carry(builder: SegmentBuilder, options: InformedOptions, share: Share) -> _Carried:
    options = deepcopy(options)  # each share must show for itself how it is read
    batches, findings = share.read(options)
    if options.memory.products and not builder.rules.has_ends:
        raise IrregularError("the ends of a recognised export depend on all of it")
    log = merge(batches)
    if len(log.case) < 2 * len(log) or log.lengths.max() > limits.CASE_EVENTS:
        raise IrregularError("the events of a case lie too far apart")
    # The first and the last case may go on in another share. Alone, they are quick to join.
    edges = batches[0].table["case"][0], batches[-1].table["case"][-1]
    at = sorted(set(places(strings([str(edge) for edge in edges]), log.ids).tolist()) - {-1})
    cuts = sorted({0, len(log), *at, *(place + 1 for place in at)})
    try:
        parts = (builder.pending_segments(log.slice(*span)) for span in pairwise(cuts))
        pending = list(chain.from_iterable(parts))
        hashes = [stable_hash(single(one.rows["id"])) for one in pending]
        return _Carried(pending, builder.survey(log), findings, options.memory, hashes)
    except InputError as error:
        raise IrregularError(str(error)) from None


def _repeated(writer: Writer, hashes: dict[int, NDArray[np.uint64]]) -> dict[int, pa.StringArray]:
    """For each segment, any ids that another has too. To join a few more does no harm."""
    every = np.concatenate(list(hashes.values()))
    ordered = np.sort(every)
    twice = to_arrow(ordered[1:][ordered[1:] == ordered[:-1]])
    flags = to_numpy(pc.is_in(to_arrow(every), value_set=twice))
    pieces = np.split(flags, np.cumsum([len(some) for some in hashes.values()])[:-1])
    return {
        number: writer.held_ids(number).filter(to_arrow(own))
        for number, own in zip(hashes, pieces, strict=True)
        if own.any()
    }


def _join(
    writer: Writer,
    repeated: dict[int, pa.StringArray],
    sources: dict[int, int],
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
                writer.replace_segment(number, segment, taken.ids)
                yield Batch(sources[number], taken.to_table())

    with closing(Buckets(taken_out(), writer.folder, jobs, builder.at_us)) as buckets:
        survey.add(
            store_logs(
                writer, builder, range(len(buckets)), buckets.whole, min(jobs, buckets.at_once)
            )
        )
