"""Load the tickets that fetches have staged, in place of what the base had on them."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cbr.data.columns import Flags, map_values, to_strings
from cbr.data.connectors.tickets import get_key, is_departure, to_chunk
from cbr.data.formats.chunks import RawChunk
from cbr.data.log import CATEGORY, SNAPSHOT, UPDATE, EventLog
from cbr.data.profiles.vocabulary import Category, classify_status
from cbr.data.sources.locate import InputSource
from cbr.data.text import fold_case, quote_all
from cbr.db import case_records
from cbr.db.incoming import fetched
from cbr.db.incoming.fetched import FetchedTicket
from cbr.db.snapshot import open_snapshot
from cbr.db.writer import Writer
from cbr.sla.rules import Rules

from .fetch import decode_events
from .remote_sources import RemoteSource
from .rule_changes import make_builder
from .settings import WAITING_RULES

_CHUNK_TICKETS = 5000
_log = logging.getLogger("cbr")


class StagedTickets:
    """The staged events of some ticket systems, as a source for one load.

    A ticket's fetched history is whole, so it replaces the statuses and updates that are stored,
    whether they came from an export or from an earlier fetch. Other events stay.
    """

    def __init__(self, path: Path, sources: Sequence[RemoteSource]) -> None:
        self._path, self._sources = path, sources
        self._names = {source.server_key: source.name for source in sources}
        self._loaded: list[FetchedTicket] = []
        self.event_count = 0
        self._new_ids: dict[str, str] = {}  # of the cases that are replaced, by their stored ids
        with open_snapshot(path) as snapshot:
            self.is_empty = not fetched.has_staged(snapshot.connection, list(self._names))

    def to_source(self) -> InputSource:
        name = ", ".join(dict.fromkeys(source.address for source in self._sources))
        return InputSource(name, self._split)

    def with_rules(self, rules: Rules, changes: Mapping[str, Any]) -> dict[str, Any]:
        """Add the system and its finished statuses to the changes, unless others are named."""
        rules, added = rules.with_changes(changes), dict[str, Any]()
        if not rules.profile and changes.get("ticket_system") is None:
            added["ticket_system"] = self._sources[0].system
        statuses = [status for source in self._sources for status in source.statuses.items()]
        finished = tuple(sorted({name for name, is_finished in statuses if is_finished}))
        if finished and not rules.inferred_end:
            added["inferred_end"] = finished
            if not rules.end and changes.get("end") is None:
                added["end"] = finished
                _log.info(
                    "%s counts these statuses as finished: %s",
                    self._sources[0].system,
                    quote_all(list(finished)),
                )
        return {**changes, **added}

    def drop_replaced(self, writer: Writer) -> None:
        """Drop the stored events that the histories replace, and follow moves to a new key."""
        ids, builder = list(self._new_ids), make_builder(writer)
        for start in range(0, len(ids), _CHUNK_TICKETS):
            stored = writer.read_stored_cases(to_strings(ids[start : start + _CHUNK_TICKETS]))
            kept = stored.filter(~self._is_replaced(stored))
            writer.release(stored.ids)
            new_ids = to_strings([self._new_ids[case] for case in kept.ids.to_pylist()])
            writer.put([builder.segments(replace(kept, ids=new_ids))] if len(kept) else [])
        for old, new in self._new_ids.items():
            if old != new:
                writer.rename(old, new)
        writer.put([])

    def mark_loaded(self, writer: Writer) -> None:
        """Clear the staged events, and record which source each case is from."""
        fetched.clear_staged(writer.connection, self._loaded)
        writer.set_setting(WAITING_RULES, None)
        for server, name in self._names.items():
            rows = (row for row in self._loaded if row.server == server)
            cases = [self._new_ids.get(row.case_id, row.case_id) for row in rows]
            if case_records.has_tombstones(writer):  # it may have been forgotten under another key
                stored = set(writer.read_stored_cases(to_strings(cases)).ids.to_pylist())
                fetched.remove_cases(
                    writer.connection, [case for case in cases if case not in stored]
                )
                cases = list(stored)
            case_records.add_source(writer.connection, name, cases)

    def _split(self, source: InputSource, *_: object) -> Iterator[RawChunk]:
        with open_snapshot(self._path) as snapshot:
            for rows in fetched.iter_staged(snapshot.connection, list(self._names), _CHUNK_TICKETS):
                histories = [decode_events(row.staged) for row in rows]
                for row, events in zip(rows, histories, strict=True):
                    self._loaded.append(row._replace(staged=None))
                    if not is_departure(events[0]):
                        self._new_ids[row.case_id] = get_key(events)
                self.event_count += sum(map(len, histories))
                source.notes[:] = [
                    f"{len(self._loaded):,} new or changed ticket{'s' * (len(self._loaded) != 1)}"
                ]
                yield to_chunk([event for events in histories for event in events])

    def _is_replaced(self, stored: EventLog) -> Flags:
        steps = {UPDATE, *(fold_case(name) for source in self._sources for name in source.statuses)}

        def is_status(name: str) -> bool:
            is_code = name.lstrip("-").isdecimal()
            return fold_case(name) in steps or is_code or classify_status(name) >= Category.OPEN

        is_marked = (stored.codes(CATEGORY) >= 0) | (stored.codes(SNAPSHOT) >= 0)
        return is_marked | map_values(stored.column("activity"), is_status, False)
