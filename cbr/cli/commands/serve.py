"""`cbr serve` and `cbr replay`."""

from __future__ import annotations

from enum import StrEnum
from typing import Annotated, Any

import typer

import cbr
from cbr.api.keywords import split_options
from cbr.api.settings_file import RULE_KEYS, with_settings
from cbr.cli.config_flag import ConfigFlag
from cbr.cli.options import (
    LOGS_HELP,
    AlertAt,
    BackendFlag,
    Backends,
    Base,
    Port,
    with_reading,
    with_rules,
)
from cbr.cli.output import say
from cbr.data.infer.zones import SECOND
from cbr.data.options import ReadOptions
from cbr.data.reading.read import read_log
from cbr.model.clock import Clock
from cbr.model.rules import Rules
from cbr.monitor.http import server
from cbr.monitor.options import MonitorOptions
from cbr.monitor.sources.replay import replay as send


class Clocks(StrEnum):
    wall = "wall"
    events = "events"


Token = Annotated[str | None, typer.Option(envvar="CBR_TOKEN", help="The monitor's secret.")]


@with_rules
@with_reading
def serve(
    base: Base,
    *,
    port: Port = 8000,
    host: Annotated[
        str, typer.Option(help="Any address but loopback needs --token.")
    ] = "127.0.0.1",
    token: Token = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(help="A further name to answer to, as behind a proxy.")
    ] = None,
    clock: Annotated[
        Clocks, typer.Option(help="The present: the wall's time, or the newest event's.")
    ] = Clocks.wall,
    alert_at: AlertAt = 0.8,
    follow: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[BRANCH=]SOURCE", help="A growing file or a URL. Repeat for several."
        ),
    ] = None,
    poll: Annotated[str, typer.Option(help="The pause between polls of a source.")] = "2s",
    webhook: Annotated[str | None, typer.Option(metavar="URL", help="Post alerts here.")] = None,
    webhook_secret: Annotated[
        str | None, typer.Option(envvar="CBR_WEBHOOK_SECRET", help="The key that signs them.")
    ] = None,
    backend: BackendFlag = Backends.auto,
    config: ConfigFlag = None,
    reading: dict[str, Any],
    rules: dict[str, Any],
) -> None:
    """Run the monitor. With --end it can start a new base. Reading flags apply to --follow."""
    poll_us = Clock().duration_us(poll) or Clock().duration_us(f"{poll}s")
    if not poll_us:
        raise cbr.InputError(f"--poll takes a duration like 30s, not {poll!r}")
    cases = cbr.CaseBase(base)
    rules = with_settings(config, rules, RULE_KEYS - {"timezone"})
    how, changes = split_options(reading | rules, *cases._reading_settings())
    reading["timezone"] = how.timezone if how.own_zone else None
    options = MonitorOptions(
        host, port, token, tuple(allow_host or ()), clock.value, alert_at, tuple(follow or ()),
        poll_us / SECOND, webhook, webhook_secret, backend.value, ReadOptions(**reading),
    )  # fmt: skip
    cases._configure(changes, create=bool({"end", "quiet_after"} & rules.keys()))
    server.serve(cases.path, options)


@with_reading
def replay(
    logs: Annotated[list[str], typer.Argument(metavar="LOG...", help=LOGS_HELP)],
    *,
    to: Annotated[str, typer.Option(metavar="URL", help="The monitor's address.")],
    speed: Annotated[
        float, typer.Option(help="Times the recorded pace, like 3600; 0 makes no pauses.")
    ] = 0,
    token: Token = None,
    config: ConfigFlag = None,
    reading: dict[str, Any],
) -> None:
    """Feed a log to a monitor, with its recorded times. Run that with --clock events."""
    sent = send(read_log(logs, split_options(reading, Rules())[0]), to, speed, token)
    say(f"sent {sent:,} events")
