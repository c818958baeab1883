"""Read large, plain files into memory, each share on a core of its own."""

from __future__ import annotations

from functools import partial

import numpy as np
from numpy.typing import NDArray

from cbr.data import limits
from cbr.data.columns import repeated, stable_hash
from cbr.data.infer.mapping.memory import InformedOptions
from cbr.data.log import EventLog
from cbr.data.merge import Batch, merge
from cbr.data.parallel import in_order
from cbr.data.reading.notices import Findings

from . import Shares
from .share import IrregularError, Share
from .splitting import Splitter


def read_shares(shares: Shares, splitter: Splitter) -> EventLog:
    """What `read_log` gives, with its cases in another order. Raises `IrregularError`."""
    each = partial(in_order, workers=shares.options.jobs)
    read = partial(_read, shares.options, splitter if shares.worth_splitting else None)
    logs, hashes, found = zip(*each(read, shares.each), strict=True)
    for share, findings in zip(shares.each, found, strict=True):
        shares.note(share, findings)
    spanning = repeated(hashes)
    joined = merge(
        Batch(share.source, log.take(flags).to_table())
        for share, log, flags in zip(shares.each, logs, spanning, strict=True)
        if flags.any()
    )
    runs = [run for log, flags in zip(logs, spanning, strict=True) for run in log.parts(~flags)]
    log = EventLog.concat([*runs, joined], each)
    if len(log.names("activity")) > limits.ACTIVITIES or log.lengths.max() > limits.CASE_EVENTS:
        raise IrregularError("a limit is passed")
    shares.tell()
    return log


def _read(
    options: InformedOptions, splitter: Splitter | None, share: Share
) -> tuple[EventLog, NDArray[np.uint64], Findings]:
    batches, findings, _ = share.read(options, splitter)
    return (log := merge(batches)), stable_hash(log.ids), findings
