"""Adapt: what each precedent's course would mean for the case at hand, as a ballot."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from cbr.data.columns import Flags, Floats, Ints, places, strings
from cbr.data.infer.zones import SECOND
from cbr.db.snapshot import Revision
from cbr.kernels.vote import Grid, proposals, weights
from cbr.measures.measure import Measure
from cbr.model.precedents import Precedents
from cbr.model.rules import CLASSES
from cbr.model.standing import Standing

from .trees import Blend, Survival, recalibrated
from .vote import LEVELS, Ballots, Pauses

STRETCH = 3  # times what nine in ten cases stay within
_UNLABELLED = np.empty(0, np.int8)


def adapt(
    standing: Standing,
    measure: Measure,
    found: Precedents,
    similarity: Grid,
    trees: Survival | None,
    pressed: Floats,
) -> Ballots:
    """A ballot for each of the k precedents, and then any of the trees. `pressed` is what
    queues add to each case's log odds."""
    cases, weight = standing.cases, weights(similarity, found.case)
    if measure.by_state:
        course = cases.duration_us, ~cases.finished, _UNLABELLED
    else:
        course = np.zeros(len(cases), np.int64), np.ones(len(cases), np.bool_), found.finished.label
    duration_us, label = proposals(found.case, found.remaining_us, *course)
    if trees and trees.nodes:
        left_us, chance = trees.ballots(standing)
        share, now_us = (
            trees.blend.share * ~cases.finished[:, None],
            cases.duration_us + standing.idle_us,
        )
        weight = np.hstack([(1 - share) * weight, share * weight.sum(1)[:, None] * chance])
        duration_us = np.hstack([duration_us, now_us[:, None] + left_us])
        label = np.full(weight.shape, -1, np.int8)
        ahead_us = duration_us - now_us[:, None]
        weight = np.where(
            cases.finished[:, None], weight, _calibrated(weight, ahead_us, trees.blend, pressed)
        )
    levels = (0.5, trees.blend.low, trees.blend.high) if trees else LEVELS
    if not cases.rules.pause:
        return Ballots(weight, duration_us, label, None, levels)
    # The trees know nothing of pauses, so their ballots take turns at those of the precedents.
    pausing_us, waiting_us = (
        _in_turn(some, found.case >= 0, weight.shape[1]) * ~cases.finished[:, None]
        for some in _pauses_us(standing, measure, found)
    )
    dated = standing.dated[:, None]
    duration_us = np.maximum(duration_us, (cases.duration_us + standing.idle_us)[:, None])
    duration_us += dated * (standing.waited_us[:, None] + pausing_us + waiting_us)
    pauses = Pauses(~dated * pausing_us, ~dated * waiting_us)
    return Ballots(weight, duration_us, label, pauses, levels)


def _calibrated(weight: Floats, left_us: Floats, blend: Blend, pressed: Floats) -> Floats:
    """Weights that give the calibrated chance of outlasting any time. The chance, the class and
    the range all follow from them, and so agree."""
    order, total = np.argsort(left_us, axis=1, kind="stable"), weight.sum(1, keepdims=True)
    ordered = np.take_along_axis(weight, order, 1)
    longer = (1 - ordered.cumsum(axis=1) / np.maximum(total, 1e-9)).round(12)
    if pressed.any():
        longer = _pressed(longer, np.take_along_axis(left_us, order, 1), pressed)
    moved = -np.diff(recalibrated(longer, blend.slope, blend.shift), axis=1, prepend=1) * total
    found = np.empty_like(weight)
    np.put_along_axis(found, order, moved * (ordered > 0), 1)
    return found


def _pressed(longer: Floats, left_us: Floats, shifts: Floats) -> Floats:
    """A queue slows a case, and does not make it one of those that never end. So the chance of
    times far beyond the usual stays as it is."""
    rows = np.arange(len(longer))
    most_us = STRETCH * left_us[rows, (longer <= 0.1).argmax(axis=1)].clip(0)
    beyond = longer[rows, (left_us <= most_us[:, None]).sum(axis=1) - 1][:, None]
    within = recalibrated((longer - beyond) / np.maximum(1 - beyond, 1e-9), 1, shifts[:, None])
    return np.where(
        (longer > beyond) & (shifts != 0)[:, None], beyond + (1 - beyond) * within, longer
    )


def _pauses_us(standing: Standing, measure: Measure, found: Precedents) -> Pauses:
    """The pauses still to come, by each precedent."""
    if not found.pausing_us.shape[1]:  # there was nothing to search
        return Pauses(*(np.zeros(found.case.shape, np.int64) for _ in range(2)))
    if not measure.by_state:
        total_us = found.pausing_us + found.waiting_us
        return Pauses(total_us * 0, np.maximum(total_us - standing.waited_us[:, None], 0))
    # A pause under way ends as those did that lasted longer. If none did, it begins anew.
    left_us = found.pausing_us - standing.silence_us[:, None]
    longer = (left_us > 0) & (found.case >= 0)
    left_us = np.where(longer, left_us, _in_turn(left_us, longer, longer.shape[1]))
    left_us = np.where(longer.any(axis=1, keepdims=True), left_us, found.pausing_us)
    return Pauses(np.where(standing.paused[:, None], left_us, 0), found.waiting_us)


def _in_turn(values: Ints, usable: Flags, width: int) -> Ints:
    """Each row's usable values, again and again up to that width."""
    order = np.argsort(~usable, axis=1, kind="stable")
    turns = np.arange(width) % np.maximum(usable.sum(axis=1, keepdims=True), 1)
    return np.take_along_axis(values, np.take_along_axis(order, turns, 1), 1)


def has_corrections(revisions: Mapping[str, Revision]) -> bool:
    return any(one.corrected for one in revisions.values())


def corrected(found: Precedents, revisions: Mapping[str, Revision]) -> Precedents:
    """The same, with the classes that people have given as their labels."""
    said = _corrections(found, revisions)
    if said is None:
        return found
    label = np.where(said >= 0, said, found.finished.label)
    return found._replace(finished=found.finished._replace(label=label))


def with_corrections(
    ballots: Ballots, standing: Standing, found: Precedents, revisions: Mapping[str, Revision]
) -> Ballots:
    """A precedent whose class was corrected proposes the nearest duration in that class."""
    said = _corrections(found, revisions)
    if said is None:
        return ballots
    label, deadline_us = np.append(said, -1)[found.case], standing.deadline_us[:, None]
    limits = np.array([-np.inf, *standing.cases.rules.limits, np.inf])
    duration_us = ballots.duration_us.copy()
    own_us = duration_us[:, : label.shape[1]]
    within_us = own_us.clip(limits[label] * deadline_us + SECOND, limits[label + 1] * deadline_us)
    applies = (label >= 0) & ~np.isnan(deadline_us) & ~standing.cases.finished[:, None]
    own_us[applies] = within_us[applies]
    return ballots._replace(duration_us=duration_us)


def _corrections(found: Precedents, revisions: Mapping[str, Revision]) -> NDArray[np.int8] | None:
    """For each finished case a place in `CLASSES`, or -1."""
    said = {case: one.corrected for case, one in revisions.items() if one.corrected}
    if not said:
        return None
    classes = np.array([*(CLASSES.index(name) for name in said.values()), -1], np.int8)
    return classes[places(found.finished.ids, strings(list(said)))]
