"""Fetch what is new in a ticket system, and stage it in the base page by page.

Each page is committed with the position after it, so a fetch resumes wherever it was stopped.
`staged_tickets.py` then makes the staged events a source of the load pipeline.
"""

from __future__ import annotations

import json
import logging
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from hashlib import blake2b
from pathlib import Path
from typing import Any, TypeVar

from cbr.data.columns import to_strings
from cbr.data.connectors.connector import Connector
from cbr.data.connectors.poll import PollPosition, TicketBatch, poll_changes, sweep_open_tickets
from cbr.data.connectors.registry import (
    CONNECTORS,
    normalise_address,
    open_connector,
    reporting_odd_answers,
)
from cbr.data.connectors.tickets import Event, Ticket, get_last_us, is_open, make_departure
from cbr.data.errors import InputError, Option
from cbr.data.network.addresses import SourceSpec
from cbr.data.options import ReadOptions
from cbr.data.profiles.profile import PROFILES
from cbr.data.text import quote_text
from cbr.db import case_records, file
from cbr.db.incoming import fetched
from cbr.db.incoming.fetched import FetchedTicket
from cbr.db.snapshot import Snapshot, open_snapshot
from cbr.db.writer import Writer

from .remote_sources import RemoteSource, read_remote_sources, replace_query, save_remote_source
from .settings import BRANCH, BRANCH_IDS, WAITING_RULES, id_prefix

T = TypeVar("T")
Transact = Callable[[Callable[[Writer], None]], None]

PROGRESS_INTERVAL_S = 10.0
_log = logging.getLogger("cbr")


@dataclass
class Fetcher:
    """Fetches from one ticket system into one base, which need not exist yet.

    Attributes:
        others: All sources that are read together, which decides whose login is whose.
        transact: Calls a function in a write transaction on the base.
        on_page: Is called after each page is committed. It may raise an error to stop the fetch.
        lifts_tombstones: Whether to fetch forgotten tickets too.
        rules: Those that were given with the load. They wait in the base until it succeeds.
    """

    path: Path
    spec: SourceSpec
    others: Sequence[SourceSpec]
    options: ReadOptions
    transact: Transact
    on_page: Callable[[], None] = lambda: None
    lifts_tombstones: bool = False
    rules: Mapping[str, Any] | None = None
    _count: int = 0
    _announce_at_s: float = 0.0
    _just_read: set[str] = field(default_factory=set)

    def list_sources(self) -> list[RemoteSource]:
        """Return the query that is given, or else those that the base remembers for the address."""
        address, options = normalise_address(self.spec), self.options
        stored = [source for source in self._read_sources() if source.address == address]
        table = options.table or CONNECTORS[self.spec.system or ""].default_table
        new = RemoteSource(self.spec.branch, address, table, options.query or None)
        if options.query is not None:
            sources = [source for source in stored if source.is_same(new)]
        else:
            sources = [source for source in stored if options.table in (None, source.table)]
        name = self.spec.branch if self.spec.branch != self.spec.system else None
        new.name = name or next((source.name for source in stored), new.name)
        return [replace(source, name=name or source.name) for source in sources] or [new]

    def fetch(self, source: RemoteSource, sweeps: bool = True, refetches: bool = False) -> float:
        """Stage what is new for one query, and return how long its sweep took, in seconds."""
        self._count, self._announce_at_s, self._just_read = 0, 0.0, set()
        spec = self.spec._replace(branch=source.name)
        connector = open_connector(spec, self.others, source.table, source.query)
        with closing(connector.client), reporting_odd_answers(connector):
            connector.check_login()
            connector.prepare()
            source.ticket_url = connector.ticket_url
            self._take_over(connector, source)
            if refetches and not file.is_absent(self.path):
                source.position = PollPosition()
                self.transact(
                    lambda writer: fetched.mark_outdated(writer.connection, source.server_key)
                )
            is_first = source.position == PollPosition()
            find_versions = partial(self._find_versions, source)
            # An interrupted round is finished first, and lacks what has changed since it began.
            for _ in range(2 if source.position.began_us else 1):
                self._stage_all(source, poll_changes(connector, source.position, find_versions))
            if is_first and not (source.statuses or source.position.newest_us):
                raise InputError(
                    "it has no tickets for this login: check ",
                    Option("query"),
                    " and the login's permissions",
                )
            start_s = time.monotonic()
            if sweeps:
                watched, may_be_gone = self._list_watched(source), self.options.missing == "closed"
                batches = sweep_open_tickets(
                    connector, watched, find_versions, self._just_read, may_be_gone
                )
                self._stage_all(source, batches)
            return time.monotonic() - start_s

    def _take_over(self, connector: Connector, source: RemoteSource) -> None:
        """Let a new query replace any earlier one with which it shares open tickets.

        A query for other tickets is remembered beside the earlier ones.
        """
        stored = self._read_sources()
        earlier = [other for other in stored if other.server_key == source.server_key]
        if not earlier or any(map(source.is_same, earlier)):
            return
        selected = connector.list_open().keys()
        for old in earlier:
            if not selected.isdisjoint(self._list_watched(old)):
                _log.info("the new query replaces %s", quote_text(old.query or "", 200))
                self.transact(partial(replace_query, old=old, new=source))

    def _list_watched(self, source: RemoteSource) -> list[str]:
        """Return the ids of the query's tickets that were open when they were last fetched."""
        keys = source.server_key, source.query_key
        return self._read(lambda snapshot: fetched.list_open_ids(snapshot.connection, *keys), [])

    def _stage_all(self, source: RemoteSource, batches: Iterator[TicketBatch]) -> None:
        """Commit each batch. A poll that finds nothing new writes nothing."""
        for batch in batches:
            source.position = batch.position or source.position
            is_between_rounds = batch.position is not None and batch.position.began_us is None
            is_moved = is_between_rounds and source not in self._read_sources()
            if batch.tickets or batch.departed or (is_moved and source.statuses):
                self.transact(partial(self._stage, source=source, batch=batch))
            self._just_read.update(batch.versions)
            self._count += len(batch.tickets)
            if self._count >= 100 and time.monotonic() >= self._announce_at_s:
                _log.info("%s: read %s tickets so far", source.address, f"{self._count:,}")
                self._announce_at_s = time.monotonic() + PROGRESS_INTERVAL_S
            self.on_page()

    def _stage(self, writer: Writer, source: RemoteSource, batch: TicketBatch) -> None:
        """Write a batch's tickets and the source's position, in the caller's transaction."""
        ids = [ticket.id for ticket in batch.tickets]
        known = fetched.find_tickets(writer.connection, source.server_key, [*ids, *batch.departed])
        cases = self._choose_case_ids(writer, source, batch.tickets, known)
        forgotten = case_records.find_tombstones(writer, list(cases.values()))
        rows = []
        for ticket in batch.tickets:
            if (case := cases[ticket.id]) in forgotten and not self.lifts_tombstones:
                continue
            events = replace(ticket, key=case).to_events(PROFILES[source.system])
            events = [event | {BRANCH: source.name} for event in events]
            source.statuses |= dict(ticket.iter_statuses())
            version_us = batch.versions.get(ticket.id)
            if ticket.id in batch.departed and is_open(events[-1]):
                events.append(make_departure(case, max(ticket.updated_us, get_last_us(events))))
                version_us = None
            rows.append(_to_row(source, ticket.id, case, version_us, events, known.get(ticket.id)))
        for ticket_id in set(batch.departed).difference(ids).intersection(known):
            old = known[ticket_id]
            events = [*decode_events(old.staged), make_departure(old.case_id, old.last_us)]
            rows.append(_to_row(source, ticket_id, old.case_id, None, events, old))
        fetched.put_tickets(writer.connection, rows)
        save_remote_source(writer, source)
        if self.rules is not None:
            writer.set_setting(WAITING_RULES, dict(self.rules) or None)

    def _choose_case_ids(
        self,
        writer: Writer,
        source: RemoteSource,
        tickets: list[Ticket],
        known: dict[str, FetchedTicket],
    ) -> dict[str, str]:
        """Return each ticket's case id, and refuse one that another source has for its own case."""
        mode, prefix, cases = writer.get_setting(BRANCH_IDS), id_prefix(source.name), {}
        for ticket in tickets:
            old = known.get(ticket.id)
            is_prefixed = old.case_id.startswith(prefix) if old else mode == "prefixed"
            cases[ticket.id] = prefix * is_prefixed + ticket.key
        new = [case for ticket_id, case in cases.items() if ticket_id not in known]
        if mode != "shared":
            rivals = {spec.branch for spec in self.others if not spec.system}
            owners = case_records.find_sources(writer.connection, new)
            clashes = [case for case, names in owners.items() if names & rivals]
            taken = [row.case_id for row in fetched.find_by_case(writer.connection, new)]
            # A server that has moved to another address still has tickets of the same age.
            stored = writer.read_stored_cases(to_strings(taken))
            starts_us = dict(
                zip(stored.ids.to_pylist(), stored.time_us[stored.offsets[:-1]], strict=True)
            )
            created_us = {cases[ticket.id]: ticket.created_us for ticket in tickets}
            clashes += [case for case in taken if starts_us.get(case) != created_us[case]]
            if clashes:
                raise InputError(
                    f"another source also has a case {quote_text(min(clashes))}: "
                    "use a base for each, or name the sources and serve them with ",
                    Option("branch_ids", "prefixed"),
                )
        return cases

    def _read_sources(self) -> list[RemoteSource]:
        return self._read(read_remote_sources, list[RemoteSource]())

    def _find_versions(self, source: RemoteSource, ids: Sequence[str]) -> dict[str, int | None]:
        """Return the versions of those of these tickets that the query has selected before."""
        if file.is_absent(self.path):
            return {}
        with open_snapshot(self.path) as snapshot:
            rows = fetched.find_tickets(snapshot.connection, source.server_key, ids).values()
        return {row.ticket_id: row.version_us for row in rows if row.query == source.query_key}

    def _read(self, work: Callable[[Snapshot], T], if_absent: T) -> T:
        """Call `work` on a snapshot of the base, or return `if_absent` if there is no base yet."""
        if file.is_absent(self.path):
            return if_absent
        with open_snapshot(self.path) as snapshot:
            return work(snapshot)


def _to_row(
    source: RemoteSource,
    ticket_id: str,
    case: str,
    version_us: int | None,
    events: list[Event],
    old: FetchedTicket | None,
) -> FetchedTicket:
    """Return a ticket's new row. Events that are already stored are not staged again."""
    text = json.dumps(events).encode()
    digest = int.from_bytes(blake2b(text, digest_size=7).digest())
    return FetchedTicket(
        server=source.server_key,
        ticket_id=ticket_id,
        case_id=old.case_id if old else case,
        query=source.query_key,
        version_us=version_us,
        last_us=get_last_us(events),
        is_open=is_open(events[-1]),
        digest=digest,
        staged=old.staged if old and old.digest == digest else zlib.compress(text, 1),
    )


def decode_events(staged: bytes | None) -> list[Event]:
    """Return the events in a ticket's column `staged`."""
    return json.loads(zlib.decompress(staged)) if staged else []
