"""A channel for people: alerts gathered into messages, and a morning list."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cbr.data.columns import to_arrow, to_datetime, to_python
from cbr.data.infer.zones import DAY
from cbr.db.writer import SharedWriter
from cbr.measures.features.queues import team_columns
from cbr.monitor.engine import Engine
from cbr.monitor.views.outlook import outlook_on
from cbr.retain.history import SqliteHistory
from cbr.service.verdict_table import Selection

from .courier import RefusedError
from .routes import Route
from .service import Service
from .wording import MOST_CASES, Note, Wording

GATHER_S = 3.0
STALE_US = DAY // 2  # a morning list that is overdue by more than this is skipped


class Notifier:
    """A `Channel` that gathers alerts into messages, and sends the morning list."""

    def __init__(
        self, route: Route, shared: SharedWriter, engine: Engine, formatter: Wording
    ) -> None:
        self._route, self._shared, self._engine = route, shared, engine
        self._service, self.gather_s = Service(route), GATHER_S
        self._wording = replace(formatter, room=self._service.room)
        if self._service.is_mail:  # mail has no mentions, and people copy addresses out of it
            self._wording = replace(self._wording, guard=str)
        self._key = f"monitor:digest:{route.key}"
        with shared.reading() as snapshot:
            self._listed_us: int | None = snapshot.get_setting(self._key)

    def send(self, alerts: Sequence[dict[str, Any]]) -> None:
        self._service.send(self._wording.alerts(alerts))

    def send_scheduled(self) -> bool:
        """Send the morning list if it is due. A new route waits for its next scheduled time."""
        if not self._route.digest:
            return False
        board, is_new = self._engine.board, self._listed_us is None
        due_us = self._route.digest.last_us(board.at_us, board.rules.zone)
        if self._listed_us is not None and due_us <= self._listed_us:
            return False
        try:
            if should_send := not is_new and board.at_us - due_us < STALE_US:
                self._service.send(self._morning())
        except RefusedError:
            self._listed(due_us)
            raise
        self._listed(due_us)
        return should_send

    def _listed(self, due_us: int) -> None:
        self._listed_us = due_us
        with self._shared.writing() as writer:
            writer.set_setting(self._key, due_us)

    def _morning(self) -> Note:
        board, where = self._engine.publication().board, self._route.where
        slas, selection = self._route.slas or list(board.slas), Selection(where=where)
        urgent = Selection(("at_risk", "overdue"), where=where)
        table, rows = urgent.rows([board.slas[name] for name in slas])
        with self._shared.reading() as snapshot:
            history = SqliteHistory(snapshot, self._engine.cache.fork(), may_rebuild=False)
            outlook = outlook_on(board, history, slas, None, 7 * DAY, selection)
            queues = [
                f"{column} {row.group}: {row.bottleneck}."
                for column in team_columns(history.attributes())
                for row in outlook_on(board, history, slas[:1], column, 7 * DAY, selection)
                if row.bottleneck
            ]
        if (overall := outlook[0].bottleneck) and not (where and queues):
            queues.insert(0, f"{'These' if where else 'All'} cases: {overall}.")
        verdicts = to_python(table.take(to_arrow(rows[:MOST_CASES])))
        return self._wording.morning(to_datetime(board.at_us), outlook, queues, verdicts, len(rows))
