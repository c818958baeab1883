"""Add the ticket system and the ends that a load shows to the rules of a base."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

from cbr.data.infer.mapping.ends import Evidence, evidence
from cbr.data.infer.mapping.memory import HeaderMemory
from cbr.data.log import EventLog
from cbr.data.merge import extend
from cbr.db.snapshot import Snapshot, without
from cbr.db.writer import Writer
from cbr.model.inferred_ends import with_inferred_ends

from .settings import rules_of
from .staging import EndSigns, StagedCases

_DECLINED = "ends_declined"
_SAMPLED_SEGMENTS = 16


def with_ends_of_load(
    writer: Writer, staged: StagedCases | None, memory: HeaderMemory, changes: Mapping[str, Any]
) -> Mapping[str, Any]:
    """Return the changes of rules with what the new and the stored cases show."""
    changes = with_declined_ends(writer, changes)
    if writer.setting(_DECLINED):
        return changes

    @cache
    def signs() -> EndSigns:
        counts, new = staged.end_signs(memory) if staged else (Evidence(), EventLog.empty())
        new, stored = extend(writer.stored(new.ids), new), stored_sample(writer)
        counts += evidence(memory.products, stored)
        return EndSigns(counts, EventLog.concat([new, without(stored, new.ids)]))

    is_fresh = not writer.segment_infos()
    looks = (lambda: signs().evidence), (lambda: signs().sample)
    return with_inferred_ends(rules_of(writer), changes, memory, *looks, is_fresh)


def with_declined_ends(writer: Writer, changes: Mapping[str, Any]) -> Mapping[str, Any]:
    """Remember an empty `end`, which says that nothing ends a case, not even a ticket's status."""
    if changes.get("end") is None and not (
        changes.get("quiet_after") or changes.get("ticket_system")
    ):
        return changes
    rules = rules_of(writer).changed(changes)
    is_declined = not (rules.end or rules.quiet_after or changes.get("ticket_system"))
    writer.remember(_DECLINED, is_declined or None)
    return {**changes, "ticket_system": "", "inferred_end": ()} if is_declined else changes


def stored_sample(snapshot: Snapshot) -> EventLog:
    """Return the cases of some segments, spread evenly and with the newest among them."""
    infos = snapshot.segment_infos()[::-1]
    step = -(-len(infos) // _SAMPLED_SEGMENTS) or 1
    return EventLog.concat([snapshot.segment(info.id) for info in infos[::step]])
