"""`--config FILE`: a settings file gives the defaults of a command's flags."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from cbr.api.settings_file import RULE_KEYS, read_settings
from cbr.data.errors import InputError
from cbr.data.text import quoted
from cbr.model.slas import as_names


def _take_defaults(context: typer.Context, path: Path | None) -> Path | None:
    """Rules reach the API with the file itself, since it knows which of them apply. So do
    channels, which are tables."""
    settings, defaults = read_settings(path), {}
    for flag in context.command.params:
        for key in (name.lstrip("-").replace("-", "_") for name in flag.opts if name[0] == "-"):
            if key in settings and key not in (RULE_KEYS | {"notify"}) - {"show", "timezone"}:
                value = settings[key]
                if isinstance(value, list) and not flag.multiple:
                    raise InputError(f"{path}: {quoted(key)} takes one value, and no list")
                defaults[flag.name] = list(as_names(value)) if flag.multiple else str(value)
    context.default_map = defaults
    return path


ConfigFlag = Annotated[
    Path | None,
    typer.Option(
        "--config",
        metavar="FILE",
        is_eager=True,
        callback=_take_defaults,
        help="A TOML file whose keys are named as the flags. A flag wins over it.",
    ),
]
