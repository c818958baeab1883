"""Adapt: what each precedent's course would mean for the case at hand, as a ballot."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from cbr.data.columns import Flags, Floats, Ints, places, strings
from cbr.db.snapshot import Revision
from cbr.measures.measure import Measure
from cbr.model.precedents import Precedents
from cbr.model.rules import CLASSES
from cbr.model.standing import Standing

from .trees import SHARE, Survival
from .vote import Ballots, Pauses, weights


def adapt(
    standing: Standing,
    measure: Measure,
    found: Precedents,
    similarity: Floats,
    trees: Survival | None,
) -> Ballots:
    """A ballot for each of the k precedents, and then any of the trees."""
    cases, weight = standing.cases, weights(similarity, found.case >= 0)
    label = np.full(weight.shape, -1, np.int8)
    if measure.by_state:
        ahead_us = np.where(cases.finished[:, None], 0, found.remaining_us)
        duration_us = (cases.duration_us[:, None] + ahead_us).astype(np.float64)
    else:
        label = np.append(found.finished.label, np.int8(-1))[found.case]
        duration_us = found.remaining_us.astype(np.float64)
    if trees and trees.nodes:
        left_us, chance = trees.ballots(cases, standing.idle_us)
        share, now_us = SHARE * ~cases.finished[:, None], cases.duration_us + standing.idle_us
        weight = np.hstack([(1 - share) * weight, share * weight.sum(1)[:, None] * chance])
        duration_us = np.hstack([duration_us, now_us[:, None] + left_us])
        label = np.full(weight.shape, -1, np.int8)
    if not cases.rules.pause:
        return Ballots(weight, duration_us, label)
    # The trees know nothing of pauses, so their ballots take turns at those of the precedents.
    pausing_us, waiting_us = (
        _in_turn(some, found.case >= 0, weight.shape[1]) * ~cases.finished[:, None]
        for some in _pauses_us(standing, measure, found)
    )
    dated = standing.dated[:, None]
    duration_us = np.maximum(duration_us, (cases.duration_us + standing.idle_us)[:, None])
    duration_us += dated * (standing.waited_us[:, None] + pausing_us + waiting_us)
    return Ballots(weight, duration_us, label, Pauses(~dated * pausing_us, ~dated * waiting_us))


def _pauses_us(standing: Standing, measure: Measure, found: Precedents) -> Pauses:
    """The pauses still to come, by each precedent."""
    if not measure.by_state:
        total_us = found.pausing_us + found.waiting_us
        return Pauses(total_us * 0, np.maximum(total_us - standing.waited_us[:, None], 0))
    # A pause under way ends as those did that lasted longer. If none did, it begins anew.
    left_us = found.pausing_us - standing.silence_us[:, None]
    longer = (left_us > 0) & (found.case >= 0)
    left_us = np.where(longer, left_us, _in_turn(left_us, longer, longer.shape[1]))
    left_us = np.where(longer.any(axis=1, keepdims=True), left_us, found.pausing_us)
    return Pauses(standing.paused[:, None] * left_us, found.waiting_us)


def _in_turn(values: Ints, usable: Flags, width: int) -> Ints:
    """Each row's usable values, again and again up to that width."""
    order = np.argsort(~usable, axis=1, kind="stable")
    turns = np.arange(width) % np.maximum(usable.sum(axis=1, keepdims=True), 1)
    return np.take_along_axis(values, np.take_along_axis(order, turns, 1), 1)


def corrected(found: Precedents, revisions: Mapping[str, Revision]) -> Precedents:
    """The same, with the classes that people have given as their labels."""
    said = {case: one.corrected for case, one in revisions.items() if one.corrected}
    if not said:
        return found
    place = places(found.finished.ids, strings(list(said)))
    classes = np.array([CLASSES.index(name) for name in said.values()], np.int8)
    label = np.where(place >= 0, classes[place], found.finished.label)
    return found._replace(finished=found.finished._replace(label=label))
