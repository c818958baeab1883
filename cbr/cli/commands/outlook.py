"""`cbr outlook`."""

from __future__ import annotations

from dataclasses import fields
from typing import Annotated

import pyarrow as pa
import typer

import cbr
from cbr.cli.config_flag import ConfigFlag
from cbr.cli.csv_output import print_csv
from cbr.cli.options import (
    BackendFlag,
    Backends,
    Base,
    DeadlineFlag,
    KFlag,
    MeasureFlag,
    RowsFlag,
    RowsFormat,
    SlaFlag,
    WeightsFlag,
    WhereFlag,
)
from cbr.cli.output import print_json
from cbr.cli.verdicts import print_outlook


def outlook(
    base: Base,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="A row for each value.")] = None,
    within: Annotated[str, typer.Option(help="How far ahead, in calendar time.")] = "7d",
    at: Annotated[
        str | None, typer.Option(help="A time, or now. Default: the newest event.")
    ] = None,
    deadline: DeadlineFlag = None,
    measure: MeasureFlag = None,
    weights: WeightsFlag = None,
    k: KFlag = None,
    sla: SlaFlag = None,
    where: WhereFlag = None,
    backend: BackendFlag = Backends.auto,
    form: RowsFlag = RowsFormat.table,
    config: ConfigFlag = None,
) -> None:
    """Count what is open, overdue and about to breach, for each team or other group."""
    rows = cbr.CaseBase(base).outlook(
        by=by, within=within, at=at, deadline=deadline, measure=measure, weights=weights, k=k,
        sla=sla, where=where, backend=backend.value, config=config,
    )  # fmt: skip
    if form == RowsFormat.json:
        print_json(rows)
    elif form == RowsFormat.csv:
        print_csv(
            pa.table(
                {one.name: [getattr(row, one.name) for row in rows] for one in fields(cbr.Outlook)}
            )
        )
    else:
        print_outlook(rows, by, within)
