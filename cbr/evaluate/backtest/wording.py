"""A backtest in sentences: what it found, what was tested, and what its words mean."""

from __future__ import annotations

from cbr.data.text import sanitize
from cbr.evaluate.alerting import FEW_CASES, MEANINGS, long_form, per_100, rules_in_words, summary
from cbr.sla.clock import Calendar, Clock
from cbr.sla.rules import Rules

from .figures import Figures, Fold
from .outlook import OutlookCheck

_METHODS = {
    "learned": "cbr with its default measure.",
    "igsl": "cbr with the plain measure of its paper, in place of a learned one.",
    "graph": "cbr with the measure that aligns whole sequences of steps.",
    "elapsed": "A forecast from the share of the time used, and nothing else.",
    "prior": "Always the answer that was commonest in the past.",
    "boosting": "Gradient boosting, a common method of machine learning.",
    "precedents": "cbr's past cases alone, without its trees.",
    "boosting_plus": "Boosting that also knows the queues and the texts.",
}
_MOMENTS = {
    "At events": "Each forecast is made right after one of the case's steps.",
    "At arbitrary moments": "Forecasts are made at any time while a case waits, as in the monitor.",
    "Brackets": "The 95% interval: where the figure would probably fall with similar cases.",
    "Brier": "The mean squared error of the chances: 0 is perfect, and lower is better.",
}
_OF_LATENESS = {
    "Error": "How far the expected finish lay from the true one, on average.",
    "In range": "How often the finish fell within the 80% range. Near 80% is right.",
    "Precision": "Of the cases that raised an alert, the share that ran late.",
    "Recall": "Of the late cases, the share that was flagged.",
    "Lead": "The median time from a correct alert to the deadline.",
    "Predicted": "How often each class of delay was predicted, for each true class.",
}
_OF_TARGET = {
    "AUC": "How often an answer was given a higher chance when it was true than when it was not: "
    "0.5 is a coin toss, and 1 is perfect.",
    "Accuracy": "How often the likeliest answer was the true one.",
    "Predicted": "How often each answer was predicted, for each true one.",
}
OF_CHARTS = {
    "Calibration": "For each chance that was forecast, the share that ran late. A perfect "
    "forecast lies on the diagonal.",
    "Earliness": "The AUC, by how much of its time a case had used.",
}


def opening(found: Figures) -> list[str]:
    """What a manager needs to decide by."""
    grave = [one for one in found.warnings if not one.endswith("was left out")]
    doubt = grave[0].split(":")[0].split(";")[0] if grave else None
    if found.alerting:
        return summary(found.alerting, rules_of(found).clock, doubt)
    ours, prior = (found.at_events[name] for name in (found.measure, "prior"))
    clear = (ours.intervals["accuracy"] or [0])[0] > (prior.intervals["accuracy"] or [1])[-1]
    reliance = "It is clearly better than that rule: expect it to be right about that often."
    if not clear:
        reliance = "Do not rely on its likeliest answer over that rule: it is not clearly better."
    if found.test_cases < FEW_CASES:
        doubt = f"only {found.test_cases:,} cases were tested"
    right, by_rule = (round((one.accuracy or 0) * one.queries) for one in (ours, prior))
    return [
        f"Of 100 questions about “{found.target}”, cbr answered {per_100(right, ours.queries)} "
        f"correctly ({right:,} of {ours.queries:,}).",
        "A simple rule that always gives the commonest answer gets "
        f"{per_100(by_rule, ours.queries)} of 100 right ({by_rule:,} of {ours.queries:,}).",
        f"Do not rely on these figures yet: {doubt}." if doubt else reliance,
    ]


def introduction(found: Figures) -> list[str]:
    """What was tested, and how."""
    rules = rules_of(found)
    lines = [
        f"The log is {named(found.logs, 5)}. cbr was trained on it as of "
        f"{found.cutoff:%Y-%m-%d %H:%M} UTC: {found.history_cases:,} finished cases and "
        f"{found.open_at_cutoff:,} open. It was tested on {found.test_cases:,} later ones.",
        rules_in_words(rules, timed=not found.target),
    ]
    if watched := found.alerting:
        lines.append(
            f"The usual deadline is {long_form(found.deadline_s, rules.clock)}. An alert is raised "
            f"at a chance of {found.alert_at:.0%}. For the alerts, "
            f"{watched.late + watched.on_time:,} of the cases were watched from start to deadline."
        )
    lines += (_fold(fold, found.measure) for fold in found.rolling)
    lines += [_outlook(found.outlook)] if found.outlook else []
    return [*lines, f"In the tables, cbr is the row “{found.measure}”."]


def named(logs: list[str], most: int) -> str:
    return sanitize(", ".join(logs[:most])) + f" and {len(logs) - most:,} more" * (len(logs) > most)


def meanings(found: Figures) -> dict[str, str]:
    methods = {name: _METHODS.get(name, "A rival that you gave.") for name in found.at_events}
    methods[found.measure] += " This is the row to look at; the others are for comparison."
    if found.target:
        return methods | _MOMENTS | _OF_TARGET
    has_calendar = isinstance(rules_of(found).clock, Calendar)
    working = {"d, h": "Working days and hours."} if has_calendar else {}
    return methods | MEANINGS | _MOMENTS | _OF_LATENESS | working


def rules_of(found: Figures) -> Rules:
    return Rules().with_changes(found.rules).for_sla(found.sla)


def _fold(fold: Fold, measure: str) -> str:
    aucs = (fold.at_events[name].auc for name in (measure, "boosting"))
    ours, theirs = ("-" if auc is None else f"{auc:.3f}" for auc in aucs)
    return (
        f"Trained on {fold.cutoff:%Y-%m-%d}, and tested on {fold.test_cases:,} cases: "
        f"an AUC of {ours} at events, and {theirs} for boosting."
    )


def _outlook(check: OutlookCheck) -> str:
    return (
        f"The outlook{f' by {check.by}' if check.by else ''} expected {check.expected_late:.1f} "
        f"breaches within {long_form(check.within_s, Clock())} where {check.late:.1f} came, "
        f"on average; its 80% range held in {check.coverage:.0%} of {check.checks:,} checks."
    )
