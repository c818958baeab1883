"""Write XES, with each attribute's type, and those of a case on its trace."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import strings, to_arrow, trimmed
from cbr.data.formats.xes.read import ESCAPED, PREFIXED, STANDARD
from cbr.data.infer.times import format_times
from cbr.data.log import RESERVED, EventLog

from .cells import changed, joined

TAIL = b"</log>\n"
_HEAD = f"""<?xml version="1.0" encoding="UTF-8"?>
<log xes.version="1849-2016" xes.features="" xmlns="http://www.xes-standard.org/">
<extension name="Concept" prefix="concept" uri="http://www.xes-standard.org/concept.xesext"/>
<extension name="Time" prefix="time" uri="http://www.xes-standard.org/time.xesext"/>
<extension name="Organizational" prefix="org" uri="http://www.xes-standard.org/org.xesext"/>
<extension name="Lifecycle" prefix="lifecycle" uri="http://www.xes-standard.org/lifecycle.xesext"/>
<boolean key="{ESCAPED}" value="true"/>
"""
_XML_SPECIAL = '[&<>"\x00-\x1f\ufffe\uffff]|_x'
# Values are written as they are stored, so `007` and numbers too long for a double stay text.
_TYPES = {
    "int": r"0|-?[1-9]\d{0,17}",
    "float": r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]\d\d?)?",
    "boolean": "true|false",
    "date": r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z",
}


class Field(NamedTuple):
    """How a column is written in XES: its key, its type, and whether it belongs to the trace."""

    name: str
    key: str
    type: str = "string"
    of_case: bool = False


_CORE = [Field(x, getattr(STANDARD, x)) for x in ("activity", "resource", "lifecycle")]


def fields_of(logs: Iterable[EventLog], attributes: Sequence[str]) -> list[Field]:
    """Choose each attribute's XES key and type, and whether to write it on the trace.

    It goes on the trace if, within every case, all events have the same value or all lack one.
    """
    types = {name: list(_TYPES) for name in attributes}
    varying = set(RESERVED)
    for log in logs:
        for name in attributes:
            codes = log.codes(name)
            if name not in varying and (codes != codes[log.offsets[log.case]]).any():
                varying.add(name)
            if types[name]:
                values = trimmed(log.column(name)).dictionary
                types[name] = [kind for kind in types[name] if _all_are(values, kind)]
    fields = []
    for name in attributes:
        # Tools put `case:` before a trace's keys themselves.
        short = name.removeprefix("case:")
        drops_prefix = (
            name not in varying and short not in attributes and _key(short) == short != ""
        )
        key = short if drops_prefix else _key(name)
        fields.append(Field(name, key, [*types[name], "string"][0], name not in varying))
    return fields


def head(fields: Sequence[Field]) -> bytes:
    """Return the beginning of an XES document, up to its first trace."""
    shortened = (field.key for field in fields if field.name == f"case:{field.key}")
    marks = (f'<boolean key="{PREFIXED}{key}" value="true"/>\n' for key in shortened)
    return "".join([_HEAD, *marks]).encode()


def lines(log: EventLog, decimals: int, fields: Sequence[Field]) -> pa.StringArray:
    """Return the XES text of each event, with the tags that open and close its trace."""
    firsts, numbers = to_arrow(log.offsets[:-1]), np.arange(len(log.case))
    trace_cells = [_elements(_CORE[0], log.ids)]
    event_cells: list[pa.Array] = []
    for field in (*_CORE, *fields):
        column = log.column(field.name)
        cells = changed(column.take(firsts) if field.of_case else column, partial(_elements, field))
        (trace_cells if field.of_case else event_cells).append(cells)
    traces = joined(["<trace>\n", *trace_cells])
    opens = traces.take(to_arrow(log.case, numbers == log.offsets[log.case]))
    last = numbers + 1 == log.offsets[log.case + 1]
    closes = strings(["</event>\n", "</event>\n</trace>\n"]).take(to_arrow(last.astype(np.int8)))
    times = format_times(log.time_us, decimals)
    return joined(
        [opens, '<event>\n<date key="time:timestamp" value="', times, '"/>\n', *event_cells, closes]
    )


def _all_are(values: pa.StringArray, kind: str) -> bool:
    return not pc.match_substring_regex(values, f"^({_TYPES[kind]})$").false_count


def _key(name: str) -> str:
    """Return an attribute's XES key, escaped if it would be taken for a standard one."""
    return f"_x{ord(name[0]):04X}_{name[1:]}" if name in STANDARD else _xml(name)


def _elements(field: Field, values: pa.StringArray) -> pa.StringArray:
    special = pc.match_substring_regex(values, _XML_SPECIAL.replace("\0", r"\x00"))
    if special.true_count:
        escaped = strings([_xml(value) for value in values.filter(special).to_pylist()])
        values = pc.replace_with_mask(values, special, escaped)
    return joined([f'<{field.type} key="{field.key}" value="', values, '"/>\n'])


def _xml(text: str) -> str:
    """Escape text for an XML attribute. Characters that XML cannot hold become `_x001B_`."""
    text = re.sub(
        "_(?=x[0-9A-F]{4})|[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]",
        lambda match: f"_x{ord(match[0]):04X}_",
        text,
    )
    return re.sub('[&<>"\t\r\n]', lambda match: f"&#{ord(match[0])};", text)
