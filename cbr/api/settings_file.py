"""The settings file: TOML whose keys are named as the flags."""

from __future__ import annotations

import inspect
import os
import tomllib
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from cbr.data.errors import InputError
from cbr.data.options import ReadOptions
from cbr.data.sources.locate import blamed
from cbr.data.text import first_line, nearest_name, quoted
from cbr.model.rules import Rules

Settings = str | os.PathLike[str] | Mapping[str, Any] | None
Function = TypeVar("Function", bound=Callable[..., Any])

# One file serves every command, and each takes the keys that it has flags for.
_COMMAND_KEYS = (
    "alert_at allow_host at backend backup_every backup_keep backup_to before branch_ids by cases "
    "clock cursor delay desk dry_run due_within each_case explain files finished_only follow "
    "format host html include_open k keep lift_tombstones look_back measure min_count min_share "
    "noise note notify out partitions plot poll port public_url queries read_token reference "
    "replace_cases retain rolling running seed serve show_webhook_secret sizes sort spark speed "
    "state steps target test ticket_url tls_cert tls_key to token top trusted_proxy webhook "
    "webhook_secret weights where window within"
)
RULE_KEYS = frozenset(Rules().to_dict())
KEYS = frozenset({*RULE_KEYS, *(one.name for one in fields(ReadOptions)), *_COMMAND_KEYS.split()})
_TABLES = ("sla", "notify")


def read_settings(source: Settings) -> dict[str, Any]:
    """By keyword. `quiet-after` and `quiet_after` are the same key."""
    if source is None or isinstance(source, Mapping):
        return _checked(source or {})
    with blamed(os.fspath(source)):
        try:
            return _checked(tomllib.loads(Path(source).read_text(encoding="utf-8-sig")))
        except OSError as error:
            raise InputError(f"cannot read it: {first_line(error)}") from None
        except (ValueError, RecursionError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"it is no TOML in UTF-8: {first_line(error)}") from None


def with_settings(
    source: Settings, given: Mapping[str, Any], known: Collection[str]
) -> dict[str, Any]:
    """The keywords `given`, and the file's for those `known` that were left out."""
    defaults = {name: value for name, value in read_settings(source).items() if name in known}
    return defaults | {name: value for name, value in given.items() if value is not None}


def defaults_from_config(function: Function) -> Function:
    """Let the `config` argument of a function supply the keywords that a call leaves out.

    Rules are left to the function, which knows how they apply.
    """
    parameters = inspect.signature(function).parameters.values()
    names = {parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY}
    names -= RULE_KEYS - {"timezone"}

    @wraps(function)
    def with_defaults(*arguments: Any, **keywords: Any) -> Any:
        settings = read_settings(keywords.get("config"))
        defaults = {name: value for name, value in settings.items() if name in names}
        return function(*arguments, **defaults | keywords)

    return cast(Function, with_defaults)


def to_toml(rules: Mapping[str, Any]) -> str:
    import tomli_w

    return tomli_w.dumps({name.replace("_", "-"): value for name, value in rules.items() if value})


def _checked(settings: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for said, value in settings.items():
        name = said.replace("-", "_")
        if name not in KEYS:
            known = sorted(one.replace("_", "-") for one in KEYS)
            raise InputError(f"unknown key {quoted(said)}{nearest_name(said, known)}")
        if name in found:
            raise InputError(f"the key {quoted(said)} stands twice")
        inner = value if isinstance(value, list) else [value]
        if name not in _TABLES and any(isinstance(one, Mapping | list) for one in inner):
            raise InputError(f"{quoted(said)} takes text, a number or a list, and no table")
        found[name] = value
    Rules().changed({name: found[name] for name in RULE_KEYS & found.keys()})
    return found
