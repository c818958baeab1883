"""`cbr generate`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

import cbr
from cbr.cli.output import notice


def generate(
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A .csv file, or a folder.")],
    cases: Annotated[int, typer.Option(help="Delivered orders.")] = 10_000,
    files: Annotated[int, typer.Option(help="Files in the folder.")] = 1,
    running: Annotated[int, typer.Option(help="Further orders, still under way.")] = 0,
    seed: Annotated[int, typer.Option(help="Another seed gives other orders and ids.")] = 0,
) -> None:
    """Write retail orders. They end with Deliver, and the column delay is their label."""
    cbr.generate(out, cases, files=files, running=running, seed=seed)
    notice(f"wrote {cases + running:,} orders; load them with --end Deliver --label delay")
