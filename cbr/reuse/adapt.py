"""Adapt precedents to the case at hand: each proposes a duration for it, with a weight."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from cbr.cases.precedents import Precedents
from cbr.cases.progress import CaseProgress
from cbr.data.columns import Floats, find_positions, to_strings
from cbr.data.infer.zones import SECOND
from cbr.db.snapshot import CaseRevision
from cbr.kernels.vote import AnyArray, make_proposals
from cbr.kernels.vote.pauses import PauseQueries, propose_pauses
from cbr.measures.measure import Measure
from cbr.sla.rules import CLASSES

from .survival import SurvivalModel
from .vote import Proposals

_UNLABELLED = np.empty(0, np.int8)


def adapt(
    progress: CaseProgress,
    measure: Measure,
    precedents: Precedents,
    weight: AnyArray,
    survival: SurvivalModel | None,
    queue_shifts: Floats,
) -> Proposals:
    """Return a proposal for each of the k precedents, followed by any of the survival model.

    A precedent proposes the case's time so far plus the time that it had left itself.
    `queue_shifts` is what the queues add to each case's log odds of lasting longer.
    """
    cases = progress.cases
    found = precedents.case, precedents.remaining_us
    if survival and survival.curve:
        proposals = survival.propose(progress, precedents, weight, queue_shifts)
    elif measure.compares_states:
        so_far = cases.duration_us, ~cases.finished
        proposals = Proposals(weight, *make_proposals(*found, *so_far, _UNLABELLED))
    else:  # a whole case proposes its own duration and label
        start = np.zeros(len(cases), np.int64), np.ones(len(cases), np.bool_)
        proposals = Proposals(weight, *make_proposals(*found, *start, precedents.finished.label))
    if not cases.rules.pause:
        return proposals
    queries = PauseQueries(
        cases.duration_us + progress.idle_us,
        progress.paused_us,
        progress.silence_us,
        progress.paused,
        ~cases.finished,
        progress.is_due_at_date,
    )
    past = precedents.case, precedents.pausing_us, precedents.waiting_us
    duration_us, pauses = propose_pauses(
        past, queries, proposals.duration_us, measure.compares_states
    )
    return proposals._replace(duration_us=duration_us, pauses=pauses)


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
    if pauses := proposals.pauses:
        pauses = pauses._replace(whole_us=duration_us + pauses.present_us + pauses.later_us)
    return proposals._replace(duration_us=duration_us, pauses=pauses)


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
