"""A seeded retail ordering workflow, from new order to delivery.

Delays have causes that show early: the South warehouse is slow, large orders take long to pick,
a stock-out adds a reorder, some credit checks need a review, and remote regions are far to drive.

The `delay` label follows the time from order to delivery: `none` up to 4 days, `minor` up to 5.5,
`moderate` up to 8, `severe` beyond. Then 2% of the labels move by one class, at random.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cbr.data.columns import TIME, Flags, Floats, Ints, from_codes, to_arrow, to_strings
from cbr.data.log import EventLog, to_offsets

TEAMS = {
    "New order": "shop",
    "Check credit": "finance",
    "Check stock": "stock",
    "Reorder stock": "stock",
    "Pick items": "picker",
    "Pack order": "packer",
    "Issue invoice": "finance",
    "Dispatch": "dock",
    "Reach hub": "driver",
    "Deliver": "driver",
}
STEPS = list(TEAMS)
END = STEPS[-1]
LABEL = "delay"
VALUES = {
    "warehouse": ["North", "East", "West", "South"],
    "region": ["city", "town", "remote"],
    "service": ["standard", "express"],
    "items": [str(count) for count in range(100)],
    LABEL: ["none", "minor", "moderate", "severe"],
}
ATTRIBUTES = list(VALUES)
LIMITS_H = (96, 132, 192)
FLUCTUATION = 0.02
NOW_S = 1_735_689_600  # 2025-01-01: finished orders ended in the year before, running ones are cut
YEAR_S = 365 * 86_400
CHUNK = 50_000
_TEAM_SIZE = 8
_REORDER = STEPS.index("Reorder stock")


class _Orders(NamedTuple):
    """Randomly drawn orders, before they are placed in time."""

    offset_s: Ints  # [order, step]: the time since the order was placed
    taken: Flags  # [order, step]
    attributes: NDArray[Any]  # [order, attribute]: indexes into VALUES


def generate_orders(
    cases: int, running: int = 0, seed: int = 0, chunk: int = CHUNK
) -> Iterator[EventLog]:
    """Generate `cases` delivered orders, then `running` ones open at `NOW_S`, in several logs."""
    for first in range(0, cases, chunk):
        rng = np.random.default_rng([seed, 0, first])
        drawn = _draw_orders(rng, min(chunk, cases - first))
        share = (first + np.arange(len(drawn.taken))) / cases
        start_s = NOW_S - YEAR_S + (share * YEAR_S).astype(np.int64) - drawn.offset_s[:, -1]
        yield _to_log(rng, drawn, start_s, f"order-{seed}-", first)
    for first in range(0, running, chunk):
        rng = np.random.default_rng([seed, 1, first])
        drawn, age_s = _draw_open_orders(rng, min(chunk, running - first))
        drawn.taken[drawn.offset_s > age_s[:, None]] = False
        drawn.attributes[:, -1] = -1
        yield _to_log(rng, drawn, NOW_S - age_s, f"order-{seed}-", cases + first)


def generate_arrivals(cases: int, start_s: int, span_s: int, seed: int) -> EventLog:
    """Generate whole orders that are placed evenly over a span of time, to feed a monitor."""
    rng = np.random.default_rng([seed, 2])
    drawn = _draw_orders(rng, cases)
    drawn.attributes[:, -1] = -1
    return _to_log(rng, drawn, start_s + np.arange(cases) * span_s // cases, f"order-{seed}-", 0)


def _draw_orders(rng: np.random.Generator, count: int) -> _Orders:
    def draw_hours(mean: float, shape: float = 6.0) -> Floats:
        return rng.gamma(shape, mean / shape, count)

    warehouse = rng.choice(4, count, p=[0.3, 0.28, 0.24, 0.18])
    region = rng.choice(3, count, p=[0.55, 0.33, 0.12])
    express = rng.random(count) < 0.2
    items = np.clip(rng.lognormal(1.8, 0.8, count), 1, 99).astype(np.int64)
    stock_out = rng.random(count) < 0.08 + 0.006 * items
    review = rng.random(count) < 0.07
    pace = np.where(express, 0.7, 1.0)
    waits_h = [
        np.zeros(count),
        draw_hours(2) + review * draw_hours(30, 4),
        draw_hours(1.5),
        stock_out * draw_hours(100, 3),
        pace * draw_hours(8) * np.where(warehouse == 3, 4.5, 1.0) * (1 + items / 60),
        pace * draw_hours(3),
        draw_hours(2),
        pace * draw_hours(8, 10),
        pace * draw_hours(12, 12),
        pace * draw_hours(14, 8) * np.array([1.0, 1.4, 3.6])[region],
    ]
    taken = np.ones((count, len(STEPS)), np.bool_)
    taken[:, _REORDER] = stock_out
    offset_s = np.ceil(np.column_stack(waits_h) * 3600).astype(np.int64).cumsum(axis=1)
    label = np.searchsorted(LIMITS_H, offset_s[:, -1] / 3600)
    label += (rng.random(count) < FLUCTUATION) * rng.choice([-1, 1], count)
    label = 3 - np.abs(3 - np.abs(label))  # a move off the scale turns back
    attributes = np.column_stack([warehouse, region, express, items, label]).astype(np.int32)
    return _Orders(offset_s, taken, attributes)


def _draw_open_orders(rng: np.random.Generator, count: int) -> tuple[_Orders, Ints]:
    """Draw orders that are open at one moment, and their ages. Long orders are likelier."""
    pool = _draw_orders(rng, 8 * count)
    duration_s = pool.offset_s[:, -1]
    caught = rng.choice(8 * count, count, replace=False, p=duration_s / duration_s.sum())
    return _Orders._make(part[caught] for part in pool), rng.integers(0, duration_s[caught])


def _to_log(
    rng: np.random.Generator, drawn: _Orders, start_s: Ints, prefix: str, first: int
) -> EventLog:
    order, step = np.nonzero(drawn.taken)
    teams = sorted(set(TEAMS.values()))
    staff = to_strings([f"{team}-{i + 1}" for team in teams for i in range(_TEAM_SIZE)])
    team = np.array([teams.index(TEAMS[name]) for name in STEPS])[step]
    # Each warehouse has two members of each team.
    member = 2 * drawn.attributes[order, 0] + rng.integers(0, 2, len(order))
    columns = {
        "activity": from_codes(step, to_strings(STEPS)),
        "time": to_arrow((start_s[order] + drawn.offset_s[order, step]) * 1_000_000).view(TIME),
        "resource": from_codes(team * _TEAM_SIZE + member, staff),
        "lifecycle": from_codes(np.full(len(order), -1), to_strings([])),
    }
    for j, (name, values) in enumerate(VALUES.items()):
        columns[name] = from_codes(drawn.attributes[order, j], to_strings(values))
    numbers = to_arrow(first + 1 + np.arange(len(start_s))).cast(pa.string())
    ids = pc.binary_replace_slice(numbers, 0, 0, prefix)
    return EventLog(ids, to_offsets(drawn.taken.sum(axis=1)), pa.table(columns))
