"""Poll a source in a thread of its own, and commit its events together with its position."""

from __future__ import annotations

import logging
import threading
import time
from functools import partial
from typing import Any

import pyarrow as pa

from cbr.data.columns import to_datetime
from cbr.data.connectors.client import ApiError
from cbr.data.errors import InputError, Option, to_flag
from cbr.data.infer.mapping.headers import with_memory
from cbr.data.infer.zones import SECOND
from cbr.data.log import EventLog
from cbr.data.network.addresses import SourceSpec, mask_secrets
from cbr.data.network.logins import Credentials
from cbr.data.network.web import StatusError
from cbr.data.text import error_text, sanitize
from cbr.db.writer import SharedWriter, Writer
from cbr.monitor.options import MonitorOptions, is_url
from cbr.retain.live import add_followed_list
from cbr.retain.settings import BRANCH_IDS, POSITION, read_headers, read_rules
from cbr.sla.clock import now_us

from . import ticket_system
from .branch_ids import BranchIds
from .database import DatabaseSource
from .files import FileSource
from .intake import BacklogError, Intake
from .kafka import KafkaSource
from .logs import WebSource
from .source import NewEventFilter, Source

POLL_S = 2.0
SILENT_S = 60.0  # a poll that hangs for longer is reported in the monitor's health
_PIECE_EVENTS = 20_000


class Follower:
    """Polls the source that `text` names, as SOURCE or NAME=SOURCE."""

    def __init__(
        self, text: str, shared: SharedWriter, intake: Intake, options: MonitorOptions
    ) -> None:
        self._shared, self._intake, self._options = shared, intake, options
        spec, self._followed = SourceSpec.parse(text), list(map(SourceSpec.parse, options.follow))
        self.branch = spec.branch
        self._secrets: list[str] = []
        self._poll_s = options.poll_s or POLL_S
        self._source = self._open(spec)
        self._key = POSITION + self.branch
        self.has_polled = threading.Event()
        self.events = 0
        self.error: str | None = None
        self.polled_us: int | None = None
        self._polling_since_s: float | None = None

    def _open(self, spec: SourceSpec) -> Source:
        if not (address := spec.address):
            return FileSource(spec.location)
        credentials = Credentials.find(spec, self._followed)
        address = address._replace(login=credentials.login)
        self._secrets = [*address.secrets(in_path=False), *credentials.secrets]
        if spec.system:
            self._poll_s = self._options.poll_s or ticket_system.POLL_S
            return ticket_system.TicketSystemSource(
                spec, self._followed, self._shared, self._options.reading, self._note_progress
            )
        if is_url(address.url):
            return WebSource(address, credentials.headers)
        if address.scheme.lower() == "kafka":
            return KafkaSource(address)
        if not self._options.cursor:
            raise InputError(
                f"to follow {address.shown}, name a column that grows with each new or changed "
                "row, as in ",
                Option("cursor", "id"),
            )
        look_back_s = self._options.duration_us("look_back") / SECOND
        return DatabaseSource(address.with_login, address.shown, self._options.cursor, look_back_s)

    def status(self) -> dict[str, Any]:
        """Return the source's entry in the monitor's health."""
        error, silent_s = self.error, time.monotonic() - (self._polling_since_s or time.monotonic())
        if not error and silent_s > SILENT_S:
            error = f"no answer for {silent_s:.0f} s"
        return {
            "branch": self.branch,
            "source": sanitize(self._source.shown),
            "ok": error is None,
            "error": error,
            "events": self.events,
            "unfinished_line": self._source.has_open_line,
            "polled": self.polled_us and to_datetime(self.polled_us),
        }

    def run(self, stop: threading.Event) -> None:
        """Poll until `stop` is set. A failure or a gap is logged once, and kept in `error`."""
        while not stop.is_set():
            wait_s, self._polling_since_s = 0.0, time.monotonic()
            try:
                self.poll(stop)
                problem = self._source.gap
            except Exception as error:  # any failure is reported, and the thread carries on
                message = error.message.spell(to_flag) if isinstance(error, InputError) else None
                problem = mask_secrets(message or error_text(error), self._secrets)
                wait_s = error.wait_s if isinstance(error, StatusError | ApiError) else 0.0
            if problem is not None and problem != self.error:
                logging.getLogger("cbr").warning("--follow %s: %s", self.branch, problem)
            self.error, self.polled_us, self._polling_since_s = problem, now_us(), None
            self.has_polled.set()
            stop.wait(max(self._poll_s, wait_s))
        self._source.close()

    def poll(self, stop: threading.Event) -> None:
        """Store whatever is new since the stored position."""
        with self._shared.reading() as snapshot:
            position, rules = snapshot.get_setting(self._key), read_rules(snapshot)
            options = with_memory(self._options.reading, read_headers(snapshot), rules.given_zone)
            mode = self._options.branch_ids or snapshot.get_setting(BRANCH_IDS)
        others = frozenset(spec.branch for spec in self._followed) - {self.branch}
        ids = BranchIds(self.branch, others, mode)
        event_filter = NewEventFilter(self._shared, ids, rules, options, self._options.retain_us)
        for log, after in self._source.poll(position, event_filter):
            self._store(log, after, event_filter, stop)
            self._polling_since_s = time.monotonic()
            if stop.is_set():
                return

    def _note_progress(self, events: int) -> None:
        """Account for a source that stores its events itself."""
        self._polling_since_s = time.monotonic()
        if events:
            self.events += events
            self._intake.note_stored(events)

    def _store(
        self, log: EventLog, position: Any, event_filter: NewEventFilter, stop: threading.Event
    ) -> None:
        """Store the position with the last events, so that a restart skips and repeats none."""
        pieces: list[list[pa.Table]] = [[piece.to_table()] for piece in log.split(_PIECE_EVENTS)]
        pieces = pieces or [[]]
        while pieces and not stop.is_set():
            try:
                settings = {self._key: position} if len(pieces) == 1 else None
                conclude = partial(self._compare_lists, event_filter) if len(pieces) == 1 else None
                self.events += self._intake.accept(
                    pieces[0],
                    settings,
                    event_filter.options.memory,
                    event_filter.ids.claim,
                    conclude,
                )
                pieces.pop(0)
            except BacklogError:
                stop.wait(0.5)

    def _compare_lists(self, event_filter: NewEventFilter, writer: Writer) -> None:
        while event_filter.listings:
            add_followed_list(writer, event_filter.listings.pop(), event_filter.options.missing)
