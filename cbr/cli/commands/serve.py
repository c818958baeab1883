"""`cbr serve`, `cbr notify` and `cbr replay`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import cbr
from cbr.cli.flags import Base, Logs, with_flags
from cbr.cli.output import print_line, stamp_notices
from cbr.data.connectors.registry import find_system
from cbr.data.options import ReadOptions
from cbr.data.reading.read import read_log
from cbr.db.writer import write
from cbr.measures.registry import MeasureChoice
from cbr.monitor.channels.messages import Notification, escape_mentions
from cbr.monitor.channels.notifier import AppriseService
from cbr.monitor.channels.routes import Route, parse_routes
from cbr.monitor.channels.webhook import load_or_create_secret, send_test
from cbr.monitor.http import server
from cbr.monitor.options import MonitorOptions
from cbr.monitor.sources.replay import replay as send
from cbr.service import bases
from cbr.service.options import (
    ConfigKeywords,
    LoadKeywords,
    MeasureKeywords,
    ReadKeywords,
    Settings,
    select_keywords,
    split_options,
)
from cbr.service.settings_file import read_settings, with_settings
from cbr.sla.rules import Rules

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


def _routes(urls: list[str] | None, webhook: str | None, config: Settings) -> tuple[Route, ...]:
    return parse_routes(urls or read_settings(config).get("notify", []), webhook)


@with_flags(LoadKeywords, into="loading")
@with_flags(MeasureKeywords, into="measure_options")
@with_flags(MonitorOptions)
def serve(
    base: Base,
    *,
    notify: NotifyFlag = None,
    webhook: WebhookFlag = None,
    options: dict[str, Any],
    measure_options: dict[str, Any],
    loading: dict[str, Any],
) -> None:
    """Run the monitor. It starts a new base if you give --end or follow a ticket system.

    Reading flags apply to --follow.
    """
    reading = select_keywords(loading, ReadKeywords)
    rules = with_settings(loading, ConfigKeywords)
    informed, changes = split_options(rules | reading, *bases.read_rules_and_headers(base))
    reading["timezone"] = informed.timezone if informed.has_own_zone else None
    monitor_options = MonitorOptions(
        **options,
        measure=MeasureChoice.parse(measure_options.get("measure"), measure_options.get("weights")),
        reading=ReadOptions(**reading),
        routes=_routes(notify, webhook, loading.get("config")),
    )
    changes = bases.with_waiting_rules(base, changes)
    system = next(filter(None, map(find_system, monitor_options.follow)), None)
    if system and not bases.read_rules_and_headers(base)[0].profile:
        changes["ticket_system"] = changes.get("ticket_system") or system
    with stamp_notices():
        bases.configure(base, changes, create=bool(system or {"end", "quiet_after"} & rules.keys()))
        server.serve(base, monitor_options)


@with_flags(LoadKeywords, into="settings", only=("config",))
@with_flags(MonitorOptions, only=("webhook_secret",))
def notify(
    base: Annotated[
        Path | None, typer.Argument(metavar="[BASE]", help="Named in the message.")
    ] = None,
    test: Annotated[bool, typer.Option("--test", help="Send a message to each.")] = False,
    notify: NotifyFlag = None,
    webhook: WebhookFlag = None,
    show_webhook_secret: Annotated[
        bool,
        typer.Option(
            "--show-webhook-secret", help="Print the key with which BASE signs by default."
        ),
    ] = False,
    *,
    options: dict[str, Any],
    settings: dict[str, Any],
) -> None:
    """List the channels for alerts, or try each. Exits 1 if one fails."""
    if show_webhook_secret:
        if not base:
            raise cbr.InputError("--show-webhook-secret needs a BASE")
        return print(_base_secret(base))
    if not (routes := _routes(notify, webhook, settings.get("config"))):
        raise cbr.InputError(
            "there are no channels: give --notify URL, --webhook URL or --config FILE"
        )
    about = f" about {escape_mentions(base.name)}" if base else ""
    note = Notification("A test from cbr", f"Alerts{about} will arrive here.")
    failed = False
    for route in routes:
        try:
            if route.for_people:
                service = AppriseService(route)  # which checks the URL
                if test:
                    service.send(note)
            elif test:
                send_test(route.url, options.get("webhook_secret") or _base_secret(base), note.body)
            print_line(f"{route.name}: {'sent' if test else 'the URL is valid'}")
        except (OSError, cbr.InputError) as error:
            print_line(f"{route.name}: {error}")
            failed = True
    raise typer.Exit(failed)


def _base_secret(base: Path | None) -> str:
    if not base:
        raise cbr.InputError("give --webhook-secret, or a BASE whose key signs the test")
    return write(base, load_or_create_secret)


@with_flags(LoadKeywords, into="reading", only=(*ReadKeywords.__annotations__, "config"))
@with_flags(MonitorOptions, only=("token",))
def replay(
    logs: Logs,
    *,
    to: Annotated[str, typer.Option(metavar="URL", help="The monitor's address.")],
    speed: Annotated[
        float, typer.Option(help="Times the recorded pace, like 3600; 0 makes no pauses.")
    ] = 0,
    options: dict[str, Any],
    reading: dict[str, Any],
) -> None:
    """Feed a log to a monitor, with its recorded times. Run that with --clock events."""
    log = read_log(logs, split_options(select_keywords(reading, ReadKeywords), Rules())[0])
    sent = send(log, to, speed, options.get("token"))
    print_line(f"sent {sent:,} events")
