"""A separate table of case attributes, as Celonis exports one."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import codes_of, text, to_arrow
from cbr.data.errors import InputError, Option
from cbr.data.formats.raw import RawTable, parsed
from cbr.data.infer.cells import coded_text
from cbr.data.infer.mapping.memory import memory_of
from cbr.data.infer.roles import case_column, column_named
from cbr.data.options import ReadOptions
from cbr.data.sources.locate import blamed, expand
from cbr.data.text import listed, quoted

from .blocks import CaseTable


def read_case_table(options: ReadOptions) -> CaseTable:
    """Read the separate table of case attributes, as Celonis exports one."""
    table_options = ReadOptions(case=options.case, encoding=options.encoding)
    with blamed(Option("case_attributes")):
        tables = []
        for source in expand([options.case_attributes]):
            with blamed(source.name):
                tables += [
                    _as_text(rows)
                    for _, rows in parsed(source.pieces(table_options, has_events=False))
                ]
        if not any(table.num_rows for table in tables):
            raise InputError("the table has no rows")
        table = pa.concat_tables(tables, promote_options="default")
        id_column = case_column(table.column_names, options)
        usual = [*memory_of(options).values("case"), "Issue key", "Issue id", "number"]
        id_column = id_column or next(
            filter(None, (column_named(name, table.column_names) for name in usual)), None
        )
        if id_column is None:
            raise InputError(
                f"found no case column among {listed(table.column_names)}; see ", Option("case")
            )
        return _by_case(table.filter(table[id_column].is_valid()), id_column)


def _as_text(rows: RawTable) -> pa.Table:
    if rows.bad:
        raise InputError(f"{rows.unit} {rows.bad[0].number}: ", rows.bad[0].reason)
    table = rows.table
    return pa.table({name: coded_text(table[name], rows.guarded) for name in table.column_names})


def _by_case(table: pa.Table, id_column: str) -> CaseTable:
    """Keep one row for each case, and refuse a case whose rows differ."""
    ids = pc.dictionary_encode(text(table[id_column]).cast(pa.string()))
    case = codes_of(ids)
    first = np.unique(case, return_index=True)[1]
    columns = {name: text(table[name]) for name in table.column_names if name != id_column}
    for name, column in columns.items():
        codes = codes_of(column)
        if (differs := codes != codes[first][case]).any():
            case_id = quoted(ids[int(differs.argmax())].as_py())
            raise InputError(f"case {case_id} has several rows, which differ in {quoted(name)}")
    rows = to_arrow(first)
    return CaseTable(ids.dictionary, {name: column.take(rows) for name, column in columns.items()})
