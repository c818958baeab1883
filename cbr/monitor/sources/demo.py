"""A monitor with invented cases flowing through it, an hour each second."""

from __future__ import annotations

import threading

from cbr.api.base import CaseBase
from cbr.data.infer.zones import DAY, SECOND
from cbr.data.log import EventLog
from cbr.data.samples import retail
from cbr.kernels.backends import Backend
from cbr.monitor.http.server import serve
from cbr.monitor.monitor import Monitor
from cbr.monitor.options import MonitorOptions

from .replay import play

SPEED = 3600
ORDERS_A_DAY = 60
DAYS = 600
HEAD_START_DAYS = 14


def serve_orders(base: CaseBase, port: int, backend: Backend) -> None:
    start_s, day_s = retail.NOW_S - HEAD_START_DAYS * DAY // SECOND, DAY // SECOND
    orders = retail.arrivals(ORDERS_A_DAY * DAYS, start_s, DAYS * day_s, seed=1)
    base.load(orders.filter(orders.time_us <= retail.NOW_S * SECOND).to_table())
    serve_flow(base, orders.filter(orders.time_us > retail.NOW_S * SECOND), port, backend)


def serve_flow(base: CaseBase, coming: EventLog, port: int, backend: Backend) -> None:
    def feed(monitor: Monitor) -> None:
        arguments = coming, SPEED, lambda events: monitor.intake.accept([events]), monitor.stop.wait
        threading.Thread(target=play, args=arguments, daemon=True).start()

    serve(base.path, MonitorOptions(port=port, clock="events", backend=backend), feed)
