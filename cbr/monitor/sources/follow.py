"""Poll a source in a thread of its own, and commit its events together with its position."""

from __future__ import annotations

import logging
import os
import re
import threading
import time
from pathlib import Path
from typing import Any

import pyarrow as pa

from cbr.data.columns import moment
from cbr.data.errors import InputError, Option, as_flag
from cbr.data.infer.mapping.memory import HeaderMemory, informed
from cbr.data.log import EventLog
from cbr.data.sources.web import StatusError
from cbr.data.text import first_line, printable
from cbr.db.shared import SharedWriter
from cbr.model.clock import now_us
from cbr.monitor.options import MonitorOptions, is_url
from cbr.retain.settings import headers_of, rules_of

from .addresses import Address, masked
from .database import DatabaseSource
from .intake import BacklogError, Intake
from .kafka import KafkaSource
from .logs import FileSource, WebSource
from .source import Sieve, Source

SILENT_S = 60.0  # a poll that hangs for longer shows in the health
_PIECE_EVENTS = 20_000


class Follower:
    def __init__(
        self, text: str, shared: SharedWriter, intake: Intake, options: MonitorOptions
    ) -> None:
        """`text` is a source, or NAME=SOURCE."""
        self._shared, self._intake, self._options = shared, intake, options
        named = re.fullmatch(r"([^=/\\]+)=(.+)", text)
        text = named[2] if named else text
        address = Address.parse(text) if re.match(r"[\w+]{2,}://", text) else None
        own = Path(address.shown if address else text).name.partition(".")[0]
        self.branch = printable(named[1] if named else own)
        self._secrets: list[str] = []
        self._source = self._connect(address) if address else FileSource(text)
        self._key = f"monitor:follow:{self.branch}"
        self.events = 0
        self.error: str | None = None
        self.polled_us: int | None = None
        self._asked_s: float | None = None

    def _connect(self, address: Address) -> Source:
        if not address.login and (login := self._from_environment("LOGIN")):
            user, _, password = login.partition(":")
            address = address._replace(login=(user, password))
        self._secrets = address.secrets(in_path=False)
        if is_url(address.url):
            lines = self._from_environment("HEADER").splitlines()
            found = [re.fullmatch(r"([\w-]+): *([ -~]*)", line.strip(), re.ASCII) for line in lines]
            if not all(found):
                raise InputError("CBR_FOLLOW_HEADER takes lines like 'X-Api-Key: KEY', in ASCII")
            headers = {one[1]: one[2] for one in found if one}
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
        url = address.with_login
        return DatabaseSource(url, address.shown, self._options.cursor, self._options.look_back_s)

    def _from_environment(self, what: str) -> str:
        own = re.sub(r"\W", "_", self.branch.upper())
        return os.environ.get(f"CBR_FOLLOW_{own}_{what}", os.environ.get(f"CBR_FOLLOW_{what}", ""))

    def status(self) -> dict[str, Any]:
        error, silent_s = self.error, time.monotonic() - (self._asked_s or time.monotonic())
        if not error and silent_s > SILENT_S:
            error = f"no answer for {silent_s:.0f} s"
        return {
            "branch": self.branch,
            "source": printable(self._source.shown),
            "ok": error is None,
            "error": error,
            "events": self.events,
            "unfinished_line": self._source.open_line,
            "polled": self.polled_us and moment(self.polled_us),
        }

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            wait_s, self._asked_s = 0.0, time.monotonic()
            try:
                self.poll(stop)
                self.error = None
            except Exception as error:  # whatever it is, it must be shown and stop nothing else
                said = (
                    error.message.spelled(as_flag)
                    if isinstance(error, InputError)
                    else first_line(error)
                )
                if (said := masked(said, self._secrets)) != self.error:
                    logging.getLogger("cbr").warning("--follow %s: %s", self.branch, said)
                self.error, wait_s = said, error.wait_s if isinstance(error, StatusError) else 0.0
            self.polled_us, self._asked_s = now_us(), None
            stop.wait(max(self._options.poll_s, wait_s))
        self._source.close()

    def poll(self, stop: threading.Event) -> None:
        with self._shared.reading() as snapshot:
            position, rules = snapshot.setting(self._key), rules_of(snapshot)
            options = informed(self._options.reading, headers_of(snapshot), rules.given_zone)
        sieve = Sieve(self._shared, self.branch, rules, options, self._options.retain_us)
        for log, after in self._source.poll(position, sieve):
            self._send(log, after, options.memory, stop)
            self._asked_s = time.monotonic()
            if stop.is_set():
                return

    def _send(
        self, log: EventLog, position: Any, memory: HeaderMemory, stop: threading.Event
    ) -> None:
        """The position is stored with the last events, so a restart neither skips nor doubles."""
        pieces: list[list[pa.Table]] = [[piece.to_table()] for piece in log.split(_PIECE_EVENTS)]
        pieces = pieces or [[]]
        while pieces and not stop.is_set():
            try:
                settings = {self._key: position} if len(pieces) == 1 else None
                self.events += self._intake.accept(pieces[0], settings, memory)
                pieces.pop(0)
            except BacklogError:
                stop.wait(0.5)
