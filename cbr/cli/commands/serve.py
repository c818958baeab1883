"""`cbr serve`, `cbr notify` and `cbr replay`."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import cbr
from cbr.api.keywords import split_options
from cbr.api.settings_file import RULE_KEYS, read_settings, with_settings
from cbr.cli.config_flag import ConfigFlag
from cbr.cli.options import (
    LOGS_HELP,
    AlertAt,
    BackendFlag,
    Backends,
    Base,
    MeasureFlag,
    Port,
    WeightsFlag,
    with_reading,
    with_rules,
)
from cbr.cli.output import say, stamp_notices
from cbr.data.infer.zones import SECOND
from cbr.data.options import ReadOptions
from cbr.data.reading.read import read_log
from cbr.db.writer import write
from cbr.measures.registry import Choice
from cbr.model.clock import Clock
from cbr.model.rules import Rules
from cbr.monitor.channels.routes import Route, routes_of
from cbr.monitor.channels.service import Service
from cbr.monitor.channels.webhook import send_test, stored_secret
from cbr.monitor.channels.wording import Note, inert
from cbr.monitor.http import server
from cbr.monitor.options import MonitorOptions
from cbr.monitor.sources.replay import replay as send


class Clocks(StrEnum):
    wall = "wall"
    events = "events"


class BranchIdModes(StrEnum):
    shared = "shared"
    prefixed = "prefixed"


Token = Annotated[str | None, typer.Option(envvar="CBR_TOKEN", help="The monitor's secret.")]
NotifyFlag = Annotated[
    list[str] | None,
    typer.Option(
        "--notify",
        metavar="URL",
        envvar="CBR_NOTIFY",
        help="Tell people here: an Apprise URL. Repeatable.",
    ),
]
WebhookFlag = Annotated[
    str | None, typer.Option(metavar="URL", help="Post each alert here, as signed JSON.")
]
WebhookSecret = Annotated[
    str | None, typer.Option(envvar="CBR_WEBHOOK_SECRET", help="The key that signs webhooks.")
]


def _routes(urls: list[str] | None, webhook: str | None, config: Path | None) -> tuple[Route, ...]:
    return routes_of(urls or read_settings(config).get("notify", []), webhook)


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
    read_token: Annotated[
        str | None,
        typer.Option(envvar="CBR_READ_TOKEN", help="A second secret, that may only read."),
    ] = None,
    tls_cert: Annotated[
        Path | None, typer.Option(help="Serve HTTPS with this PEM certificate.")
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its private key.")] = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(help="A further name to answer to, as behind a proxy.")
    ] = None,
    trusted_proxy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ADDRESS",
            help="Believe X-Forwarded-User from this IP address or network. Repeatable.",
        ),
    ] = None,
    clock: Annotated[
        Clocks, typer.Option(help="The present: the wall's time, or the newest event's.")
    ] = Clocks.wall,
    alert_at: AlertAt = 0.8,
    follow: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[BRANCH=]SOURCE",
            help="A growing file, or an HTTP, SQLAlchemy or kafka:// URL. Repeatable.",
        ),
    ] = None,
    branch_ids: Annotated[
        BranchIdModes | None,
        typer.Option(help="Whether an id in two sources is one case, or gets each source's name."),
    ] = None,
    poll: Annotated[str, typer.Option(help="The pause between polls of a source.")] = "2s",
    cursor: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="In a followed table: an id or time that grows."),
    ] = None,
    look_back: Annotated[str, typer.Option(help="How late a row there may commit.")] = "5m",
    webhook: WebhookFlag = None,
    webhook_secret: WebhookSecret = None,
    notify: NotifyFlag = None,
    public_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The dashboard's address, for links.")
    ] = None,
    ticket_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="A case's page in its own system; {case} is the id."),
    ] = None,
    backup_to: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Keep backups here.")
    ] = None,
    backup_every: Annotated[str, typer.Option(help="The time between them.")] = "1d",
    backup_keep: Annotated[int, typer.Option(help="How many of them stay.")] = 7,
    retain: Annotated[
        str | None,
        typer.Option(metavar="AGE", help="Forget finished cases older than this, like 730d."),
    ] = None,
    measure: MeasureFlag = None,
    weights: WeightsFlag = None,
    backend: BackendFlag = Backends.auto,
    config: ConfigFlag = None,
    reading: dict[str, Any],
    rules: dict[str, Any],
) -> None:
    """Run the monitor. With --end it can start a new base. Reading flags apply to --follow."""
    poll_us = Clock().duration_us(f"{poll}s") or _duration_us("--poll", poll)
    cases = cbr.CaseBase(base)
    rules = with_settings(config, rules, RULE_KEYS - {"timezone"})
    how, changes = split_options(reading | rules, *cases._reading_settings())
    reading["timezone"] = how.timezone if how.own_zone else None
    options = MonitorOptions(
        host, port, token, tuple(allow_host or ()), clock.value, alert_at, tuple(follow or ()),
        poll_us / SECOND, webhook_secret, backend.value, ReadOptions(**reading),
        _routes(notify, webhook, config), public_url, cursor,
        _duration_us("--look-back", look_back) / SECOND,
        read_token, tls_cert, tls_key, backup_to, _duration_us("--backup-every", backup_every),
        backup_keep, _duration_us("--retain", retain) if retain else None,
        Choice.of(measure, weights), ticket_url,
        branch_ids.value if branch_ids else None, tuple(trusted_proxy or ()),
    )  # fmt: skip
    with stamp_notices():
        cases._configure(changes, create=bool({"end", "quiet_after"} & rules.keys()))
        server.serve(cases.path, options)


def _duration_us(flag: str, text: str) -> int:
    if length_us := Clock().duration_us(text):
        return length_us
    raise cbr.InputError(f"{flag} takes a duration like 30s or 2d, not {text!r}")


def notify(
    base: Annotated[
        Path | None, typer.Argument(metavar="[BASE]", help="Named in the message.")
    ] = None,
    test: Annotated[bool, typer.Option("--test", help="Send a message to each.")] = False,
    notify: NotifyFlag = None,
    webhook: WebhookFlag = None,
    webhook_secret: WebhookSecret = None,
    show_webhook_secret: Annotated[
        bool,
        typer.Option(
            "--show-webhook-secret", help="Print the key with which BASE signs by default."
        ),
    ] = False,
    config: ConfigFlag = None,
) -> None:
    """List the channels for alerts, or try each. Exits 1 if one fails."""
    if show_webhook_secret:
        if not base:
            raise cbr.InputError("--show-webhook-secret needs a BASE")
        return print(_base_secret(base))
    if not (routes := _routes(notify, webhook, config)):
        raise cbr.InputError(
            "there are no channels: give --notify URL, --webhook URL or --config FILE"
        )
    about = f" about {inert(base.name)}" if base else ""
    note = Note("A test from cbr", f"Alerts{about} will arrive here.")
    failed = False
    for route in routes:
        try:
            if route.for_people:
                service = Service(route)  # which checks the URL
                if test:
                    service.send(note)
            elif test:
                send_test(route.url, webhook_secret or _base_secret(base), note.body)
            say(f"{route.name}: {'sent' if test else 'the URL is valid'}")
        except (OSError, cbr.InputError) as error:
            say(f"{route.name}: {error}")
            failed = True
    raise typer.Exit(failed)


def _base_secret(base: Path | None) -> str:
    if not base:
        raise cbr.InputError("give --webhook-secret, or a BASE whose key signs the test")
    return write(base, stored_secret)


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
