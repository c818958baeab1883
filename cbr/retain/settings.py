"""What a base remembers besides its cases: rules, headers, the default deadline and any fit."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from cbr.data.infer.mapping.memory import HeaderMemory, InformedOptions, Known, informed
from cbr.data.options import ReadOptions
from cbr.db.snapshot import Snapshot, reading
from cbr.db.writer import Writer
from cbr.measures.measure import Fit
from cbr.model.rules import Rules
from cbr.reuse.trees import Survival

FITTED = "monitor:fitted_cases"
WATCHING = "monitor:watching_us"  # a case that finished before this time raises no alert
POSITION = "monitor:follow:"  # followed by a branch name
ERASURES = "forgettings"


def rules_of(snapshot: Snapshot) -> Rules:
    return _rules_in(snapshot.setting_text("rules") or "{}")


@lru_cache(32)
def _rules_in(text: str) -> Rules:
    return Rules().changed(json.loads(text) or {})


def erasures(snapshot: Snapshot) -> int:
    """Return how often cases were forgotten, by which a monitor knows that its verdicts are old."""
    return snapshot.setting(ERASURES) or 0


def id_prefix(branch: str) -> str:
    """Return what `--branch-ids prefixed` puts before the case ids of a source."""
    return f"{branch}:"


def headers_of(snapshot: Snapshot) -> HeaderMemory:
    return HeaderMemory(snapshot.setting("headers"))


def informed_by(base: Path, options: ReadOptions) -> InformedOptions:
    """The options, with the zone and the headers that a base has now."""
    with reading(base) as snapshot:
        return informed(options, headers_of(snapshot), rules_of(snapshot).given_zone)


def keep_headers(writer: Writer, headers: Sequence[Known]) -> None:
    """Others that were stored meanwhile stay."""
    if headers:
        writer.remember("headers", headers_of(writer).with_newer(headers))


def keep_fit(writer: Writer, name: str, fit: Fit | Survival, key: str) -> None:
    """Pin a fit, so that cases can finish one by one without each leading to a new one."""
    writer.remember(f"fit:{name}", fit.to_data())
    writer.remember(f"fit:{name}:key", key)


def kept_key(snapshot: Snapshot, name: str) -> str | None:
    """Return the key of the pinned fit, if any."""
    return snapshot.setting(f"fit:{name}:key")


def drop_fits(writer: Writer) -> None:
    """The count tells a monitor that a fit under way is outdated."""
    writer.forget_settings("fit:")
    if writer.setting(FITTED) is not None:
        writer.remember("monitor:drops", drops(writer) + 1)


def drops(snapshot: Snapshot) -> int:
    return snapshot.setting("monitor:drops") or 0
