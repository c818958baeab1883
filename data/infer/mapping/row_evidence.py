"""What the values of a list show about columns and statuses whose names we do not know."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cbr.data.columns import Floats, codes_of, is_given
from cbr.data.infer.missing import is_no_time, is_placeholder
from cbr.data.infer.times import layouts_for, readings
from cbr.data.infer.zones import DAY
from cbr.data.options import ReadOptions
from cbr.data.profiles.vocabulary import (
    Category,
    Stage,
    category_of,
    is_closing,
    is_usual_status,
    stage_of,
    status_column,
)

from .memory import Known
from .sample import Sample

_ROWS = 2000
_MOST_STATUSES = 200
_YEAR_US = 365 * DAY


def judge_by_values(
    sample: Sample,
    options: ReadOptions,
    steps: Sequence[str],
    updated: str | None,
    known: Known | None,
) -> tuple[list[str], str | None]:
    """Return the `steps` whose values show that they are not milestones, and the update column.

    What an earlier list with these columns showed still holds, since this one may be a single row.
    """
    before = {*known.milestones, *known.no_steps} if known else set()
    if not (doubtful := [name for name in steps if name not in before]):
        no_steps = [name for name in steps if known and name in known.no_steps]
        return no_steps, known.updated if known and known.updated in no_steps else None
    has_status = bool(status_column(sample.names))
    kinds_by_layout = [
        {name: _kind(name, times, updated, has_status) for name in doubtful}
        for times in _possible_times(sample, options, [*steps, *filter(None, [updated])])
    ]
    no_steps = [name for name in doubtful if all(kinds[name] for kinds in kinds_by_layout)]
    updates = [name for name in no_steps if kinds_by_layout[0][name] == "updated"]
    if known:
        no_steps += [name for name in steps if name in known.no_steps]
        updates += [name for name in steps if name == known.updated]
    return no_steps, next(iter(updates), None)


def _possible_times(
    sample: Sample, options: ReadOptions, names: Sequence[str]
) -> list[dict[str, Floats]]:
    """Read the first rows in each layout that fits them best. NaN stands for no time."""
    columns = {
        name: readings(sample.first_cells(name, _ROWS), layouts_for(options), None)
        for name in names
    }
    counts = {
        layout: sum(int(column[layout].ok.sum()) for column in columns.values())
        for layout in layouts_for(options)
    }
    return [
        {
            name: np.where(ok & ~is_placeholder(us, ok), us, np.nan)
            for name, column in columns.items()
            for us, ok in [column[layout][:2]]
        }
        for layout, count in counts.items()
        if count == max(counts.values())
    ]


def _kind(name: str, times: dict[str, Floats], updated: str | None, has_status: bool) -> str | None:
    """Return what the values of a column of times show it to be, or None if it may be a step."""
    values, filled = times[name], ~np.isnan(times[name])
    opening = next(
        (times[other] for other in times if other != updated and stage_of(other) == Stage.OPENING),
        None,
    )
    closing = next(
        (times[other] for other in times if other not in (name, updated) and is_closing(other)),
        None,
    )
    if not filled.any() or values is opening or is_closing(name):
        return None
    if opening is not None and (values < opening - DAY)[filled].mean() > 0.5:
        # A step may precede the creation, but not by years, and not at one time for many cases.
        is_shared = len(np.unique(values[filled])) <= filled.sum() / 2
        if stage_of(name) is None or is_shared or (values < opening - _YEAR_US).any():
            return "of another object, or a duration"
    if stage_of(name) is not None:
        return None
    if updated and (values > times[updated] + DAY)[filled].mean() > 0.2:
        return "due or viewed"
    if closing is None or np.isnan(closing).all():
        return None
    closed = ~np.isnan(closing)
    is_latest = filled.all() and not (values < closing).any()
    if is_latest and has_status and (values == closing).any():
        return "updated"
    if not closed.all() and filled[~closed].mean() >= 0.8:
        return "due or viewed" if (values > closing)[closed].mean() >= 0.3 else None
    return None


def own_statuses(
    sample: Sample, status: str, milestones: Sequence[str], known: Known | None, has_tickets: bool
) -> dict[str, str]:
    """Classify custom statuses as done or open, by whether their rows have a closing time."""
    categories = dict(known.statuses) if known else {}
    column = sample.column(status)
    closed = np.zeros(len(column), np.bool_)
    for times in map(sample.column, filter(is_closing, milestones)):
        closed |= is_given(times) & ~np.append(is_no_time(times.dictionary), True)[codes_of(times)]
    if not closed.any() or len(column.dictionary) > _MOST_STATUSES:
        return categories
    if not (has_tickets or any(map(is_usual_status, column.dictionary.to_pylist()))):
        return categories  # a `State` may be a place
    codes = codes_of(column)
    for code, name in enumerate(column.dictionary.to_pylist()):
        rows = closed[codes == code]
        if len(rows) >= 3 and not category_of(name) and not name.lstrip("-").isdigit():
            if rows.mean() >= 0.75:
                categories[name] = Category.DONE.name.lower()
            elif rows.mean() <= 0.5:
                categories[name] = Category.OPEN.name.lower()
    return categories
