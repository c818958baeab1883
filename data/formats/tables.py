"""Read typed tables: Parquet files, and Arrow, pandas and Polars tables in memory."""

from __future__ import annotations

import os
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from typing import IO, Any

import pyarrow as pa

from cbr.data.columns import single, trimmed
from cbr.data.errors import InputError
from cbr.data.infer.cells import render
from cbr.data.log import CORE
from cbr.data.rawtext import from_list
from cbr.data.text import first_line

from .raw import BLOCK_ROWS, Piece, RawTable, column_names
from .streams import PlainFile, check_expansion

_FIRST_ROWS = 5000
_MOST_GROUP_ROWS = 2_000_000  # a larger row group is read in parts, by one thread


def is_table(source: object) -> bool:
    """Return whether an object is an Arrow, pandas or Polars table."""
    return hasattr(source, "__arrow_c_stream__") or _is_pandas(source) or _is_lazy(source)


def table_pieces(source: Any) -> Iterator[Piece]:
    """Split a table in memory into chunks."""
    if _is_pandas(source):
        source = _from_pandas(source)
    elif _is_lazy(source):
        source = source.collect()
    try:
        yield from _pieces(pa.RecordBatchReader.from_stream(source))
    except pa.ArrowException as error:
        raise InputError(f"cannot read the table: {first_line(error)}") from None


def parquet_pieces(file: IO[bytes], on_disk: PlainFile | None = None) -> Iterator[Piece]:
    """Split a file by its row groups. Workers read them, if they can open the file too."""
    with _parquet_errors():
        size, parquet = file.seek(0, os.SEEK_END), _open_parquet(file)
        groups = [parquet.metadata.row_group(i) for i in range(parquet.num_row_groups)]
        check_expansion(sum(group.total_byte_size for group in groups), size)
        counts = [group.num_rows for group in groups]
        if not on_disk or sum(counts) <= _FIRST_ROWS or max(counts) > _MOST_GROUP_ROWS:
            yield from _pieces(parquet.iter_batches(BLOCK_ROWS), _in_utc(parquet))
            return
    # The first rows form a small chunk, which is parsed before the others to map the columns.
    start = 0
    for stop in (_FIRST_ROWS, *accumulate(counts)):
        if stop > start and (stop in (_FIRST_ROWS, sum(counts)) or stop - start >= BLOCK_ROWS):
            yield Piece(partial(_parquet_rows, on_disk, counts, start, stop), is_on_disk=True)
            start = stop


def _parquet_rows(on_disk: PlainFile, counts: list[int], start: int, stop: int) -> RawTable:
    """Read the rows from `start` to `stop` of a file whose row groups have `counts` rows."""
    edges = [0, *accumulate(counts)]
    groups = range(bisect_right(edges, start) - 1, bisect_left(edges, stop))
    with on_disk.open() as file, _parquet_errors():
        parquet, skipped, batches = _open_parquet(file), start - edges[groups[0]], []
        for batch in parquet.iter_batches(stop - start + skipped, groups, use_threads=False):
            batches.append(batch)
            if sum(map(len, batches)) >= stop - start + skipped:
                break
        table = pa.Table.from_batches(batches).combine_chunks()[skipped:][: stop - start]
        return _rows(table.to_batches()[0], start + 1, _in_utc(parquet))


@contextmanager
def _parquet_errors() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"the Parquet file is damaged or cut off: {first_line(error)}") from None


def _open_parquet(file: IO[bytes]) -> Any:
    """Open a file so that its text stays in dictionaries, where a repeated value costs nothing."""
    from pyarrow.parquet import ParquetFile

    plain = ParquetFile(file)
    texts = [column.path for column in plain.schema if column.physical_type == "BYTE_ARRAY"]
    return ParquetFile(
        file,
        metadata=plain.metadata,
        read_dictionary=[name for name in texts if name in plain.schema_arrow.names],
        coerce_int96_timestamp_unit="us",  # nanoseconds wrap after 2262
        buffer_size=1 << 20,
        pre_buffer=False,
    )


def _in_utc(parquet: Any) -> set[str]:
    """Return the columns of legacy INT96 timestamps, which are in UTC without saying so."""
    return {column.path for column in parquet.schema if column.physical_type == "INT96"}


def _pieces(batches: Iterable[pa.RecordBatch], in_utc: Collection[str] = ()) -> Iterator[Piece]:
    first = 1
    for batch in batches:
        for start in range(0, batch.num_rows, BLOCK_ROWS):
            yield Piece(partial(_rows, batch.slice(start, BLOCK_ROWS), first + start, in_utc))
        first += batch.num_rows


def _rows(batch: pa.RecordBatch, first: int, in_utc: Collection[str]) -> RawTable:
    try:
        batch.validate(full=True)
    except pa.ArrowException as error:
        raise InputError(f"the table is damaged: {first_line(error)}") from None
    leaves = list(_leaves(batch.schema.names, batch.columns, in_utc))
    names = column_names(name for name, _ in leaves)
    is_foreign = tuple(names[: len(CORE)]) != CORE
    columns = {
        name: _used(column) if pa.types.is_dictionary(column.type) else column
        for name, (_, column) in zip(names, leaves, strict=True)
        if not (
            is_foreign and name.startswith(("__index_level_", "@@"))
        )  # what pandas and pm4py add
    }
    numbers = partial(range, first, first + batch.num_rows)
    return RawTable(pa.table(columns), numbers, "row", coded_ids=True)


def _leaves(
    names: Iterable[str], columns: Iterable[pa.Array], in_utc: Collection[str]
) -> Iterator[tuple[str, pa.Array]]:
    """Yield the columns. A struct's fields get dotted names, as nested objects do in JSON."""
    for name, column in zip(names, columns, strict=True):
        if pa.types.is_struct(column.type):
            yield from _leaves(
                [f"{name}.{field.name}" for field in column.type], column.flatten(), in_utc
            )
        elif name in in_utc and pa.types.is_timestamp(column.type):
            yield name, column.cast(pa.timestamp("us", "UTC"))
        else:
            yield name, column


def _used(column: pa.DictionaryArray) -> pa.Array:
    """Return a dictionary column with plain strings, and without unused entries."""
    value_type = column.type.value_type
    if pa.types.is_string_view(value_type) or pa.types.is_large_string(value_type):
        names = column.dictionary.cast(pa.string())
        column = pa.DictionaryArray.from_arrays(column.indices, names, safe=False)
    return trimmed(column)


def _is_pandas(source: object) -> bool:
    return hasattr(source, "iloc") and hasattr(source, "columns")


def _is_lazy(source: object) -> bool:
    return type(source).__name__ == "LazyFrame"


def _from_pandas(frame: Any) -> pa.Table:
    """Convert a frame column by column, since Arrow refuses all of it for one mixed column."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns = []
    for _, series in frame.items():
        try:
            columns.append(single(pa.array(series, from_pandas=True)))
        except (pa.ArrowException, OverflowError):
            cells = zip(series, series.isna(), strict=True)
            columns.append(
                from_list([None if is_null else render(value) for value, is_null in cells])
            )
    return pa.table(columns, names=[str(name) for name in frame.columns])
