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


def opening(result: Figures) -> list[str]:
    """Return the report's first sentences, which say whether to rely on cbr."""
    serious = [warning for warning in result.warnings if not warning.endswith("was left out")]
    doubt = serious[0].split(":")[0].split(";")[0] if serious else None
    if result.alerting:
        return summary(result.alerting, rules_of(result).clock, doubt)
    ours, prior = (result.at_events[name] for name in (result.measure, "prior"))
    clear = (ours.intervals["accuracy"] or [0])[0] > (prior.intervals["accuracy"] or [1])[-1]
    reliance = "It is clearly better than that rule: expect it to be right about that often."
    if not clear:
        reliance = "Do not rely on its likeliest answer over that rule: it is not clearly better."
    if result.test_cases < FEW_CASES:
        doubt = f"only {result.test_cases:,} cases were tested"
    right, by_rule = (round((scores.accuracy or 0) * scores.queries) for scores in (ours, prior))
    return [
        f"Of 100 questions about “{result.target}”, cbr answered {per_100(right, ours.queries)} "
        f"correctly ({right:,} of {ours.queries:,}).",
        "A simple rule that always gives the commonest answer gets "
        f"{per_100(by_rule, ours.queries)} of 100 right ({by_rule:,} of {ours.queries:,}).",
        f"Do not rely on these figures yet: {doubt}." if doubt else reliance,
    ]


def introduction(result: Figures) -> list[str]:
    """Return the sentences that say what was tested, and how."""
    rules = rules_of(result)
    lines = [
        f"The log is {named(result.logs, 5)}. cbr was trained on it as of "
        f"{result.cutoff:%Y-%m-%d %H:%M} UTC: {result.history_cases:,} finished cases and "
        f"{result.open_at_cutoff:,} open. It was tested on {result.test_cases:,} later ones.",
        rules_in_words(rules, timed=not result.target),
    ]
    if watched := result.alerting:
        lines.append(
            f"The usual deadline is {long_form(result.deadline_s, rules.clock)}. "
            f"An alert is raised at a chance of {result.alert_at:.0%}. For the alerts, "
            f"{watched.late + watched.on_time:,} of the cases were watched from start to deadline."
        )
    lines += (_fold(fold, result.measure) for fold in result.rolling)
    lines += [_outlook(result.outlook)] if result.outlook else []
    return [*lines, f"In the tables, cbr is the row “{result.measure}”."]


def named(logs: list[str], limit: int) -> str:
    return sanitize(", ".join(logs[:limit])) + f" and {len(logs) - limit:,} more" * (
        len(logs) > limit
    )


def meanings(result: Figures) -> dict[str, str]:
    """Return the glossary of the report's methods and terms."""
    methods = {name: _METHODS.get(name, "A rival that you gave.") for name in result.at_events}
    methods[result.measure] += " This is the row to look at; the others are for comparison."
    if result.target:
        return methods | _MOMENTS | _OF_TARGET
    has_calendar = isinstance(rules_of(result).clock, Calendar)
    working = {"d, h": "Working days and hours."} if has_calendar else {}
    return methods | MEANINGS | _MOMENTS | _OF_LATENESS | working


def rules_of(result: Figures) -> Rules:
    return Rules().with_changes(result.rules).for_sla(result.sla)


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
