"""Build a case's history from the rows that successive ticket lists have for it.

Every version of a row is kept. A milestone gets its time from the newest row that has its column,
and has the values that the case had then. A snapshot that no milestone shows becomes an event of
its own: a step if the status changed, and otherwise an update. So a case that was listed once has
only its milestones, unless its status contradicts them.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cbr.data.columns import (
    TEXT,
    TIME,
    Codes,
    Flags,
    Ints,
    encode_text,
    flag_run_starts,
    from_codes,
    is_not_null,
    map_values,
    repeat_text,
    to_arrow,
    to_codes,
    to_numpy,
    to_strings,
    trim_dictionary,
    with_values,
)
from cbr.data.infer.zones import DAY, get_zone, to_utc, to_wall
from cbr.data.log import CATEGORY, LOCAL, NO_LONGER_LISTED, SNAPSHOT, STATED, UPDATE
from cbr.data.profiles.vocabulary import Category, find_status_column, is_closing, parse_category

from .local_times import parse_mark
from .snapshots import NO_VERSION, ROW_BEGINS, SnapshotVersions, had_column, is_change

Columns = dict[str, pa.DictionaryArray]
_NON_VALUE_COLUMNS = ("activity", SNAPSHOT, STATED, ROW_BEGINS)
_HOUR_US = DAY // 24


class ListEvents(NamedTuple):
    """Events from ticket lists, ordered by case and arrival.

    `origin` numbers what each event came from: a row of a list, or a history that was merged
    before.
    """

    case: NDArray[Any]
    origin: Ints
    time_us: Ints
    versions: SnapshotVersions
    columns: Columns


class CaseSnapshots(NamedTuple):
    """The versions of each case's row in order of time, each with all the values known by then."""

    case: Ints
    time_us: Ints
    dated: Flags
    columns: Columns

    def take(self, rows: Ints) -> CaseSnapshots:
        columns = {name: column.take(to_arrow(rows)) for name, column in self.columns.items()}
        return CaseSnapshots(self.case[rows], self.time_us[rows], self.dated[rows], columns)


def with_list_history(
    table: pa.Table, case: Codes, source: NDArray[Any]
) -> tuple[pa.Table, Codes, NDArray[Any]]:
    """Replace the events that come from lists by the history that they add up to."""
    columns = {name: encode_text(table[name]) for name in table.column_names if name != "time"}
    time_us = to_numpy(table["time"])
    rows, origin = _find_rows_to_rebuild(columns, case, source)
    if not len(rows):
        return table, case, source
    chosen = {name: column.take(to_arrow(rows)) for name, column in columns.items()}
    events = ListEvents(
        case[rows], origin, time_us[rows], SnapshotVersions.from_column(chosen[SNAPSHOT]), chosen
    )
    events = _with_second_passes(events)
    snapshots, milestones = _combine(events)
    history, history_case = _build_history(events, snapshots, milestones)
    kept = ~_is_listed_again(columns["activity"], case, time_us, snapshots)
    kept[rows] = False
    others = pa.table(columns | {"time": table["time"]}).filter(to_arrow(kept))
    table = pa.concat_tables([others, history], promote_options="default")
    newest_source = np.full(len(history), source.max())
    return table, np.append(case[kept], history_case), np.append(source[kept], newest_source)


def _with_second_passes(events: ListEvents) -> ListEvents:
    """Move a row to the second pass of a repeated hour if it follows a later one of that hour.

    An update at 02:10 that arrives after one at 02:50 was made after the clocks went back.
    """
    version_us, time_us = events.versions.time_us.copy(), events.time_us.copy()
    starts = np.flatnonzero(flag_run_starts(events.origin))
    newest_us, case = np.maximum.reduceat(version_us, starts), events.case[starts]
    is_later = ~flag_run_starts(case) & events.versions.dated[starts]
    steps_back = is_later & (np.abs(np.diff(newest_us, prepend=0)) < 2 * _HOUR_US)
    for number in np.flatnonzero(steps_back).tolist() if LOCAL in events.columns else ():
        mark, new_us = events.columns[LOCAL][starts[number]].as_py(), newest_us[number]
        if not (mark and new_us < newest_us[number - 1] and (name := parse_mark(mark).zone)):
            continue
        zone = get_zone(name)
        (first_us,), (length_us,) = to_utc(to_wall(np.array([new_us]), zone), zone)
        is_earlier = (events.case == case[number]) & (events.origin < events.origin[starts[number]])
        fits = new_us == first_us and newest_us[number - 1] <= new_us + length_us
        if fits and new_us not in version_us[is_earlier]:
            rows = events.origin == events.origin[starts[number]]
            for times_us in (version_us, time_us):
                times_us[rows & (times_us == new_us)] += length_us
            newest_us[number] += length_us
    return events._replace(time_us=time_us, versions=events.versions._replace(time_us=version_us))


def _get_categories(columns: Columns, count: int) -> Ints:
    column = columns.get(CATEGORY, pa.nulls(count, TEXT))
    return map_values(column, parse_category, Category.UNKNOWN)


def _flag_run_ends(*keys: NDArray[Any]) -> Flags:
    """Flag the last row of each run of equal keys."""
    return np.roll(flag_run_starts(*keys), -1)


def _find_rows_to_rebuild(columns: Columns, case: Codes, source: NDArray[Any]) -> tuple[Ints, Ints]:
    """Return the list events of the cases that need more than milestones, and their origins."""
    rows = np.flatnonzero(is_not_null(columns[SNAPSHOT]))
    rows = rows[np.lexsort((source[rows], case[rows]))]
    begins, owner = flag_run_starts(case[rows], source[rows]), case[rows]
    wanted = np.zeros(case.max(initial=0) + 1, np.bool_)
    if ROW_BEGINS in columns:
        is_new = is_not_null(columns[ROW_BEGINS])[rows]
        begins |= is_new
        closed = np.zeros_like(wanted)
        closed[owner[map_values(columns["activity"], is_closing, False)[rows]]] = True
        category = _get_categories(columns, len(case))[rows]
        contradicts = np.where(closed[owner], category == Category.OPEN, category > Category.OPEN)
        wanted[owner[is_new & (contradicts | is_change(columns[SNAPSHOT])[rows])]] = True
    wanted |= np.bincount(owner[begins], minlength=len(wanted)) > 1
    return rows[wanted[owner]].astype(np.int64), np.cumsum(begins, dtype=np.int64)[wanted[owner]]


def _find_version_times(events: ListEvents) -> Ints:
    """Return each event's version. Of rows that name no update, the later arrival is the newer."""
    version_us, origin = events.versions.time_us, events.origin
    firsts = np.flatnonzero(flag_run_starts(origin))
    place = np.cumsum(flag_run_starts(origin)) - 1
    last_event_us = np.maximum.reduceat(events.time_us, firsts)
    version_us = np.where(version_us == NO_VERSION, last_event_us[place], version_us)
    # A running maximum within each case, on ranks, so that cases can be laid end to end.
    distinct_us, rank = np.unique(np.maximum.reduceat(version_us, firsts), return_inverse=True)
    floor = events.case[firsts].astype(np.int64) * len(distinct_us)
    before = np.roll(np.maximum.accumulate(floor + rank), 1) - floor
    before_us = np.where(
        flag_run_starts(floor), NO_VERSION, distinct_us[before.clip(0, rank.max())]
    )
    return np.where(events.versions.dated, version_us, np.maximum(version_us, before_us[place]))


def _combine(events: ListEvents) -> tuple[CaseSnapshots, Ints]:
    """Return the snapshots of each case, and the events that are its milestones now."""
    version_us = _find_version_times(events)
    order = np.lexsort((events.versions.time_us, events.origin, version_us, events.case))
    case, origin, version_us = events.case[order], events.origin[order], version_us[order]
    stated = events.columns.get(STATED, pa.nulls(len(order), TEXT)).take(to_arrow(order))
    states_all = ~is_not_null(
        stated
    )  # as in an export of ours, which has every value on every event
    activity = events.columns["activity"].take(to_arrow(order))
    step = np.where(events.versions.is_change[order], -1, to_codes(activity))
    is_milestone = np.zeros(len(order), np.bool_)
    for code in np.unique(step[step >= 0]).tolist():
        is_stated = (
            states_all | had_column(stated, activity.dictionary[code].as_py()) | (step == code)
        )
        newest = np.flatnonzero(is_stated)[_flag_run_ends(case[is_stated])]
        is_milestone |= (step == code) & np.isin(origin, origin[newest])

    last = np.flatnonzero(_flag_run_ends(case, version_us))
    columns = {
        STATED: _unite_stated_columns(stated, np.cumsum(flag_run_starts(case, version_us)) - 1)
    }
    case_begins = flag_run_starts(case)
    for name in events.columns.keys() - _NON_VALUE_COLUMNS:
        codes, is_stated = to_codes(events.columns[name])[order], had_column(stated, name)
        # A column that was added while reading is in no list's `STATED`, so any value counts.
        is_stated |= states_all | case_begins | ((codes >= 0) & ~np.isin(case, case[is_stated]))
        latest = np.maximum.accumulate(np.where(is_stated, np.arange(len(order)), 0))
        columns[name] = from_codes(codes[latest[last]], events.columns[name].dictionary)
    columns = {name: columns[name] for name in (*events.columns, STATED) if name in columns}
    snapshots = CaseSnapshots(
        case[last], version_us[last], events.versions.dated[order[last]], columns
    )
    values = [to_codes(column) for name, column in columns.items() if name not in (STATED, LOCAL)]
    is_informative = snapshots.dated | flag_run_starts(snapshots.case, *values)
    return snapshots.take(np.flatnonzero(is_informative)), np.sort(order[is_milestone])


def _unite_stated_columns(stated: pa.DictionaryArray, snapshot: Ints) -> pa.DictionaryArray:
    """Return for each snapshot the union of the columns that its copies have."""
    codes, names = to_codes(stated), stated.dictionary.to_pylist()
    union_codes = codes[flag_run_starts(snapshot)].copy()
    while len(differing := np.flatnonzero((codes != union_codes[snapshot]) & (codes >= 0))):
        first, second = int(union_codes[snapshot[differing[0]]]), int(codes[differing[0]])
        alike = differing[
            (union_codes[snapshot[differing]] == first) & (codes[differing] == second)
        ]
        union = " ".join(sorted({*names[second].split(), *(names[first].split() * (first >= 0))}))
        names += [union] * (union not in names)
        union_codes[snapshot[alike]] = names.index(union)
        codes = codes.copy()
        codes[alike] = -1
    return from_codes(union_codes, to_strings(names))


def _build_history(
    events: ListEvents, snapshots: CaseSnapshots, milestones: Ints
) -> tuple[pa.Table, Ints]:
    """Return the events of the history, ordered by case, and the case of each.

    They are the milestones, and the snapshots that no milestone shows.
    """
    milestones = milestones[np.lexsort((events.time_us[milestones], events.case[milestones]))]
    case, time_us = events.case[milestones], events.time_us[milestones]
    steps = events.columns["activity"].take(to_arrow(milestones))
    closes = map_values(steps, is_closing, False)
    shown = _choose_snapshots(case, time_us, closes, snapshots)

    count = len(snapshots.case)
    is_first, category = flag_run_starts(snapshots.case), _get_categories(snapshots.columns, count)
    is_finished, is_open = category > Category.OPEN, category == Category.OPEN
    on_milestone, on_closing = (
        np.isin(np.arange(count), indexes) for indexes in (shown, shown[closes])
    )
    is_implied = (is_first & on_milestone & ~is_finished) | on_closing
    change_us = snapshots.time_us.copy()
    np.maximum.at(change_us, shown[closes], time_us[closes])
    start_us = np.full(snapshots.case.max() + 1, NO_VERSION)
    start_us[case[flag_run_starts(case)]] = time_us[flag_run_starts(case)]
    change_us = np.maximum(change_us, start_us[snapshots.case])

    activity, is_step = repeat_text(UPDATE, count), np.zeros(count, np.bool_)
    value_names = [name for name in snapshots.columns if name not in _NON_VALUE_COLUMNS]
    if name := find_status_column(value_names):
        status = snapshots.columns[name]
        is_step = is_not_null(status) & (
            flag_run_starts(snapshots.case, to_codes(status)) | on_closing
        )
        activity = with_values(activity, np.flatnonzero(is_step), status.filter(to_arrow(is_step)))
    at_milestone = np.isin(np.arange(count), shown[time_us == snapshots.time_us[shown]])
    is_implied |= at_milestone & ~is_step & ~is_first
    changes = np.flatnonzero(~is_implied | (on_closing & is_open))
    activity = encode_text(pa.chunked_array([steps, activity.take(to_arrow(changes))]))
    shown, time_us = np.append(shown, changes), np.append(time_us, change_us[changes])
    order = np.lexsort((shown, time_us, snapshots.case[shown]))
    values = snapshots.take(shown[order])
    columns = values.columns | {
        "activity": trim_dictionary(activity.take(to_arrow(order))),
        "time": to_arrow(time_us[order]).view(TIME),
        SNAPSHOT: SnapshotVersions(
            values.time_us, values.dated, order >= len(milestones)
        ).to_column(),
    }
    return pa.table(columns), values.case


def _choose_snapshots(case: Ints, time_us: Ints, closes: Flags, snapshots: CaseSnapshots) -> Ints:
    """Choose for each milestone the snapshot whose values it shows.

    That is the last one before it, or else the case's first. A closing milestone shows the first
    one after it, which is the one that reported the closing.
    """
    _, rank = np.unique(np.append(time_us, snapshots.time_us), return_inverse=True)
    keys = np.append(case, snapshots.case).astype(np.int64) * len(rank) + rank
    wanted, versions = keys[: len(case)], keys[len(case) :]
    first, last = snapshots.case.searchsorted(case), snapshots.case.searchsorted(case, "right") - 1
    before = np.where(flag_run_starts(case), first, versions.searchsorted(wanted, "right") - 1)
    return np.where(closes, versions.searchsorted(wanted), before).clip(first, last)


def _is_listed_again(
    activity: pa.DictionaryArray, case: Codes, time_us: Ints, snapshots: CaseSnapshots
) -> Flags:
    """Flag the `NO_LONGER_LISTED` events of cases that a list has shown again since."""
    flags = map_values(activity, NO_LONGER_LISTED.__eq__, False)
    rows = np.flatnonzero(flags)
    newest = snapshots.case.searchsorted(case[rows], "right") - 1
    is_finished = _get_categories(snapshots.columns, len(snapshots.case))[newest] > Category.OPEN
    is_later = snapshots.time_us[newest] > time_us[rows]
    flags[rows] = (snapshots.case[newest] == case[rows]) & (is_finished | is_later)
    return flags
