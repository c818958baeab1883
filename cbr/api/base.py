"""`CaseBase`: the front door of the Python API."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from copy import copy
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack

import pyarrow as pa

from cbr.data.errors import InputError, Option
from cbr.data.export.write import write_log
from cbr.data.files.temporary import temporary_folder
from cbr.data.infer.mapping.memory import HeaderMemory
from cbr.data.log import CATEGORY, SNAPSHOT
from cbr.data.reading.pipeline import Progress
from cbr.data.sources.locate import flat
from cbr.db import file
from cbr.db.snapshot import Reader, Snapshot, reading
from cbr.db.writer import write
from cbr.model.deadlines import check_deadlines
from cbr.model.moments import Moment
from cbr.model.rules import Rules
from cbr.retain import upkeep
from cbr.retain.forget import CasesToForget, forget, lift
from cbr.retain.live import configure
from cbr.retain.load import LoadRequest, load
from cbr.retain.revise import revise
from cbr.retain.settings import headers_of, rules_of
from cbr.retain.store import SqliteStore
from cbr.retrieve.cache import Cache, DamagedCacheError

from .info import Counts, Info, counts, info
from .keywords import ConfigKeywords, LoadKeywords, settled, split_options, takes
from .reasoner import Reasoner
from .tables import events_of, features_of, graph_of, log_of

T = TypeVar("T")


class CaseBase(Reasoner):
    """A SQLite file of past and running cases. It holds no connection between calls.

    A log is a path, a folder, a URL, or an Arrow, pandas or Polars table, or a networkx graph.
    Keywords for reading logs and for the rules are named as the flags of the command line. The path
    ":memory:" gives a temporary base, which goes with this object.
    """

    _reader: Reader | None = None  # only of the copy that `_opened` gives

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        if os.fspath(path) == ":memory:":
            cleanup = ExitStack()
            self.path = cleanup.enter_context(temporary_folder()) / "base.db"
            weakref.finalize(self, cleanup.close)
        self._cache = Cache(self.path)

    def __repr__(self) -> str:
        return f"CaseBase({str(self.path)!r})"

    @takes(LoadKeywords)
    def load(
        self,
        *logs: Any,
        replace_cases: bool = False,
        lift_tombstones: bool = False,
        progress: Progress | None = None,
        **options: Unpack[LoadKeywords],
    ) -> Counts:
        """Create or extend the base, all or nothing, and return its counts.

        Old events of forgotten cases are left out, unless `lift_tombstones` is set.
        """
        rules, headers = self._reading_settings()
        how, changes = split_options(settled(options, LoadKeywords), rules, headers)
        check_deadlines(rules.changed(changes))
        if not flat(logs):
            raise InputError("name at least one log to load")
        request = LoadRequest(flat(logs), how, rules, changes, replace_cases, lift_tombstones)
        load(self.path, request, progress)
        with reading(self.path) as snapshot:
            return counts(snapshot)

    @takes(ConfigKeywords)
    def config(self, **rules: Unpack[ConfigKeywords]) -> dict[str, Any]:
        """Change rules without reloading, and return them all. Empty text clears a rule."""
        self._configure(settled(rules, ConfigKeywords))
        return self._rules().to_dict()

    def info(self) -> Info:
        return self._read(info)

    @takes()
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
        write(self.path, lambda writer: revise(writer, str(case_id), delay, note, barred))

    def export(self, path: str | os.PathLike[str], *case_ids: str) -> None:
        """Write these cases, or else all: their events to .csv, .parquet or .xes, or their graphs
        to .json, .jsonl or .graphml."""
        with reading(self.path) as snapshot:
            if file.is_case_base(path):
                raise InputError(f"{path} is a case base, and was left as it is: name another file")
            attributes = SqliteStore(snapshot, self._cache).attributes()
            reserved = {*snapshot.names("reserved"), *snapshot.pending.events.column_names}
            attributes += [name for name in (CATEGORY, SNAPSHOT) if name in reserved]
            chosen = [log_of(snapshot, flat(case_ids))] if case_ids else None
            logs = chosen or snapshot.current(snapshot.segment_infos())
            write_log(logs, path, attributes, self.path)

    def graph(self, case_id: str, /) -> Any:
        """A case as a `networkx.DiGraph`: a node for each event, and `duration_s` on each link."""
        with reading(self.path) as snapshot:
            return graph_of(log_of(snapshot, [case_id]))

    def events(self) -> pa.Table:
        """Every event, by case and time. All but the time is text."""
        return self._read(events_of)

    @takes()
    def features(self, *, sla: str | None = None) -> pa.Table:
        """What was known at each event, and the `remaining_s` if its case has finished."""
        return self._read(lambda store: features_of(store, sla))

    def check(self) -> list[str]:
        """What is wrong with the base; nothing, if it is sound."""
        return upkeep.check(self.path, self._cache)

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy the base to a new file. This is safe while a monitor runs on it."""
        upkeep.backup(self.path, Path(path))

    def restore(self, path: str | os.PathLike[str], *, lift_tombstones: bool = False) -> None:
        """Replace the base by a backup, which is checked first. No monitor may be running.

        Cases that were forgotten since the backup stay forgotten, unless `lift_tombstones` is set.
        """
        upkeep.restore(self.path, self._cache, Path(path), lift_tombstones)

    @takes()
    def forget(
        self,
        *case_ids: str,
        before: Moment = None,
        include_open: bool = False,
        finished_only: bool = False,
        dry_run: bool = False,
        lift_tombstones: bool = False,
    ) -> int:
        """Erase these cases, and the finished ones whose last event lies before a time or an age
        like 730d. Return their number.

        `include_open` lets `before` erase open cases too, and `finished_only` keeps even the open
        cases that are named. Each erased case leaves a tombstone, which keeps its old events from
        coming back. With `lift_tombstones`, the named cases' tombstones are removed instead.
        """
        ids = [str(case) for case in case_ids]
        if not lift_tombstones:
            chosen = CasesToForget(ids, str(before or ""), include_open, finished_only)
            return forget(self.path, self._cache, chosen, dry_run)
        if not ids or before or include_open or finished_only or dry_run:
            raise InputError(Option("lift_tombstones"), " takes case ids, and no other option")
        write(self.path, lambda writer: lift(writer, ids))
        return len(set(ids))

    def _configure(self, rules: Mapping[str, Any], create: bool = False) -> None:
        if any(value is not None for value in rules.values()):
            write(self.path, lambda writer: configure(writer, rules), create)

    def _rules(self) -> Rules:
        with reading(self.path) as snapshot:
            return rules_of(snapshot)

    def _snapshot(self) -> AbstractContextManager[Snapshot]:
        return self._reader.snapshot() if self._reader else reading(self.path)

    @contextmanager
    def _opened(self) -> Iterator[Self]:
        opened = copy(self)
        with nullcontext() if file.is_absent(self.path) else file.connect(self.path) as connection:
            opened._reader = Reader(connection) if connection else None
            yield opened

    def _reading_settings(self) -> tuple[Rules, HeaderMemory]:
        if file.is_absent(self.path):
            return Rules(), HeaderMemory()
        with self._snapshot() as snapshot:
            return rules_of(snapshot), headers_of(snapshot)

    def _read(self, work: Callable[[SqliteStore], T]) -> T:
        with self._snapshot() as snapshot:
            try:
                return work(SqliteStore(snapshot, self._cache))
            except DamagedCacheError:
                self._cache.distrust()
                return work(SqliteStore(snapshot, self._cache))
