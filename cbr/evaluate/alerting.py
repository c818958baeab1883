"""What alerts were worth, case by case and beside a plain timer: in counts, and in sentences."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cbr.data.columns import Flags, Floats, Ints
from cbr.data.infer.zones import SECOND
from cbr.sla.clock import Calendar, Clock
from cbr.sla.rules import DEFAULT, Rules

THRESHOLDS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
USUAL_TIMER = 0.75  # as a share of the time allowed
FEW_CASES = 30  # both of late and of on-time cases, for scores to be trusted
FEW_ALERTS = 10
WORTH = 2  # a flagged late case makes up for this many false alarms

MEANINGS = {
    "Flagged": "A late case that raised an alert before its deadline.",
    "False alarm": "A case that raised an alert, but finished on time.",
    "The simple rule": "A timer, which needs no forecast. It goes off when a case has used as much "
    "of its time as when cbr usually warned, or 75% if cbr flagged nothing.",
    "AUC": "How often a late case was given a higher chance than an on-time one: 0.5 is a coin "
    "toss, and 1 is perfect.",
}


@dataclass(frozen=True)
class Catch:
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
    def right(self) -> float:
        return self.flagged / max(self.alerts, 1)

    def beats(self, other: Catch) -> bool:
        """Return whether its precision is higher, by more than chance would explain."""
        return _at_least(self.flagged, self.alerts) > other.right


@dataclass(frozen=True)
class Alerting:
    """The results of cbr's alerts, of a simple timer, and of other thresholds."""

    late: int
    on_time: int
    ours: Catch
    timer: Catch
    thresholds: list[Catch]
    suggested: float | None  # the best threshold that beats the timer, given enough cases

    def flagged_per_100(self, counts: Catch) -> int:
        return per_100(counts.flagged, self.late)

    def alarms_per_100(self, counts: Catch) -> str:
        count = round(100 * counts.false_alarms / self.late)
        number = "almost no" if counts.false_alarms and not count else f"{count:,}"
        return f"{number} false alarm{'s' * (count != 1)}"


def per_100(count: int, total: int) -> int:
    """Return a percentage. Halves round up, but rounding never makes it 0 or 100."""
    margin = int(0 < count < total)
    return min(max((200 * count + total) // max(2 * total, 1), margin), 100 - margin)


class Looks(NamedTuple):
    """The forecasts that cases were given when they were checked before their deadlines."""

    case: Ints
    p_late: Floats
    elapsed_us: Floats
    allowed_us: Floats

    def catch(self, raised: Flags, late: Flags, alert_at: float) -> Catch:
        """Count the alerts. A case has at most one, at the first of its checks that is `raised`."""
        rows = np.flatnonzero(raised)
        rows = rows[np.argsort(self.elapsed_us[rows], kind="stable")]
        rows = rows[np.unique(self.case[rows], return_index=True)[1]]
        right = rows[late[self.case[rows]]]
        left_us = np.maximum(self.allowed_us - self.elapsed_us, 0)[right]
        shares = left_us / np.maximum(self.allowed_us[right], 1)
        medians = _median(shares), _median(left_us / SECOND)
        return Catch(alert_at, len(right), len(rows) - len(right), *medians)


def alerting(
    late: Flags, took_us: Floats, allowed_us: Floats, checks: Looks, raised: Flags, alert_at: float
) -> Alerting:
    """Compare the alerts with a timer, and suggest a threshold.

    The first three arguments have a value for each finished case, and `raised` one for each check.
    """
    ours = checks.catch(raised, late, alert_at)
    share = USUAL_TIMER if ours.time_left is None else round(1 - ours.time_left, 2)
    timed_out = np.flatnonzero(took_us > share * allowed_us)
    timers = Looks(
        timed_out, np.ones(len(timed_out)), share * allowed_us[timed_out], allowed_us[timed_out]
    )
    timer = timers.catch(timers.p_late > 0, late, share)
    others = [
        ours if cut == alert_at else checks.catch(checks.p_late >= cut, late, cut)
        for cut in sorted({*THRESHOLDS, alert_at})
    ]
    frequent = [counts for counts in others if counts.alerts >= FEW_ALERTS]
    good = [counts for counts in frequent if counts.worth > 0 and counts.beats(timer)]
    suggested = max(good, key=lambda counts: counts.worth).alert_at if good else None
    totals = int(late.sum()), int((~late).sum())
    return Alerting(*totals, ours, timer, others, suggested if min(totals) >= FEW_CASES else None)


def summary(result: Alerting, clock: Clock, doubt: str | None = None) -> list[str]:
    """Return the sentences that a manager reads first. A `doubt` is a reason to trust none."""
    late, ours, timer = result.late, result.ours, result.timer
    if not late:
        return [
            f"None of the {result.on_time:,} cases ran late, and {ours.false_alarms:,} raised a "
            "false alarm. Without late cases, it is too soon to tell whether to rely on the alerts."
        ]

    def lead(alerts: Catch) -> str:
        if alerts.lead_s is None:
            return ""
        return f", usually {long_form(alerts.lead_s, clock)} before the deadline"

    def totals(alerts: Catch) -> str:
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
        f"Do not rely on these figures yet: {doubt}." if doubt else _reliance(result),
        _suggestion(result),
    ]


def _reliance(result: Alerting) -> str:
    ours, timer = result.ours, result.timer
    if min(result.late, result.on_time) < FEW_CASES:
        return (
            f"It is too soon to rely on this: it takes {FEW_CASES} late and "
            f"{FEW_CASES} on-time cases to tell."
        )
    if ours.alerts < FEW_ALERTS:
        return "Do not rely on the alerts at this threshold: there were hardly any."
    right = (
        f"{ours.flagged:,} of {ours.alerts:,} were right ({per_100(ours.flagged, ours.alerts)}%), "
        f"against {per_100(timer.flagged, timer.alerts)}% of the rule's"
    )
    if not ours.beats(timer):
        return f"Do not rely on the alerts over that rule, as they are not clearly better: {right}."
    if ours.right < 0.5:
        return f"Take the alerts as hints only: {right}, so most were false alarms."
    if ours.flagged < result.late / 2:
        return f"Rely on an alert, but not on silence: {right}, yet most late cases had none."
    return f"You can rely on the alerts as an early warning: {right}."


def _suggestion(result: Alerting) -> str:
    best = next((row for row in result.thresholds if row.alert_at == result.suggested), None)
    why = "does best, if a late case that is flagged is worth two false alarms"
    if min(result.late, result.on_time) < FEW_CASES:
        return f"Keep --alert-at {result.ours.alert_at:g} until there are more cases."
    if best is None:
        return (
            "No --alert-at would help: each gave hardly any alerts, or mostly false ones, or was "
            "not clearly better than the simple rule."
        )
    if best is result.ours:
        return f"Keep --alert-at {best.alert_at:g}: it {why}."
    return (
        f"Try --alert-at {best.alert_at:g} in place of {result.ours.alert_at:g}: it flags "
        f"{result.flagged_per_100(best)} of 100, with {result.alarms_per_100(best)} per 100 late "
        f"cases. That {why}."
    )


def rules_in_words(rules: Rules, timed: bool = True) -> str:
    """Describe one SLA's rules in a sentence. Unless `timed`, leave out those about its time."""

    def either(names: tuple[str, ...]) -> str:
        return " or ".join(f"“{name}”" for name in names)

    sla = rules.scope
    ends = [f"at {either(ends)}"] if (ends := (sla and sla.to) or rules.end) else []
    ends += [f"after {rules.quiet_after} without an event"] if rules.quiet_after else []
    parts = [
        sla and sla.where and f"it is for cases with {either(sla.where)}",
        sla and sla.begin and f"the clock starts at {either(sla.begin)}",
        f"a case ends {' or '.join(ends) or 'with its last event'}",
        rules.reopen and f"it opens again at {either(rules.reopen)}",
    ]
    timing = [
        f"the deadline is “{rules.deadline}”"
        if rules.deadline
        else "no deadline was given, so it is the time within which three in four past cases ended",
        rules.hours and f"the working hours are “{rules.hours}” in {rules.zone}",
        rules.holidays and f"the days off are {', '.join(rules.holidays)}",
        rules.pause and f"the clock stops at {either(rules.pause)}",
    ]
    parts += timing if timed else []
    named = "" if rules.name == DEFAULT else f" of the SLA “{rules.name}”"
    return f"The rules{named}: {'; '.join(part for part in parts if part)}."


def long_form(seconds: float, clock: Clock) -> str:
    """Spell out a duration, like `3.5 working days`."""
    short = clock.format_duration(seconds * SECOND)
    unit = {"d": "day", "h": "hour", "m": "minute", "s": "second"}[short[-1]]
    working = "working " * isinstance(clock, Calendar)
    return f"{short[:-1]} {working}{unit}{'s' * (short[:-1] != '1')}"


def _at_least(count: int, total: int, z: float = 1.645) -> float:
    """Return the one-sided 95% lower bound of a share, by Wilson's interval."""
    spread = z * np.sqrt(count * (total - count) / total + z * z / 4)
    return float((count + z * z / 2 - spread) / (total + z * z))


def _median(values: Floats) -> float | None:
    return float(np.median(values)) if len(values) else None
