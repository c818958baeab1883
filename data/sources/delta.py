"""Read the current rows of a Delta table, through the `deltalake` library."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from cbr.data.errors import InputError
from cbr.data.formats.chunks import RawChunk
from cbr.data.formats.tables import split_table
from cbr.data.text import error_text

DELTA_LOG = "_delta_log"
# A parallel scan gives the rows in another order each time, and order decides between equal times.
_SERIAL_SCAN = {"datafusion.execution.target_partitions": "1"}


def is_delta_table(path: Path) -> bool:
    return (path / DELTA_LOG).is_dir()


def split_delta_table(path: Path) -> Iterator[RawChunk]:
    """Split the current rows of a Delta table into chunks, through the `deltalake` library."""
    try:
        from deltalake import DeltaTable, QueryBuilder
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise InputError("to read a Delta table, run: pip install deltalake") from None
    try:
        query = QueryBuilder(_SERIAL_SCAN).register("log", DeltaTable(path))
        yield from split_table(query.execute("SELECT * FROM log"))
    except DeltaError as error:
        raise InputError(f"cannot read the Delta table: {error_text(error)}") from None
