"""`cbr maintain`, which examines a base's precedents."""

from typing import Annotated, Any

import typer

import cbr
from cbr.cli.flags import Base, ReportFlag, ReportFormat, with_flags
from cbr.cli.output import print_json, print_line, print_notice, print_table
from cbr.evaluate.maintenance.run import describe


@with_flags(cbr.CaseBase.maintain)
def maintain(
    base: Base,
    *,
    undo: Annotated[
        bool, typer.Option("--undo", help="Lift all the bars that --apply has set.")
    ] = False,
    form: ReportFlag = ReportFormat.table,
    options: dict[str, Any],
) -> None:
    """Find misleading and redundant precedents, and test what barring them would do."""
    if undo and options.get("apply"):
        raise cbr.InputError("give either --apply or --undo")
    if undo:
        lifted = cbr.CaseBase(base).undo_maintenance()
        if form == ReportFormat.json:
            return print_json({"lifted": lifted})
        return print_line(f"Bars lifted: {lifted:,}.")
    result = cbr.CaseBase(base).maintain(**options)
    if form == ReportFormat.json:
        return print_json(result.to_dict())
    for part in describe(result):
        if isinstance(part, str):
            print_line(part)
        elif len(part) > 1:
            print_table(part[0], part[1:], right=part[0][1:])
            print_line()
    if result.recommended:
        print_notice("--undo lifts the bars" if result.barred else "--apply bars them")
