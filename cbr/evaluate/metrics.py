"""Measure how good forecasts and alerts were, and say so in sentences.

The backtest and the monitor's track record share this.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.data.columns import Flags, Floats, Ints
from cbr.data.infer.zones import SECOND
from cbr.sla.clock import Calendar, Clock
from cbr.sla.rules import DEFAULT, Rules

HOUR_US = 3600 * SECOND
BINS = 10  # of the calibration
THRESHOLDS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
DEFAULT_TIMER = 0.75  # as a share of the time allowed
MIN_TEST_CASES = 30  # both of late and of on-time cases, for scores to be trusted
MIN_ALERTS = 10
WORTH = 2  # a flagged late case makes up for this many false alarms

MEANINGS = {
    "Flagged": "A late case that raised an alert before its deadline.",
    "False alarm": "A case that raised an alert, but finished on time.",
    "The simple rule": "A timer, which needs no forecast. It goes off when a case has used as much "
    "of its time as when cbr usually warned, or 75% if cbr flagged nothing.",
    "AUC": "How often a late case was given a higher chance than an on-time one: 0.5 is a coin "
    "toss, and 1 is perfect.",
}


class ForecastOutcomes(NamedTuple):
    """Forecasts together with what really happened. A forecast's times are NaN if it gave none."""

    late: Flags
    p_late: Floats
    undecided: Flags  # made before the deadline, when lateness was still uncertain
    true_us: NDArray[Any]
    forecast_us: Floats  # [forecast, 3]: the median, then the ends of the 80% range

    def scores(self, weight: Floats | None = None) -> dict[str, Any]:
        """Return the AUC, the Brier score, the mean error, and how often the range held."""
        weight = np.ones(len(self.late)) if weight is None else weight
        middle_us, low_us, high_us = self.forecast_us.T
        timed = weight * ~np.isnan(middle_us)
        inside = (low_us - 1000 <= self.true_us) & (self.true_us <= high_us + 1000)
        return {
            "auc": compute_auc(self.late, self.p_late, weight * self.undecided),
            "brier": _mean((self.p_late - self.late) ** 2, weight * self.undecided),
            "mae_s": _mean(np.nan_to_num(np.abs(middle_us - self.true_us)) / SECOND, timed),
            "coverage": _mean(inside, timed),
        }

    def calibration(self) -> list[dict[str, float]]:
        """Bin the forecasts by their chance, and return the share of each bin that ran late."""
        late, p_late = self.late[self.undecided], self.p_late[self.undecided]
        bins = np.minimum(BINS - 1, (p_late * BINS).astype(int))
        return [
            {"p_late": float(p_late[at].mean()), "late": float(late[at].mean()), "queries": len(at)}
            for at in (np.flatnonzero(bins == b) for b in np.unique(bins))
        ]


def score_alerts(right: Flags, lead_us: Floats, late_cases: int) -> dict[str, Any]:
    """Score alerts, given whether each one's case ran late and how early each one came."""
    leads_s = lead_us[right & ~np.isnan(lead_us)] / SECOND
    return {
        "precision": float(right.mean()) if len(right) else None,
        "recall": int(right.sum()) / late_cases if late_cases else None,
        "lead_s": float(np.median(leads_s)) if len(leads_s) else None,
    }


def compute_auc(late: Flags, p_late: Floats, weight: Floats) -> float | None:
    """Return the weighted area under the ROC curve, or None unless both outcomes occur."""
    if not (weight[late].any() and weight[~late].any()):
        return None
    # scikit-learn's checks of its input would take most of the time of a bootstrap.
    level = np.unique(p_late, return_inverse=True)[1]
    on_time, of_late = (np.bincount(level, weight * flags) for flags in (~late, late))
    ranked_above = (of_late * (on_time.cumsum() - on_time / 2)).sum()
    return float(ranked_above / (on_time.sum() * of_late.sum()))


def _mean(values: Any, weight: Any) -> float | None:
    return float(np.average(values, weights=weight)) if weight.any() else None


@dataclass(frozen=True)
class AlertCounts:
    """The results of one way to alert. Time left and lead are medians over the flagged cases."""

    alert_at: float  # a chance; for the timer, a share of the time allowed
    flagged: int
    false_alarms: int
    time_left: float | None  # as a share of the time allowed
    lead_s: float | None  # on the SLA's clock

    @property
    def alerts(self) -> int:
        return self.flagged + self.false_alarms

    @property
    def worth(self) -> int:
        return WORTH * self.flagged - self.false_alarms

    @property
    def precision(self) -> float:
        return self.flagged / max(self.alerts, 1)

    def beats(self, other: AlertCounts) -> bool:
        """Return whether its precision is higher, by more than chance would explain."""
        return _lower_bound(self.flagged, self.alerts) > other.precision


@dataclass(frozen=True)
class AlertComparison:
    """The results of cbr's alerts, of a simple timer, and of other thresholds."""

    late: int
    on_time: int
    ours: AlertCounts
    timer: AlertCounts
    thresholds: list[AlertCounts]
    suggested: float | None  # the best of the thresholds, given enough cases, if it is any good
    in_use: float  # `ours` has another threshold if its alerts are from before a change

    def flagged_per_100(self, counts: AlertCounts) -> int:
        return per_100(counts.flagged, self.late)

    def alarms_per_100(self, counts: AlertCounts) -> str:
        count = round(100 * counts.false_alarms / self.late)
        number = "almost no" if counts.false_alarms and not count else f"{count:,}"
        return f"{number} false alarm{'s' * (count != 1)}"


def per_100(count: int, total: int) -> int:
    """Return a percentage. Halves round up, but rounding never makes it 0 or 100."""
    margin = int(0 < count < total)
    return min(max((200 * count + total) // max(2 * total, 1), margin), 100 - margin)


class CaseChecks(NamedTuple):
    """The forecasts that cases were given when they were checked before their deadlines."""

    case: Ints
    p_late: Floats
    elapsed_us: Floats
    allowed_us: Floats

    def count_alerts(self, raised: Flags, late: Flags, alert_at: float) -> AlertCounts:
        """Count the alerts. A case has at most one, at the first of its checks that is `raised`."""
        rows = np.flatnonzero(raised)
        rows = rows[np.argsort(self.elapsed_us[rows], kind="stable")]
        rows = rows[np.unique(self.case[rows], return_index=True)[1]]
        right = rows[late[self.case[rows]]]
        left_us = np.maximum(self.allowed_us - self.elapsed_us, 0)[right]
        shares = left_us / np.maximum(self.allowed_us[right], 1)
        medians = _median(shares), _median(left_us / SECOND)
        return AlertCounts(alert_at, len(right), len(rows) - len(right), *medians)


def compare_alerts(
    late: Flags,
    took_us: Floats,
    allowed_us: Floats,
    checks: CaseChecks,
    raised: Flags,
    alert_at: float,
    raised_at: Sequence[float | None] = (),
) -> AlertComparison:
    """Compare the alerts with a timer, and suggest a threshold.

    The first three arguments have a value for each finished case, and `raised` one for each check.
    If the threshold was not always `alert_at`, `raised_at` lists those that were in use, the latest
    first. None stands for an unknown one.
    """
    earlier = [cut for cut in raised_at if cut is not None] or [alert_at]
    ours = checks.count_alerts(raised, late, earlier[0])
    share = DEFAULT_TIMER if ours.time_left is None else round(1 - ours.time_left, 2)
    timed_out = np.flatnonzero(took_us > share * allowed_us)
    timers = CaseChecks(
        timed_out, np.ones(len(timed_out)), share * allowed_us[timed_out], allowed_us[timed_out]
    )
    timer = timers.count_alerts(timers.p_late > 0, late, share)
    others = [
        ours if {cut} == set(earlier) else checks.count_alerts(checks.p_late >= cut, late, cut)
        for cut in sorted({*THRESHOLDS, alert_at, *earlier})
    ]
    best = _find_best(others, alert_at)
    totals = int(late.sum()), int((~late).sum())
    is_good = best.alerts >= MIN_ALERTS and best.worth > 0 and best.beats(timer)
    suggested = best.alert_at if is_good and min(totals) >= MIN_TEST_CASES else None
    return AlertComparison(*totals, ours, timer, others, suggested, alert_at)


def _find_best(thresholds: Sequence[AlertCounts], in_use: float) -> AlertCounts:
    """Return the best threshold. Of equal ones, prefer that in use, and then the lowest."""
    return max(thresholds, key=lambda counts: (counts.worth, counts.alert_at == in_use))


def summarise_alerts(result: AlertComparison, clock: Clock, doubt: str | None = None) -> list[str]:
    """Return the sentences that a manager reads first. A `doubt` is a reason to trust none."""
    late, ours, timer = result.late, result.ours, result.timer
    if not late + result.on_time:
        return ["No case has reached its deadline yet, so it is too soon to judge the alerts."]
    if not late:
        return [
            f"None of the {result.on_time:,} cases ran late, and {ours.false_alarms:,} raised a "
            "false alarm. Without late cases, it is too soon to tell whether to rely on the alerts."
        ]

    def lead(alerts: AlertCounts) -> str:
        if alerts.lead_s is None:
            return ""
        return f", usually {spell_duration(alerts.lead_s, clock)} before the deadline"

    def totals(alerts: AlertCounts) -> str:
        return (
            f"In actual cases, that is {alerts.flagged:,} of the {late:,} late ones, and "
            f"{alerts.false_alarms:,} of the {result.on_time:,} on-time ones."
        )

    return [
        f"Of 100 late cases, cbr flagged {result.flagged_per_100(ours)} in time{lead(ours)}, "
        f"and raised {result.alarms_per_100(ours)} per 100 late cases. {totals(ours)}",
        f"A simple rule, to flag every case that has used {timer.alert_at:.0%} of its time, flags "
        f"{result.flagged_per_100(timer)} of 100{lead(timer)}, with "
        f"{result.alarms_per_100(timer)} per 100 late cases. {totals(timer)}",
        f"Do not rely on these figures yet: {doubt}." if doubt else _advise_on_trust(result),
        _advise_on_threshold(result),
    ]


def _advise_on_trust(result: AlertComparison) -> str:
    ours, timer = result.ours, result.timer
    if min(result.late, result.on_time) < MIN_TEST_CASES:
        return (
            f"It is too soon to rely on this: it takes {MIN_TEST_CASES} late and "
            f"{MIN_TEST_CASES} on-time cases to tell."
        )
    if ours.alerts < MIN_ALERTS:
        return "Do not rely on the alerts at this threshold: there were hardly any."
    right = (
        f"{ours.flagged:,} of {ours.alerts:,} were right ({per_100(ours.flagged, ours.alerts)}%), "
        f"against {per_100(timer.flagged, timer.alerts)}% of the rule's"
    )
    if not ours.beats(timer):
        return f"Do not rely on the alerts over that rule, as they are not clearly better: {right}."
    if ours.precision < 0.5:
        return f"Take the alerts as hints only: {right}, so most were false alarms."
    if ours.flagged < result.late / 2:
        return f"Rely on an alert, but not on silence: {right}, yet most late cases had none."
    return f"You can rely on the alerts as an early warning: {right}."


def _advise_on_threshold(result: AlertComparison) -> str:
    best, in_use = _find_best(result.thresholds, result.in_use), result.in_use
    why = "does best, if a late case that is flagged is worth two false alarms"
    if min(result.late, result.on_time) < MIN_TEST_CASES:
        return f"Keep --alert-at {in_use:g} until there are more cases."
    if result.suggested is None:
        if best.alerts < MIN_ALERTS or best.worth <= 0:
            return "No --alert-at would help: each gave hardly any alerts, or mostly false ones."
        return (
            f"No --alert-at would help much: {best.alert_at:g} {why}, but its alerts were not "
            "clearly more often right than the simple rule's."
        )
    if best.alert_at == in_use:
        return f"Keep --alert-at {in_use:g}: it {why}."
    return (
        f"Try --alert-at {best.alert_at:g} in place of {in_use:g}: it flags "
        f"{result.flagged_per_100(best)} of 100, with {result.alarms_per_100(best)} per 100 late "
        f"cases. That {why}."
    )


def describe_rules(rules: Rules, timed: bool = True) -> str:
    """Describe one SLA's rules in a sentence. Unless `timed`, leave out those about its time."""

    def either(names: tuple[str, ...]) -> str:
        return " or ".join(f"“{name}”" for name in names)

    sla = rules.scope
    ends = [f"at {either(ends)}"] if (ends := (sla and sla.to) or rules.end) else []
    ends += [f"after {rules.quiet_after} without an event"] if rules.quiet_after else []
    parts: list[object] = [
        sla and sla.where and f"it is for cases with {either(sla.where)}",
        sla and sla.begin and f"the clock starts at {'each ' * sla.repeat}{either(sla.begin)}",
        f"a case ends {' or '.join(ends) or 'with its last event'}",
        rules.reopen and f"it opens again at {either(rules.reopen)}",
    ]
    timing = [
        f"the deadline is “{rules.deadline}”"
        if rules.deadline
        else "no deadline was given, so it is the time within which three in four past cases ended",
        rules.hours and f"the working hours are “{rules.hours}” in {rules.zone}",
        isinstance(rules.clock, Calendar)
        and re.search(r"\d\s*d(ays?)?\b", rules.deadline or "")
        and f"a day in the deadline is {rules.clock.day_us / HOUR_US:g} working hours",
        rules.holidays and f"the days off are {', '.join(rules.holidays)}",
        rules.pause and f"the clock stops at {either(rules.pause)}",
    ]
    parts += timing if timed else []
    named = "" if rules.name == DEFAULT else f" of the SLA “{rules.name}”"
    return f"The rules{named}: {'; '.join(str(part) for part in parts if part)}."


def spell_duration(seconds: float, clock: Clock) -> str:
    """Spell out a duration, like `3.5 working days`."""
    short = Clock.format_duration(clock, seconds * SECOND)  # which has days on any clock
    unit = {"d": "day", "h": "hour", "m": "minute", "s": "second"}[short[-1]]
    working = "working " * isinstance(clock, Calendar)
    return f"{short[:-1]} {working}{unit}{'s' * (short[:-1] != '1')}"


def _lower_bound(count: int, total: int, z: float = 1.645) -> float:
    """Return the one-sided 95% lower bound of a share, by Wilson's interval."""
    spread = z * np.sqrt(count * (total - count) / total + z * z / 4)
    return float((count + z * z / 2 - spread) / (total + z * z))


def _median(values: Floats) -> float | None:
    return float(np.median(values)) if len(values) else None
