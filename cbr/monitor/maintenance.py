"""Scheduled backups and retention. Both go by real time, even under `--clock events`."""

from __future__ import annotations

import logging
import re
import threading
from datetime import UTC, datetime
from pathlib import Path

from cbr.data.columns import to_datetime, to_microseconds
from cbr.data.errors import InputError
from cbr.data.infer.zones import DAY, SECOND
from cbr.data.text import error_text
from cbr.db.writer import SharedWriter
from cbr.retain import upkeep
from cbr.retain.forget import CasesToForget, forget
from cbr.retrieve.cache import Cache
from cbr.sla.clock import now_us

from .options import MonitorOptions

CHECK_S = 1.0
RETRY_S = 300.0
_STAMP = "%Y%m%dT%H%M%SZ"
_log = logging.getLogger("cbr")


class Maintenance:
    """Forgets old cases once a day, and backs up the base at the chosen interval."""

    def __init__(self, shared: SharedWriter, options: MonitorOptions) -> None:
        self._shared, self._options, self._retained_us = shared, options, 0
        self._unscrubbed = False
        self.errors: dict[str, str] = {}
        self.backed_up_us: int | None = None
        if folder := options.backup_to:
            folder.mkdir(parents=True, exist_ok=True)
            self.backed_up_us = max(self._backups(folder), default=None)

    def run(self, stop: threading.Event) -> None:
        """Run until stopped. Retention comes first, so no new backup holds expired cases."""
        while not stop.is_set():
            for name, chore in {"retention": self._retain, "backup": self._back_up}.items():
                try:
                    chore()
                    self.errors.pop(name, None)
                except Exception as error:  # it must be shown and stop nothing else
                    self.errors[name] = (
                        str(error) if isinstance(error, InputError) else error_text(error)
                    )
                    _log.warning("%s failed: %s", name, self.errors[name])
            stop.wait(RETRY_S if self.errors else CHECK_S)

    def _retain(self) -> None:
        if not self._options.retain_us or now_us() - self._retained_us < DAY:
            return
        self._shared.check()
        path, age = self._shared.path, f"{self._options.retain_us // SECOND}s"
        expired = CasesToForget(before=age, finished_only=True)
        if self._unscrubbed or forget(path, Cache(path), expired, dry_run=True):
            self._unscrubbed = True
            _log.info("retention: forgot %d cases", forget(path, Cache(path), expired))
        self._retained_us, self._unscrubbed = now_us(), False

    def _back_up(self) -> None:
        folder, path, at_us = self._options.backup_to, self._shared.path, now_us()
        if not folder or at_us - (self.backed_up_us or 0) < self._options.duration_us(
            "backup_every"
        ):
            return
        self._shared.check()
        target = folder / f"{path.stem}-{to_datetime(at_us):{_STAMP}}{path.suffix}"
        upkeep.backup(path, target)
        for _, old in sorted(self._backups(folder).items())[: -self._options.backup_keep]:
            old.unlink()
        self.backed_up_us = at_us
        _log.info("backed up to %s", target)

    def _backups(self, folder: Path) -> dict[int, Path]:
        """Return this base's backups by their times. No other file is ever deleted."""
        path = self._shared.path
        pattern = rf"{re.escape(path.stem)}-(\d{{8}}T\d{{6}}Z){re.escape(path.suffix)}"
        return {
            to_microseconds(datetime.strptime(named[1], _STAMP).replace(tzinfo=UTC)): entry
            for entry in folder.iterdir()
            if (named := re.fullmatch(pattern, entry.name))
        }
