"""`cbr demo`: invented cases to try things on."""

import threading
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import cbr
from cbr.cli.flags import with_flags
from cbr.cli.output import print_line, print_notice
from cbr.cli.results import print_explanation, print_outlook, print_verdicts
from cbr.data.files import temporary_folder
from cbr.data.infer.zones import DAY, SECOND
from cbr.data.log import EventLog
from cbr.data.samples import desk as invented
from cbr.data.samples import retail
from cbr.kernels.backends import Backend
from cbr.monitor.http import server
from cbr.monitor.monitor import Monitor
from cbr.monitor.options import MonitorOptions
from cbr.monitor.sources.replay import play
from cbr.service.bases import stored_rules
from cbr.service.settings_file import to_toml
from cbr.sla.rules import Rules

from .bases import describe_counts

CASES, RUNNING = 20_000, 200
DESK_DAYS, DESK_DAYS_TO_COME = 120, 200
SPEED = 3600  # an hour passes each second
ORDERS_PER_DAY, ORDER_DAYS, HEAD_START_DAYS = 60, 600, 14


@with_flags(MonitorOptions, only=("port", "backend"))
def demo(
    serve: Annotated[
        bool, typer.Option("--serve", help="Run the monitor, with cases flowing.")
    ] = False,
    desk: Annotated[
        bool, typer.Option("--desk", help="A service desk with SLAs, and not orders.")
    ] = False,
    *,
    options: dict[str, Any],
) -> None:
    """Generate retail orders or a desk's tickets, load them, and show the running ones at risk."""
    print_notice("The first run compiles the kernels, which takes a little while.")
    port, backend = options["port"], options["backend"]
    with temporary_folder() as folder:
        if desk:
            return _desk(folder, port if serve else None, backend)
        base = retail_base(folder, 0 if serve else RUNNING)
        if serve:
            return _serve_orders(base, port, backend)
        verdicts = base.classify(backend=backend)
        print_notice(f"as of {verdicts.at:%Y-%m-%d %H:%M} UTC; backend {verdicts.backend}")
        print_line()
        print_verdicts(verdicts, Rules(), 10)
        print_line()
        print_line("Why the first one:")
        print_explanation(base.explain(verdicts[0].case, backend=backend), Rules())
    print_line()
    print_line("On a log of your own:  cbr load my.db LOG --end ACTIVITY && cbr classify my.db")
    print_line("For the live dashboard:  cbr demo --serve")
    print_line("For a service desk:  cbr demo --desk, or  cbr demo --desk --serve")


def _desk(folder: Path, port: int | None, backend: Backend) -> None:
    base = cbr.CaseBase(folder / "desk.db")
    tickets = invented.generate_tickets(DESK_DAYS + DESK_DAYS_TO_COME)
    past = tickets.time_us <= invented.from_working_hours(np.array([8 * DESK_DAYS - 11.0]))[0]
    print_notice(
        describe_counts(base.load(tickets.filter(past).to_table(), config=invented.SETTINGS))
    )
    if port is not None:
        return _serve_events(base, tickets.filter(~past), port, backend)
    rules = stored_rules(base.path)
    print_line("The desk's settings, as `cbr config desk.db --format toml` writes them:")
    print_line()
    print(to_toml(base.config()))
    print_line("The week ahead:  cbr outlook desk.db --by Team --sla all")
    print_line()
    print_outlook(base.outlook(by="Team", sla="all", backend=backend), ["Team"], "7d")
    print_line()
    print_line(
        "A morning list:  cbr classify desk.db --sla all --where Team=Network --due-within 2d"
    )
    print_line()
    verdicts = base.classify(sla="all", where="Team=Network", due_within="2d", backend=backend)
    print_verdicts(verdicts, rules, 12)
    print_line()
    print_line("Why the first one:")
    print_explanation(base.explain(verdicts[0].case, sla=verdicts[0].sla, backend=backend), rules)
    print_line()
    print_line("For the live dashboard:  cbr demo --desk --serve")


def retail_base(folder: Path, running: int) -> cbr.CaseBase:
    base = cbr.CaseBase(folder / "retail.db")
    files = cbr.generate(folder / "orders.csv", CASES, running=running)
    print_notice(
        describe_counts(
            base.load(files, end=retail.END, label=retail.LABEL, deadline="4d", bounds="1,1.375,2")
        )
    )
    return base


def _serve_orders(base: cbr.CaseBase, port: int, backend: Backend) -> None:
    day_s = DAY // SECOND
    start_s = retail.NOW_S - HEAD_START_DAYS * day_s
    orders = retail.generate_arrivals(
        ORDERS_PER_DAY * ORDER_DAYS, start_s, ORDER_DAYS * day_s, seed=1
    )
    is_past = orders.time_us <= retail.NOW_S * SECOND
    base.load(orders.filter(is_past).to_table())
    _serve_events(base, orders.filter(~is_past), port, backend)


def _serve_events(base: cbr.CaseBase, coming: EventLog, port: int, backend: Backend) -> None:
    """Run a monitor, and feed it these events at `SPEED` times their pace."""

    def feed(monitor: Monitor) -> None:
        arguments = coming, SPEED, lambda events: monitor.intake.accept([events]), monitor.stop.wait
        threading.Thread(target=play, args=arguments, daemon=True).start()

    server.serve(base.path, MonitorOptions(port=port, clock="events", backend=backend), feed)
