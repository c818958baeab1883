"""What one block shows about how its source is to be read. It is small, and adds up."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from cbr.data import limits
from cbr.data.columns import Ints, newest_until
from cbr.data.infer.mapping.plan import Plan
from cbr.data.infer.times import Reading
from cbr.data.infer.zones import TimeKind

from .blocks import BlockNotes, ParsedBlock
from .direction import count_steps


class TimeEvidence(NamedTuple):
    """A block's times under one layout."""

    variant: int  # layouts that read them alike have the same
    span_us: tuple[int, int]
    newest_us: int | None  # that is not in the future
    steps: Ints | None  # as `count_steps` gives them, if the order of the rows matters
    remarks: Counter[str]


class Evidence(NamedTuple):
    """The layouts that fit a block.

    Attributes:
        attributes: For each column and each layout that fits it, a variant as for the times.
    """

    notes: BlockNotes
    activities: list[str]
    times: dict[str, TimeEvidence]
    attributes: dict[str, dict[str, int]]

    @staticmethod
    def of(block: ParsedBlock, plan: Plan) -> Evidence:
        if not block.core:
            return Evidence(block.notes, [], {}, {})
        activities = block.core["activity"].dictionary[: limits.ACTIVITIES + 1].to_pylist()
        readings, variants = list(block.times.values()), _variants(block.times)
        times = {n: _of_times(n, readings[n], block, plan) for n in set(variants.values())}
        return Evidence(
            block.notes,
            activities,
            {layout: times[variant] for layout, variant in variants.items()},
            {name: _variants(versions) for name, versions in block.attributes.items()},
        )

    @property
    def has_events(self) -> bool:
        return bool(self.activities)


def _variants(versions: Mapping[str, object]) -> dict[str, int]:
    """Give each layout the place of the first one that has the very same column."""
    identities = list(map(id, versions.values()))
    return {layout: identities.index(id(column)) for layout, column in versions.items()}


def _of_times(variant: int, reading: Reading, block: ParsedBlock, plan: Plan) -> TimeEvidence:
    time_us, steps = reading.us, None
    if plan.has_direction:
        in_hour = reading.kinds >= TimeKind.REPEATED
        steps = count_steps(block.core["case"], time_us, in_hour, block.rows)
    newest_us = newest_until(time_us, time.time_ns() // 1000) if plan.is_undated_list else None
    span_us = int(time_us.min()), int(time_us.max())
    return TimeEvidence(variant, span_us, newest_us, steps, reading.remarks)
