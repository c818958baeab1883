"""The commands about a whole desk's past and future."""

from pathlib import Path
from typing import Annotated, Any

import typer

import cbr
from cbr.cli.flags import Base, RowsFlag, RowsFormat, check_output_path, with_flags
from cbr.cli.output import print_json, print_line, print_notice, print_table
from cbr.cli.results import flatten_rows, print_csv
from cbr.planning.report_page import describe_times, tabulate_rows
from cbr.service.bases import stored_rules
from cbr.service.plan import describe_plan, tabulate_plan, tabulate_teams


@with_flags(cbr.CaseBase.report)
def report(
    base: Base,
    *,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a printable page.")
    ] = None,
    form: RowsFlag = RowsFormat.table,
    options: dict[str, Any],
) -> None:
    """Count the cases that met and breached their SLA, for each period and team or other group."""
    check_output_path("--html", html, (".html", ".htm"))
    rows = cbr.CaseBase(base).report(**options)
    print_notice(f"as of {rows.at:%Y-%m-%d %H:%M:%S} UTC")
    if html:
        rows.save(html)
    if form == RowsFormat.json:
        print_json(rows)
    elif form == RowsFormat.csv:
        print_csv(flatten_rows(rows, cbr.ReportRow))
    else:
        _print_report(base, rows)


def _print_report(base: Path, rows: cbr.Report) -> None:
    slas = list(dict.fromkeys(row.sla for row in rows))
    for sla in slas:
        rules = stored_rules(base).for_sla(sla)
        header, *cells = tabulate_rows([row for row in rows if row.sla == sla], rules)
        if len(slas) > 1:
            print_line(f"SLA {sla}")
        print_table(header, cells, right=header[-6:])
        print_line(describe_times(rules))
        print_line()
    print_line(
        "A case counts in the period in which it stopped on time or passed its deadline."
        if rows
        else "There are no cases in these periods."
    )


@with_flags(cbr.CaseBase.plan)
def plan(base: Base, *, form: RowsFlag = RowsFormat.table, options: dict[str, Any]) -> None:
    """Forecast arrivals, backlog and breaches for the next weeks, also with other staff."""
    rows = cbr.CaseBase(base).plan(**options)
    print_notice(f"as of {rows.at:%Y-%m-%d %H:%M:%S} UTC")
    if form == RowsFormat.table:
        return _print_plan(rows)
    for note in describe_plan(rows):
        print_notice(note)
    if form == RowsFormat.json:
        print_json(rows)
    else:
        print_csv(flatten_rows(rows, cbr.PlanRow))


def _print_plan(plan: cbr.Plan) -> None:
    header, *cells = tabulate_plan(plan)
    print_table(header, cells, right=header[header.index("week") + 1 :])
    print_line()
    if plan.teams:
        header, *cells = tabulate_teams(plan)
        print_table(header, cells, right=header[header.index("order") + 1 :])
        print_line()
    for note in describe_plan(plan):
        print_line(note)
