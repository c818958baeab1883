"""Turn declared options into flags, and define the flags that only the command line has."""

import inspect
from collections.abc import Callable, Collection
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal, cast, get_args, get_origin

import typer

from cbr.data.errors import InputError, Option, to_flag
from cbr.data.text import quote_text
from cbr.service.options import (
    Help,
    ReadKeywords,
    RuleKeywords,
    find_help,
    list_parameters,
    text_type,
)
from cbr.service.settings_file import RULE_KEYS, read_settings
from cbr.sla.rules import as_names

Command = Callable[..., None]


class ReportFormat(StrEnum):
    """The formats of a result without rows."""

    table = "table"
    json = "json"


class RulesFormat(StrEnum):
    """The formats of `cbr config`."""

    table = "table"
    json = "json"
    toml = "toml"


class RowsFormat(StrEnum):
    """The formats of a result with rows."""

    table = "table"
    json = "json"
    csv = "csv"


_LOGS = "Files, folders, URLs, ticket systems like jira+https://HOST, or - for standard input."
Base = Annotated[Path, typer.Argument(metavar="BASE", help="The case base, a SQLite file.")]
Logs = Annotated[list[str], typer.Argument(metavar="LOG...", help=_LOGS)]
OptionalLogs = Annotated[list[str] | None, typer.Argument(metavar="[LOG]...", help=_LOGS)]
ReportFlag = Annotated[ReportFormat, typer.Option("--format", help="How to print the result.")]
RowsFlag = Annotated[RowsFormat, typer.Option("--format", help="How to print the result.")]


def with_flags(
    source: Any, into: str = "options", only: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Give a command a flag for each option that a function, class or typed dictionary declares.

    The command receives those that have a value as a dictionary, in its parameter `into`. An option
    that it already has, from its own signature or an inner decorator, is not added again.
    """

    def decorate(command: Command) -> Command:
        existing = inspect.signature(command).parameters
        flags = [
            _to_flag(parameter, described)
            for parameter in list_parameters(source)
            if parameter.name not in existing and (not only or parameter.name in only)
            if (described := find_help(parameter)) and not described.python_only
        ]

        @wraps(command)
        def run(**arguments: object) -> None:
            values = {flag.name: arguments.pop(flag.name) for flag in flags}
            chosen = {
                name: value.value if isinstance(value, StrEnum) else value
                for name, value in values.items()
                if value is not None and value is not False and value != []
            }
            command(**arguments, **{into: chosen})

        parameters = [*(entry for name, entry in existing.items() if name != into), *flags]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def check_output_path(flag: str, path: Path | None, suffixes: tuple[str, ...]) -> None:
    """Refuse a bad name for an output file before the work begins."""
    if path and path.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {path}: give {flag} a name ending in {', '.join(suffixes)}")
    if path and not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}; see {flag}")


def _to_flag(parameter: inspect.Parameter, described: Help) -> inspect.Parameter:
    """Convert a declared option to a parameter that Typer turns into a flag."""
    name, kind = parameter.name, text_type(parameter)
    if get_origin(kind) is Literal:
        kind = cast(Any, StrEnum)(name, get_args(kind))  # Typer lists an enum's choices
    is_config = name == "config"
    option = typer.Option(
        to_flag(Option(name)),
        help=described.text,
        metavar="FILE" if is_config else described.metavar,
        envvar=described.envvar,
        rich_help_panel=_panel(name, described),
        is_eager=is_config,
        callback=_take_defaults if is_config else None,
    )
    default = None if parameter.default == () else parameter.default
    hint = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, parameter.KEYWORD_ONLY, default=default, annotation=hint)


def _panel(name: str, described: Help) -> str | None:
    """Return the heading under which `--help` lists an option."""
    panels = {"Reading logs (detected unless given)": ReadKeywords, "Rules": RuleKeywords}
    for title, keywords in panels.items():
        if name != "config" and described in get_args(keywords.__annotations__.get(name)):
            return title
    return None


def _take_defaults(context: typer.Context, path: str | None) -> str | None:
    """Make a settings file's values the defaults of the command's flags.

    Rules and channels are left out. The file itself is passed on, and they are read from it later.
    """
    settings, defaults = read_settings(path), {}
    for flag in context.command.params:
        for key in (name.lstrip("-").replace("-", "_") for name in flag.opts if name[0] == "-"):
            if key in settings and key not in (RULE_KEYS | {"notify"}) - {"show", "timezone"}:
                value = settings[key]
                if isinstance(value, list) and not flag.multiple:
                    raise InputError(f"{path}: {quote_text(key)} takes one value, and no list")
                defaults[flag.name] = list(as_names(value)) if flag.multiple else str(value)
    context.default_map = defaults
    return path
