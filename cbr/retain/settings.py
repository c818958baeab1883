"""What a base remembers besides its cases: the rules, the default deadline and any stored fit."""

from __future__ import annotations

from cbr.db.snapshot import Snapshot
from cbr.db.writer import Writer
from cbr.fitting.fits import LEARNERS
from cbr.measures.measure import Fit
from cbr.model.rules import Rules
from cbr.reuse.trees import Survival


def rules_of(snapshot: Snapshot) -> Rules:
    return Rules().changed(snapshot.setting("rules") or {})


def keep_fit(writer: Writer, fit: Fit | Survival, key: str) -> None:
    """Pin a fit, so that cases can finish one by one without each leading to a new one."""
    writer.remember(f"fit:{fit.name}", fit.to_data())
    writer.remember(f"fit:{fit.name}:key", key)


def kept_key(snapshot: Snapshot, name: str) -> str | None:
    """The key of the pinned fit, if there is one."""
    return snapshot.setting(f"fit:{name}:key")


def drop_fits(writer: Writer) -> None:
    for name in LEARNERS:
        writer.remember(f"fit:{name}", None)
        writer.remember(f"fit:{name}:key", None)
