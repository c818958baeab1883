"""Print verdicts, explanations, outlooks and predictions for a terminal, or as CSV."""

from __future__ import annotations

import csv
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import fields
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

import cbr
from cbr.cases.targets import REACHES
from cbr.cases.verdicts import describe_state, is_ordered_by_due
from cbr.data.columns import to_numpy, to_python, to_strings
from cbr.data.infer.cells import guard_formulas
from cbr.data.infer.zones import get_zone
from cbr.data.text import format_chance, sanitize, to_jsonable
from cbr.measures.graph import Alignment
from cbr.planning.work_order import BY_DUE_TIME
from cbr.sla.rules import STATES, Rules

from .output import Cell, print_line, print_table

URGENT_ROWS = 15
ALIGNED = 3  # precedents whose alignments are printed
_BOUNDS = {"overdue": "at most ", "dormant": "at most ", "on_track": "at least "}
_HIDDEN_PAUSES = (
    "A single list cannot show past pauses and responses, so at most these cases are late. "
    "Load a list often, or the history of statuses, to count them."
)
_STYLES = {"at_risk": "bold yellow", "overdue": "red", "on_track": "green", "dormant": "dim"}


def print_verdicts(
    verdicts: cbr.Verdicts, rules: Rules, most: int, is_sorted: bool = False
) -> None:
    """Print the first `most` verdicts, the urgent ones, and the counts of all by state.

    `is_sorted` says that the user has chosen the order.
    """
    if not verdicts:
        return print_line("No cases to show. An earlier moment may have open ones: see --at.")
    table = verdicts.to_arrow()
    _print_rows(verdicts, verdicts[:most], rules)
    if len(urgent := np.flatnonzero(to_numpy(table["urgent"]))):
        print_line()
        print_line("Urgent: overdue with the top priority, or at risk while in progress")
        _print_rows(verdicts, [verdicts[row] for row in urgent[:URGENT_ROWS]], rules)
        if len(urgent) > URGENT_ROWS:
            print_line(f"{len(urgent):,} are urgent; --where urgent=true --top N shows more.")
    counts = Counter(table["state"].to_pylist())
    bounds = {} if verdicts.exact else _BOUNDS
    summary = ", ".join(
        f"{bounds.get(state, '')}{counts[state]:,} {_in_words(state)}"
        for state in STATES
        if counts[state]
    )
    more = f" The first {most} are shown; --top N shows more." if len(verdicts) > most else ""
    print_line()
    print_line(f"{summary}. Times are {rules.zone}.{more}")
    if not is_sorted and is_ordered_by_due(table):
        print_line(BY_DUE_TIME)
    if not verdicts.exact:
        print_line(_HIDDEN_PAUSES)


def _print_rows(verdicts: cbr.Verdicts, chosen: Sequence[cbr.Verdict], rules: Rules) -> None:
    """Print some of the verdicts, with the columns that any of them needs."""
    table = verdicts.to_arrow()
    several = len(table["sla"].unique()) > 1
    work = ["work", "if started"] * (table["work_s"].null_count < len(table))
    headers = ["case", *["sla"] * several, *verdicts[0].shown, "state", "delay", "p_late", *work]
    rows = []
    for verdict in chosen:
        case, *cells = _row(verdict, rules, verdicts.at)
        cells[3:3] = _work_cells(verdict, rules)[: len(work)]
        shown = (value or "-" for value in verdict.shown.values())
        rows.append([case, *[verdict.sla] * several, *shown, *cells])
    headers += ["due", "expected finish", "80% range", "precedents"]
    print_table(headers, rows, right=["p_late", *work])


def _work_cells(verdict: cbr.Verdict, rules: Rules) -> list[str]:
    """Return the work that a case needs, and its chance of lateness if it is started now."""
    clock, chance = rules.for_sla(verdict.sla).clock, verdict.p_late_if_started
    return [
        clock.format_duration(verdict.work_s * 1e6) if verdict.work_s else "-",
        "-" if chance is None else format_chance(chance),
    ]


def _in_words(state: str) -> str:
    return "with no estimate" if state == "no_estimate" else state.replace("_", " ")


def print_explanation(explanation: cbr.Explanation, rules: Rules) -> None:
    """Print a verdict, its reasons, the vote, and the case beside its precedents."""
    verdict, nearest = explanation.verdict, explanation.verdict.precedents
    names = ["case", "state", "delay", "chance of lateness", "due", "expected finish", "80% range"]
    facts = list(zip(names, _row(verdict, rules, explanation.at), strict=False))
    if verdict.work_s:
        facts[4:4] = zip(("work left", "if started now"), _work_cells(verdict, rules), strict=True)
    facts[1:1] = [("sla", verdict.sla)] * bool(rules.sla) + [
        (k, v or "-") for k, v in verdict.shown.items()
    ]
    print_table(["", ""], facts)
    rules = rules.for_sla(verdict.sla)
    print_line()
    for sentence in explanation.reasons:
        print_line(sentence)
    if explanation.vote:
        print_line()
        tallies = [(t.delay, str(t.precedents), f"{t.share:.0%}") for t in explanation.vote]
        print_table(["vote", "precedents", "share"], tallies, right=["precedents", "share"])
    rows = [
        [
            precedent.feature,
            f"{precedent.weight:.0%}",
            *(v or "-" for v in (precedent.value, *precedent.precedents)),
        ]
        for precedent in explanation.features
    ]
    outcomes = {
        "similarity": [f"{precedent.similarity:.3f}" for precedent in nearest],
        "took": [rules.clock.format_duration(precedent.duration_s * 1e6) for precedent in nearest],
        "its delay": [precedent.delay or "-" for precedent in nearest],
        "votes for": [precedent.vote or "-" for precedent in nearest],
    }
    rows += [[name, "", "", *values] for name, values in outcomes.items() if nearest]
    print_line()
    print_table(["feature", "weight", verdict.case, *(p.case for p in nearest)], rows, ["weight"])
    for alignment in explanation.alignments[:ALIGNED]:
        _print_alignment(verdict.case, alignment, rules)
    for feature in explanation.precedents:
        if feature.note:
            print_line(f"Note on {feature.case}: {feature.note}")


def _print_alignment(case: str, alignment: Alignment, rules: Rules) -> None:
    def wait(wait_s: float | None) -> str:
        return "" if wait_s is None else rules.clock.format_duration(wait_s * 1e6)

    rows = [
        [
            move.kind,
            *(move.step or "-", wait(move.wait_s)),
            *(move.precedent_step or "-", wait(move.precedent_wait_s)),
            f"{move.cost:.2f}" if move.cost else "",
        ]
        for move in alignment.moves
    ]
    print_line()
    print_line(f"Alignment with {alignment.case}, at a cost of {alignment.cost:.2f}")
    print_table(["move", case, "after", alignment.case, "after", "cost"], rows, ["after", "cost"])


def print_similar(table: pa.Table, rules: Rules) -> None:
    if not table.num_rows:
        return print_line("No past case is comparable.")
    rows = [
        [
            row["precedent"],
            f"{row['similarity']:.3f}",
            f"{row['position'] + 1:,}",
            rules.clock.format_duration(row["duration_s"] * 1e6),
        ]
        for row in table.to_pylist()
    ]
    headers = ["precedent", "similarity", "at its event", "took"]
    print_table(headers, rows, right=headers[1:])
    print_line()
    print_line(f"Nearest to {table['case'][0]} by the measure {table['measure'][0]}.")


def print_outlook(rows: Sequence[cbr.Outlook], by: Sequence[str], within: str) -> None:
    """Print the outlook's table, and then its bottlenecks and caveats."""
    several = len({row.sla for row in rows}) > 1
    no_estimate = sum(row.no_estimate for row in rows)
    figures = ["open", "overdue", "at risk", *["no estimate"] * bool(no_estimate), "paused"]
    figures += ["will breach", "80% range", "from new cases", "met lately"]
    cells = [
        [
            *name_group_cells(row.groups),
            *[row.sla] * several,
            f"{row.open:,}",
            f"{'' if row.exact else 'at most '}{row.overdue + row.dormant:,}",
            f"{row.at_risk:,}",
            *[f"{row.no_estimate:,}"] * bool(no_estimate),
            f"{row.paused:,}",
            f"{row.expected_late:,.1f}",
            f"{row.low:,} to {row.high:,}",
            "-" if row.expected_new_late is None else f"{row.expected_new_late:,.1f}",
            "-" if row.met_share is None else _met_lately(row),
        ]
        for row in rows
    ]
    print_table([*(by or ["cases"]), *["sla"] * several, *figures], cells, right=figures)
    print_line()
    for row in (row for row in rows if row.bottleneck):
        print_line(f"{row.group or '(none)'}{f' ({row.sla})' * several}: {row.bottleneck}.")
    print_line(
        f"Breaches are within {within}: “will breach” counts the cases open now, and new cases "
        "add to that. Lately is the last four weeks."
    )
    if no_estimate:
        print_line("Cases with no estimate may breach too: they are not counted in “will breach”.")
    if not all(row.exact for row in rows):
        print_line(_HIDDEN_PAUSES)
    if dormant := sum(row.dormant for row in rows):
        print_line(f"Of the overdue, {dormant:,} are dormant.")


def name_group_cells(groups: Mapping[str, str | None]) -> list[str]:
    """Return the cells that name a row's group."""
    return [value or "(none)" for value in groups.values()] or ["all"]


def flatten_rows(rows: Sequence[Any], kind: type) -> pa.Table:
    """Convert rows of a dataclass to a table for CSV, with a column for each of several groups."""
    names = [column.name for column in fields(kind) if column.name != "groups"]
    columns = {name: [getattr(row, name) for row in rows] for name in names}
    if rows and len(by := rows[0].groups) > 1:
        columns |= {f"group:{name}": [row.groups[name] for row in rows] for name in by}
    return pa.table(columns)


def _met_lately(row: cbr.Outlook) -> str:
    return f"{'' if row.exact else 'at least '}{row.met_share:.0%} of {row.met + row.breached:,}"


def describe_run(at: datetime | None, backend: str) -> str:
    """Describe the moment and the backend of a result."""
    when = f"{at:%Y-%m-%d %H:%M:%S} UTC" if at else "each case's last event"
    return f"as of {when}; backend {backend}"


def _row(verdict: cbr.Verdict, rules: Rules, at: datetime | None) -> list[Cell]:
    """Return the cells of a verdict, with times in the rules' zone."""

    def local(when: datetime | None) -> str:
        return f"{_in_zone(when, rules.zone):%Y-%m-%d %H:%M}" if when else "-"

    low, high = verdict.finish_low, verdict.finish_high
    return [
        verdict.case,
        (describe_state(verdict), _STYLES.get(verdict.state, "")),
        verdict.delay or "-",
        "-" if verdict.p_late is None else format_chance(verdict.p_late),
        local(verdict.due),
        local(verdict.expected_finish),
        _time_range(low, high, at or verdict.last_event, rules.zone) if low and high else "-",
        ", ".join(precedent.case for precedent in verdict.precedents[:3]) or "-",
    ]


def _time_range(low: datetime, high: datetime, at: datetime, zone: str) -> str:
    """Format a range of times. The year is left out only if both ends lie in the year of `at`."""
    low, high, at = (_in_zone(time, zone) for time in (low, high, at))
    pattern = "%b %d" if low.year == high.year == at.year else "%Y-%m-%d"
    if (high - low).days <= 2:
        pattern += " %H:%M"
    return f"{low:{pattern}} to {high:{pattern}}"


def _in_zone(time: datetime, zone: str) -> datetime:
    """Convert a time to a zone. The end of 9999 stays in UTC, since it may have no local time."""
    return time.astimezone(get_zone(zone)) if time.year < 9999 else time


def flatten_verdicts(verdicts: cbr.Verdicts) -> Any:
    """Return verdicts as a table for CSV, with the precedents' ids in one cell."""
    table = verdicts.to_arrow()
    ids = [
        "; ".join(precedent["case"] for precedent in row) for row in table["precedents"].to_pylist()
    ]
    return table.set_column(table.column_names.index("precedents"), "precedents", to_strings(ids))


def print_predictions(predictions: Sequence[cbr.Prediction], most: int) -> None:
    if not predictions:
        return print_line("No case is running. An earlier moment may have open ones: see --at.")
    if predictions[0].target.startswith(REACHES):
        predictions = sorted(predictions, key=lambda prediction: -prediction.chances["yes"])
    rows = [
        [
            prediction.case,
            ", ".join(
                f"{name} {format_chance(p)}" for name, p in list(prediction.chances.items())[:3]
            ),
            ", ".join(f"{past.case} ({past.outcome})" for past in prediction.precedents[:3]) or "-",
        ]
        for prediction in predictions[:most]
    ]
    print_table(["case", predictions[0].target, "precedents"], rows)
    if len(predictions) > most:
        print_line()
        print_line(
            f"The first {most} of {len(predictions):,} are shown; --format csv or json gives all."
        )


def flatten_predictions(predictions: Sequence[cbr.Prediction]) -> pa.Table:
    """Return predictions as a table for CSV, with a column for each class."""
    columns: dict[str, list[Any]] = {
        "case": [prediction.case for prediction in predictions],
        "prediction": [prediction.prediction for prediction in predictions],
    }
    for name in sorted({name for prediction in predictions for name in prediction.chances}):
        columns[f"p_{name}"] = [prediction.chances.get(name) for prediction in predictions]
    ids = ["; ".join(past.case for past in prediction.precedents) for prediction in predictions]
    return pa.table(columns | {"precedents": ids})


def print_csv(table: pa.Table) -> None:
    """Print a flat Arrow table, guarding text that a spreadsheet would take for a formula."""
    columns = [guard_formulas(c) if c.type == pa.string() else c for c in table.columns]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(guard_formulas(to_strings(table.column_names)).to_pylist())
    shown = sanitize if sys.stdout.isatty() else str
    for row in to_python(pa.table(columns, table.column_names)):
        writer.writerow(
            to_jsonable(v) if isinstance(v, datetime) else shown(v) if isinstance(v, str) else v
            for v in row.values()
        )
