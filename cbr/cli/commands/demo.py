"""`cbr demo`: retail orders to try things on."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Annotated

import typer

import cbr
from cbr.cli.options import BackendFlag, Backends, Port
from cbr.cli.output import notice, say
from cbr.cli.verdicts import print_explanation, print_verdicts
from cbr.data.samples import retail
from cbr.model.rules import Rules
from cbr.monitor.demo import serve_orders

from .bases import counted

CASES, RUNNING = 20_000, 200


def demo(
    serve: Annotated[
        bool, typer.Option("--serve", help="Run the monitor, with orders flowing.")
    ] = False,
    port: Port = 8000,
    backend: BackendFlag = Backends.auto,
) -> None:
    """Generate retail orders, load them, and show the running ones at risk."""
    notice("The first run compiles the kernels, which takes a little while.")
    with tempfile.TemporaryDirectory(prefix="cbr-demo-", ignore_cleanup_errors=True) as folder:
        base = retail_base(Path(folder), 0 if serve else RUNNING)
        if serve:
            return serve_orders(base, port, backend.value)
        verdicts = base.classify(backend=backend.value)
        notice(f"as of {verdicts.at:%Y-%m-%d %H:%M} UTC; backend {verdicts.backend}")
        say()
        print_verdicts(verdicts, Rules(), 10)
        say()
        say("Why the first one:")
        print_explanation(base.explain(verdicts[0].case, backend=backend.value), Rules())
    say()
    say("On a log of your own:  cbr load my.db LOG --end ACTIVITY && cbr classify my.db")


def retail_base(folder: Path, running: int) -> cbr.CaseBase:
    base = cbr.CaseBase(folder / "retail.db")
    files = cbr.generate(folder / "orders.csv", CASES, running=running)
    notice(
        counted(
            base.load(files, end=retail.END, label=retail.LABEL, deadline="4d", bounds="1,1.375,2")
        )
    )
    return base
