"""Flags that several commands share."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from dataclasses import fields
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from cbr.api.keywords import CourseKeywords
from cbr.data.errors import InputError
from cbr.data.options import ReadOptions
from cbr.model.rules import Rules

Command = Callable[..., None]


class Backends(StrEnum):
    auto = "auto"
    serial = "serial"
    cpu = "cpu"
    cuda = "cuda"


class ReportFormat(StrEnum):
    table = "table"
    json = "json"


class RulesFormat(StrEnum):
    table = "table"
    json = "json"
    toml = "toml"


class RowsFormat(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


Base = Annotated[Path, typer.Argument(metavar="BASE", help="The case base, a SQLite file.")]
BackendFlag = Annotated[Backends, typer.Option(help="Where to compute.")]
ReportFlag = Annotated[ReportFormat, typer.Option("--format", help="How to print the result.")]
RowsFlag = Annotated[RowsFormat, typer.Option("--format", help="How to print the result.")]
Port = Annotated[int, typer.Option(help="The monitor's port; 0 takes a free one.")]
AlertAt = Annotated[float, typer.Option(help="The chance of lateness that raises an alert.")]
SparkFlag = Annotated[
    str | None,
    typer.Option(metavar="MASTER", help="Use Spark, like spark://host:7077 or 'local[*]'."),
]
SlaFlag = Annotated[str | None, typer.Option(metavar="NAME", help="One of the SLAs, or all.")]
DeadlineFlag = Annotated[str | None, typer.Option(help="Another deadline, for this call only.")]
KFlag = Annotated[int | None, typer.Option("-k", help="How many precedents vote.")]
MeasureFlag = Annotated[str | None, typer.Option(help="learned, igsl or graph.")]
WeightsFlag = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Your own weights or costs for it, as TOML or JSON."),
]
WhereFlag = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN=VALUE", help="Only such cases. Repeatable.")
]
LOGS_HELP = "Files, folders, URLs, or - for standard input."

_TYPES = {"bool": bool, "int | None": int | None, "tuple[str, ...]": list[str] | None}
_TYPES["str | Sequence[str] | None"] = list[str] | None


def check_out(flag: str, path: Path | None, suffixes: tuple[str, ...]) -> None:
    """Refuse a bad name now, and not after the work."""
    if path and path.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {path}: give {flag} a name ending in {', '.join(suffixes)}")
    if path and not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}; see {flag}")


def flags_from(
    options: type, keyword: str, panel: str, only: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Give a command a flag for each field of a dataclass, and those given as one dictionary.

    A field that the command has already, from itself or another dataclass, is not added again.
    """

    def decorate(command: Command) -> Command:
        own = inspect.signature(command, eval_str=True).parameters
        added = [
            inspect.Parameter(
                field.name,
                inspect.Parameter.KEYWORD_ONLY,
                default=False if field.type == "bool" else None,
                annotation=Annotated[
                    _TYPES.get(str(field.type), str | None),
                    typer.Option(
                        "--" + field.name.replace("_", "-"),
                        help=field.metadata["help"],
                        rich_help_panel=panel,
                    ),
                ],
            )
            for field in fields(options)
            if field.metadata and field.name not in own and (not only or field.name in only)
        ]

        @wraps(command)
        def run(**given: Any) -> None:
            values = {flag.name: given.pop(flag.name) for flag in added}
            chosen = {
                k: v for k, v in values.items() if v is not None and v is not False and v != []
            }
            command(**given, **{keyword: chosen})

        kept = [parameter for name, parameter in own.items() if name != keyword]
        run.__signature__ = inspect.Signature([*kept, *added])  # type: ignore[attr-defined]
        run.__annotations__ = {
            parameter.name: parameter.annotation for parameter in (*kept, *added)
        }
        return run

    return decorate


with_reading = flags_from(ReadOptions, "reading", "Reading logs (detected unless given)")
with_rules = flags_from(Rules, "rules", "Rules")


with_course = flags_from(Rules, "rules", "Rules", CourseKeywords.__annotations__)
