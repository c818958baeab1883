"""Typed tables: Parquet files, and Arrow, pandas and Polars tables in memory."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from functools import partial
from typing import IO, Any

import pyarrow as pa

from cbr.data.columns import single, trimmed
from cbr.data.errors import InputError
from cbr.data.infer.cells import render
from cbr.data.log import CORE
from cbr.data.rawtext import from_list
from cbr.data.text import first_line

from .raw import BLOCK_ROWS, Piece, RawTable, column_names
from .streams import check_expansion


def is_table(source: object) -> bool:
    return hasattr(source, "__arrow_c_stream__") or _is_pandas(source) or _is_lazy(source)


def table_pieces(source: Any) -> Iterator[Piece]:
    if _is_pandas(source):
        source = _from_pandas(source)
    elif _is_lazy(source):
        source = source.collect()
    try:
        yield from _pieces(pa.RecordBatchReader.from_stream(source))
    except pa.ArrowException as error:
        raise InputError(f"cannot read the table: {first_line(error)}") from None


def parquet_pieces(file: IO[bytes], size: int) -> Iterator[Piece]:
    from pyarrow.parquet import ParquetFile

    try:
        parquet = ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        check_expansion(sum(group.total_byte_size for group in groups), size)
        # Text stays in dictionaries, where a long value that repeats costs nothing.
        texts = [column.path for column in parquet.schema if column.physical_type == "BYTE_ARRAY"]
        texts = [name for name in texts if name in parquet.schema_arrow.names]
        parquet = ParquetFile(
            file,
            metadata=parquet.metadata,
            read_dictionary=texts,
            coerce_int96_timestamp_unit="us",  # nanoseconds wrap after 2262
            buffer_size=1 << 20,
            pre_buffer=False,
        )
        in_utc = {column.path for column in parquet.schema if column.physical_type == "INT96"}
        yield from _pieces(parquet.iter_batches(BLOCK_ROWS), in_utc)
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"the Parquet file is damaged or cut off: {first_line(error)}") from None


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
    foreign = tuple(names[: len(CORE)]) != CORE
    columns = {
        name: _used(column) if pa.types.is_dictionary(column.type) else column
        for name, (_, column) in zip(names, leaves, strict=True)
        if not (foreign and name.startswith(("__index_level_", "@@")))  # what pandas and pm4py add
    }
    return RawTable(pa.table(columns), partial(range, first, first + batch.num_rows), "row")


def _leaves(
    names: Iterable[str], columns: Iterable[pa.Array], in_utc: Collection[str]
) -> Iterator[tuple[str, pa.Array]]:
    """A struct's fields get dotted names, as nested objects do in JSON."""
    for name, column in zip(names, columns, strict=True):
        if pa.types.is_struct(column.type):
            yield from _leaves([f"{name}.{x.name}" for x in column.type], column.flatten(), in_utc)
        elif name in in_utc and pa.types.is_timestamp(column.type):
            yield name, column.cast(pa.timestamp("us", "UTC"))
        else:
            yield name, column


def _used(column: pa.DictionaryArray) -> pa.Array:
    kind = column.type.value_type
    if pa.types.is_string_view(kind) or pa.types.is_large_string(kind):
        names = column.dictionary.cast(pa.string())
        column = pa.DictionaryArray.from_arrays(column.indices, names, safe=False)
    return trimmed(column)


def _is_pandas(source: object) -> bool:
    return hasattr(source, "iloc") and hasattr(source, "columns")


def _is_lazy(source: object) -> bool:
    return type(source).__name__ == "LazyFrame"


def _from_pandas(frame: Any) -> pa.Table:
    """Column by column, since Arrow refuses a whole frame for one column of mixed types."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns = []
    for _, series in frame.items():
        try:
            columns.append(single(pa.array(series, from_pandas=True)))
        except (pa.ArrowException, OverflowError):
            cells = zip(series, series.isna(), strict=True)
            columns.append(from_list([None if gap else render(value) for value, gap in cells]))
    return pa.table(columns, names=[str(name) for name in frame.columns])
