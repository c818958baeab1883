"""Read the current rows of a Delta table, through the `deltalake` library."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from cbr.data.errors import InputError
from cbr.data.formats.raw import Piece
from cbr.data.formats.tables import table_pieces
from cbr.data.text import first_line

DELTA_LOG = "_delta_log"
# A parallel scan gives the rows in another order each time, and order decides between equal times.
_IN_ORDER = {"datafusion.execution.target_partitions": "1"}


def is_delta_table(path: Path) -> bool:
    return (path / DELTA_LOG).is_dir()


def delta_pieces(path: Path) -> Iterator[Piece]:
    """Split the current rows of a Delta table into chunks, through the `deltalake` library."""
    try:
        from deltalake import DeltaTable, QueryBuilder
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise InputError("to read a Delta table, run: pip install 'cbr-monitor[delta]'") from None
    try:
        query = QueryBuilder(_IN_ORDER).register("log", DeltaTable(path))
        yield from table_pieces(query.execute("SELECT * FROM log"))
    except DeltaError as error:
        raise InputError(f"cannot read the Delta table: {first_line(error)}") from None
