"""The list of commands, and how they end."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from typing import Annotated

import typer

from cbr.data.errors import InputError, as_flag
from cbr.kernels.backends import BackendError

from .commands import bases, classify, demo, discover, measure, serve
from .output import complain, show_notices

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback(invoke_without_command=True)
def _cbr(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Which running cases will be late, by how much, and which past cases say so."""
    if version:
        from importlib.metadata import version as installed

        print(f"cbr {installed('cbr-monitor')}")
        raise typer.Exit


app.command()(demo.demo)
app.command()(bases.load)
app.command()(classify.classify)
app.command()(bases.config)
app.command()(bases.info)
app.command()(discover.discover)
app.command()(serve.serve)
app.command()(serve.replay)
app.command()(measure.backtest)
app.command()(measure.evaluate)
app.command()(bases.revise)
app.command()(bases.export)
app.command()(bases.check)
app.command()(bases.backup)
app.command()(bases.forget)
app.command()(demo.generate)


def main(arguments: list[str] | None = None) -> None:
    """A user's mistake ends with one line and the exit status 2."""
    if arguments is None:
        # Searching the libraries' objects for cycles, as they load and at the exit, would take a
        # quarter of a short command's time.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    with show_notices():
        try:
            app(arguments, prog_name="cbr")
        except InputError as error:
            complain(error.message.spelled(as_flag))
            sys.exit(2)
        except BackendError as error:
            complain(str(error))
            sys.exit(2)
        except BrokenPipeError:  # as when piped into `head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except OSError as error:
            complain(str(error))
            sys.exit(2)
