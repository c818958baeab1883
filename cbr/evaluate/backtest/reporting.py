"""A backtest's results, and its report in sentences and tables, for the terminal or as HTML."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from datetime import datetime
from functools import partial
from pathlib import PurePath
from typing import Any
from xml.etree.ElementTree import Element

from cbr.data.infer.zones import SECOND
from cbr.data.markup import pages
from cbr.data.markup.chart import Axis, draw_chart
from cbr.data.markup.elements import add_element
from cbr.data.text import sanitize, to_jsonable
from cbr.evaluate.metrics import (
    MEANINGS,
    MIN_TEST_CASES,
    AlertComparison,
    describe_rules,
    per_100,
    spell_duration,
    summarise_alerts,
)
from cbr.sla.clock import Calendar, Clock
from cbr.sla.rules import DEFAULT, Rules

from .plans import PlanCheck
from .predictions import OutlookCheck
from .scores import BANDS, Scores

_METHODS = {
    "learned": "cbr with its default measure.",
    "igsl": "cbr with the plain measure of its paper, in place of a learned one.",
    "graph": "cbr with the measure that aligns whole sequences of steps.",
    "elapsed": "A forecast from the share of the time used, and nothing else.",
    "prior": "Always the answer that was commonest in the past.",
    "boosting": "Gradient boosting, a common method of machine learning.",
    "kaplan_meier": "A forecast from how long cases have lasted, open ones included.",
    "precedents": "cbr's past cases alone, without its trees and its survival curve.",
    "trees": "cbr's boosted trees alone.",
    "boosting_plus": "Boosting that also knows the queues and the texts.",
}
_SHARED_TERMS = {
    "At events": "Each forecast is made right after one of the case's steps.",
    "At arbitrary moments": "Forecasts are made at any time while a case waits, as in the monitor.",
    "Brackets": "The 95% interval: where the figure would probably fall with similar cases.",
    "Brier": "The mean squared error of the chances: 0 is perfect, and lower is better.",
}
_LATENESS_TERMS = {
    "Error": "How far the expected finish lay from the true one, on average, for finished cases.",
    "With open cases": "The same error over all cases, counting only the time up to the log's end.",
    "In range": "How often the finish fell within the 80% range. Near 80% is right.",
    "Precision": "Of the cases that raised an alert, the share that ran late.",
    "Recall": "Of the late cases, the share that was flagged.",
    "Lead": "The median time from a correct alert to the deadline.",
    "Predicted": "How often each class of delay was predicted, for each true class.",
}
_TARGET_TERMS = {
    "AUC": "How often an answer was given a higher chance when it was true than when it was not: "
    "0.5 is a coin toss, and 1 is perfect.",
    "Accuracy": "How often the likeliest answer was the true one.",
    "Predicted": "How often each answer was predicted, for each true one.",
}
_CHART_TERMS = {
    "Calibration": "For each chance that was forecast, the share that ran late. A perfect "
    "forecast lies on the diagonal.",
    "Earliness": "The AUC, by how much of its time a case had used.",
}
TextTable = list[list[str]]  # the headers first

_PERCENT = {i / 5: f"{i / 5:.0%}" for i in range(6)}
_DRAWN = ("learned", "elapsed", "kaplan_meier", "boosting")  # more lines would hide each other
_MARK = " (cbr)"
_MIN_QUERIES = 20  # in a bin of the calibration; fewer would only draw noise


@dataclass(frozen=True)
class Fold:
    """One cutoff of a rolling backtest, tested on the cases that began before the next."""

    cutoff: datetime
    history_cases: int
    test_cases: int
    at_events: dict[str, Scores]
    at_moments: dict[str, Scores]


@dataclass(frozen=True)
class BacktestResult:
    """A backtest's results. The two kinds of scores are by method, over all cutoffs."""

    at_events: dict[str, Scores]
    at_moments: dict[str, Scores]
    cutoff: datetime
    history_cases: int
    open_at_cutoff: int
    test_cases: int
    deadline_s: float
    alert_at: float
    backend: str
    warnings: list[str]
    sla: str = DEFAULT
    outlook: OutlookCheck | None = None
    target: str | None = None  # None for lateness
    rolling: list[Fold] = field(default_factory=list)
    logs: list[str] = field(default_factory=list)
    rules: dict[str, Any] = field(default_factory=dict)  # as `cbr config` gives them
    alerting: AlertComparison | None = (
        None  # the alerts of `measure`, checked from start to deadline
    )
    measure: str = "learned"  # the method that the report is about
    plan: PlanCheck | None = None
    configurations: list[str] = field(default_factory=list)  # the names of the user's own rows

    def to_dict(self) -> dict[str, Any]:
        folds = [asdict(fold) | {"cutoff": to_jsonable(fold.cutoff)} for fold in self.rolling]
        return asdict(self) | {"cutoff": to_jsonable(self.cutoff), "rolling": folds}


def summarise(result: BacktestResult) -> list[str]:
    """Return the report's first sentences, which say whether to rely on cbr."""
    serious = [warning for warning in result.warnings if not warning.endswith("was left out")]
    doubt = serious[0].split(":")[0].split(";")[0] if serious else None
    if result.alerting:
        return summarise_alerts(result.alerting, _get_rules(result).clock, doubt)
    ours, prior = (result.at_events[name] for name in (result.measure, "prior"))
    clear = (ours.intervals["accuracy"] or [0])[0] > (prior.intervals["accuracy"] or [1])[-1]
    reliance = "It is clearly better than that rule: expect it to be right about that often."
    if not clear:
        reliance = "Do not rely on its likeliest answer over that rule: it is not clearly better."
    if result.test_cases < MIN_TEST_CASES:
        doubt = f"only {result.test_cases:,} cases were tested"
    right, by_rule = (round((scores.accuracy or 0) * scores.queries) for scores in (ours, prior))
    return [
        f"Of 100 questions about “{result.target}”, cbr answered {per_100(right, ours.queries)} "
        f"correctly ({right:,} of {ours.queries:,}).",
        "A simple rule that always gives the commonest answer gets "
        f"{per_100(by_rule, ours.queries)} of 100 right ({by_rule:,} of {ours.queries:,}).",
        f"Do not rely on these figures yet: {doubt}." if doubt else reliance,
    ]


def describe_test(result: BacktestResult) -> list[str]:
    """Return the sentences that say what was tested, and how."""
    rules = _get_rules(result)
    lines = [
        f"The log is {_join_names(result.logs, 5)}. cbr was trained on it as of "
        f"{result.cutoff:%Y-%m-%d %H:%M} UTC: {result.history_cases:,} finished cases and "
        f"{result.open_at_cutoff:,} open. It was tested on {result.test_cases:,} later ones.",
        describe_rules(rules, timed=not result.target),
    ]
    if watched := result.alerting:
        lines.append(
            f"The usual deadline is {spell_duration(result.deadline_s, rules.clock)}. "
            f"An alert is raised at a chance of {result.alert_at:.0%}. For the alerts, "
            f"{watched.late + watched.on_time:,} of the cases were watched from start to deadline."
        )
    lines += (_describe_fold(fold, result.measure) for fold in result.rolling)
    lines += [_describe_outlook(result.outlook)] if result.outlook else []
    lines += [_describe_plan(result.plan)] if result.plan else []
    return [*lines, f"In the tables, cbr is the row “{result.measure}”."]


def _join_names(logs: list[str], limit: int) -> str:
    return sanitize(", ".join(logs[:limit])) + f" and {len(logs) - limit:,} more" * (
        len(logs) > limit
    )


def list_meanings(result: BacktestResult) -> dict[str, str]:
    """Return the glossary of the report's methods and terms."""
    methods = {name: _METHODS.get(name, "A rival that you gave.") for name in result.at_events}
    methods |= dict.fromkeys(result.configurations, "cbr in a configuration that you gave.")
    methods[result.measure] = _METHODS.get(result.measure, "cbr with your own measure.")
    methods[result.measure] += " This is the row to look at; the others are for comparison."
    if result.target:
        return methods | _SHARED_TERMS | _TARGET_TERMS
    has_calendar = isinstance(_get_rules(result).clock, Calendar)
    working = {"d, h": "Working days and hours."} if has_calendar else {}
    return methods | MEANINGS | _SHARED_TERMS | _LATENESS_TERMS | working


def _get_rules(result: BacktestResult) -> Rules:
    return Rules().with_changes(result.rules).for_sla(result.sla)


def _describe_fold(fold: Fold, measure: str) -> str:
    ours, theirs = (fold.at_events[name].auc for name in (measure, "boosting"))
    start = f"Trained on {fold.cutoff:%Y-%m-%d}, and tested on {fold.test_cases:,} cases: "
    if ours is None or theirs is None:
        return start + "too few of their outcomes are known for an AUC."
    return start + f"an AUC of {ours:.3f} at events, and {theirs:.3f} for boosting."


def _describe_outlook(check: OutlookCheck) -> str:
    return (
        f"The outlook{f' by {check.by}' if check.by else ''} expected {check.expected_late:.1f} "
        f"breaches within {spell_duration(check.within_s, Clock())} where {check.late:.1f} came, "
        f"on average; its 80% range held in {check.coverage:.0%} of {check.checks:,} checks."
    )


def _describe_plan(check: PlanCheck) -> str:
    return (
        f"The plan{f' by {check.by}' if check.by else ''} missed the next week's "
        f"{check.breaches:.1f} breaches by {check.error:.1f} on average, and the mean of the four "
        f"weeks before missed them by {check.four_week_error:.1f}; the plan's 80% range held in "
        f"{check.coverage:.0%} of {check.checks:,} checks."
    )


def build_tables(result: BacktestResult) -> dict[str, list[TextTable]]:
    """Return the tables of the report, under the title of each section."""
    clock, ours, tables = _get_rules(result).clock, result.measure, {}
    if result.alerting:
        tables["With another threshold"] = [_threshold_rows(result.alerting, clock)]
    for title, methods in _title_scores(result).items():
        paired = [_difference_rows(methods, ours, clock)] if result.configurations else []
        alerts = [_alert_rows(methods, ours, clock)] if result.alerting else []
        tables[title] = [
            _score_rows(methods, ours, clock),
            *paired,
            *alerts,
            _confusion_rows(methods[ours]),
        ]
    return tables


def _title_scores(result: BacktestResult) -> dict[str, dict[str, Scores]]:
    kinds = {"At events": result.at_events, "At arbitrary moments": result.at_moments}
    return {
        f"{kind}: {rows[result.measure].queries:,} questions": rows for kind, rows in kinds.items()
    }


def _threshold_rows(result: AlertComparison, clock: Clock) -> TextTable:
    rows = [
        [
            "--alert-at",
            "late cases flagged",
            "on-time cases flagged",
            "alerts that were right",
            "lead",
        ]
    ]
    for row in [*result.thresholds, result.timer]:
        marks = " in use" * (row is result.ours) + " suggested" * (row.alert_at == result.suggested)
        rows.append([
            "the simple rule" if row is result.timer else f"{row.alert_at:g}{marks}",
            _format_part(row.flagged, result.late),
            _format_part(row.false_alarms, result.on_time),
            _format_part(row.flagged, row.alerts),
            _format_time(row.lead_s, clock),
        ])  # fmt: skip
    return rows


def _score_rows(methods: dict[str, Scores], ours: str, clock: Clock) -> TextTable:
    shown: dict[str, Callable[[float], str]] = dict.fromkeys(("auc", "brier"), "{:.3f}".format)
    if methods[ours].accuracy is None:
        rows = [["method", "AUC", "Brier", "error", "with open cases", "in range"]]
        shown |= dict.fromkeys(("mae_s", "censored_mae_s"), partial(_format_time, clock=clock))
        shown |= {"coverage": _format_share}
    else:
        rows = [["method", "AUC", "Brier", "accuracy"]]
        shown |= {"accuracy": _format_share}
    for method, scores in methods.items():
        rows.append([method + _MARK * (method == ours)])
        for name, show in shown.items():
            value, interval = getattr(scores, name), scores.intervals[name]
            bounds = f" [{', '.join(map(show, interval))}]" if interval else ""
            rows[-1].append("-" if value is None else show(value) + bounds)
    return rows


def _difference_rows(methods: dict[str, Scores], ours: str, clock: Clock) -> TextTable:
    def show(name: str, value: float) -> str:
        if name.endswith("_s"):
            return "+-"[value < 0] + _format_time(abs(value), clock)
        return f"{value:+.3f}"

    rows = [[f"less {ours}", "AUC", "Brier", "error", "with open cases"]]
    for method in (method for method in methods if method != ours):
        rows.append([method])
        for name in ("auc", "brier", "mae_s", "censored_mae_s"):
            figures = [show(name, x) for x in methods[method].differences.get(name, ())]
            rows[-1].append("{} [{}, {}]".format(*figures) if figures else "-")
    return rows


def _alert_rows(methods: dict[str, Scores], ours: str, clock: Clock) -> TextTable:
    rows = [["method", "precision", "recall", "lead"]]
    for method, scores in methods.items():
        right = round((scores.precision or 0) * scores.alerts)
        shares = _format_part(right, scores.alerts), _format_part(right, scores.late_cases)
        rows.append(
            [method + _MARK * (method == ours), *shares, _format_time(scores.lead_s, clock)]
        )
    return rows


def _confusion_rows(scores: Scores) -> TextTable:
    rows = [
        [f"was {true}", *(f"{n:,}" for n in row.values())] for true, row in scores.confusion.items()
    ]
    return [["predicted", *scores.confusion], *rows]


def to_html(result: BacktestResult) -> str:
    """Return the whole report as one page, with its charts."""
    page, body = pages.start_page(
        f"cbr backtest of {_join_names([PurePath(log).name for log in result.logs], 2)}"
    )
    for line in summarise(result):
        add_element(body, "p", line).set("class", "opening")
    for warning in result.warnings:
        add_element(body, "p", f"Warning: {warning}.").set("class", "warning")
    add_element(body, "h2", "What was tested")
    for line in describe_test(result):
        add_element(body, "p", line)
    for title, tables in build_tables(result).items():
        add_element(body, "h2", title)
        for rows in tables:
            _add_table(body, rows)
        if result.alerting and (methods := _title_scores(result).get(title)):
            drawn = {name: methods[name] for name in (result.measure, *_DRAWN)}
            add_element(body, "div", tabindex=0).extend(
                [_draw_calibration(drawn), _draw_earliness(drawn)]
            )
    add_element(body, "h2", "What the words mean")
    terms = add_element(body, "dl")
    for term, text in (list_meanings(result) | (_CHART_TERMS if result.alerting else {})).items():
        add_element(terms, "dt", term)
        add_element(terms, "dd", text)
    return pages.to_html(page)


def _add_table(parent: Element, rows: TextTable) -> None:
    for row, cells in zip(pages.add_table(parent, rows), rows[1:], strict=True):
        row.attrib |= {"class": "ours"} if cells[0].endswith(_MARK) else {}


def _draw_calibration(methods: dict[str, Scores]) -> Element:
    lines = {
        name: [
            (row["p_late"], row["late"])
            for row in scores.calibration
            if row["queries"] >= _MIN_QUERIES
        ]
        for name, scores in methods.items()
    }
    axes = Axis("chance given", _PERCENT), Axis("share that ran late", _PERCENT)
    return draw_chart("Calibration", *axes, lines | {"ideal": [(0.0, 0.0), (1.0, 1.0)]})


def _draw_earliness(methods: dict[str, Scores]) -> Element:
    lines = {
        name: [
            ((i + 0.5) / BANDS, auc) for i, auc in enumerate(scores.earliness) if auc is not None
        ]
        for name, scores in methods.items()
    }
    lowest = min([0.5, *(auc for line in lines.values() for _, auc in line)])
    ticks = {i / 10: f"{i / 10:.1f}" for i in range(int(10 * lowest), 11)}
    axes = Axis("share of the deadline used", _PERCENT), Axis("AUC", ticks)
    return draw_chart("Earliness", *axes, lines)


def _format_time(seconds: float | None, clock: Clock) -> str:
    return "-" if seconds is None else clock.format_duration(seconds * SECOND)


def _format_part(count: int, total: int) -> str:
    return f"{per_100(count, total)}% ({count:,} of {total:,})" if total else "-"


def _format_share(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"
