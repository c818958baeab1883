"""Compute the features of each case's path so far, as the trees read them at its last event.

`PrefixFeatures` defines the same features for every event, which training and the index need.
"""

from __future__ import annotations

from math import sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.kernels.compiling import compiled

from . import AnyArray, Floats, Processor

Ints = NDArray[np.int64]

# A feature's kind is its position here. `given` copies a row that the caller has computed.
KINDS = (
    *("given", "elapsed", "gap", "length", "step", "previous", "count", "link"),
    *("loops", "resources", "handovers", "unexpected", "conformance"),
)
_GIVEN, _ELAPSED, _GAP, _LENGTH, _STEP, _PREVIOUS, _COUNT, _LINK = range(8)
_LOOPS, _RESOURCES, _HANDOVERS, _UNEXPECTED, _CONFORMANCE = range(8, 13)


class FeaturePlan(NamedTuple):
    """The features to compute. A link's key is its source times `steps`, plus its target."""

    kind: Ints
    argument: Ints  # a row of `given`, a step, a link's key, or a start in `effects`
    effects: Floats  # the number that stands for each step, beginning with the unknown one
    reference: Ints  # the sorted keys of the frequent links
    steps: int


class CasePaths(NamedTuple):
    """The events of the cases. Unknown steps and missing resources have the code -1."""

    offsets: Ints
    step: NDArray[np.int32]
    resource: NDArray[np.int32]
    reading_us: Ints  # of the SLA's clock


def compute_features(
    processor: Processor, plan: FeaturePlan, paths: CasePaths, given: Floats
) -> AnyArray:
    """Return the planned features as an array of [feature, case]."""
    tables = tuple(map(processor.send_once, plan[:4], (np.int64, np.int64, np.float64, np.int64)))
    events = tuple(map(processor.send, paths, (np.int64, np.int32, np.int32, np.int64)))
    out = processor.empty((len(plan.kind), count := len(paths.offsets) - 1), np.float64)
    processor.run(
        fill_features, count, tables, plan.steps, events, processor.send(given, np.float64), out
    )
    return out


@compiled(error_model="numpy")
def fill_features(
    first: int, stride: int, tables: Any, steps: int, events: Any, given: Any, out: Any
) -> None:
    (kinds, arguments, effects, reference), (offsets, step, resource, reading_us) = tables, events

    def is_new(codes: Any, start: int, event: int) -> bool:
        earlier = event - 1
        while earlier >= start and codes[earlier] != codes[event]:
            earlier -= 1
        return earlier < start

    def link_key(event: int) -> int:
        return (
            step[event - 1] * steps + step[event] if min(step[event - 1], step[event]) >= 0 else -1
        )

    def is_frequent(key: int) -> bool:
        low, high = 0, len(reference)
        while low < high:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if reference[middle] < key else (low, middle)
        return low < len(reference) and reference[low] == key

    for case in range(first, len(offsets) - 1, stride):
        start, last = offsets[case], offsets[case + 1] - 1
        loops = resources = handovers = links = expected = 0
        holder = -1
        for event in range(start, last + 1):
            loops += step[event] >= 0 and not is_new(step, start, event)
            if resource[event] >= 0:
                resources += is_new(resource, start, event)
                handovers += holder >= 0 and resource[event] != holder
                holder = resource[event]
            earlier = event - 1
            while earlier > start and (
                step[earlier] != step[event] or step[earlier - 1] != step[event - 1]
            ):
                earlier -= 1
            if earlier == start:  # the link has not occurred before
                links, expected = links + 1, expected + is_frequent(link_key(event))
        for feature in range(len(kinds)):
            kind, argument, value = kinds[feature], arguments[feature], 0.0
            if kind == _GIVEN:
                value = given[argument, case]
            elif kind == _ELAPSED:
                value = reading_us[last] - reading_us[start]
            elif kind == _GAP:
                value = reading_us[last] - reading_us[max(last - 1, start)]
            elif kind == _LENGTH:
                value = last + 1 - start
            elif kind == _STEP:
                value = effects[argument + 1 + step[last]]
            elif kind == _PREVIOUS:
                value = effects[argument + 1 + (step[last - 1] if last > start else -1)]
            elif kind == _COUNT:
                for event in range(start, last + 1):
                    value += step[event] == argument
            elif kind == _LINK:
                for event in range(start + 1, last + 1):
                    value += link_key(event) == argument
            elif kind == _LOOPS:
                value = loops
            elif kind == _RESOURCES:
                value = resources
            elif kind == _HANDOVERS:
                value = handovers
            elif kind == _UNEXPECTED:
                value = links - expected
            elif kind == _CONFORMANCE:
                value = expected / sqrt(float(max(links * len(reference), 1)))
            out[feature, case] = value
