"""How verdicts and their reasons read on a terminal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import pyarrow as pa

import cbr
from cbr.data.columns import strings
from cbr.data.infer.zones import zone_named
from cbr.measures.graph.alignment import Alignment
from cbr.model.rules import STATES, Rules
from cbr.model.targets import REACHES

from .output import Cell, print_table, say

ALIGNED = 3  # precedents whose alignments are printed
_BOUNDS = {"overdue": "at most ", "dormant": "at most ", "on_track": "at least "}
_HIDDEN_PAUSES = (
    "A single list cannot show past pauses and responses, so at most these cases are late. "
    "Load a list often, or the history of statuses, to count them."
)
_STYLES = {"at_risk": "bold yellow", "overdue": "red", "on_track": "green", "dormant": "dim"}


def print_verdicts(verdicts: cbr.Verdicts, rules: Rules, most: int) -> None:
    if not verdicts:
        return say("No cases to show. An earlier moment may have open ones: see --at.")
    headers = ["case", "state", "delay", "p_late", "due", "expected finish", "80% range"]
    several = len(verdicts.to_arrow()["sla"].unique()) > 1
    headers[1:1] = ["sla"] * several + list(verdicts[0].shown)
    rows = []
    for verdict in verdicts[:most]:
        case, *rest = _row(verdict, rules, verdicts.at)
        rows.append(
            [case, *[verdict.sla] * several, *(x or "-" for x in verdict.shown.values()), *rest]
        )
    print_table([*headers, "precedents"], rows, right=["p_late"])
    counts = Counter(verdicts.to_arrow()["state"].to_pylist())
    bounds = {} if verdicts.exact else _BOUNDS
    summary = ", ".join(
        f"{bounds.get(state, '')}{counts[state]:,} {_in_words(state)}"
        for state in STATES
        if counts[state]
    )
    more = f" The first {most} are shown; --top N shows more." if len(verdicts) > most else ""
    say()
    say(f"{summary}. Times are {rules.zone}.{more}")
    if not verdicts.exact:
        say(_HIDDEN_PAUSES)


def _in_words(state: str) -> str:
    return "with no estimate" if state == "no_estimate" else state.replace("_", " ")


def print_explanation(found: cbr.Explanation, rules: Rules) -> None:
    verdict, nearest = found.verdict, found.verdict.precedents
    names = ["case", "state", "delay", "chance of lateness", "due", "expected finish", "80% range"]
    facts = list(zip(names, _row(verdict, rules, found.at), strict=False))
    facts[1:1] = [("sla", verdict.sla)] * bool(rules.sla) + [
        (k, v or "-") for k, v in verdict.shown.items()
    ]
    print_table(["", ""], facts)
    rules = rules.under(verdict.sla)
    say()
    for sentence in found.reasons:
        say(sentence)
    if found.vote:
        say()
        tallies = [(t.delay, str(t.precedents), f"{t.share:.0%}") for t in found.vote]
        print_table(["vote", "precedents", "share"], tallies, right=["precedents", "share"])
    rows = [
        [one.feature, f"{one.weight:.0%}", *(v or "-" for v in (one.value, *one.precedents))]
        for one in found.features
    ]
    outcomes = {
        "similarity": [f"{one.similarity:.3f}" for one in nearest],
        "took": [rules.clock.show(one.duration_s * 1e6) for one in nearest],
        "its delay": [one.delay or "-" for one in nearest],
        "votes for": [one.vote or "-" for one in nearest],
    }
    rows += [[name, "", "", *values] for name, values in outcomes.items() if nearest]
    say()
    print_table(["feature", "weight", verdict.case, *(p.case for p in nearest)], rows, ["weight"])
    for alignment in found.alignments[:ALIGNED]:
        _print_alignment(verdict.case, alignment, rules)
    for one in found.precedents:
        if one.note:
            say(f"Note on {one.case}: {one.note}")


def _print_alignment(case: str, alignment: Alignment, rules: Rules) -> None:
    def wait(wait_s: float | None) -> str:
        return "" if wait_s is None else rules.clock.show(wait_s * 1e6)

    rows = [
        [
            move.kind,
            *(move.step or "-", wait(move.wait_s)),
            *(move.precedent_step or "-", wait(move.precedent_wait_s)),
            f"{move.cost:.2f}" if move.cost else "",
        ]
        for move in alignment.moves
    ]
    say()
    say(f"Alignment with {alignment.case}, at a cost of {alignment.cost:.2f}")
    print_table(["move", case, "after", alignment.case, "after", "cost"], rows, ["after", "cost"])


def print_similar(found: pa.Table, rules: Rules) -> None:
    if not found.num_rows:
        return say("No past case is comparable.")
    rows = [
        [
            one["precedent"],
            f"{one['similarity']:.3f}",
            f"{one['position'] + 1:,}",
            rules.clock.show(one["duration_s"] * 1e6),
        ]
        for one in found.to_pylist()
    ]
    headers = ["precedent", "similarity", "at its event", "took"]
    print_table(headers, rows, right=headers[1:])
    say()
    say(f"Nearest to {found['case'][0]} by the measure {found['measure'][0]}.")


def print_outlook(rows: Sequence[cbr.Outlook], by: str | None, within: str) -> None:
    several = len({row.sla for row in rows}) > 1
    no_estimate = sum(row.no_estimate for row in rows)
    figures = ["open", "overdue", "at risk", *["no estimate"] * bool(no_estimate), "paused"]
    figures += ["will breach", "80% range", "met lately"]
    cells = [
        [
            row.group or "(none)",
            *[row.sla] * several,
            f"{row.open:,}",
            f"{'' if row.exact else 'at most '}{row.overdue + row.dormant:,}",
            f"{row.at_risk:,}",
            *[f"{row.no_estimate:,}"] * bool(no_estimate),
            f"{row.paused:,}",
            f"{row.expected_late:,.1f}",
            f"{row.low:,} to {row.high:,}",
            "-" if row.met_share is None else _met_lately(row),
        ]
        for row in rows
    ]
    print_table([by or "cases", *["sla"] * several, *figures], cells, right=figures)
    say()
    for row in (row for row in rows if row.bottleneck):
        say(f"{row.group}{f' ({row.sla})' * several}: {row.bottleneck}.")
    say(f"Breaches are of cases open now, within {within}. Lately is the last four weeks.")
    if no_estimate:
        say("Cases with no estimate may breach too: they are not counted in “will breach”.")
    if not all(row.exact for row in rows):
        say(_HIDDEN_PAUSES)
    if dormant := sum(row.dormant for row in rows):
        say(f"Of the overdue, {dormant:,} are dormant.")


def _met_lately(row: cbr.Outlook) -> str:
    return f"{'' if row.exact else 'at least '}{row.met_share:.0%} of {row.finished:,}"


def asked(at: datetime | None, backend: str) -> str:
    when = f"{at:%Y-%m-%d %H:%M:%S} UTC" if at else "each case's last event"
    return f"as of {when}; backend {backend}"


def _row(verdict: cbr.Verdict, rules: Rules, at: datetime | None) -> list[Cell]:
    def local(when: datetime | None) -> str:
        return f"{_in_zone(when, rules.zone):%Y-%m-%d %H:%M}" if when else "-"

    low, high = verdict.finish_low, verdict.finish_high
    return [
        verdict.case,
        (verdict.state + " (paused)" * verdict.paused, _STYLES.get(verdict.state, "")),
        verdict.delay or "-",
        "-" if verdict.p_late is None else _percent(verdict.p_late),
        local(verdict.due),
        local(verdict.expected_finish),
        _time_range(low, high, at or verdict.last_event, rules.zone) if low and high else "-",
        ", ".join(one.case for one in verdict.precedents[:3]) or "-",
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
    return time.astimezone(zone_named(zone)) if time.year < 9999 else time


def _percent(chance: float) -> str:
    """Only what is certain reads as 0% or 100%."""
    return ">99%" if 0.99 < chance < 1 else "<1%" if 0 < chance < 0.01 else f"{chance:.0%}"


def flat(verdicts: cbr.Verdicts) -> Any:
    """The precedents as their ids in one cell."""
    table = verdicts.to_arrow()
    ids = ["; ".join(one["case"] for one in row) for row in table["precedents"].to_pylist()]
    return table.set_column(table.column_names.index("precedents"), "precedents", strings(ids))


def print_predictions(found: Sequence[cbr.Prediction], most: int) -> None:
    if not found:
        return say("No case is running. An earlier moment may have open ones: see --at.")
    if found[0].target.startswith(REACHES):
        found = sorted(found, key=lambda one: -one.chances["yes"])
    rows = [
        [
            one.case,
            ", ".join(f"{name} {_percent(p)}" for name, p in list(one.chances.items())[:3]),
            ", ".join(f"{past.case} ({past.outcome})" for past in one.precedents[:3]) or "-",
        ]
        for one in found[:most]
    ]
    print_table(["case", found[0].target, "precedents"], rows)
    if len(found) > most:
        say()
        say(f"The first {most} of {len(found):,} are shown; --format csv or json gives all.")


def flat_predictions(found: Sequence[cbr.Prediction]) -> pa.Table:
    """A column for each class."""
    columns: dict[str, list[Any]] = {
        "case": [one.case for one in found],
        "prediction": [one.prediction for one in found],
    }
    for name in sorted({name for one in found for name in one.chances}):
        columns[f"p_{name}"] = [one.chances.get(name) for one in found]
    ids = ["; ".join(past.case for past in one.precedents) for one in found]
    return pa.table(columns | {"precedents": ids})
