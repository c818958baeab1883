"""Choose the past cases that a future repeats.

A new case repeats a recent one of its team. An open case goes on like a recent one that was in the
same situation.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cbr.cases.phases import QUEUED
from cbr.data.columns import Flags, Floats, Ints
from cbr.data.log import to_offsets

from .arrivals import Horizon
from .staffing import Staffing
from .stages import Stages

SETTLED = 0.9  # a case is repeated only if this share of cases would have finished by now
NEVER_US = 10**15  # about 32 years, which is beyond any plan
_SITUATIONS = 6  # three phases, each within an SLA's cycle or outside it


class TemplateChoices(NamedTuple):
    """For each of some cases, a range of `options` to draw from."""

    options: Ints
    first: Ints
    size: Ints

    def draw(self, chosen: Ints | slice, uniform: Floats) -> Ints:
        """Return an option for each chosen range, given a uniform number from 0 to 1 for each."""
        return self.options[self.first[chosen] + (uniform * self.size[chosen]).astype(np.int64)]


def flag_templates(stages: Stages, horizon: Horizon) -> Flags:
    """Flag the finished cases to repeat, but not the newest, of which only the quick have ended."""
    cases = stages.cases
    started_us, ended_us = stages.started_us, cases.log.time_us[cases.last]
    is_recent = cases.finished & (started_us >= horizon.since_us)
    is_recent = is_recent if is_recent.any() else cases.finished
    settled_us = horizon.seen_us - np.quantile((ended_us - started_us)[is_recent], SETTLED)
    return is_recent & (started_us <= max(settled_us, np.median(started_us[is_recent])))


def group_templates(templates: Ints, first_team: Ints, teams: int) -> TemplateChoices:
    """Group the cases to repeat by the team that got them. A team with none takes from all."""
    counts = np.bincount(first_team[templates], minlength=teams)
    first = np.where(counts, to_offsets(counts)[:-1], 0)
    options = templates[np.argsort(first_team[templates], kind="stable")]
    return TemplateChoices(options, first, np.where(counts, counts, len(templates)))


def match_open_cases(
    stages: Stages, staffing: Staffing, is_template: Flags, is_timed: Flags, length_us: Floats
) -> TemplateChoices:
    """Find the past stages that each open case may go on from.

    They are in its situation, had a `length_us` beyond its age, and are of its kind if any is.
    A case that has outlasted them all, or has been forgotten in a queue, gets its own stage.
    """
    present = stages.cases.last[~stages.cases.finished]
    past = np.flatnonzero(is_template[stages.cases.log.case] & ~stages.is_last)
    waited_us = stages.seen_us - stages.begin_us[stages.run_first[present]]
    is_queued = (stages.phase[present] == QUEUED) & staffing.is_limited[stages.team[present]]
    is_stale = is_queued & (waited_us > staffing.stale_us[stages.team[present]])
    age_us = stages.seen_us - stages.begin_us[present]
    ranks = np.unique(np.append(length_us[past], age_us), return_inverse=True)[1]

    situation = 2 * stages.phase.astype(np.int64) + is_timed
    options, first, size = [present], np.arange(len(present)), np.ones(len(present), np.int64)
    for label in (situation, situation + _SITUATIONS * stages.kind):  # the finer match wins
        # Sorted by label and then by length, a case's matches lie side by side.
        keys = np.append(label[past], label[present]) * (len(ranks) + 1) + ranks
        order = np.argsort(keys[: len(past)], kind="stable")
        low = keys[order].searchsorted(keys[len(past) :], "right")
        high = label[past][order].searchsorted(label[present], "right")
        has_match = (high > low) & ~is_stale
        first[has_match] = (low + sum(map(len, options)))[has_match]
        size[has_match] = (high - low)[has_match]
        options.append(past[order])
    return TemplateChoices(np.concatenate(options), first, size)
