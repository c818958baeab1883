"""Merge batches of events into a log: order the events, and keep each once.

An event is identified by its case, activity, lifecycle, resource and time, and by its number among
equal events in its source. So exact repeats within a file stay, and overlapping files add only what
is new.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cbr.data.columns import (
    FEW_VALUES,
    TEXT,
    Codes,
    Flags,
    Ints,
    combine_chunks,
    encode_text,
    find_positions,
    flag_run_starts,
    from_codes,
    stable_hash,
    to_arrow,
    to_codes,
    to_numpy,
    to_strings,
    trim_dictionary,
)
from cbr.data.log import CORE, LOCAL, RESERVED, SNAPSHOT, EventLog, to_offsets

from .list_history import with_list_history
from .ordering import break_ties, with_passes_settled
from .snapshots import ROW_BEGINS


class EventBatch(NamedTuple):
    """Consecutive events of one source: a file, a table or a request. Later sources are newer.

    `table` has the columns of `CORE`, then attributes. Time is `TIME`; the others are strings or
    `TEXT`. Case, activity and time have no nulls. Empty text is null.
    """

    source: int
    table: pa.Table


def merge(batches: Iterable[EventBatch]) -> EventLog:
    """Merge batches into one log, sorted by case id. If an event recurs, its newest values win."""
    batches = [batch for batch in batches if batch.table.num_rows]
    if not batches:
        return EventLog.empty()
    few = sum(batch.table.num_rows for batch in batches) <= FEW_VALUES
    table = pa.concat_tables(
        [_encode_columns(batch.table, few) for batch in batches], promote_options="default"
    )
    sources = np.array([batch.source for batch in batches], np.int32)
    if (sources == sources[0]).all():
        return merge_rows(table, np.broadcast_to(sources[0], len(table)))
    return merge_rows(table, sources.repeat([batch.table.num_rows for batch in batches]))


def merge_rows(table: pa.Table, source: NDArray[Any], is_grouped: bool = False) -> EventLog:
    """Merge the rows of one table into a log. `source` has the number of each row's source.

    Pass `is_grouped` if the rows of each case lie together, which saves sorting the ids.
    """
    runs = _encode_ids(combine_chunks(table["case"])) if is_grouped else None
    ids, case = (runs.dictionary, to_codes(runs)) if runs else _number_cases(table["case"])
    table = with_passes_settled(table, case, source)
    if SNAPSHOT in table.column_names:
        table, case, source = with_list_history(table.drop_columns("case"), case, source)
    time_us = to_numpy(table["time"])
    order = _sort_rows(case, time_us)
    excluded = ("case", "time", ROW_BEGINS)
    columns = {
        name: encode_text(table[name]) for name in table.column_names if name not in excluded
    }
    if source.strides[0] and source.min() != source.max():
        order = _drop_copies(order, case, time_us, source, columns)
    order = break_ties(order, case, time_us, columns)
    columns["time"] = to_arrow(time_us).view(table["time"].type)
    names = [*CORE[1:], *(name for name in columns if name not in CORE)]
    events = pa.table({name: columns[name] for name in names})
    if len(order) < len(events) or (order[1:] < order[:-1]).any():
        events, case = events.take(to_arrow(order)), case[order]
    firsts = np.flatnonzero(flag_run_starts(case))
    ids = ids if len(firsts) == len(ids) else ids.take(to_arrow(case[firsts]))
    return EventLog(ids, np.append(firsts, len(case)), events)


def extend(old: EventLog, new: EventLog) -> EventLog:
    """Return the events of both logs, each once."""
    if not len(old):
        return new
    return merge([EventBatch(0, old.to_table()), EventBatch(1, new.to_table())])


def flag_changed_cases(old: EventLog, merged: EventLog) -> Flags:
    """Flag the cases of `merged`, an extension of `old`, that are new or have changed."""
    before = find_positions(merged.ids, old.ids)
    changed = np.append(old.lengths, 0)[before] != merged.lengths
    same_length = np.flatnonzero(~changed)
    if len(same_length):
        old_cases, new_cases = old.take(before[same_length]), merged.take(same_length)
        names = [*new_cases.attributes, *RESERVED]
        if SNAPSHOT in new_cases.events.column_names:  # only then can an event have been replaced
            names = [*names, "activity", "resource"]
        changed[same_length[new_cases.case[old_cases.time_us != new_cases.time_us]]] = True
        for name in names:
            recode = np.append(find_positions(old_cases.names(name), new_cases.names(name)), -1)
            is_added_or_gone = (old_cases.codes(name) >= 0) != (new_cases.codes(name) >= 0)
            is_other = recode[old_cases.codes(name)] != new_cases.codes(name)
            # The same local time from another file is no change.
            changed[
                same_length[new_cases.case[is_added_or_gone | (is_other & (name != LOCAL))]]
            ] = True
    return changed


def _encode_columns(table: pa.Table, few: bool) -> pa.Table:
    """Dictionary-encode the text columns, so that all batches have the same types.

    The case ids stay plain strings if there are only `few` events.
    """
    columns = dict(zip(table.column_names, table.columns, strict=True))
    for name, column in columns.items():
        if name == "case" and few:
            columns[name] = column.cast(pa.string())
        elif name == "case":
            columns[name] = pa.chunked_array(map(_encode_ids, column.chunks), TEXT)
        elif name != "time" and not pa.types.is_dictionary(column.type):
            columns[name] = pc.dictionary_encode(column)
    return pa.table(columns)


def _encode_ids(ids: pa.Array) -> pa.DictionaryArray:
    """Encode ids with an entry for each run of equal ones. Most are too rare to repay hashing."""
    if ids.type == TEXT:
        return ids if len(ids.dictionary) <= len(ids) else trim_dictionary(ids)
    ids = ids.cast(pa.string())
    begins = np.append(True, to_numpy(pc.not_equal(ids[1:], ids[:-1])))[: len(ids)]
    return from_codes(np.cumsum(begins, dtype=np.int32) - 1, ids.filter(to_arrow(begins)))


def _number_cases(column: pa.ChunkedArray) -> tuple[pa.StringArray, Codes]:
    """Return the sorted ids, some of which may be unused, and each row's position among them."""
    if len(column) <= FEW_VALUES:
        ids = sorted(set(named := column.to_pylist()))
        return to_strings(ids), np.array([ids.index(name) for name in named], np.int32)
    chunks = [_encode_ids(chunk) for chunk in column.chunks if len(chunk)]
    names = pa.concat_arrays([chunk.dictionary for chunk in chunks])
    if pc.less(names[1:], names[:-1]).true_count:
        encoded = pc.dictionary_encode(names)
        order = pc.sort_indices(encoded.dictionary)
        place = np.empty(len(order), np.int32)
        place[to_numpy(order)] = np.arange(len(order), dtype=np.int32)
        ids, place = encoded.dictionary.take(order), place[to_codes(encoded)]
    else:
        runs = _encode_ids(names)
        ids, place = runs.dictionary, to_codes(runs)
    chunk_places = np.split(
        place, np.cumsum([len(chunk.dictionary) for chunk in chunks[:-1]], dtype=int)
    )
    row_places = [
        to_arrow(code_places).take(chunk.indices)
        for code_places, chunk in zip(chunk_places, chunks, strict=True)
    ]
    return ids, to_numpy(pa.chunked_array(row_places))


def _sort_rows(case: Codes, time_us: Ints) -> Ints:
    """Return the rows by case, time and arrival. Only cases out of time order are sorted twice."""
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
        positions = np.flatnonzero(unsorted[case])
        order[positions] = order[positions][np.lexsort((time_us[positions], case[positions]))]
    return order


def _drop_copies(
    order: Ints, case: Codes, time_us: Ints, source: NDArray[Any], columns: dict[str, pa.Array]
) -> Ints:
    """Drop the later copies of each event from `order`, and give their attributes to the first.

    This updates `columns` in place.
    """
    starts = flag_run_starts(case[order], time_us[order])
    positions = np.flatnonzero(
        ~(starts & np.append(starts[1:], True))
    )  # events that share a moment
    if not len(positions):
        return order
    rows = order[positions]
    identity: list[NDArray[Any]] = [np.cumsum(starts)[positions]]
    identity += [to_codes(columns[name])[rows] for name in ("activity", "lifecycle", "resource")]
    by_source = np.lexsort((source[rows], *identity[::-1]))
    positions = positions[by_source]
    rows = rows[by_source]
    identity = [key[by_source] for key in identity]
    step = np.arange(len(rows))
    number = step - np.maximum.accumulate(
        np.where(flag_run_starts(*identity, source[rows]), step, 0)
    )
    group = np.cumsum(flag_run_starts(*identity))
    by_event = np.lexsort((number, group))  # stable, so the copies of an event go old to new
    positions, rows = positions[by_event], rows[by_event]
    first = flag_run_starts(group[by_event], number[by_event])
    if first.all():
        return order
    event, kept = np.cumsum(first) - 1, rows[first]
    for name in columns.keys() - set(CORE):
        codes = to_codes(columns[name]).copy()
        filled = np.flatnonzero(codes[rows] >= 0)
        newest = filled[np.diff(event[filled], append=-1) != 0]
        codes[kept[event[newest]]] = codes[rows[newest]]
        columns[name] = from_codes(codes, columns[name].dictionary)
    return np.delete(order, positions[~first])


def split_into_buckets(table: pa.Table, count: int) -> dict[int, pa.Table]:
    """Distribute events over `count` buckets by a hash of their case id, keeping their order."""
    table = table.combine_chunks()
    bucket = stable_hash(combine_chunks(table["case"]).cast(pa.string())) % np.uint64(count)
    bucket = bucket.astype(np.min_scalar_type(count))  # a small type sorts by radix
    table = table.take(to_arrow(np.argsort(bucket, kind="stable")))
    edges = to_offsets(np.bincount(bucket, minlength=count)).tolist()
    return {
        i: _trim_large_dictionaries(table.slice(edges[i], edges[i + 1] - edges[i]))
        for i in np.flatnonzero(np.diff(edges)).tolist()
    }


def _trim_large_dictionaries(table: pa.Table) -> pa.Table:
    """Trim large dictionaries, so that a slice does not carry the whole batch's rare values."""
    for i, column in enumerate(table.columns):
        if pa.types.is_dictionary(column.type) and len(column.chunk(0).dictionary) > len(column):
            table = table.set_column(i, table.field(i), trim_dictionary(column.chunk(0)))
    return table
