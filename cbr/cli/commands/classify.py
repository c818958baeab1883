"""The commands that ask about cases: `classify`, `outlook`, `predict` and `similar`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import cbr
from cbr.api.reasoner import rules_of
from cbr.cases.verdicts import is_ordered_by_due
from cbr.cli.flags import Base, OptionalLogs, RowsFlag, RowsFormat, with_flags
from cbr.cli.output import print_json, print_notice
from cbr.cli.results import (
    describe_run,
    flatten_predictions,
    flatten_rows,
    flatten_verdicts,
    print_csv,
    print_explanation,
    print_outlook,
    print_predictions,
    print_similar,
    print_verdicts,
)
from cbr.data.errors import Option
from cbr.planning.work_order import BY_DUE_TIME
from cbr.service.bases import stored_rules
from cbr.service.options import ExplainKeywords, ReadKeywords, select_keywords
from cbr.service.settings_file import RULE_KEYS

TABLE_ROWS = 30


@with_flags(cbr.SparkHistory, into="cluster")
@with_flags(cbr.CaseBase.classify)
def classify(
    base: Base,
    logs: OptionalLogs = None,
    *,
    top: Annotated[
        int | None,
        typer.Option(min=1, help=f"Only the first N. A table shows {TABLE_ROWS} by default."),
    ] = None,
    explain: Annotated[
        str | None, typer.Option(metavar="CASE", help="Give the reasons for one verdict.")
    ] = None,
    form: RowsFlag = RowsFormat.table,
    options: dict[str, Any],
    cluster: dict[str, Any],
) -> None:
    """Forecast the cases of LOG, or else the open cases of BASE. This stores nothing.

    With --spark, BASE is a folder of logs, and the rules are given here.
    """
    if explain is not None and form == RowsFormat.csv:
        raise cbr.InputError("--explain has no rows: use --format table or json")
    with _open_history(base, options, cluster) as (history, keywords):
        if explain is not None:
            keywords = select_keywords(keywords, ExplainKeywords)
            explanation = history.explain(explain, *logs or (), **keywords)
            print_notice(describe_run(explanation.at, explanation.backend))
            if form == RowsFormat.json:
                return print_json(explanation)
            return print_explanation(explanation, rules_of(history))
        limit = None if form == RowsFormat.table else top  # a table's summary counts all cases
        verdicts = history.classify(*logs or (), top=limit, **keywords)
    print_notice(describe_run(verdicts.at, verdicts.backend))
    is_sorted = bool(options.get("sort"))
    if form != RowsFormat.table and not is_sorted and is_ordered_by_due(verdicts.to_arrow()):
        print_notice(BY_DUE_TIME)
    if form == RowsFormat.table:
        print_verdicts(verdicts, rules_of(history), top or TABLE_ROWS, is_sorted)
    elif form == RowsFormat.json:
        print_json(list(verdicts))
    else:
        print_csv(flatten_verdicts(verdicts))
    if (
        logs
        and not options.get("at")
        and "dormant" in verdicts.to_arrow()["state"].unique().to_pylist()
    ):
        print_notice("If the log is an old extract, give its time with --at, or --at last-event.")


@contextmanager
def _open_history(
    base: Path, options: dict[str, Any], cluster: dict[str, Any]
) -> Iterator[tuple[cbr.CaseBase | cbr.SparkHistory, dict[str, Any]]]:
    """Open the base or the history on Spark, and yield it with the options left for a question."""
    if cluster.get("spark"):
        rules = {name: options[name] for name in ("deadline", "config") if name in options}
        reading = select_keywords(options, ReadKeywords)
        with cbr.SparkHistory(base, **cluster, **rules, **reading) as history:
            yield history, {name: value for name, value in options.items() if name not in rules}
    elif misplaced := [name for name in cluster if name != "spark"]:
        name = next((name for name in misplaced if name in RULE_KEYS), misplaced[-1])
        advice = (
            "a base has its own rules: see `cbr config`" if name in RULE_KEYS else "leave it out"
        )
        raise cbr.InputError(Option(name), f" is for --spark; {advice}")
    else:
        yield cbr.CaseBase(base), options


@with_flags(cbr.CaseBase.outlook)
def outlook(base: Base, *, form: RowsFlag = RowsFormat.table, options: dict[str, Any]) -> None:
    """Count what is open, overdue and about to breach, for each team or other group."""
    rows = cbr.CaseBase(base).outlook(**options)
    if form == RowsFormat.json:
        print_json(rows)
    elif form == RowsFormat.csv:
        print_csv(flatten_rows(rows, cbr.Outlook))
    else:
        print_outlook(rows, list(dict.fromkeys(options.get("by", ()))), options["within"])


@with_flags(cbr.CaseBase.predict)
def predict(
    base: Base,
    logs: OptionalLogs = None,
    *,
    form: RowsFlag = RowsFormat.table,
    options: dict[str, Any],
) -> None:
    """Predict a next step or another outcome for the open cases of LOG, or else of BASE."""
    predictions = cbr.CaseBase(base).predict(*logs or (), **options)
    if form == RowsFormat.json:
        print_json(predictions)
    elif form == RowsFormat.csv:
        print_csv(flatten_predictions(predictions))
    else:
        print_predictions(predictions, TABLE_ROWS)


@with_flags(cbr.CaseBase.similar)
def similar(
    base: Base,
    case_id: Annotated[str, typer.Argument(metavar="CASE", help="A case of LOG, or else of BASE.")],
    logs: OptionalLogs = None,
    *,
    form: RowsFlag = RowsFormat.table,
    options: dict[str, Any],
) -> None:
    """List the ten finished cases that are nearest to CASE, with their similarities."""
    table = cbr.CaseBase(base).similar(case_id, *logs or (), **options)
    if form == RowsFormat.json:
        print_json(table.to_pylist())
    elif form == RowsFormat.csv:
        print_csv(table)
    else:
        print_similar(table, stored_rules(base).for_sla(options.get("sla")))
