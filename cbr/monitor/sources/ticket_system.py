"""Follow a ticket system through its connector."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

from cbr.data.connectors.registry import normalise_address, open_connector
from cbr.data.network.addresses import SourceSpec
from cbr.data.options import ReadOptions
from cbr.db.writer import SharedWriter
from cbr.retain.fetch import Fetcher
from cbr.retain.load import LoadRequest, load
from cbr.retain.settings import read_rules
from cbr.retain.staged_tickets import StagedTickets

from .source import Batches, NewEventFilter

POLL_S = 60.0
PAUSE_FACTOR = 10  # the pause between sweeps, as a multiple of the time that the last one took


class TicketSystemSource:
    """A `Source` for an address like jira+https://HOST.

    A ticket's history replaces the stored one, which the inbox cannot do. So this source fetches
    and loads as `cbr load` does, shares its position with that command, and yields no events.

    Args:
        on_progress: Is called after each page and each load, with the number of stored events.
    """

    has_open_line = False
    gap: str | None = None

    def __init__(
        self,
        spec: SourceSpec,
        followed: Sequence[SourceSpec],
        shared: SharedWriter,
        options: ReadOptions,
        on_progress: Callable[[int], None],
    ) -> None:
        self.shown, self._shared, self._on_progress = normalise_address(spec), shared, on_progress
        open_connector(spec, followed, options.table, options.query).client.close()  # to check them
        self._fetcher = Fetcher(
            shared.path, spec, followed, options, shared.write, lambda: on_progress(0)
        )
        self._sweep_at_s = 0.0

    def poll(self, position: Any, event_filter: NewEventFilter) -> Batches:
        sources, sweeps = self._fetcher.list_sources(), time.monotonic() >= self._sweep_at_s
        sweep_s = sum(self._fetcher.fetch(source, sweeps) for source in sources)
        if sweeps:
            self._sweep_at_s = time.monotonic() + PAUSE_FACTOR * sweep_s
        if not (tickets := StagedTickets(self._shared.path, sources)).is_empty:
            with self._shared.reading() as snapshot:  # the rules may have changed during the fetch
                rules = read_rules(snapshot)
            request = LoadRequest(
                (), event_filter.options, rules, {}, tickets=tickets, monitor=self._shared
            )
            load(self._shared.path, request)
            self._on_progress(tickets.event_count)
        yield from ()

    def close(self) -> None:
        pass
