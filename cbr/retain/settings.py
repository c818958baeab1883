"""What a base stores besides its cases: rules, known headers, and pinned models."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from cbr.data.infer.mapping.headers import HeaderMemory, KnownHeader, OptionsWithMemory, with_memory
from cbr.data.options import ReadOptions
from cbr.db.snapshot import Snapshot, open_snapshot
from cbr.db.writer import Writer
from cbr.sla.rules import Rules

TRAINED_CASES = "monitor:fitted_cases"
WATCHING = "monitor:watching_us"  # a case that finished before this time raises no alert
POSITION = "monitor:follow:"  # followed by a branch name
BRANCH = "branch"  # the attribute with the name of an event's source
BRANCH_IDS = "branch_ids"  # the setting that remembers the flag
WAITING_RULES = "waiting_rules"  # those given with a load that is still fetching its tickets
ERASURES = "forgettings"


def read_rules(snapshot: Snapshot) -> Rules:
    """Return the rules that a base has stored."""
    return _rules_in(snapshot.get_setting_text("rules") or "{}")


@lru_cache(32)
def _rules_in(text: str) -> Rules:
    return Rules().with_changes(json.loads(text) or {})


def count_erasures(snapshot: Snapshot) -> int:
    """Return how often cases were forgotten, by which a monitor knows that its verdicts are old."""
    return snapshot.get_setting(ERASURES) or 0


def id_prefix(branch: str) -> str:
    """Return what `--branch-ids prefixed` puts before the case ids of a source."""
    return f"{branch}:"


def read_headers(snapshot: Snapshot) -> HeaderMemory:
    """Return how the base has read the headers of earlier logs."""
    return HeaderMemory(snapshot.get_setting("headers"))


def informed_by(base: Path, options: ReadOptions) -> OptionsWithMemory:
    """Return the options with the zone and the known headers that a base has now."""
    with open_snapshot(base) as snapshot:
        return with_memory(options, read_headers(snapshot), read_rules(snapshot).given_zone)


def keep_headers(writer: Writer, headers: Sequence[KnownHeader]) -> None:
    """Store how these headers were read, beside any that were stored meanwhile."""
    if headers:
        writer.set_setting("headers", read_headers(writer).with_newer(headers))


def pin_model(writer: Writer, name: str, data: dict[str, Any], key: str) -> None:
    """Store part of a model in the base, so that each finished case does not retrain it."""
    writer.set_setting(f"fit:{name}", data)
    writer.set_setting(f"fit:{name}:key", key)


def read_pinned(snapshot: Snapshot, name: str) -> dict[str, Any]:
    """Return the data of a pinned part of a model."""
    return snapshot.get_setting(f"fit:{name}")


def pinned_key(snapshot: Snapshot, name: str) -> str | None:
    """Return the key of the pinned part of a model, if there is one."""
    return snapshot.get_setting(f"fit:{name}:key")


def unpin_models(writer: Writer) -> None:
    """Delete the pinned models, and tell a monitor that any training under way is outdated."""
    writer.delete_settings("fit:")
    if writer.get_setting(TRAINED_CASES) is not None:
        writer.set_setting("monitor:drops", count_unpinnings(writer) + 1)


def count_unpinnings(snapshot: Snapshot) -> int:
    """Return how often the pinned models have been deleted."""
    return snapshot.get_setting("monitor:drops") or 0
