"""Adapt: what each precedent's course would mean for the case at hand, as a ballot."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from cbr.data.columns import Floats, places, strings
from cbr.db.snapshot import Revision
from cbr.measures.measure import Measure
from cbr.model.precedents import Precedents
from cbr.model.rules import CLASSES
from cbr.model.standing import Standing

from .trees import SHARE, Survival
from .vote import Ballots, weights


def adapt(
    standing: Standing,
    measure: Measure,
    found: Precedents,
    similarity: Floats,
    trees: Survival | None,
) -> Ballots:
    """A ballot for each of the k precedents, and then any of the trees."""
    cases, weight = standing.cases, weights(similarity, found.case >= 0)
    if not measure.by_state:
        label = np.append(found.finished.label, np.int8(-1))[found.case]
        return Ballots(weight, found.remaining_us.astype(np.float64), label)
    ahead_us = np.where(cases.finished[:, None], 0, found.remaining_us)
    duration_us = (cases.duration_us[:, None] + ahead_us).astype(np.float64)
    if trees and trees.nodes:
        left_us, chance = trees.ballots(cases, standing.idle_us)
        share = SHARE * ~cases.finished[:, None]
        weight = np.hstack([(1 - share) * weight, share * weight.sum(1)[:, None] * chance])
        duration_us = np.hstack([duration_us, standing.elapsed_us[:, None] + left_us])
    return Ballots(weight, duration_us, np.full(weight.shape, -1, np.int8))


def corrected(found: Precedents, revisions: Mapping[str, Revision]) -> Precedents:
    """The same, with the classes that people have given as their labels."""
    said = {case: one.corrected for case, one in revisions.items() if one.corrected}
    if not said:
        return found
    place = places(found.finished.ids, strings(list(said)))
    classes = np.array([CLASSES.index(name) for name in said.values()], np.int8)
    label = np.where(place >= 0, classes[place], found.finished.label)
    return found._replace(finished=found.finished._replace(label=label))
