"""Draw the sample of a large history as of a cutoff, so that a day's events do not change it.

The *pool* is the cases whose ids hash to at most a bound. Both the bound and the cutoff follow from
the events alone, so equal histories give equal models, however they were loaded. The model changes
when the number of events has grown by a tenth or that of cases has doubled, when the events span
another 28 days, when earlier events or the rules change, or when another hindsight column is found.
"""

from __future__ import annotations

from math import ceil, floor, log

import numpy as np

from cbr.cases.cases import Cases
from cbr.data.columns import Ints, stable_hash
from cbr.data.infer.zones import DAY
from cbr.data.log import EventLog
from cbr.measures.columns.candidates import weak_columns
from cbr.measures.columns.hindsight import MOST_CASES, find_hindsight
from cbr.sla.rules import Rules

from . import sample as sampling
from .sample import ALL_HASHES, Sample, draw_sample

GROWTH = 1.1  # of the number of events, from one cutoff to the next
PERIOD_US = 28 * DAY
LEAST_FINISHED = 1 / 8  # of `POOL_CASES`; with fewer, the whole history is sampled instead


def count_begun(at_us: int, events: EventLog) -> int:
    """Count the cases of a log that had begun by a moment."""
    return int(np.count_nonzero(events.time_us[events.offsets[:-1]] <= at_us))


def pool_bound(cases: int) -> int | None:
    """Return the largest hash in the pool, or None if the history is small.

    It changes only when the number of cases has doubled.
    """
    halvings = (cases // sampling.POOL_CASES).bit_length() - 1
    return ALL_HASHES >> halvings if halvings > 0 else None


def select_pool(bound: int, events: EventLog) -> EventLog:
    """Select the cases of a log that belong to the pool."""
    return events.take(stable_hash(events.ids) <= bound).trim_dictionaries()


def draw_stable_sample(
    pool: EventLog, bound: int, rules: Rules, at_us: int, still_open: Cases
) -> Sample | None:
    """Draw the sample as of the last cutoff before a moment, unless too few cases had finished.

    Only the cases that are really open show which columns are filled in afterwards. So that is
    tested as of the moment itself, with the cases that are `still_open`.
    """
    if not len(time_us := pool.time_us[pool.time_us <= at_us]):
        return None
    cases = draw_sample([Cases.at(pool, rules, _choose_cutoff_us(time_us))], rules)
    if cases.finished.sum() < LEAST_FINISHED * sampling.POOL_CASES:
        return None
    current = Cases.at(pool.take(_smallest_hashes(pool, 2 * MOST_CASES)), rules, at_us)
    finished_and_open = (
        current.precedents(),
        still_open.take(_smallest_hashes(still_open.log, MOST_CASES)),
    )
    barred = weak_columns(cases, sorted(cases.log.attributes))
    barred |= find_hindsight(draw_sample(finished_and_open, rules), barred)
    return Sample(cases, bound / ALL_HASHES, barred)


def checksum(sample: Sample) -> list[object]:
    """Return JSON data that differs between samples which may give different models."""
    events = sample.cases.log

    def summarise(values: np.ndarray) -> int:
        return int(values.astype(np.uint64, copy=False) @ factors[: len(values)])

    size = len(events.time_us) + 1
    factors = np.random.default_rng(0).integers(2**63, size=size, dtype=np.uint64) * 2 + 1
    numbers = stable_hash(events.ids), events.offsets, events.time_us, *sample.cases.columns
    texts = {
        name: summarise(np.append(stable_hash(events.names(name)), np.uint64(0))[codes])
        for name in events.events.column_names
        if name != "time" and (codes := events.codes(name)).max() >= 0
    }
    return [list(map(summarise, numbers)), texts, sample.rate, sample.barred]


def _choose_cutoff_us(time_us: Ints) -> int:
    """Return when the event count last reached a power of `GROWTH`, plus whole periods since."""
    count = min(ceil(GROWTH ** floor(log(len(time_us), GROWTH))), len(time_us))
    passed_us = int(np.partition(time_us, count - 1)[count - 1])
    return passed_us + (int(time_us.max()) - passed_us) // PERIOD_US * PERIOD_US


def _smallest_hashes(events: EventLog, count: int) -> Ints:
    if len(events) <= count:
        return np.arange(len(events))
    return np.sort(np.argpartition(stable_hash(events.ids), count)[:count])
