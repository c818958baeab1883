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
    """A summary of a chunk's times in one layout.

    Attributes:
        variant: A number that is equal for layouts that read the times alike.
        newest_us: For a ticket list without update times, the newest time that is not in the
            future.
        direction_counts: The rises and falls of the time, if the order of the rows matters.
    """

    variant: int
    span_us: tuple[int, int]
    newest_us: int | None
    steps: Ints | None
    remarks: Counter[str]


class Evidence(NamedTuple):
    """What one chunk shows about how its source should be read.

    Attributes:
        times: A summary for each layout that fits the times.
        attributes: For each attribute and each layout that fits it, a variant as for the times.
    """

    notes: BlockNotes
    activities: list[str]
    times: dict[str, TimeEvidence]
    attributes: dict[str, dict[str, int]]

    @staticmethod
    def of(mapped: ParsedBlock, plan: Plan) -> Evidence:
        if not mapped.core:
            return Evidence(mapped.notes, [], {}, {})
        activities = mapped.core["activity"].dictionary[: limits.ACTIVITIES + 1].to_pylist()
        parsed_times, variants = list(mapped.times.values()), _variants(mapped.times)
        times = {
            variant: _of_times(variant, parsed_times[variant], mapped, plan)
            for variant in set(variants.values())
        }
        return Evidence(
            mapped.notes,
            activities,
            {layout: times[variant] for layout, variant in variants.items()},
            {name: _variants(by_layout) for name, by_layout in mapped.attributes.items()},
        )

    @property
    def has_events(self) -> bool:
        return bool(self.activities)


def _variants(by_layout: Mapping[str, object]) -> dict[str, int]:
    """Map each layout to the index of the first layout that has the very same column."""
    identities = list(map(id, by_layout.values()))
    return {layout: identities.index(id(column)) for layout, column in by_layout.items()}


def _of_times(variant: int, reading: Reading, mapped: ParsedBlock, plan: Plan) -> TimeEvidence:
    time_us, direction_counts = reading.us, None
    if plan.has_direction:
        in_hour = reading.kinds >= TimeKind.REPEATED
        direction_counts = count_steps(mapped.core["case"], time_us, in_hour, mapped.rows)
    newest_us = newest_until(time_us, time.time_ns() // 1000) if plan.is_undated_list else None
    span_us = int(time_us.min()), int(time_us.max())
    return TimeEvidence(variant, span_us, newest_us, direction_counts, reading.remarks)
