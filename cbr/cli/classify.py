"""`cbr classify`, and how verdicts read on a terminal."""

from __future__ import annotations

from collections import Counter
from datetime import datetime
from typing import Annotated, Any

import typer

import cbr

from ..rules import STATES, Rules
from .options import LOGS_HELP, BackendFlag, Backends, Base, Rows, RowsFlag, with_reading
from .output import Cell, notice, print_csv, print_json, print_table, say

TABLE_ROWS = 30
_STYLES = {"at_risk": "bold yellow", "overdue": "red", "on_track": "green", "dormant": "dim"}


@with_reading
def classify(
    base: Base,
    logs: Annotated[list[str] | None, typer.Argument(metavar="[LOG]...", help=LOGS_HELP)] = None,
    *,
    at: Annotated[
        str | None,
        typer.Option(help="The moment: a time, now or last-event. Default: the newest event."),
    ] = None,
    deadline: Annotated[str | None, typer.Option(help="Another deadline, for this once.")] = None,
    measure: Annotated[str | None, typer.Option(help="learned or igsl.")] = None,
    k: Annotated[int | None, typer.Option("-k", help="How many precedents vote.")] = None,
    state: Annotated[list[str] | None, typer.Option(help=f"Only {', '.join(STATES)}.")] = None,
    top: Annotated[
        int | None,
        typer.Option(min=1, help=f"Only the first N. A table shows {TABLE_ROWS} by default."),
    ] = None,
    explain: Annotated[
        str | None, typer.Option(metavar="CASE", help="Give the reasons for one verdict.")
    ] = None,
    backend: BackendFlag = Backends.auto,
    form: RowsFlag = Rows.table,
    reading: dict[str, Any],
) -> None:
    """Judge the cases of LOG, or else the open cases of BASE. Stores nothing."""
    cases = cbr.CaseBase(base)
    asking: dict[str, Any] = {"at": at, "deadline": deadline, "measure": measure, "k": k}
    asking["backend"] = backend.value
    if explain is not None:
        if form == Rows.csv:
            raise cbr.InputError("--explain has no rows: use --format table or json")
        found = cases.explain(explain, *logs or (), **asking, **reading)
        notice(_asked(found.at, found.backend))
        if form == Rows.json:
            return print_json(found)
        return print_explanation(found, Rules().changed(cases.config()))
    states = [name for names in state for name in names.split(",")] if state else None
    most = None if form == Rows.table else top  # a table's summary counts all cases
    verdicts = cases.classify(*logs or (), state=states, top=most, **asking, **reading)
    notice(_asked(verdicts.at, verdicts.backend))
    if form == Rows.table:
        print_verdicts(verdicts, Rules().changed(cases.config()), top or TABLE_ROWS)
    elif form == Rows.json:
        print_json(list(verdicts))
    else:
        print_csv(_flat(verdicts))
    if logs and not at and "dormant" in verdicts.to_arrow()["state"].unique().to_pylist():
        notice("If the log is an old extract, name its moment with --at, or use --at last-event.")


def print_verdicts(verdicts: cbr.Verdicts, rules: Rules, most: int) -> None:
    if not verdicts:
        return say("No cases to show. An earlier moment may have open ones: see --at.")
    headers = ["case", "state", "delay", "p_late", "due", "expected finish", "80% range"]
    rows = [_row(verdict, rules) for verdict in verdicts[:most]]
    print_table([*headers, "precedents"], rows, right=["p_late"])
    counts = Counter(verdicts.to_arrow()["state"].to_pylist())
    summary = ", ".join(f"{counts[s]:,} {s.replace('_', ' ')}" for s in STATES if counts[s])
    more = f" The first {most} are shown; --top N shows more." if len(verdicts) > most else ""
    say()
    say(f"{summary}. Times are {rules.zone}.{more}")


def print_explanation(found: cbr.Explanation, rules: Rules) -> None:
    verdict, nearest = found.verdict, found.verdict.precedents
    names = ["case", "state", "delay", "chance of lateness", "due", "expected finish", "80% range"]
    print_table(["", ""], zip(names, _row(verdict, rules), strict=False))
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
    for one in found.precedents:
        if one.note:
            say(f"Note on {one.case}: {one.note}")


def _asked(at: datetime | None, backend: str) -> str:
    when = f"{at:%Y-%m-%d %H:%M:%S} UTC" if at else "each case's last event"
    return f"as of {when}; backend {backend}"


def _row(verdict: cbr.Verdict, rules: Rules) -> list[Cell]:
    from ..clock import zone_of

    def local(when: datetime | None, pattern: str = "%Y-%m-%d %H:%M") -> str:
        return when.astimezone(zone_of(rules.zone)).strftime(pattern) if when else "-"

    low, high = verdict.finish_low, verdict.finish_high
    pattern = "%b %d" if low and high and (high - low).days > 2 else "%b %d %H:%M"
    return [
        verdict.case,
        (verdict.state, _STYLES.get(verdict.state, "")),
        verdict.delay or "-",
        "-" if verdict.p_late is None else _percent(verdict.p_late),
        local(verdict.due),
        local(verdict.expected_finish),
        f"{local(low, pattern)} to {local(high, pattern)}" if low and high else "-",
        ", ".join(one.case for one in verdict.precedents[:3]) or "-",
    ]


def _percent(chance: float) -> str:
    """Only what is certain reads as 0% or 100%."""
    return ">99%" if 0.99 < chance < 1 else "<1%" if 0 < chance < 0.01 else f"{chance:.0%}"


def _flat(verdicts: cbr.Verdicts) -> Any:
    """The precedents as their ids in one cell."""
    from ..data.columns import strings

    table = verdicts.to_arrow()
    ids = ["; ".join(one["case"] for one in row) for row in table["precedents"].to_pylist()]
    return table.drop_columns("precedents").append_column("precedents", strings(ids))
