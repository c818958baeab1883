"""`cbr demo`: invented cases to try things on."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import cbr
from cbr.api.settings_file import to_toml
from cbr.cli.options import BackendFlag, Backends, Port
from cbr.cli.output import notice, say
from cbr.cli.verdicts import print_explanation, print_outlook, print_verdicts
from cbr.data.files.temporary import temporary_folder
from cbr.data.samples import desk as invented
from cbr.data.samples import retail
from cbr.kernels.backends import Backend
from cbr.model.rules import Rules
from cbr.monitor.sources.demo import serve_flow, serve_orders

from .bases import counted

CASES, RUNNING = 20_000, 200
DESK_DAYS, DESK_DAYS_TO_COME = 120, 200


def demo(
    serve: Annotated[
        bool, typer.Option("--serve", help="Run the monitor, with cases flowing.")
    ] = False,
    desk: Annotated[
        bool, typer.Option("--desk", help="A service desk with SLAs, and not orders.")
    ] = False,
    port: Port = 8000,
    backend: BackendFlag = Backends.auto,
) -> None:
    """Generate retail orders or a desk's tickets, load them, and show the running ones at risk."""
    notice("The first run compiles the kernels, which takes a little while.")
    with temporary_folder() as folder:
        if desk:
            return _desk(folder, port if serve else None, backend.value)
        base = retail_base(folder, 0 if serve else RUNNING)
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
    say("For the live dashboard:  cbr demo --serve")
    say("For a service desk:  cbr demo --desk, or  cbr demo --desk --serve")


def _desk(folder: Path, port: int | None, backend: Backend) -> None:
    base, tickets = (
        cbr.CaseBase(folder / "desk.db"),
        invented.tickets(DESK_DAYS + DESK_DAYS_TO_COME),
    )
    past = tickets.time_us <= invented.after_working(np.array([8 * DESK_DAYS - 11.0]))[0]
    notice(counted(base.load(tickets.filter(past).to_table(), config=invented.SETTINGS)))
    if port is not None:
        return serve_flow(base, tickets.filter(~past), port, backend)
    rules = base._rules()
    say("The desk's settings, as `cbr config desk.db --format toml` writes them:")
    say()
    print(to_toml(base.config()))
    say("The week ahead:  cbr outlook desk.db --by Team --sla all")
    say()
    print_outlook(base.outlook(by="Team", sla="all", backend=backend), "Team", "7d")
    say()
    say("A morning list:  cbr classify desk.db --sla all --where Team=Network --due-within 2d")
    say()
    verdicts = base.classify(sla="all", where="Team=Network", due_within="2d", backend=backend)
    print_verdicts(verdicts, rules, 12)
    say()
    say("Why the first one:")
    print_explanation(base.explain(verdicts[0].case, sla=verdicts[0].sla, backend=backend), rules)
    say()
    say("For the live dashboard:  cbr demo --desk --serve")


def retail_base(folder: Path, running: int) -> cbr.CaseBase:
    base = cbr.CaseBase(folder / "retail.db")
    files = cbr.generate(folder / "orders.csv", CASES, running=running)
    notice(
        counted(
            base.load(files, end=retail.END, label=retail.LABEL, deadline="4d", bounds="1,1.375,2")
        )
    )
    return base
