"""Apply the rules of a settings file to a command that only reads a base."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cbr.data.errors import InputError
from cbr.data.text import listed
from cbr.model.rules import Rules

from .settings_file import RULE_KEYS, Settings, read_settings


def rules_in(config: Settings, reads_logs: bool) -> dict[str, Any]:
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
        return stored.each(sla)
    wanted = stored.changed(changes).each(sla)
    known = {rules.name: rules for rules in stored.each()}
    for rules in wanted:
        if keys := _conflicts(rules, known.get(rules.name)):
            raise InputError(
                f"the settings file and the base differ in {listed(keys)}: store the file's rules "
                "with `cbr config BASE --config FILE`, or remove them from the file"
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
    values = rules.shaping() | {"sla": None, "timezone": rules.timezone or "UTC"}
    return {key: set(value) if isinstance(value, list) else value for key, value in values.items()}


def _scope(rules: Rules) -> list[set[str]]:
    """Return the steps that start and stop a named SLA, and its conditions."""
    sla = rules.scope
    return [set(names) for names in (sla.begin, sla.to, sla.where)] if sla else []
