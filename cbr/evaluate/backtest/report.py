"""A backtest in words and tables, for the terminal and as one HTML file."""

from __future__ import annotations

from xml.etree.ElementTree import Element, tostring

from cbr.data.infer.zones import SECOND
from cbr.discovery.render.elements import add
from cbr.evaluate.chart import Axis, chart
from cbr.model.clock import Clock
from cbr.model.slas import DEFAULT

from .figures import Figures, Fold
from .outlook import OutlookCheck
from .scores import BANDS, Scores

TextTable = list[list[str]]  # the headers first

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1e293b; max-width: 62rem; margin: 2rem auto }
table { border-collapse: collapse; margin: 1rem 0; font-size: 13px; white-space: nowrap }
th, td { padding: .3rem .7rem; border-bottom: 1px solid #e2e8f0; text-align: right }
th:first-child, td:first-child { text-align: left }
.warning { background: #fef3c7; padding: .5rem .8rem; border-radius: 6px }
"""
_PERCENT = {i / 5: f"{i / 5:.0%}" for i in range(6)}
_DRAWN = ("learned", "igsl", "elapsed", "boosting")  # more lines would hide each other
_FEW = 20  # queries in a bin; fewer would only draw noise


def introduction(found: Figures) -> list[str]:
    return [
        f"Learned from the log as of {found.cutoff:%Y-%m-%d %H:%M} UTC: {found.history_cases:,} "
        f"finished cases and {found.open_at_cutoff:,} open. "
        f"Tested on {found.test_cases:,} later ones.",
        f"The usual deadline is {_time(found.deadline_s)}. Brackets hold 95% intervals. "
        f"An alert is raised at a chance of {found.alert_at:.0%}.",
        *([f"The target is {found.target}."] if found.target else []),
        *(_fold(fold) for fold in found.rolling),
        *([f"The SLA is {found.sla}."] if found.sla != DEFAULT else []),
        *([_outlook(found.outlook)] if found.outlook else []),
    ]


def _fold(fold: Fold) -> str:
    aucs = (fold.at_events[name].auc for name in ("learned", "boosting"))
    ours, theirs = ("-" if auc is None else f"{auc:.3f}" for auc in aucs)
    return (
        f"Refitted on {fold.cutoff:%Y-%m-%d}, and tested on {fold.test_cases:,} cases: "
        f"an AUC of {ours} at events, and {theirs} for boosting."
    )


def _outlook(check: OutlookCheck) -> str:
    return (
        f"The outlook{f' by {check.by}' if check.by else ''} expected {check.expected_late:.1f} "
        f"breaches within {_time(check.within_s)} where {check.late:.1f} came, on average; its 80% "
        f"range held in {check.coverage:.0%} of {check.checks:,} checks."
    )


def sections(found: Figures) -> dict[str, dict[str, Scores]]:
    return {"At events": found.at_events, "At arbitrary moments": found.at_moments}


def score_rows(methods: dict[str, Scores]) -> TextTable:
    rows = [["method", "AUC", "Brier", "error", "in range", "precision", "recall", "lead"]]
    shown = {"auc": "{:.3f}".format, "brier": "{:.3f}".format, "mae_s": _time, "coverage": _share}
    if of_target := methods["learned"].accuracy is not None:
        rows = [["method", "AUC", "Brier", "accuracy"]]
        shown = {"auc": shown["auc"], "brier": shown["brier"], "accuracy": _share}
    for method, scores in methods.items():
        rows.append([method])
        for name, show in shown.items():
            value, interval = getattr(scores, name), scores.intervals[name]
            bounds = f" [{', '.join(map(show, interval))}]" if interval else ""
            rows[-1].append("-" if value is None else show(value) + bounds)
        if not of_target:
            rows[-1] += [_share(scores.precision), _share(scores.recall), _time(scores.lead_s)]
    return rows


def confusion_rows(scores: Scores) -> TextTable:
    rows = [
        [f"was {true}", *(f"{n:,}" for n in row.values())] for true, row in scores.confusion.items()
    ]
    return [["learned said", *scores.confusion], *rows]


def to_html(found: Figures) -> str:
    page = Element("html", lang="en")
    head, body = add(page, "head"), add(page, "body")
    add(head, "meta", charset="utf-8")
    add(head, "title", "cbr backtest")
    add(head, "style", _STYLE)
    add(body, "h1", "cbr backtest")
    for line in introduction(found):
        add(body, "p", line)
    for warning in found.warnings:
        add(body, "p", f"Warning: {warning}.").set("class", "warning")
    for title, methods in sections(found).items():
        add(body, "h2", title)
        _table(body, score_rows(methods))
        if not found.target:
            drawn = {name: methods[name] for name in _DRAWN}
            add(body, "div").extend([_calibration(drawn), _earliness(drawn)])
        _table(body, confusion_rows(methods["learned"]))
    return "<!doctype html>\n" + tostring(page, "unicode", method="html") + "\n"


def _table(parent: Element, rows: TextTable) -> None:
    table = add(parent, "table")
    for number, cells in enumerate(rows):
        row = add(table, "tr")
        for cell in cells:
            add(row, "td" if number else "th", cell)


def _calibration(methods: dict[str, Scores]) -> Element:
    lines = {
        name: [(one["p_late"], one["late"]) for one in scores.calibration if one["queries"] >= _FEW]
        for name, scores in methods.items()
    }
    axes = Axis("chance given", _PERCENT), Axis("share that ran late", _PERCENT)
    return chart("Calibration", *axes, lines | {"ideal": [(0.0, 0.0), (1.0, 1.0)]})


def _earliness(methods: dict[str, Scores]) -> Element:
    lines = {
        name: [
            ((i + 0.5) / BANDS, auc) for i, auc in enumerate(scores.earliness) if auc is not None
        ]
        for name, scores in methods.items()
    }
    lowest = min([0.5, *(auc for line in lines.values() for _, auc in line)])
    ticks = {i / 10: f"{i / 10:.1f}" for i in range(int(10 * lowest), 11)}
    return chart(
        "Earliness", Axis("share of the deadline used", _PERCENT), Axis("AUC", ticks), lines
    )


def _time(seconds: float | None) -> str:
    return "-" if seconds is None else Clock().show(seconds * SECOND)


def _share(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"
