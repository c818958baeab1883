"""`CaseBase`, the main class of the Python API."""

import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from copy import copy
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar, Unpack

import pyarrow as pa

from cbr.data.errors import InputError, Option
from cbr.data.files import temporary_folder
from cbr.data.infer.mapping.headers import HeaderMemory
from cbr.data.reading.pipeline import Progress
from cbr.db import file
from cbr.db.snapshot import PersistentReader, open_snapshot
from cbr.evaluate.maintenance import run as maintenance
from cbr.evaluate.maintenance.run import MaintenanceReport
from cbr.retain import upkeep
from cbr.retain.forget import CasesToForget, forget
from cbr.retain.history import SqliteHistory
from cbr.retain.settings import read_headers, read_rules
from cbr.retrieve.cache import Cache, DamagedCacheError
from cbr.service import bases, tables
from cbr.service.bases import Counts, Info
from cbr.service.options import (
    BackendOption,
    ConfigKeywords,
    Help,
    LoadKeywords,
    ReportKeywords,
    takes,
)
from cbr.service.report import Report, ReportScope, report
from cbr.service.settings_file import defaults_from_config, with_settings
from cbr.service.source_check import SourceCheck, check_against_source
from cbr.sla.moments import MomentArgument
from cbr.sla.rules import Rules

from .reasoner import Reasoner

T = TypeVar("T")


class CaseBase(Reasoner):
    """A SQLite file of past and open cases. It holds no connection between calls.

    Keywords are named like the flags of the command line.

    Args:
        path: The file, which `load` creates. ":memory:" gives a temporary base, which is deleted
            with this object.

    >>> orders = cbr.CaseBase("orders.db")
    >>> orders.load(cbr.generate("orders.csv", 300, running=5), end="Deliver").open
    5
    >>> orders.classify()
    <Verdicts on 5 cases at ...>
    """

    _reader: PersistentReader | None = None  # set only on the copy that `_connected` gives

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
        replace_cases: Annotated[bool, Help("Drop the stored events of the logs' cases.")] = False,
        lift_tombstones: Annotated[bool, Help("Load forgotten cases again.")] = False,
        progress: Progress | None = None,
        **keywords: Unpack[LoadKeywords],
    ) -> Counts:
        """Create or extend the base, all or nothing, and return its counts.

        Events that the base already has are not added again.

        Args:
            *logs: Paths, folders, URLs, Arrow, pandas or Polars tables, networkx graphs, or
                ticket systems like `jira+https://HOST`. With none, the base fetches what is new in
                the ticket systems that it has read before.
            progress: Is called with the bytes read so far, and their total if it is known.

        >>> base.load(cbr.generate("more.csv", 10, seed=1)).cases
        315
        """
        return bases.load(self.path, logs, keywords, replace_cases, lift_tombstones, progress)

    @takes(ConfigKeywords)
    def config(self, **keywords: Unpack[ConfigKeywords]) -> dict[str, Any]:
        """Change rules without reloading, and return them all. Empty text clears a rule.

        >>> base.config(deadline="4d")["deadline"]
        '4d'
        """
        return bases.configure(self.path, with_settings(keywords, ConfigKeywords)).to_dict()

    def info(self) -> Info:
        """Return the counts, the rules, the features in use and the columns that are left out.

        >>> base.info().rules["end"]
        ['Deliver']
        """
        return self._read(bases.describe)

    @defaults_from_config
    @takes(ReportKeywords)
    def report(self, **keywords: Unpack[ReportKeywords]) -> Report:
        """Count the cases that met and breached their SLA, for each period and group.

        >>> sum(row.opened for row in base.report(period="week", by="warehouse"))
        305
        """
        title = f"SLA report for {self.path.stem}"
        return self._read(
            lambda history: report(history, ReportScope.parse(history, keywords), title)
        )

    @takes()
    def revise(
        self,
        case_id: str,
        /,
        *,
        delay: Annotated[str | None, Help("Its true class of delay.")] = None,
        note: Annotated[str | None, Help("What was done about it.")] = None,
        barred: Annotated[bool | None, Help("Keep it from being a precedent.")] = None,
        sla: Annotated[
            str | None, Help("The named SLA under which the class is corrected.", metavar="NAME")
        ] = None,
    ) -> None:
        """Correct a case's class, add a note, or bar it as a precedent. Empty text clears a field.

        >>> nearest = base.explain("order-0-301").precedents[0].case
        >>> base.revise(nearest, note="Sent by courier")
        >>> base.explain("order-0-301").precedents[0].note
        'Sent by courier'
        """
        bases.revise(self.path, str(case_id), delay, note, barred, sla)

    @takes()
    def maintain(
        self,
        *,
        apply: Annotated[bool, Help("Bar the precedents whose test shows no harm.")] = False,
        backend: BackendOption = "auto",
    ) -> MaintenanceReport:
        """Find misleading and redundant precedents, and the regions that have too few.

        >>> base.maintain().examined
        300
        """
        self._require(backend)
        result = self._read(lambda history: maintenance.examine(history, backend))
        return maintenance.apply(self.path, result) if apply else result

    def undo_maintenance(self) -> int:
        """Lift all the bars that `maintain` has set, and return their number. Other bars stay.

        >>> base.undo_maintenance()
        0
        """
        return maintenance.undo(self.path)

    def export(self, path: str | os.PathLike[str], *case_ids: str) -> None:
        """Write cases to a file.

        Args:
            path: A .csv, .parquet or .xes file for events, or .json, .jsonl or .graphml for graphs.
            *case_ids: The cases to write. By default, all.

        >>> base.export("two.xes", "order-0-1", "order-0-2")
        >>> cbr.discover("two.xes").case_count
        2
        """
        self._read(lambda history: tables.export(history, self.path, path, case_ids))

    def graph(self, case_id: str, /) -> Any:
        """Return a case as a `networkx.DiGraph`, with a node for each event.

        Each edge has the time between its events in `duration_s`.

        >>> base.graph("order-0-1").nodes[0]["activity"]
        'New order'
        """
        log = self._read(lambda history: tables.find_cases(history.snapshot, [case_id]))
        return tables.to_graph(log)

    def events(self) -> pa.Table:
        """Return every event, ordered by case and time. All columns but the time are text.

        >>> base.events().column_names[:3]
        ['case', 'activity', 'time']
        """
        return self._read(tables.read_events)

    @takes()
    def features(self, *, sla: str | None = None) -> pa.Table:
        """Return what was known at each event, with the time left if its case has finished.

        Args:
            sla: A named SLA, whose clock then measures the times.

        >>> base.features().column_names[:4]
        ['case', 'time', 'remaining_s', 'time since the start']
        """
        return self._read(lambda history: tables.compute_features(history, sla))

    def check(self) -> list[str]:
        """Read the whole base, and return a line for each problem.

        >>> base.check()
        []
        """
        return upkeep.check(self.path, self._cache)

    def check_against_source(self) -> SourceCheck:
        """Compare the base's SLA clocks with those of the ticket system that it was loaded from.

        >>> base.check_against_source()
        Traceback (most recent call last):
        cbr.data.errors.InputError: the base has read no ticket system: ...
        """
        return self._read(check_against_source)

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy the base to a new file at `path`. This is safe while a monitor runs on it.

        >>> base.backup("copy.db")
        >>> len(cbr.CaseBase("copy.db").events()) == len(base.events())
        True
        """
        upkeep.backup(self.path, Path(path))

    @takes()
    def restore(
        self,
        path: str | os.PathLike[str],
        *,
        lift_tombstones: Annotated[
            bool, Help("Bring back the cases that were forgotten since the backup.")
        ] = False,
    ) -> None:
        """Replace the base by the backup at `path`, which is checked first.

        No monitor may be running on the base.

        >>> base.backup("copy.db")
        >>> _ = base.config(deadline="4d")
        >>> base.restore("copy.db")
        >>> print(base.config()["deadline"])
        None
        """
        upkeep.restore(self.path, self._cache, Path(path), lift_tombstones)

    @takes()
    def forget(
        self,
        *case_ids: str,
        before: Annotated[
            MomentArgument,
            Help("Erase finished cases whose last event is older: a time, or an age like 730d."),
        ] = None,
        include_open: Annotated[bool, Help("Erase old cases even if they are open.")] = False,
        finished_only: Annotated[bool, Help("Keep open cases, even named ones.")] = False,
        dry_run: Annotated[bool, Help("Only count the cases, and change nothing.")] = False,
        lift_tombstones: Annotated[
            bool, Help("Erase nothing, and allow the named cases to be loaded again.")
        ] = False,
    ) -> int:
        """Erase cases for good, and return their number.

        Each leaves a tombstone, which keeps its old events from being loaded again.

        Args:
            *case_ids: The cases to erase.

        >>> base.forget("order-0-1", "order-0-2")
        2
        """
        ids = [str(case) for case in case_ids]
        if not lift_tombstones:
            chosen = CasesToForget(ids, str(before or ""), include_open, finished_only)
            return forget(self.path, self._cache, chosen, dry_run)
        if not ids or before or include_open or finished_only or dry_run:
            raise InputError(Option("lift_tombstones"), " takes case ids, and no other option")
        return bases.lift_tombstones(self.path, ids)

    @contextmanager
    def _connected(self) -> Iterator[Self]:
        # Opening the file takes a tenth of the time of a verdict.
        connected = copy(self)
        with nullcontext() if file.is_absent(self.path) else file.connect(self.path) as connection:
            connected._reader = PersistentReader(connection) if connection else None
            yield connected

    def _rules_and_headers(self) -> tuple[Rules, HeaderMemory]:
        if not self._reader:
            return bases.read_rules_and_headers(self.path)
        with self._reader.snapshot() as snapshot:
            return read_rules(snapshot), read_headers(snapshot)

    def _read(self, work: Callable[[SqliteHistory], T]) -> T:
        with self._reader.snapshot() if self._reader else open_snapshot(self.path) as snapshot:
            try:
                return work(SqliteHistory(snapshot, self._cache))
            except DamagedCacheError:
                self._cache.distrust()
                return work(SqliteHistory(snapshot, self._cache))
