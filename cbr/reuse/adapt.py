"""Adapt precedents to the case at hand: each proposes a duration for it, with a weight."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from cbr.cases.precedents import Precedents
from cbr.cases.progress import CaseProgress
from cbr.data.columns import Flags, Floats, Ints, find_positions, to_strings
from cbr.data.infer.zones import SECOND
from cbr.db.snapshot import CaseRevision
from cbr.kernels.vote import AnyArray, compute_weights, make_proposals
from cbr.measures.measure import Measure
from cbr.sla.rules import CLASSES

from .trees import SurvivalTrees, VoteBlend, recalibrated
from .vote import LEVELS, FuturePauses, Proposals

STRETCH = 3  # times what nine in ten cases stay within
_UNLABELLED = np.empty(0, np.int8)


def adapt(
    progress: CaseProgress,
    measure: Measure,
    precedents: Precedents,
    similarity: AnyArray,
    trees: SurvivalTrees | None,
    queue_shifts: Floats,
) -> Proposals:
    """Return a proposal for each of the k precedents, followed by any from the trees.

    A precedent proposes the case's time so far plus the time that it had left itself.
    `queue_shifts` is what the queues add to each case's log odds of lasting longer.
    """
    cases, weight = progress.cases, compute_weights(similarity, precedents.case)
    if measure.compares_states:
        course = cases.duration_us, ~cases.finished, _UNLABELLED
    else:
        course = (
            np.zeros(len(cases), np.int64),
            np.ones(len(cases), np.bool_),
            precedents.finished.label,
        )
    duration_us, label = make_proposals(precedents.case, precedents.remaining_us, *course)
    if trees and trees.nodes:
        left_us, chance = trees.predict_time_left(progress)
        share = trees.blend.share * ~cases.finished[:, None]
        now_us = cases.duration_us + progress.idle_us
        weight = np.hstack([(1 - share) * weight, share * weight.sum(1)[:, None] * chance])
        duration_us = np.hstack([duration_us, now_us[:, None] + left_us])
        label = np.full(weight.shape, -1, np.int8)
        ahead_us = duration_us - now_us[:, None]
        weight = np.where(
            cases.finished[:, None],
            weight,
            _calibrated(weight, ahead_us, trees.blend, queue_shifts),
        )
    levels = (0.5, trees.blend.low, trees.blend.high) if trees else LEVELS
    if not cases.rules.pause:
        return Proposals(weight, duration_us, label, None, levels)
    # The trees know nothing of pauses, so their proposals borrow the precedents' pauses in turn.
    pausing_us, waiting_us = (
        _cycle_values(pause_us, precedents.case >= 0, weight.shape[1]) * ~cases.finished[:, None]
        for pause_us in _pauses_us(progress, measure, precedents)
    )
    dated = progress.is_due_at_date[:, None]
    duration_us = np.maximum(duration_us, (cases.duration_us + progress.idle_us)[:, None])
    duration_us += dated * (progress.paused_us[:, None] + pausing_us + waiting_us)
    pauses = FuturePauses(~dated * pausing_us, ~dated * waiting_us)
    return Proposals(weight, duration_us, label, pauses, levels)


def _calibrated(weight: Floats, left_us: Floats, blend: VoteBlend, queue_shifts: Floats) -> Floats:
    """Adjust the weights so that they give the calibrated chance of outlasting any time.

    The chance of lateness, the class and the range all follow from the weights, and so agree.
    """
    order, total = np.argsort(left_us, axis=1, kind="stable"), weight.sum(1, keepdims=True)
    ordered = np.take_along_axis(weight, order, 1)
    longer = (1 - ordered.cumsum(axis=1) / np.maximum(total, 1e-9)).round(12)
    if queue_shifts.any():
        longer = _shift_by_queues(longer, np.take_along_axis(left_us, order, 1), queue_shifts)
    moved = -np.diff(recalibrated(longer, blend.slope, blend.shift), axis=1, prepend=1) * total
    calibrated = np.empty_like(weight)
    np.put_along_axis(calibrated, order, moved * (ordered > 0), 1)
    return calibrated


def _shift_by_queues(longer: Floats, left_us: Floats, shifts: Floats) -> Floats:
    """Shift the chances of outlasting each time by the effect of the queues.

    A queue slows a case down, but does not make it one that never ends. So the chance of times far
    beyond the usual stays the same.
    """
    rows = np.arange(len(longer))
    most_us = STRETCH * left_us[rows, (longer <= 0.1).argmax(axis=1)].clip(0)
    beyond = longer[rows, (left_us <= most_us[:, None]).sum(axis=1) - 1][:, None]
    within = recalibrated((longer - beyond) / np.maximum(1 - beyond, 1e-9), 1, shifts[:, None])
    return np.where(
        (longer > beyond) & (shifts != 0)[:, None], beyond + (1 - beyond) * within, longer
    )


def _pauses_us(progress: CaseProgress, measure: Measure, precedents: Precedents) -> FuturePauses:
    """Return the pauses still to come, according to each precedent."""
    if not precedents.pausing_us.shape[1]:  # there was nothing to search
        return FuturePauses(*(np.zeros(precedents.case.shape, np.int64) for _ in range(2)))
    if not measure.compares_states:
        total_us = precedents.pausing_us + precedents.waiting_us
        return FuturePauses(total_us * 0, np.maximum(total_us - progress.paused_us[:, None], 0))
    # A pause under way ends as those did that lasted longer. If none did, it begins anew.
    left_us = precedents.pausing_us - progress.silence_us[:, None]
    longer = (left_us > 0) & (precedents.case >= 0)
    left_us = np.where(longer, left_us, _cycle_values(left_us, longer, longer.shape[1]))
    left_us = np.where(longer.any(axis=1, keepdims=True), left_us, precedents.pausing_us)
    return FuturePauses(np.where(progress.paused[:, None], left_us, 0), precedents.waiting_us)


def _cycle_values(values: Ints, usable: Flags, width: int) -> Ints:
    """Repeat each row's usable values until the row has this width."""
    order = np.argsort(~usable, axis=1, kind="stable")
    turns = np.arange(width) % np.maximum(usable.sum(axis=1, keepdims=True), 1)
    return np.take_along_axis(values, np.take_along_axis(order, turns, 1), 1)


def has_corrections(revisions: Mapping[str, CaseRevision]) -> bool:
    """Return whether anyone has corrected the class of any case."""
    return any(revision.corrected for revision in revisions.values())


def with_corrected_labels(
    precedents: Precedents, revisions: Mapping[str, CaseRevision]
) -> Precedents:
    """Return the precedents with people's corrections in place of their labels."""
    classes = _corrections(precedents, revisions)
    if classes is None:
        return precedents
    label = np.where(classes >= 0, classes, precedents.finished.label)
    return precedents._replace(finished=precedents.finished._replace(label=label))


def with_corrected_proposals(
    proposals: Proposals,
    progress: CaseProgress,
    precedents: Precedents,
    revisions: Mapping[str, CaseRevision],
) -> Proposals:
    """Move the proposal of each corrected precedent into its corrected class."""
    classes = _corrections(precedents, revisions)
    if classes is None:
        return proposals
    label, deadline_us = np.append(classes, -1)[precedents.case], progress.deadline_us[:, None]
    limits = np.array([-np.inf, *progress.cases.rules.limits, np.inf])
    duration_us = proposals.duration_us.copy()
    proposed_us = duration_us[:, : label.shape[1]]
    within_us = proposed_us.clip(
        limits[label] * deadline_us + SECOND, limits[label + 1] * deadline_us
    )
    applies = (label >= 0) & ~np.isnan(deadline_us) & ~progress.cases.finished[:, None]
    proposed_us[applies] = within_us[applies]
    return proposals._replace(duration_us=duration_us)


def _corrections(
    precedents: Precedents, revisions: Mapping[str, CaseRevision]
) -> NDArray[np.int8] | None:
    """Return each finished case's corrected class as a position in `CLASSES`, or -1."""
    corrections = {
        case: revision.corrected for case, revision in revisions.items() if revision.corrected
    }
    if not corrections:
        return None
    classes = np.array([*(CLASSES.index(name) for name in corrections.values()), -1], np.int8)
    return classes[find_positions(precedents.finished.ids, to_strings(list(corrections)))]
