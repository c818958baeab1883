"""`CaseBase`: the front door of the Python API."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from cbr.data.errors import InputError
from cbr.data.options import ReadOptions
from cbr.db import file
from cbr.db.snapshot import reading
from cbr.db.writer import Writer
from cbr.kernels.threads import threads
from cbr.model.clock import now_us
from cbr.model.rules import Rules
from cbr.retain.settings import rules_of
from cbr.retain.store import SqliteStore
from cbr.retrieve.cache import Cache, DamagedCacheError

from .info import Counts, Info, counts, info
from .reasoner import Reasoner, split_options
from .request import Moment

if TYPE_CHECKING:
    from cbr.data.reading.read import Progress

T = TypeVar("T")


class CaseBase(Reasoner):
    """A SQLite file of past and running cases. It holds no connection between calls.

    A log is a path, a folder, a URL, or an Arrow, pandas or Polars table. Keywords for reading
    logs and for the rules are named as the flags of the command line.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._cache = Cache(self.path)

    def __repr__(self) -> str:
        return f"CaseBase({str(self.path)!r})"

    def load(
        self,
        *logs: Any,
        replace_cases: bool = False,
        progress: Progress | None = None,
        **options: Any,
    ) -> Counts:
        """Create or extend the base, all or nothing, and return its counts."""
        from cbr.data.reading.read import read_batches
        from cbr.data.sources.locate import flat
        from cbr.retain import load as retain
        from cbr.retain.buckets import Buckets

        given, changes = split_options(options)
        how = ReadOptions(**given)
        rules = Rules() if file.is_absent(self.path) else self._rules()
        # The zone of a later file must not move a calendar that is in use.
        if changes.get("hours") or not (rules.timezone or rules.hours or rules.holidays):
            changes["timezone"] = how.timezone
        retain.check_rules(rules.changed(changes))
        if not flat(logs):
            raise InputError("name at least one log to load")
        how = replace(how, timezone=how.timezone or rules.timezone)
        batches = read_batches(flat(logs), how, progress)
        jobs = how.jobs or threads()
        with closing(Buckets(batches, self.path.parent, jobs, now_us())) as buckets:
            self._write(
                lambda writer: retain.load(writer, buckets, changes, replace_cases, jobs), True
            )
        with reading(self.path) as snapshot:
            return counts(snapshot)

    def config(self, **rules: Any) -> dict[str, Any]:
        """Change rules without reloading, and return them all. Empty text clears a rule."""
        self._configure(rules)
        return self._rules().to_dict()

    def info(self) -> Info:
        return self._read(info)

    def revise(
        self,
        case_id: str,
        /,
        *,
        delay: str | None = None,
        note: str | None = None,
        barred: bool | None = None,
    ) -> None:
        """Correct a case's class, note what was done about it, or bar it as a precedent."""
        from cbr.retain.revise import revise

        self._write(lambda writer: revise(writer, case_id, delay, note, barred))

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write every event to a .csv, .parquet or .xes file."""
        from cbr.data.export.write import write_log

        with reading(self.path) as snapshot:
            if file.is_case_base(path):
                raise InputError(f"{path} is a case base, and was left as it is: name another file")
            attributes = SqliteStore(snapshot, self._cache).attributes()
            write_log(snapshot.current(snapshot.segment_infos()), path, attributes)

    def check(self) -> list[str]:
        """What is wrong with the base; nothing, if it is sound."""
        from cbr.retain import upkeep

        return upkeep.check(self.path, self._cache)

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy the base to a new file. This is safe while a monitor runs on it."""
        from cbr.retain import upkeep

        upkeep.backup(self.path, Path(path))

    def forget(self, *case_ids: str, before: Moment = None) -> int:
        """Erase these cases, and those whose last event lies before a time or an age like 730d."""
        from cbr.retain import upkeep

        return upkeep.forget(self.path, self._cache, case_ids, str(before or ""))

    def _configure(self, rules: dict[str, Any], create: bool = False) -> None:
        if any(value is not None for value in rules.values()):
            from cbr.retain import load as retain

            self._write(lambda writer: retain.configure(writer, rules), create)

    def _rules(self) -> Rules:
        with reading(self.path) as snapshot:
            return rules_of(snapshot)

    def _read(self, work: Callable[[SqliteStore], T]) -> T:
        with reading(self.path) as snapshot:
            try:
                return work(SqliteStore(snapshot, self._cache))
            except DamagedCacheError:
                self._cache.distrust()
                return work(SqliteStore(snapshot, self._cache))

    def _write(self, work: Callable[[Writer], None], create: bool = False) -> None:
        if create and file.is_absent(self.path):
            try:
                with file.create(self.path) as connection:
                    return work(Writer(connection))
            except FileExistsError:
                pass  # another process created it meanwhile, so add to that one
        with file.connect(self.path) as connection, file.transaction(connection, write=True):
            work(Writer(connection))
