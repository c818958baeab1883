"""Read the settings file, a TOML file whose keys are named like the flags, and apply its rules."""

from __future__ import annotations

import inspect
import os
import tomllib
from collections.abc import Mapping
from functools import wraps
from pathlib import Path
from typing import Any, cast

from cbr.data.errors import InputError
from cbr.data.sources.locate import prefix_errors
from cbr.data.text import error_text, quote_all, quote_text, suggest_name
from cbr.sla.rules import Rules

from .options import (
    BacktestKeywords,
    ClassifyKeywords,
    DiscoverKeywords,
    Function,
    LoadKeywords,
    OutlookKeywords,
    PlanKeywords,
    ReportKeywords,
    Settings,
    select_keywords,
)

# One file serves every command, and each takes the keys that it has flags for.
_SHARED = (
    LoadKeywords,
    ReportKeywords,
    ClassifyKeywords,
    OutlookKeywords,
    PlanKeywords,
    BacktestKeywords,
    DiscoverKeywords,
)
_OTHER_FLAGS = (
    "against_source allow_host apply backup_every backup_keep backup_to before branch_ids cases "
    "clock cursor delay desk dry_run each_case explain files finished_only follow format host "
    "html include_open keep lift_tombstones look_back note notify out partitions plot poll port "
    "public_url read_token replace_cases retain running seed serve show_webhook_secret sizes "
    "speed test ticket_url tls_cert tls_key to token trusted_proxy undo webhook webhook_secret"
)
KEYS = frozenset(_OTHER_FLAGS.split()).union(*(kind.__annotations__ for kind in _SHARED))
KEYS -= {"config", "rerank", "adapt", "rivals", "configurations"}
RULE_KEYS = frozenset(Rules().to_dict())
_TABLES = ("sla", "notify")


def read_settings(source: Settings) -> dict[str, Any]:
    """Read and check a settings file or dict. Dashes in keys become underscores."""
    if source is None or isinstance(source, Mapping):
        return _check_settings(source or {})
    with prefix_errors(os.fspath(source)):
        try:
            return _check_settings(tomllib.loads(Path(source).read_text(encoding="utf-8-sig")))
        except OSError as error:
            raise InputError(f"cannot read it: {error_text(error)}") from None
        except (ValueError, RecursionError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"it is no TOML in UTF-8: {error_text(error)}") from None


def with_settings(values: Mapping[str, Any], keywords: type) -> dict[str, Any]:
    """Return the values for a typed dictionary: those given, or else those of their `config`."""
    from_file = select_keywords(read_settings(values.get("config")), keywords)
    return from_file | select_keywords({**values, "config": None}, keywords)


def defaults_from_config(function: Function) -> Function:
    """Let the `config` argument of a function supply the keywords that a call leaves out.

    Rules are left to the function, which knows how they apply.
    """
    parameters = inspect.signature(function).parameters.values()
    names = {parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY}
    names -= RULE_KEYS - {"timezone"}

    @wraps(function)
    def with_defaults(*arguments: object, **keywords: object) -> object:
        settings = read_settings(cast(Settings, keywords.get("config")))
        defaults = {name: value for name, value in settings.items() if name in names}
        return function(*arguments, **defaults | keywords)

    return cast(Function, with_defaults)


def to_toml(rules: Mapping[str, Any]) -> str:
    """Format rules as a settings file."""
    import tomli_w

    return tomli_w.dumps({name.replace("_", "-"): value for name, value in rules.items() if value})


def _check_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Refuse unknown keys and bad values, and return the settings by keyword."""
    checked: dict[str, Any] = {}
    for key, value in settings.items():
        name = key.replace("-", "_")
        if name not in KEYS:
            known = sorted(key.replace("_", "-") for key in KEYS)
            raise InputError(f"unknown key {quote_text(key)}{suggest_name(key, known)}")
        if name in checked:
            raise InputError(f"the key {quote_text(key)} stands twice")
        inner = value if isinstance(value, list) else [value]
        if name not in _TABLES and any(isinstance(item, Mapping | list) for item in inner):
            raise InputError(f"{quote_text(key)} takes text, a number or a list, and no table")
        checked[name] = value
    Rules().with_changes({name: checked[name] for name in RULE_KEYS & checked.keys()})
    return checked


def read_file_rules(config: Settings, reads_logs: bool) -> dict[str, Any]:
    """Return the rules that a settings file sets.

    Where logs are read, a time zone without working hours is only the zone of those logs.
    """
    rules = {key: value for key, value in read_settings(config).items() if key in RULE_KEYS}
    if reads_logs and not rules.get("hours"):
        rules.pop("timezone", None)
    return rules


def apply_file_rules(stored: Rules, changes: Mapping[str, Any], sla: str | None) -> list[Rules]:
    """Return the rules of each SLA that is asked for, with the changes of a settings file.

    Deadlines, bounds and shown columns can change for one call. The other rules shape the stored
    cases and the index, so a file that contradicts them is refused.
    """
    if not changes:
        return stored.for_slas(sla)
    wanted = stored.with_changes(changes).for_slas(sla)
    known = {rules.name: rules for rules in stored.for_slas()}
    for rules in wanted:
        if keys := _conflicts(rules, known.get(rules.name)):
            raise InputError(
                f"the settings file and the base differ in {quote_all(keys)}: store the file's "
                "rules with `cbr config BASE --config FILE`, or remove them from the file"
            )
    return wanted


def _conflicts(wanted: Rules, stored: Rules | None) -> list[str]:
    """Return the keys, as a settings file spells them, in which one SLA's rules differ."""
    if stored is None:
        return [f"sla.{wanted.name}"]
    new, old = _comparable(wanted), _comparable(stored)
    keys = [key.replace("_", "-") for key in new if new[key] != old[key]]
    return keys + [f"sla.{wanted.name}"] * (_scope(wanted) != _scope(stored))


def _comparable(rules: Rules) -> dict[str, Any]:
    """Return the rules that shape a base, in a form where the order of a list does not matter."""
    values = rules.training_settings() | {"sla": None, "timezone": rules.timezone or "UTC"}
    return {key: set(value) if isinstance(value, list) else value for key, value in values.items()}


def _scope(rules: Rules) -> list[set[str]]:
    """Return the steps that start and stop a named SLA, and its conditions."""
    sla = rules.scope
    return (
        [set(names) for names in (sla.begin, sla.to, sla.where, ["repeat"] * sla.repeat)]
        if sla
        else []
    )
