"""A backtest in tables, for the terminal and as one HTML file."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import PurePath
from xml.etree.ElementTree import Element, tostring

from cbr.data.infer.zones import SECOND
from cbr.discovery.render.elements import add_element
from cbr.evaluate.alerting import Alerting, per_100
from cbr.evaluate.chart import Axis, chart
from cbr.sla.clock import Clock

from .figures import Figures
from .scores import BANDS, Scores
from .wording import OF_CHARTS, introduction, meanings, named, opening, rules_of

TextTable = list[list[str]]  # the headers first

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1e293b; max-width: 62rem; margin: 2rem auto }
main { padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem }
div { overflow-x: auto }
dt, .ours { font-weight: 600 }
.opening { font-size: 17px; max-width: 48rem }
table { border-collapse: collapse; margin: 1rem 0; font-size: 13px; white-space: nowrap }
th, td { padding: .3rem .7rem; border-bottom: 1px solid #e2e8f0; text-align: right }
th:first-child, td:first-child { text-align: left }
.warning { background: #fef3c7; padding: .5rem .8rem; border-radius: 6px }
"""
_PERCENT = {i / 5: f"{i / 5:.0%}" for i in range(6)}
_DRAWN = ("learned", "igsl", "elapsed", "boosting")  # more lines would hide each other
_MARK = " (cbr)"
_FEW = 20  # in a bin of the calibration; fewer would only draw noise


def sections(result: Figures) -> dict[str, list[TextTable]]:
    """Return the tables of the report, under the title of each section."""
    clock, ours, tables = rules_of(result).clock, result.measure, {}
    if result.alerting:
        tables["With another threshold"] = [_threshold_rows(result.alerting, clock)]
    for title, methods in _scores(result).items():
        alerts = [_alert_rows(methods, ours, clock)] if result.alerting else []
        tables[title] = [score_rows(methods, ours, clock), *alerts, confusion_rows(methods[ours])]
    return tables


def _scores(result: Figures) -> dict[str, dict[str, Scores]]:
    kinds = {"At events": result.at_events, "At arbitrary moments": result.at_moments}
    return {
        f"{kind}: {rows[result.measure].queries:,} questions": rows for kind, rows in kinds.items()
    }


def _threshold_rows(result: Alerting, clock: Clock) -> TextTable:
    rows = [["--alert-at", "late cases flagged", "false alarms", "alerts that were right", "lead"]]
    for row in [*result.thresholds, result.timer]:
        marks = " in use" * (row is result.ours) + " suggested" * (row.alert_at == result.suggested)
        rows.append([
            "the simple rule" if row is result.timer else f"{row.alert_at:g}{marks}",
            _out_of(row.flagged, result.late),
            f"{row.false_alarms:,}",
            _out_of(row.flagged, row.alerts),
            _time(row.lead_s, clock),
        ])  # fmt: skip
    return rows


def score_rows(methods: dict[str, Scores], ours: str, clock: Clock) -> TextTable:
    shown: dict[str, Callable[[float], str]] = dict.fromkeys(("auc", "brier"), "{:.3f}".format)
    if methods[ours].accuracy is None:
        rows = [["method", "AUC", "Brier", "error", "in range"]]
        shown |= {"mae_s": partial(_time, clock=clock), "coverage": _share}
    else:
        rows = [["method", "AUC", "Brier", "accuracy"]]
        shown |= {"accuracy": _share}
    for method, scores in methods.items():
        rows.append([method + _MARK * (method == ours)])
        for name, show in shown.items():
            value, interval = getattr(scores, name), scores.intervals[name]
            bounds = f" [{', '.join(map(show, interval))}]" if interval else ""
            rows[-1].append("-" if value is None else show(value) + bounds)
    return rows


def _alert_rows(methods: dict[str, Scores], ours: str, clock: Clock) -> TextTable:
    rows = [["method", "precision", "recall", "lead"]]
    for method, scores in methods.items():
        right = round((scores.precision or 0) * scores.alerts)
        shares = _out_of(right, scores.alerts), _out_of(right, scores.late_cases)
        rows.append([method + _MARK * (method == ours), *shares, _time(scores.lead_s, clock)])
    return rows


def confusion_rows(scores: Scores) -> TextTable:
    rows = [
        [f"was {true}", *(f"{n:,}" for n in row.values())] for true, row in scores.confusion.items()
    ]
    return [["predicted", *scores.confusion], *rows]


def to_html(result: Figures) -> str:
    """Return the whole report as one page, with its charts."""
    page = Element("html", lang="en")
    head, body = add_element(page, "head"), add_element(add_element(page, "body"), "main")
    add_element(head, "meta", charset="utf-8")
    add_element(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    title = f"cbr backtest of {named([PurePath(log).name for log in result.logs], 2)}"
    add_element(head, "title", title)
    add_element(head, "style", _STYLE)
    add_element(body, "h1", title)
    for line in opening(result):
        add_element(body, "p", line).set("class", "opening")
    for warning in result.warnings:
        add_element(body, "p", f"Warning: {warning}.").set("class", "warning")
    add_element(body, "h2", "What was tested")
    for line in introduction(result):
        add_element(body, "p", line)
    for title, tables in sections(result).items():
        add_element(body, "h2", title)
        for rows in tables:
            _table(body, rows)
        if result.alerting and (methods := _scores(result).get(title)):
            drawn = {name: methods[name] for name in (result.measure, *_DRAWN)}
            _scrolling(body).extend([_calibration(drawn), _earliness(drawn)])
    add_element(body, "h2", "What the words mean")
    terms = add_element(body, "dl")
    for term, text in (meanings(result) | (OF_CHARTS if result.alerting else {})).items():
        add_element(terms, "dt", term)
        add_element(terms, "dd", text)
    return "<!doctype html>\n" + tostring(page, "unicode", method="html") + "\n"


def _scrolling(parent: Element) -> Element:
    return add_element(parent, "div", tabindex=0)


def _table(parent: Element, rows: TextTable) -> None:
    table = add_element(_scrolling(parent), "table")
    for number, cells in enumerate(rows):
        row = add_element(table, "tr", **({"class": "ours"} if cells[0].endswith(_MARK) else {}))
        for cell in cells:
            add_element(row, "td" if number else "th", cell)


def _calibration(methods: dict[str, Scores]) -> Element:
    lines = {
        name: [(row["p_late"], row["late"]) for row in scores.calibration if row["queries"] >= _FEW]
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
    axes = Axis("share of the deadline used", _PERCENT), Axis("AUC", ticks)
    return chart("Earliness", *axes, lines)


def _time(seconds: float | None, clock: Clock) -> str:
    return "-" if seconds is None else clock.format_duration(seconds * SECOND)


def _out_of(count: int, total: int) -> str:
    return f"{per_100(count, total)}% ({count:,} of {total:,})" if total else "-"


def _share(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"
