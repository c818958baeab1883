"""`cbr classify`, `cbr predict` and `cbr similar`."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

import cbr
from cbr.api.similar import NEAREST
from cbr.cli.config_flag import ConfigFlag
from cbr.cli.csv_output import print_csv
from cbr.cli.options import (
    LOGS_HELP,
    BackendFlag,
    Backends,
    Base,
    DeadlineFlag,
    KFlag,
    MeasureFlag,
    RowsFlag,
    RowsFormat,
    SlaFlag,
    SparkFlag,
    WeightsFlag,
    WhereFlag,
    with_reading,
    with_rules,
)
from cbr.cli.output import notice, print_json
from cbr.cli.verdicts import (
    asked,
    flat,
    flat_predictions,
    print_explanation,
    print_predictions,
    print_similar,
    print_verdicts,
)
from cbr.model.rules import STATES

TABLE_ROWS = 30
AtFlag = Annotated[
    str | None,
    typer.Option(help="The moment: a time, now or last-event. Default: the newest event."),
]


@with_rules
@with_reading
def classify(
    base: Base,
    logs: Annotated[list[str] | None, typer.Argument(metavar="[LOG]...", help=LOGS_HELP)] = None,
    *,
    at: AtFlag = None,
    deadline: DeadlineFlag = None,
    measure: MeasureFlag = None,
    weights: WeightsFlag = None,
    k: KFlag = None,
    state: Annotated[list[str] | None, typer.Option(help=f"Only {', '.join(STATES)}.")] = None,
    top: Annotated[
        int | None,
        typer.Option(min=1, help=f"Only the first N. A table shows {TABLE_ROWS} by default."),
    ] = None,
    sla: SlaFlag = None,
    show: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Show these columns, for this once.")
    ] = None,
    where: WhereFlag = None,
    sort: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="Like due, -p_late, or a column.")
    ] = None,
    due_within: Annotated[str | None, typer.Option(help="Only those due by then, like 2d.")] = None,
    explain: Annotated[
        str | None, typer.Option(metavar="CASE", help="Give the reasons for one verdict.")
    ] = None,
    backend: BackendFlag = Backends.auto,
    form: RowsFlag = RowsFormat.table,
    spark: SparkFlag = None,
    partitions: Annotated[int | None, typer.Option(help="For --spark. Default: by size.")] = None,
    keep: Annotated[
        Path | None, typer.Option(help="For --spark: a folder in which coded partitions stay.")
    ] = None,
    config: ConfigFlag = None,
    reading: dict[str, Any],
    rules: dict[str, Any],
) -> None:
    """Judge the cases of LOG, or else the open cases of BASE. Stores nothing.

    With --spark, BASE is a folder of logs, and the rules are given here.
    """
    if explain is not None and form == RowsFormat.csv:
        raise cbr.InputError("--explain has no rows: use --format table or json")
    asking: dict[str, Any] = {"at": at, "measure": measure, "k": k, "backend": backend.value}
    asking |= {"sla": sla, "show": show or None, "weights": weights}
    with ExitStack() as stack:
        cases: cbr.CaseBase | cbr.SparkHistory
        if spark:
            cases = stack.enter_context(
                cbr.SparkHistory(
                    base, spark=spark, partitions=partitions, keep=keep, deadline=deadline,
                    config=config, **reading, **rules,
                )
            )  # fmt: skip
        elif rules or partitions or keep:
            flag = next(iter(rules), "keep" if keep else "partitions").replace("_", "-")
            mend = "a base has its own rules: see `cbr config`" if rules else "leave it out"
            raise cbr.InputError(f"--{flag} is for --spark; {mend}")
        else:
            cases = cbr.CaseBase(base)
            asking |= {"deadline": deadline, "config": config}
        if explain is not None:
            found = cases.explain(explain, *logs or (), **asking, **reading)
            notice(asked(found.at, found.backend))
            return (
                print_json(found)
                if form == RowsFormat.json
                else print_explanation(found, cases._rules())
            )
        most = None if form == RowsFormat.table else top  # a table's summary counts all cases
        verdicts = cases.classify(
            *logs or (),
            state=state,
            top=most,
            where=where,
            sort=sort,
            due_within=due_within,
            **asking,
            **reading,
        )
    notice(asked(verdicts.at, verdicts.backend))
    if form == RowsFormat.table:
        print_verdicts(verdicts, cases._rules(), top or TABLE_ROWS)
    elif form == RowsFormat.json:
        print_json(list(verdicts))
    else:
        print_csv(flat(verdicts))
    if logs and not at and "dormant" in verdicts.to_arrow()["state"].unique().to_pylist():
        notice("If the log is an old extract, name its moment with --at, or use --at last-event.")


@with_reading
def predict(
    base: Base,
    logs: Annotated[list[str] | None, typer.Argument(metavar="[LOG]...", help=LOGS_HELP)] = None,
    *,
    target: Annotated[str, typer.Option(help="next, reaches:STEP, or a column's final value.")],
    at: AtFlag = None,
    measure: Annotated[str | None, typer.Option(help="learned or graph.")] = None,
    weights: WeightsFlag = None,
    k: KFlag = None,
    backend: BackendFlag = Backends.auto,
    form: RowsFlag = RowsFormat.table,
    config: ConfigFlag = None,
    reading: dict[str, Any],
) -> None:
    """Ask another question about the running cases of LOG, or else of BASE. Stores nothing."""
    found = cbr.CaseBase(base).predict(
        *logs or (), target=target, at=at, measure=measure, weights=weights, k=k,
        backend=backend.value, config=config, **reading,
    )  # fmt: skip
    if form == RowsFormat.json:
        print_json(found)
    elif form == RowsFormat.csv:
        print_csv(flat_predictions(found))
    else:
        print_predictions(found, TABLE_ROWS)


@with_reading
def similar(
    base: Base,
    case_id: Annotated[str, typer.Argument(metavar="CASE", help="A case of LOG, or else of BASE.")],
    logs: Annotated[list[str] | None, typer.Argument(metavar="[LOG]...", help=LOGS_HELP)] = None,
    *,
    k: Annotated[int, typer.Option("-k", help="How many to list.")] = NEAREST,
    measure: MeasureFlag = None,
    weights: WeightsFlag = None,
    at: AtFlag = None,
    sla: Annotated[str | None, typer.Option(metavar="NAME", help="One of the SLAs.")] = None,
    backend: BackendFlag = Backends.auto,
    form: RowsFlag = RowsFormat.table,
    config: ConfigFlag = None,
    reading: dict[str, Any],
) -> None:
    """List the finished cases that are nearest to CASE, with their similarities."""
    cases = cbr.CaseBase(base)
    found = cases.similar(
        case_id, *logs or (), at=at, measure=measure, weights=weights, k=k, sla=sla,
        backend=backend.value, config=config, **reading,
    )  # fmt: skip
    if form == RowsFormat.json:
        print_json(found.to_pylist())
    elif form == RowsFormat.csv:
        print_csv(found)
    else:
        print_similar(found, cases._rules().under(sla))
