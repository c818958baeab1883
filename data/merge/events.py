"""Order events, and keep each once.

An event is its case, activity, lifecycle, resource and time, plus its number among equals in its
source. So exact repeats within a file stay, and overlapping files add only what is new.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cbr.data.columns import (
    FEW,
    TEXT,
    Codes,
    Flags,
    Ints,
    codes_of,
    from_codes,
    places,
    single,
    stable_hash,
    strings,
    text,
    to_arrow,
    to_numpy,
    trimmed,
)
from cbr.data.log import CORE, LOCAL, RESERVED, SNAPSHOT, EventLog, offsets_of

from .list_history import with_list_history
from .repeated_hour import with_passes_settled
from .snapshots import ROW_BEGINS
from .ties import by_sorting_column


class Batch(NamedTuple):
    """Consecutive events of one source: a file, a table or a request. Later sources are newer.

    `table` has the columns of `CORE`, then attributes. Time is `TIME`; the others are strings or
    `TEXT`. Case, activity and time have no nulls. Empty text is null.
    """

    source: int
    table: pa.Table


def merge(batches: Iterable[Batch]) -> EventLog:
    """One log, its cases sorted by id. Where an event recurs, its newest attributes win."""
    batches = [batch for batch in batches if batch.table.num_rows]
    if not batches:
        return EventLog.empty()
    few = sum(batch.table.num_rows for batch in batches) <= FEW
    table = pa.concat_tables([_encoded(b.table, few) for b in batches], promote_options="default")
    sources = np.array([batch.source for batch in batches], np.int32)
    if (sources == sources[0]).all():
        return merge_rows(table, np.broadcast_to(sources[0], len(table)))
    return merge_rows(table, sources.repeat([batch.table.num_rows for batch in batches]))


def merge_rows(table: pa.Table, source: NDArray[Any], is_grouped: bool = False) -> EventLog:
    """`merge` for one table whose rows each have a source.

    If the rows of each case lie together, saying that it `is_grouped` spares sorting the ids.
    """
    runs = _coded_ids(single(table["case"])) if is_grouped else None
    ids, case = (runs.dictionary, codes_of(runs)) if runs else _cases(table["case"])
    table = with_passes_settled(table, case, source)
    if SNAPSHOT in table.column_names:
        table, case, source = with_list_history(table.drop_columns("case"), case, source)
    time_us = to_numpy(table["time"])
    order = _order(case, time_us)
    apart = ("case", "time", ROW_BEGINS)
    columns = {name: text(table[name]) for name in table.column_names if name not in apart}
    if source.strides[0] and source.min() != source.max():
        order = _once(order, case, time_us, source, columns)
    order = by_sorting_column(order, case, time_us, columns)
    columns["time"] = to_arrow(time_us).view(table["time"].type)
    names = [*CORE[1:], *(name for name in columns if name not in CORE)]
    events = pa.table({name: columns[name] for name in names})
    if len(order) < len(events) or (order[1:] < order[:-1]).any():
        events, case = events.take(to_arrow(order)), case[order]
    firsts = np.flatnonzero(_changes(case))
    ids = ids if len(firsts) == len(ids) else ids.take(to_arrow(case[firsts]))
    return EventLog(ids, np.append(firsts, len(case)), events)


def extend(old: EventLog, new: EventLog) -> EventLog:
    """The events of both logs, each once."""
    if not len(old):
        return new
    return merge([Batch(0, old.to_table()), Batch(1, new.to_table())])


def differs(old: EventLog, merged: EventLog) -> Flags:
    """For each case of `merged`, an extension of `old`: whether it gained or changed anything."""
    before = places(merged.ids, old.ids)
    changed = np.append(old.lengths, 0)[before] != merged.lengths
    same = np.flatnonzero(~changed)
    if len(same):
        was, now = old.take(before[same]), merged.take(same)
        names = [*now.attributes, *RESERVED]
        if SNAPSHOT in now.events.column_names:  # only then can an event have been replaced
            names = [*names, "activity", "resource"]
        changed[same[now.case[was.time_us != now.time_us]]] = True
        for name in names:
            recode = np.append(places(was.names(name), now.names(name)), -1)
            gone = (was.codes(name) >= 0) != (now.codes(name) >= 0)
            is_other = recode[was.codes(name)] != now.codes(name)
            # The same local time from another file is no change.
            changed[same[now.case[gone | (is_other & (name != LOCAL))]]] = True
    return changed


def _encoded(table: pa.Table, few: bool) -> pa.Table:
    """Equal types in every batch: dictionaries, but for the time and the ids of `few` events."""
    columns = dict(zip(table.column_names, table.columns, strict=True))
    for name, column in columns.items():
        if name == "case" and few:
            columns[name] = column.cast(pa.string())
        elif name == "case":
            columns[name] = pa.chunked_array(map(_coded_ids, column.chunks), TEXT)
        elif name != "time" and not pa.types.is_dictionary(column.type):
            columns[name] = pc.dictionary_encode(column)
    return pa.table(columns)


def _coded_ids(ids: pa.Array) -> pa.DictionaryArray:
    """Most ids are rare, so plain ones are not hashed here: each run of one gets an entry."""
    if ids.type == TEXT:
        return ids if len(ids.dictionary) <= len(ids) else trimmed(ids)
    ids = ids.cast(pa.string())
    begins = np.append(True, to_numpy(pc.not_equal(ids[1:], ids[:-1])))[: len(ids)]
    return from_codes(np.cumsum(begins, dtype=np.int32) - 1, ids.filter(to_arrow(begins)))


def _cases(column: pa.ChunkedArray) -> tuple[pa.StringArray, Codes]:
    """The sorted ids, of which some may be unused, and each row's place among them."""
    if len(column) <= FEW:
        ids = sorted(set(named := column.to_pylist()))
        return strings(ids), np.array([ids.index(name) for name in named], np.int32)
    chunks = [_coded_ids(chunk) for chunk in column.chunks if len(chunk)]
    names = pa.concat_arrays([chunk.dictionary for chunk in chunks])
    if pc.less(names[1:], names[:-1]).true_count:
        encoded = pc.dictionary_encode(names)
        order = pc.sort_indices(encoded.dictionary)
        place = np.empty(len(order), np.int32)
        place[to_numpy(order)] = np.arange(len(order), dtype=np.int32)
        ids, place = encoded.dictionary.take(order), place[codes_of(encoded)]
    else:
        runs = _coded_ids(names)
        ids, place = runs.dictionary, codes_of(runs)
    own = np.split(place, np.cumsum([len(chunk.dictionary) for chunk in chunks[:-1]], dtype=int))
    found = [to_arrow(some).take(chunk.indices) for some, chunk in zip(own, chunks, strict=True)]
    return ids, to_numpy(pa.chunked_array(found))


def _order(case: Codes, time_us: Ints) -> Ints:
    """Rows by case, time and arrival. Most cases arrive in time order and need no second sort."""
    order = np.arange(len(case))
    if (case[1:] < case[:-1]).any():
        keys = (case.astype(np.int64) << 32) | order
        keys.sort()
        order, case = keys & 0xFFFFFFFF, (keys >> 32).astype(np.int32)
        time_us = time_us[order]
    backwards = (time_us[1:] < time_us[:-1]) & (case[1:] == case[:-1])
    if backwards.any():
        unsorted = np.zeros(case[-1] + 1, np.bool_)
        unsorted[case[1:][backwards]] = True
        at = np.flatnonzero(unsorted[case])
        order[at] = order[at][np.lexsort((time_us[at], case[at]))]
    return order


def _once(
    order: Ints, case: Codes, time_us: Ints, source: NDArray[Any], columns: dict[str, pa.Array]
) -> Ints:
    """Drop the later copies of an event from `order`, and give the first one their attributes."""
    starts = _changes(case[order], time_us[order])
    at = np.flatnonzero(~(starts & np.append(starts[1:], True)))  # events that share a moment
    if not len(at):
        return order
    rows = order[at]
    kind: list[NDArray[Any]] = [np.cumsum(starts)[at]]
    kind += [codes_of(columns[name])[rows] for name in ("activity", "lifecycle", "resource")]
    by_source = np.lexsort((source[rows], *kind[::-1]))
    at, rows, kind = at[by_source], rows[by_source], [key[by_source] for key in kind]
    step = np.arange(len(rows))
    number = step - np.maximum.accumulate(np.where(_changes(*kind, source[rows]), step, 0))
    group = np.cumsum(_changes(*kind))
    by_event = np.lexsort((number, group))  # stable, so the copies of an event go old to new
    at, rows = at[by_event], rows[by_event]
    first = _changes(group[by_event], number[by_event])
    if first.all():
        return order
    event, kept = np.cumsum(first) - 1, rows[first]
    for name in columns.keys() - set(CORE):
        codes = codes_of(columns[name]).copy()
        given = np.flatnonzero(codes[rows] >= 0)
        newest = given[np.diff(event[given], append=-1) != 0]
        codes[kept[event[newest]]] = codes[rows[newest]]
        columns[name] = from_codes(codes, columns[name].dictionary)
    return np.delete(order, at[~first])


def _changes(*keys: NDArray[Any]) -> Flags:
    """True at the first row, and wherever a key differs from the row before."""
    changed = np.zeros(len(keys[0]), np.bool_)
    changed[:1] = True
    for key in keys:
        changed[1:] |= key[1:] != key[:-1]
    return changed


def scatter(table: pa.Table, count: int) -> dict[int, pa.Table]:
    """A batch's events for each of that many buckets, in their order."""
    table = table.combine_chunks()
    bucket = stable_hash(single(table["case"]).cast(pa.string())) % np.uint64(count)
    bucket = bucket.astype(np.min_scalar_type(count))  # a small type sorts by radix
    table = table.take(to_arrow(np.argsort(bucket, kind="stable")))
    edges = offsets_of(np.bincount(bucket, minlength=count)).tolist()
    return {
        i: _lean(table.slice(edges[i], edges[i + 1] - edges[i]))
        for i in np.flatnonzero(np.diff(edges)).tolist()
    }


def _lean(piece: pa.Table) -> pa.Table:
    """Without this, every piece would carry the whole batch's dictionary of rare values."""
    for i, column in enumerate(piece.columns):
        if pa.types.is_dictionary(column.type) and len(column.chunk(0).dictionary) > len(column):
            piece = piece.set_column(i, piece.field(i), trimmed(column.chunk(0)))
    return piece
