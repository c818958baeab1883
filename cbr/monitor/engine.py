"""Keep the board true, as events arrive and as time passes.

Each tick judges the cases that have new events, and a slice of the others. A round of ticks
covers them all, so that a fresh event never waits for ten thousand quiet cases.
"""

from __future__ import annotations

import threading
import time

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection

from ..cache import Cache
from ..cases import Cases
from ..classify import Scene, open_scene
from ..clock import now_us
from ..data.columns import among, strings, to_arrow
from ..db import file, inbox, ledger
from ..db.snapshot import Snapshot
from ..retain import fold
from ..rules import Rules
from ..stored import StoredArchive
from .alerts import Clerk
from .board import Board
from .desk import Desk
from .options import Serving
from .record import Ended, outcomes
from .refits import Refits

SLICE_CASES = 600
REST = 4  # between rounds, as a multiple of the time that the last one took
LEAST_REST_S = 1.0
FOLD_EVENTS = 2000
FOLD_AFTER_S = 5.0


class Engine:
    """`tick` belongs to one thread. Others may read `board`, `settled`, `backlog` and `cache`."""

    def __init__(self, desk: Desk, serving: Serving, reader: Connection) -> None:
        self._desk, self._serving, self._reader = desk, serving, reader
        self._clerk = Clerk(serving.alert_at, bool(serving.webhook))
        self.refits = Refits(desk)
        self.cache = Cache(desk.path)
        self.board: Board
        self.rules: Rules
        self.settled = False  # whether all work is done, so that only time can change a verdict
        self.backlog = self.newest_alert = self.finished = 0
        self.backend = "cpu"
        self.published = threading.Condition()
        self.began_s = 0.0  # when the last finished tick took its snapshot
        self._round, self._round_version, self._version = 0, -1, -1
        self._round_s, self._rest_until_s, self._folded_s = 0.0, 0.0, time.monotonic()
        self._in_round = False

    def moment_us(self, archive: StoredArchive) -> int:
        newest_us = archive.newest_us() if self._serving.clock == "events" else None
        return now_us() if newest_us is None else newest_us

    def tick(self) -> bool:
        """Whether there is more to do at once."""
        start_s = time.monotonic()
        self.cache = self.refits.install(self.cache)
        if self._fold_is_due(start_s):
            with self._desk.writing() as writer:
                fold(writer, self.moment_us(StoredArchive(writer, self.cache)))
                ledger.prune(writer.connection)
            pa.default_memory_pool().release_unused()
            self._folded_s = start_s
        began_s = time.monotonic()
        version = self._reader.exec_driver_sql("PRAGMA data_version").scalar_one()
        quiet, self._version = version == self._version, version
        ages = self._serving.clock == "wall" or version != self._round_version
        rested = start_s >= self._rest_until_s or (quiet and version != self._round_version)
        if not self._in_round and ages and rested:
            self._round, self._round_version, self._round_s = self._round + 1, version, 0.0
            self._in_round = True
        if self._in_round or not quiet:
            try:
                self._judge()
            except BaseException:
                self._version = -1
                raise
        with self.published:
            working = self._in_round or self.refits.busy or self.backlog
            self.settled = not working and version == self._round_version
            self.began_s = began_s
            self.published.notify_all()
        return self._in_round or not quiet

    def _fold_is_due(self, now_s: float) -> bool:
        self.backlog = inbox.size(self._reader)
        return self.backlog >= FOLD_EVENTS or bool(
            self.backlog and now_s - self._folded_s > FOLD_AFTER_S
        )

    def _judge(self) -> None:
        start_s, first = time.monotonic(), not hasattr(self, "board")
        with file.transaction(self._reader):
            archive = StoredArchive(Snapshot(self._reader), self.cache, thorough=first)
            rules = self.rules = archive.rules
            at_us = self.moment_us(archive)
            history = archive.present(at_us)
            self.refits.watch(archive, history)
            ids, lengths = history.open.log.ids, history.open.log.lengths
            if first:
                named = ledger.unresolved(self._reader)
                closed = named.filter(to_arrow(~among(named, ids)))
                changed = chosen = waiting = np.ones(len(ids), np.bool_)
            else:
                closed = self.board.closed(ids)
                changed, waiting = self.board.compare(ids, lengths, self._round)
                others = waiting & ~changed if len(ids) > SLICE_CASES else ~changed
                chosen = changed | (others & (np.cumsum(others) <= SLICE_CASES))
            scene = open_scene(archive, history, at_us, self._serving.backend)
            verdicts = scene._replace(cases=scene.cases.take(chosen)).verdicts()
            if first:
                _rehearse(archive.snapshot, scene)
            ended = outcomes(history.find(closed), scene.deadline) if len(closed) else []
            self.finished, self.backend = archive.finished_cases(), history.backend_used
        rows = Board.judged(verdicts, ids, lengths, self._round)
        self._note(self._clerk.news(verdicts, rules, at_us), closed, ended, at_us, first)
        moved = pa.concat_arrays([strings([]), ids.filter(to_arrow(changed)), closed]).to_pylist()
        self.board = Board(rows, at_us) if first else self.board.updated(rows, closed, at_us, moved)
        self._round_s += time.monotonic() - start_s
        if self._in_round and not (waiting & ~chosen).any():
            self._in_round = False
            rest_s = 0.0 if first else REST * self._round_s
            self._rest_until_s = time.monotonic() + max(LEAST_REST_S, rest_s)

    def _note(
        self, news: pa.Table, closed: pa.StringArray, ended: list[Ended], at_us: int, first: bool
    ) -> None:
        if len(news) or ended or first:
            with self._desk.writing() as writer:
                self._clerk.write(writer, news, at_us)
                ledger.add_outcomes(writer.connection, ended)
                newest = ledger.newest_alert(writer.connection)
            self.newest_alert = newest
        self._clerk.remember(news, closed)


def _rehearse(snapshot: Snapshot, scene: Scene) -> None:
    """Judge some past states, so that no live event waits for a kernel to be compiled."""
    for entry in snapshot.entries()[:1]:
        log = snapshot.segment(entry.id)
        states = log.prefixes(np.arange(min(len(log.case), 200)))
        scene._replace(cases=Cases.running(states, scene.cases.rules), now_us=None).verdicts()
