"""Blend the survival curve, the trees and the precedents into one set of weighted proposals.

Each of the three gives a chance that the case outlasts any time ahead. The chances are mixed, and
their odds are adjusted for the recent pace and for queues. A proposal's weight is then the fall of
that chance at its time. So the chance of lateness, the class and the range all agree.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.kernels.compiling import compiled

from . import AnyArray, Flags, Floats, get_processor

PACE_FLOOR = 0.01  # two curves are not compared at chances that are nearer than this to 0 or 1
STRETCH = 3  # queues add no chance beyond so many times what nine in ten cases stay within
_GRAIN = float(1 << 40)


class CurveArrays(NamedTuple):
    """Functions of a case's age, which are linear between the ages that are listed."""

    ages_us: Floats  # ascending, from below 0
    usual: Floats  # the chance of lasting longer, by the whole history
    recent: Floats  # the same by the recent past
    followed: Floats  # the chance that the log shows a case for so long


class BlendQueries(NamedTuple):
    """The state of each case that is asked about."""

    so_far_us: NDArray[np.int64]  # until its last event
    idle_us: NDArray[np.int64]
    is_open: Flags
    queue_odds: Floats  # the factor by which queues change its odds of lasting longer


class BlendSettings(NamedTuple):
    """The parts' shares, which sum to 1, and two facts about the curve."""

    curve: float
    trees: float
    precedents: float
    longest_us: float  # the longest duration of a finished case
    least_weight: float  # the weights sum to this, or to the number of precedents if that is more


def blend(
    precedents: tuple[AnyArray, AnyArray, AnyArray, NDArray[np.int64]],
    queries: BlendQueries,
    by_trees: AnyArray,
    horizons_us: Floats,
    curve: CurveArrays,
    settings: BlendSettings,
) -> tuple[AnyArray, AnyArray, AnyArray, Floats]:
    """Return the proposals' weights, durations and labels, and each case's chance of finishing.

    The precedents come first, then a proposal for the middle of each span between horizons, and
    one for all that lies beyond. "Finishing" means no later than the slowest precedent.

    Args:
        precedents: Their cases, times left and weights, and the duration of every finished case.
        by_trees: The chances of outlasting the first horizons. Without trees, it has no columns.
    """
    processor = get_processor(*precedents[:3])
    count, k = precedents[0].shape
    shape = count, k + len(horizons_us) + 1
    found = tuple(map(processor.send, precedents[:3], (np.int32, np.int64, np.float64)))
    cases = tuple(map(processor.send, queries, (np.int64, np.int64, np.bool_, np.float64)))
    tables = tuple(processor.send_once(table, np.float64) for table in (horizons_us, *curve))
    out = tuple(processor.empty(shape, dtype) for dtype in (np.float64, np.float64, np.int8))
    finishing = processor.empty((count,), np.float64)
    processor.run_on_all_cores(
        blend_proposals,
        count,
        (*found, processor.send_once(precedents[3], np.int64)),
        cases,
        processor.send(by_trees, np.float64),
        tables,
        tuple(map(float, settings)),
        processor.empty(shape, np.int32),
        (*out, finishing),
    )
    return out[0], out[1], out[2], np.asarray(finishing)


@compiled(error_model="numpy")
def blend_proposals(
    first: int,
    stride: int,
    precedents: Any,
    cases: Any,
    by_trees: Any,
    tables: Any,
    settings: Any,
    order: Any,
    out: Any,
) -> None:
    """Do the work of `blend`, as "The blend" in docs/method.md describes it.

    A span lies between two horizons. `by_base` is the chance by the trees, or without trees by the
    curve. It stands in wherever the precedents say nothing.

    A GPU thread cannot allocate, so two arrays are reused. `weight` first holds the precedents'
    weights, then the chance of outlasting each proposal, and finally each proposal's weight.
    `order` holds the sorted precedents from the position `spans` on, and is overwritten from the
    front with all proposals in the order of their times.
    """
    case, remaining_us, nearness, durations_us = precedents
    so_far_us, idle_us, is_open, queue_odds = cases
    horizons_us, ages_us, usual, recent, followed = tables
    curve_share, trees_share, precedents_share, longest_us, least_weight = settings
    weight, duration_us, label, finishing = out
    k, spans, tree_spans = case.shape[1], len(horizons_us) + 1, by_trees.shape[1]

    def multiply(a: float, b: float) -> float:
        """Multiply and round down, so that a GPU cannot fuse the product with a later sum."""
        return int(a * b * _GRAIN) / _GRAIN

    def with_odds(chance: float, factor: float) -> float:
        raised = multiply(chance, factor)
        return raised / (raised + (1 - chance)) if chance < 1 else 1.0

    def find_knot(age_us: float) -> int:
        knot, size = 0, len(ages_us) - 1
        while size > 1:
            half = size >> 1
            knot += half * (ages_us[knot + half] <= age_us)
            size -= half
        return knot

    def read(table: Any, knot: int, age_us: float) -> float:
        span_us = ages_us[knot + 1] - ages_us[knot]
        into_us = min(age_us - ages_us[knot], span_us)
        return table[knot] + (table[knot + 1] - table[knot]) * into_us / span_us

    def read_usual(age_us: float) -> float:
        return read(usual, find_knot(age_us), age_us)

    for query in range(first, len(case), stride):
        age_us = float(so_far_us[query] + idle_us[query])
        for j in range(k + spans):
            label[query, j], weight[query, j] = -1, 0.0
            duration_us[query, j] = so_far_us[query]
        finishing[query] = 1.0
        if not is_open[query]:
            for j in range(k):
                weight[query, j] = nearness[query, j]
            continue

        # Without trees, a precedent that took long also stands for those like it that have not
        # finished yet. With trees, that would add more noise than it removes.
        count, total, slowest_us = 0, 0.0, age_us
        for j in range(k):
            if case[query, j] >= 0:
                weight[query, j] = nearness[query, j]
                if not tree_spans:
                    took_us = float(durations_us[case[query, j]])
                    weight[query, j] /= read(followed, find_knot(took_us), took_us)
                duration_us[query, j] = so_far_us[query] + remaining_us[query, j]
                order[query, spans + count] = j
                total, count = total + weight[query, j], count + 1
                slowest_us = max(slowest_us, duration_us[query, j])

        # Propose the middle of each span, and find the last one up to the slowest precedent.
        slowest_us = slowest_us if count else max(longest_us, 2 * age_us)
        start_us, slowest_span = 0.0, -1
        for span in range(spans):
            end_us = horizons_us[span] if span < spans - 1 else 2 * start_us
            duration_us[query, k + span] = age_us + (start_us + end_us) / 2
            start_us, slowest_span = (
                end_us,
                slowest_span + (duration_us[query, k + span] <= slowest_us),
            )

        # Sort the precedents by time, with Shell's method, which needs no further memory.
        gap = count
        while gap > 1:
            gap = max(1, gap * 2 // 5)
            for i in range(spans + gap, spans + count):
                moved, to = order[query, i], i
                time_us = duration_us[query, moved]
                while to - gap >= spans and duration_us[query, order[query, to - gap]] > time_us:
                    order[query, to] = order[query, to - gap]
                    to -= gap
                order[query, to] = moved

        # Precedents say nothing of times beyond the slowest of them. The trees say how likely those
        # are. Without trees, the curve does for the times that no finished case has reached.
        knot = find_knot(age_us - 1)
        usual_now, recent_now = read(usual, knot, age_us - 1), read(recent, knot, age_us - 1)
        if tree_spans:
            trees_end = by_trees[query, tree_spans - 1] / read_usual(
                age_us + horizons_us[tree_spans - 1]
            )
            if slowest_span < tree_spans:
                beyond = by_trees[query, slowest_span] if slowest_span >= 0 else 1.0
            else:
                beyond = multiply(trees_end, read_usual(slowest_us))
        else:
            trees_end, beyond = 0.0, read_usual(max(slowest_us, longest_us)) / usual_now
        used_share = precedents_share * count / (count + 1)
        base_share = trees_share + (precedents_share - used_share)

        # Go through all proposals by time, and note the chance of outlasting each in `weight`.
        span, taken, passed, chance, p90_us = 0, 0, 0.0, 1.0, -1.0
        by_curve = by_base = recent_odds = 1.0
        for i in range(spans + count):
            j = k + span
            if taken < count:
                nearest = order[query, spans + taken]
                if span == spans - 1 or duration_us[query, nearest] < duration_us[query, j]:
                    j = nearest
            if j < k:
                passed, taken = passed + weight[query, j], taken + 1
            elif span == spans - 1:
                by_curve = by_base = 0.0
                duration_us[query, j] = max(duration_us[query, j], slowest_us)
            else:
                until_us = age_us + horizons_us[span]
                while knot + 2 < len(ages_us) and ages_us[knot + 1] <= until_us:
                    knot += 1
                surviving = read(usual, knot, until_us)
                by_curve, lately = surviving / usual_now, read(recent, knot, until_us) / recent_now
                recent_odds = (lately + PACE_FLOOR) * (1 + PACE_FLOOR - by_curve)
                recent_odds /= (by_curve + PACE_FLOOR) * (1 + PACE_FLOOR - lately)
                if span < tree_spans:
                    by_base = by_trees[query, span]
                else:
                    by_base = multiply(trees_end, surviving) if tree_spans else by_curve
                span += 1
            by_precedents = multiply(1 - beyond, 1 - passed / total) if count else 0.0
            mixed = multiply(used_share, by_precedents + min(by_base, beyond))
            mixed += multiply(base_share, by_base) + multiply(curve_share, by_curve)
            chance = min(chance, with_odds(mixed, recent_odds))
            order[query, i], weight[query, j] = j, chance
            if p90_us < 0 and chance <= 0.1:
                p90_us = max(0.0, duration_us[query, j] - age_us)

        # A queue slows a case down, but does not make it one that never ends. So it leaves
        # alone the chance of the times far beyond the 90% quantile.
        tail_chance = 1.0
        for i in range(spans + count if queue_odds[query] != 1 else 0):
            if (duration_us[query, order[query, i]] - age_us) / STRETCH <= p90_us:
                tail_chance = weight[query, order[query, i]]

        # Apply the queues, and turn the chances into weights.
        before, scale = 1.0, max(float(count), least_weight)
        finishing[query] = 0.0
        for i in range(spans + count):
            j = order[query, i]
            chance = weight[query, j]
            if chance > tail_chance:
                within = with_odds((chance - tail_chance) / (1 - tail_chance), queue_odds[query])
                chance = min(before, tail_chance + multiply(1 - tail_chance, within))
            weight[query, j] = multiply(before - chance, scale)
            before = chance
            if duration_us[query, j] <= slowest_us:
                finishing[query] = 1 - chance
