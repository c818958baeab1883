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
    own = ReadOptions(case=options.case, encoding=options.encoding)
    with blamed(Option("case_attributes")):
        tables = []
        for source in expand([options.case_attributes]):
            with blamed(source.name):
                tables += [_as_text(rows) for _, rows in parsed(source.pieces(own, events=False))]
        if not any(table.num_rows for table in tables):
            raise InputError("the table has no rows")
        table = pa.concat_tables(tables, promote_options="default")
        key = case_column(table.column_names, options)
        usual = [*memory_of(options).values("case"), "Issue key", "Issue id", "number"]
        key = key or next(filter(None, (column_named(x, table.column_names) for x in usual)), None)
        if key is None:
            raise InputError(
                f"found no case column among {listed(table.column_names)}; see ", Option("case")
            )
        return _by_case(table.filter(table[key].is_valid()), key)


def _as_text(rows: RawTable) -> pa.Table:
    if rows.bad:
        raise InputError(f"{rows.unit} {rows.bad[0].number}: ", rows.bad[0].reason)
    table = rows.table
    return pa.table({name: coded_text(table[name], rows.guarded) for name in table.column_names})


def _by_case(table: pa.Table, key: str) -> CaseTable:
    ids = pc.dictionary_encode(text(table[key]).cast(pa.string()))
    case = codes_of(ids)
    first = np.unique(case, return_index=True)[1]
    columns = {name: text(table[name]) for name in table.column_names if name != key}
    for name, column in columns.items():
        codes = codes_of(column)
        if (differs := codes != codes[first][case]).any():
            which = quoted(ids[int(differs.argmax())].as_py())
            raise InputError(f"case {which} has several rows, which differ in {quoted(name)}")
    rows = to_arrow(first)
    return CaseTable(ids.dictionary, {name: column.take(rows) for name, column in columns.items()})
