"""Estimate the survival curve of case durations, with open cases as "at least this long"."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cbr.cases.cases import Cases
from cbr.data.columns import Flags, Floats
from cbr.data.infer.zones import SECOND
from cbr.measures.measure import export_window_us
from cbr.reuse.survival import SurvivalCurve

KNOTS = 128  # durations at which the curve is stored
# A case's weight falls by a factor of e over the period in which this share of the cases began.
RECENT_SHARE = 0.15
RECENT_PRIOR = 20  # the usual hazard counts as so many recent cases
LEAST_FOLLOWED = 0.05  # so that no precedent stands for more than twenty cases
LEAST_OPEN = 0.2  # of the expected open cases; with fewer, the export has left them out
TAIL_CASES = 5  # the tail takes over where only so many cases lasted longer
TAIL_STEP, TAIL_KNOTS = 1.2, 80
TAIL_SHAPES = (0.5, 0.75, 1.0, 1.25, 1.5, 1.75, 2.0)


class Lifetimes(NamedTuple):
    """How long each case has lasted, whether it has ended, and how long ago it began."""

    lasted_us: Floats
    ended: Flags
    watched_us: Floats  # on the case's calendar, which pauses do not stop

    @staticmethod
    def from_cases(cases: Cases, now_us: int) -> Lifetimes:
        # A case that ends by inactivity is known to have ended only after `quiet_us`.
        idle_us = np.maximum(cases.idle_us(now_us) - (cases.rules.quiet_us or 0), 0)
        watched_us = cases.clocks.read(np.full(len(cases), now_us)) - cases.worked_us[cases.first]
        return Lifetimes(
            (cases.duration_us + idle_us).astype(float), cases.finished, watched_us.astype(float)
        )


def kaplan_meier(lasted_us: Floats, ended: Flags) -> tuple[Floats, Floats]:
    """Return the distinct durations that ended, and the chance of lasting longer than each."""
    times_us, ends = np.unique(lasted_us[ended], return_counts=True)
    at_risk = len(lasted_us) - np.sort(lasted_us).searchsorted(times_us)
    return times_us, np.cumprod(1 - ends / at_risk, dtype=float)


def read_steps(times_us: Floats, chances: Floats, at_us: Floats) -> Floats:
    """Read a curve from `kaplan_meier` at any times."""
    return np.append(1.0, chances)[times_us.searchsorted(at_us, "right")]


def has_open_cases(sample: Cases) -> bool:
    """Return whether the sample holds its open cases, unlike an export of closed tickets.

    Without them, the recent past shows only quick cases and queues that drain.
    """
    lives = Lifetimes.from_cases(sample, int(sample.log.time_us.max()))
    expected = read_steps(*kaplan_meier(*lives[:2]), lives.watched_us).sum()
    return bool((~lives.ended).sum() > LEAST_OPEN * expected)


def censored_share(sample: Cases) -> float:
    """Return the share of open cases, each weighted by the share of finished ones it has outlasted.

    A case that has only just begun says nothing about durations.
    """
    lasted_us, ended, _ = Lifetimes.from_cases(sample, int(sample.log.time_us.max()))
    outlasted = np.sort(lasted_us[ended]).searchsorted(lasted_us[~ended]) / ended.sum()
    return round(float(outlasted.sum() / len(ended)), 2)


def train_curve(sample: Cases) -> SurvivalCurve | None:
    """Estimate the curve for the whole history and for the recent past, if any case has ended."""
    past = sample.precedents()
    if not len(past):
        return None
    lives = Lifetimes.from_cases(sample, int(sample.log.time_us.max()))
    # `entry_us` is the age at which a case came under observation (left truncation).
    entry_us, is_complete = np.zeros(len(sample)), has_open_cases(sample)
    if is_complete:  # a case from before an export's window is in it only because it lasted
        since_us = np.maximum(export_window_us(past), sample.log.time_us[sample.first])
        entry_us = sample.clocks.read(since_us) - sample.worked_us[sample.first] * 1.0
        entry_us = np.minimum(entry_us, lives.lasted_us)

    times_us, ends, at_risk = _count_ends(lives, entry_us, np.inf)
    hazard = recent_hazard = ends / (at_risk + 0.01)  # so that no age is impossible
    if is_complete:
        memory_us = max(float(np.quantile(lives.watched_us, RECENT_SHARE)), SECOND)
        _, ends, at_risk = _count_ends(lives, entry_us, memory_us)
        recent_hazard = (ends + RECENT_PRIOR * hazard) / (at_risk + RECENT_PRIOR)

    # Each step is stored with the moment before it, since the curve is read as linear.
    tail_us = max(np.sort(lives.lasted_us)[-min(TAIL_CASES, 1 + len(sample) // 10)], SECOND)
    steps_us = np.quantile(lives.lasted_us[lives.ended], np.linspace(0, 1, KNOTS), method="lower")
    spread_us = np.geomspace(max(steps_us[KNOTS * 9 // 10], SECOND), tail_us, KNOTS // 4).round()
    known_us = np.unique(np.concatenate([[-1, tail_us], steps_us - 1, steps_us, spread_us]))
    known_us = known_us[known_us <= tail_us]
    later_us, falls = _extend(lives, entry_us, tail_us)
    usual, recent = (
        np.append(
            chances := read_steps(times_us, np.cumprod(1 - h, dtype=float), known_us),
            chances[-1] * falls,
        )
        for h in (hazard, recent_hazard)
    )
    ages_us = np.append(known_us, later_us)
    followed = read_steps(*kaplan_meier(lives.lasted_us, ~lives.ended), ages_us - 1)
    tables = ages_us, usual, recent, np.maximum(followed, LEAST_FOLLOWED)
    ages, usual_chances, recent_chances, followed_chances = (table.tolist() for table in tables)
    longest_us = max(float(times_us[-1]), SECOND)
    return SurvivalCurve(
        ages, usual_chances, recent_chances, followed_chances, longest_us, len(sample)
    )


def _count_ends(
    lives: Lifetimes, entry_us: Floats, memory_us: float
) -> tuple[Floats, Floats, Floats]:
    """Return each distinct duration, the cases that ended then, and those that might have.

    A case counts with the weight exp(-t / `memory_us`), where t is how long ago it had that age.
    """
    lasted_us, ended, watched_us = lives
    times_us, place = np.unique(lasted_us[ended], return_inverse=True)
    ends = np.bincount(place, np.exp((lasted_us - watched_us)[ended] / memory_us))

    def weigh_beyond(limit_us: Floats, among: Flags, side: str) -> Floats:
        order = np.flatnonzero(among)[np.argsort(limit_us[among], kind="stable")]
        totals = np.logaddexp.accumulate(-watched_us[order[::-1]] / memory_us)[::-1]
        first = limit_us[order].searchsorted(times_us, side)  # type: ignore[call-overload]
        return np.asarray(np.exp(np.append(totals, -np.inf)[first] + times_us / memory_us))

    alive = weigh_beyond(lasted_us, np.ones(len(ended), np.bool_), "left")
    unseen = weigh_beyond(entry_us, entry_us > 0, "right")
    return times_us, ends.astype(float), np.maximum(alive - unseen, ends)


def _extend(lives: Lifetimes, entry_us: Floats, tail_us: float) -> tuple[Floats, Floats]:
    """Return ages beyond the history, and the chance of reaching each from `tail_us`.

    The hazard at `tail_us` comes from a Weibull model of the last ages seen. From there, it falls
    with the square root of the age. So a young desk's curve goes on down, and that of a backlog
    which never closes stays flat.
    """

    def fit(shape: float, start_us: float) -> tuple[float, float]:
        """Return the log-likelihood of a shape beyond an age, and the cumulative hazard's scale."""
        until, since = (np.maximum(x, start_us) / tail_us for x in (lives.lasted_us, entry_us))
        ends = until[lives.ended & (lives.lasted_us > start_us)]
        scale = (len(ends) + 0.5) / ((until**shape - since**shape).sum() + 0.5)
        return len(ends) * np.log(scale * shape) + shape * np.log(ends).sum(), scale

    shape = max(TAIL_SHAPES, key=lambda x: round(fit(x, tail_us / 9)[0] - (x - 0.5) ** 2, 6))
    rate = 2 * shape * fit(shape, tail_us / 3)[1]
    ratios = TAIL_STEP ** np.arange(TAIL_KNOTS + 1)
    # Limit each step's fall to a half, so that the curve never reaches 0.
    falls = np.maximum(np.exp(-rate * np.diff(np.sqrt(ratios))), 0.5)
    return tail_us * ratios[1:], np.cumprod(falls)
