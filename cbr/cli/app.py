"""The entry point: list the commands, run one, and turn errors into exit statuses."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from collections.abc import Collection
from importlib import import_module
from importlib.metadata import version as installed
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from cbr.data.errors import InputError, to_flag
from cbr.kernels.backends import BackendError

from .output import print_error, show_notices

# Each command's module in `commands`, and its line in `cbr --help`.
COMMANDS = {
    "demo": ("demo", "Try it on invented cases."),
    "load": ("bases", "Create or extend a case base."),
    "classify": ("classify", "Say which cases will be late, and why."),
    "outlook": ("classify", "Count what is open, overdue and about to breach, by team."),
    "report": ("planning", "Count the SLAs that were met and missed, by month and team."),
    "plan": ("planning", "Forecast the next weeks' breaches, and try other staffing."),
    "predict": ("classify", "Give the chances of a next step, or of any other outcome."),
    "similar": ("classify", "List the past cases that are nearest to one."),
    "config": ("bases", "Show or change the rules."),
    "info": ("bases", "Show the counts, the rules and the features in use."),
    "discover": ("discover", "Find the flow, handovers, gateways and conformance."),
    "serve": ("serve", "Run the monitor."),
    "notify": ("serve", "List or try the channels for alerts."),
    "replay": ("serve", "Feed a log to a monitor."),
    "backtest": ("evaluate", "Measure accuracy on a log's own past."),
    "evaluate": ("evaluate", "Time the whole cycle on each backend."),
    "revise": ("bases", "Correct a case, note something on it, or bar it as a precedent."),
    "maintain": ("maintain", "Find misleading and redundant precedents, and bar them."),
    "export": ("bases", "Write every event to a file."),
    "check": ("bases", "Read the whole base and report any damage."),
    "backup": ("bases", "Copy the base."),
    "restore": ("bases", "Replace the base by a backup."),
    "forget": ("bases", "Erase cases for good."),
    "generate": ("bases", "Write retail orders."),
}


class _Command(TyperCommand):
    """A command whose help shows the built-in defaults, since a settings file may hold secrets."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        ctx.default_map = None
        super().format_help(ctx, formatter)


def build_application(wanted: Collection[str]) -> typer.Typer:
    """Build the application, importing only the `wanted` commands so that help is instant."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(invoke_without_command=True)(_cbr)
    for name, (module, summary) in COMMANDS.items():
        if name in wanted:
            command = getattr(import_module(f".commands.{module}", __package__), name)
            app.command(name, cls=_Command, short_help=summary)(command)
        else:
            app.command(name, help=summary)(lambda: None)
    return app


def _cbr(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Which running cases will be late, by how much, and which past cases say so."""
    if version:
        print(f"cbr {installed('cbr-monitor')}")
        raise typer.Exit


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake prints one line and exits with the status 2."""
    if arguments is None:
        # Searching the libraries' objects for cycles, as they load and at the exit, would take a
        # quarter of a short command's time.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    with show_notices():
        try:
            words = sys.argv[1:] if arguments is None else arguments
            command = [word for word in words if not word.startswith("-")][:1]
            build_application(command)(arguments, prog_name="cbr")
        except InputError as error:
            print_error(error.message.spell(to_flag))
            sys.exit(2)
        except BackendError as error:
            print_error(str(error))
            sys.exit(2)
        except BrokenPipeError:  # as when piped into `head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except OSError as error:
            print_error(str(error))
            sys.exit(2)
