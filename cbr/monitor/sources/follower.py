"""Poll a source in a thread of its own, and commit its events together with its position."""

from __future__ import annotations

import logging
import os
import re
import threading
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from cbr.data.addresses import SourceSpec, mask_secrets
from cbr.data.columns import to_datetime
from cbr.data.errors import InputError, Option, to_flag
from cbr.data.infer.mapping.headers import with_memory
from cbr.data.infer.zones import SECOND
from cbr.data.log import EventLog
from cbr.data.text import error_text, quote_text, sanitize
from cbr.data.web import StatusError
from cbr.db.writer import SharedWriter, Writer
from cbr.monitor.options import MonitorOptions, is_url
from cbr.retain.live import add_followed_list
from cbr.retain.settings import POSITION, read_headers, read_rules
from cbr.sla.clock import now_us

from .branch_ids import BRANCH_IDS, BranchIds
from .database import DatabaseSource
from .files import FileSource
from .intake import BacklogError, Intake
from .kafka import KafkaSource
from .logs import WebSource
from .source import NewEventFilter, Source

SILENT_S = 60.0  # a poll that hangs for longer is reported in the monitor's health
_PIECE_EVENTS = 20_000
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


class Follower:
    """Polls the source that `text` names, as SOURCE or NAME=SOURCE."""

    def __init__(
        self, text: str, shared: SharedWriter, intake: Intake, options: MonitorOptions
    ) -> None:
        self._shared, self._intake, self._options = shared, intake, options
        spec, self._followed = SourceSpec.parse(text), list(map(SourceSpec.parse, options.follow))
        self.branch = spec.branch
        self._secrets: list[str] = []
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
        address = address._replace(login=address.login or _find_login(spec, self._followed))
        self._secrets = address.secrets(in_path=False)
        if is_url(address.url):
            headers = _find_headers(spec, self._followed)
            self._secrets += headers.values()
            return WebSource(address, headers)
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
                wait_s = error.wait_s if isinstance(error, StatusError) else 0.0
            if problem is not None and problem != self.error:
                logging.getLogger("cbr").warning("--follow %s: %s", self.branch, problem)
            self.error, self.polled_us, self._polling_since_s = problem, now_us(), None
            self.has_polled.set()
            stop.wait(max(self._options.poll_s, wait_s))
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


def _find_login(spec: SourceSpec, followed: Sequence[SourceSpec]) -> tuple[str, str] | None:
    """Return the user and password that the environment has for a source."""
    if not _server(spec) or not (login := _read_variable("LOGIN", spec, followed)):
        return None
    user, _, password = login.partition(":")
    return user, password


def _find_headers(spec: SourceSpec, followed: Sequence[SourceSpec]) -> dict[str, str]:
    """Return the HTTP headers that the environment has for a source."""
    web_sources = [other for other in followed if is_url(other.location)]
    lines = _read_variable("HEADER", spec, web_sources).splitlines()
    matches = [re.fullmatch(r"([\w-]+): *([ -~]*)", line.strip(), re.ASCII) for line in lines]
    if not all(matches):
        raise InputError("CBR_FOLLOW_HEADER takes lines like 'X-Api-Key: KEY', in ASCII")
    return {match[1]: match[2] for match in matches if match}


def _read_variable(kind: str, spec: SourceSpec, followed: Sequence[SourceSpec]) -> str:
    """Return the source's own variable, or the general one if only one server is followed.

    This makes sure that each login or header goes to one server only.
    """
    name, general = _variable_name(kind, spec), f"CBR_FOLLOW_{kind}"
    elsewhere = [other for other in followed if _server(other) not in (None, _server(spec))]
    if name not in os.environ:
        if os.environ.get(general) and elsewhere:
            raise InputError(
                f"{general} does not say which of the followed servers it is for: unset it, "
                f"and give each source that needs one its own variable, like {name}"
            )
        return os.environ.get(general, "")
    for other in elsewhere:
        if os.environ[name] and _variable_name(kind, other) == name:
            raise InputError(
                f"{name} would go to the servers of both {quote_text(spec.branch)} and "
                f"{quote_text(other.branch)}: rename one of these sources"
            )
    return os.environ[name]


def _variable_name(kind: str, spec: SourceSpec) -> str:
    branch = re.sub(r"\W", "_", spec.branch.upper())
    return f"CBR_FOLLOW_{branch}_{kind}"


def _server(spec: SourceSpec) -> str | None:
    """Return the scheme, host and port of a source; None for a file or a SQLite database."""
    if not spec.address or (scheme := spec.address.scheme.lower()).startswith("sqlite"):
        return None
    host = re.split("[/?#]", spec.address.rest)[0].lower()
    if not host:  # a database URL may name it in the query
        return spec.address.url
    return f"{scheme}://{host.removesuffix(_DEFAULT_PORTS.get(scheme, ''))}"
