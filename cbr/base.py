"""`CaseBase`: the front door of the Python API."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import fields, replace
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from .cache import Cache, DamagedCacheError
from .classify import Asking, Moment, Selection, scene_of
from .clock import now_us
from .data.columns import among, strings
from .data.errors import InputError
from .data.log import EventLog
from .data.options import ReadOptions
from .data.text import quoted
from .db import file
from .db import snapshot as snapshots
from .db.snapshot import Snapshot
from .db.writer import Writer
from .explain import Explanation, explain
from .info import Counts, Info, counts, info
from .kernels.backends import Backend, threads
from .rules import Rules
from .settings import rules_of
from .verdicts import Verdicts

if TYPE_CHECKING:
    from .data.read import Progress

T = TypeVar("T")
_READING = {field.name for field in fields(ReadOptions)}


class CaseBase:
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
        from . import retain
        from .data.read import read_batches
        from .db.buckets import Buckets

        changes = {name: value for name, value in options.items() if name not in _READING}
        reading = ReadOptions(**{name: options[name] for name in options.keys() & _READING})
        rules = Rules() if file.is_absent(self.path) else self._rules()
        # The zone of a later file must not move a calendar that is in use.
        if changes.get("hours") or not (rules.timezone or rules.hours or rules.holidays):
            changes["timezone"] = reading.timezone
        retain.check_rules(rules.changed(changes))
        if not _flat(logs):
            raise InputError("name at least one log to load")
        reading = replace(reading, timezone=reading.timezone or rules.timezone)
        batches = read_batches(_flat(logs), reading, progress)
        jobs = reading.jobs or threads()
        with closing(Buckets(batches, self.path.parent, jobs, now_us())) as buckets:
            self._write(
                lambda writer: retain.load(writer, buckets, changes, replace_cases, jobs), True
            )
        with snapshots.reading(self.path) as snapshot:
            return counts(snapshot)

    def config(self, **rules: Any) -> dict[str, Any]:
        """Change rules without reloading, and return them all. Empty text clears a rule."""
        from . import retain

        if any(value is not None for value in rules.values()):
            self._write(lambda writer: retain.configure(writer, rules))
        return self._rules().to_dict()

    def info(self) -> Info:
        return self._read(lambda snapshot: info(snapshot, self._cache))

    def classify(
        self,
        *logs: Any,
        at: Moment = None,
        deadline: str | timedelta | None = None,
        measure: str | None = None,
        k: int | None = None,
        state: str | Sequence[str] | None = None,
        top: int | None = None,
        backend: Backend = "auto",
        **reading: Any,
    ) -> Verdicts:
        """Judge the cases of `logs`, or else the open cases of the base. Stores nothing."""
        asking = Asking(at, deadline, measure, k, backend)
        selection = Selection.of(state, top)
        given = self._given(logs, reading)

        def judge(snapshot: Snapshot) -> Verdicts:
            return selection.verdicts(scene_of(snapshot, given, asking, self._cache))

        return self._read(judge)

    def explain(
        self,
        case_id: str,
        /,
        *logs: Any,
        at: Moment = None,
        deadline: str | timedelta | None = None,
        measure: str | None = None,
        k: int | None = None,
        backend: Backend = "auto",
        **reading: Any,
    ) -> Explanation:
        """The reasons for the verdict on one case of `logs`, or of the base."""
        asking = Asking(at, deadline, measure, k, backend)
        given = self._given(logs, reading)

        def reason(snapshot: Snapshot) -> Explanation:
            scene, ids = scene_of(snapshot, given, asking, self._cache), strings([case_id])
            cases = scene.cases.take(among(scene.cases.log.ids, ids))
            if not len(cases) and given is None:
                cases = scene.history.find(ids)
            if not len(cases):
                when = f" at {scene.at}" if at and scene.at else ""
                raise InputError(f"there is no case {quoted(case_id)}{when} to --explain")
            return explain(scene._replace(cases=cases).inquiries()[0], scene.at)

        return self._read(reason)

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
        from .revise import revise

        self._write(lambda writer: revise(writer, case_id, delay, note, barred))

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write every event to a .csv, .parquet or .xes file."""
        from .data.write import write_log

        with snapshots.reading(self.path) as snapshot:
            if file.is_case_base(path):
                raise InputError(f"{path} is a case base, and was left as it is: name another file")
            attributes = [*snapshot.names("attributes"), *snapshot.pending.attributes]
            write_log(snapshot.current(snapshot.entries()), path, list(dict.fromkeys(attributes)))

    def check(self) -> list[str]:
        """What is wrong with the base; nothing, if it is sound."""
        from . import upkeep

        return upkeep.check(self.path, self._cache)

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy the base to a new file. This is safe while a monitor runs on it."""
        from . import upkeep

        upkeep.backup(self.path, Path(path))

    def forget(self, *case_ids: str, before: Moment = None) -> int:
        """Erase these cases, and those whose last event lies before a time or an age like 730d."""
        from . import upkeep

        return upkeep.forget(self.path, self._cache, case_ids, str(before or ""))

    def _rules(self) -> Rules:
        with snapshots.reading(self.path) as snapshot:
            return rules_of(snapshot)

    def _given(self, logs: Sequence[Any], reading: dict[str, Any]) -> EventLog | None:
        options = ReadOptions(**reading)
        if not logs:
            return None
        from .data.read import read_log

        zone = self._rules().timezone
        return read_log(_flat(logs), replace(options, timezone=options.timezone or zone))

    def _read(self, work: Callable[[Snapshot], T]) -> T:
        with snapshots.reading(self.path) as snapshot:
            try:
                return work(snapshot)
            except DamagedCacheError:
                self._cache.distrust()
                return work(snapshot)

    def _write(self, work: Callable[[Writer], None], create: bool = False) -> None:
        if create and file.is_absent(self.path):
            try:
                with file.create(self.path) as connection:
                    return work(Writer(connection))
            except FileExistsError:
                pass  # another process created it meanwhile, so add to that one
        with file.connect(self.path) as connection, file.transaction(connection, write=True):
            work(Writer(connection))


def _flat(logs: Sequence[Any]) -> list[Any]:
    return [one for log in logs for one in (log if isinstance(log, list | tuple) else [log])]
