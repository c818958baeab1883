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

from cbr.data.columns import combine_chunks, to_nullable_strings, trim_dictionary
from cbr.data.errors import InputError
from cbr.data.infer.cells import render_value
from cbr.data.log import CORE
from cbr.data.text import error_text

from .chunks import CHUNK_ROWS, ParsedChunk, RawChunk, name_columns
from .streams import PlainFile, check_expansion

_FIRST_ROWS = 5000
_MAX_GROUP_ROWS = 2_000_000  # a larger row group is read in parts, by one thread


def is_table(source: object) -> bool:
    """Return whether an object is an Arrow, pandas or Polars table."""
    return hasattr(source, "__arrow_c_stream__") or _is_pandas(source) or _is_lazy(source)


def split_table(source: Any) -> Iterator[RawChunk]:
    """Split a table in memory into chunks."""
    if _is_pandas(source):
        source = _from_pandas(source)
    elif _is_lazy(source):
        source = source.collect()
    try:
        yield from _split_batches(pa.RecordBatchReader.from_stream(source))
    except pa.ArrowException as error:
        raise InputError(f"cannot read the table: {error_text(error)}") from None


def split_parquet(file: IO[bytes], on_disk: PlainFile | None = None) -> Iterator[RawChunk]:
    """Split a file by its row groups. Workers read them, if they can open the file too."""
    with _report_parquet_errors():
        size, parquet = file.seek(0, os.SEEK_END), _open_parquet(file)
        groups = [parquet.metadata.row_group(i) for i in range(parquet.num_row_groups)]
        check_expansion(sum(group.total_byte_size for group in groups), size)
        counts = [group.num_rows for group in groups]
        if not on_disk or sum(counts) <= _FIRST_ROWS or max(counts) > _MAX_GROUP_ROWS:
            yield from _split_batches(parquet.iter_batches(CHUNK_ROWS), _find_utc_columns(parquet))
            return
    # The first rows form a small chunk, which is parsed before the others to map the columns.
    start = 0
    for stop in (_FIRST_ROWS, *accumulate(counts)):
        if stop > start and (stop in (_FIRST_ROWS, sum(counts)) or stop - start >= CHUNK_ROWS):
            yield RawChunk(
                partial(_read_parquet_rows, on_disk, counts, start, stop), is_on_disk=True
            )
            start = stop


def _read_parquet_rows(on_disk: PlainFile, counts: list[int], start: int, stop: int) -> ParsedChunk:
    """Read the rows from `start` to `stop` of a file whose row groups have `counts` rows."""
    edges = [0, *accumulate(counts)]
    groups = range(bisect_right(edges, start) - 1, bisect_left(edges, stop))
    with on_disk.open() as file, _report_parquet_errors():
        parquet, skipped, batches = _open_parquet(file), start - edges[groups[0]], []
        for batch in parquet.iter_batches(stop - start + skipped, groups, use_threads=False):
            batches.append(batch)
            if sum(map(len, batches)) >= stop - start + skipped:
                break
        table = pa.Table.from_batches(batches).combine_chunks()[skipped:][: stop - start]
        return _parse_batch(table.to_batches()[0], start + 1, _find_utc_columns(parquet))


@contextmanager
def _report_parquet_errors() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"the Parquet file is damaged or cut off: {error_text(error)}") from None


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


def _find_utc_columns(parquet: Any) -> set[str]:
    """Return the columns of legacy INT96 timestamps, which are in UTC without saying so."""
    return {column.path for column in parquet.schema if column.physical_type == "INT96"}


def _split_batches(
    batches: Iterable[pa.RecordBatch], in_utc: Collection[str] = ()
) -> Iterator[RawChunk]:
    first = 1
    for batch in batches:
        for start in range(0, batch.num_rows, CHUNK_ROWS):
            yield RawChunk(
                partial(_parse_batch, batch.slice(start, CHUNK_ROWS), first + start, in_utc)
            )
        first += batch.num_rows


def _parse_batch(batch: pa.RecordBatch, first: int, in_utc: Collection[str]) -> ParsedChunk:
    try:
        batch.validate(full=True)
    except pa.ArrowException as error:
        raise InputError(f"the table is damaged: {error_text(error)}") from None
    leaves = list(_flatten_structs(batch.schema.names, batch.columns, in_utc))
    names = name_columns(name for name, _ in leaves)
    is_foreign = tuple(names[: len(CORE)]) != CORE
    columns = {
        name: _normalize_dictionary(column) if pa.types.is_dictionary(column.type) else column
        for name, (_, column) in zip(names, leaves, strict=True)
        if not (
            is_foreign and name.startswith(("__index_level_", "@@"))
        )  # what pandas and pm4py add
    }
    numbers = partial(range, first, first + batch.num_rows)
    return ParsedChunk(pa.table(columns), numbers, "row", coded_ids=True)


def _flatten_structs(
    names: Iterable[str], columns: Iterable[pa.Array], in_utc: Collection[str]
) -> Iterator[tuple[str, pa.Array]]:
    """Yield the columns. A struct's fields get dotted names, as nested objects do in JSON."""
    for name, column in zip(names, columns, strict=True):
        if pa.types.is_struct(column.type):
            yield from _flatten_structs(
                [f"{name}.{field.name}" for field in column.type], column.flatten(), in_utc
            )
        elif name in in_utc and pa.types.is_timestamp(column.type):
            yield name, column.cast(pa.timestamp("us", "UTC"))
        else:
            yield name, column


def _normalize_dictionary(column: pa.DictionaryArray) -> pa.Array:
    """Return a dictionary column with plain strings, and without unused entries."""
    value_type = column.type.value_type
    if pa.types.is_string_view(value_type) or pa.types.is_large_string(value_type):
        names = column.dictionary.cast(pa.string())
        column = pa.DictionaryArray.from_arrays(column.indices, names, safe=False)
    return trim_dictionary(column)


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
            columns.append(combine_chunks(pa.array(series, from_pandas=True)))
        except (pa.ArrowException, OverflowError):
            cells = zip(series, series.isna(), strict=True)
            columns.append(
                to_nullable_strings(
                    [None if is_null else render_value(value) for value, is_null in cells]
                )
            )
    return pa.table(columns, names=[str(name) for name in frame.columns])
