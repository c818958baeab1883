"""XES and MXML: cut the file between cases, and parse the blocks with expat.

A document type is refused before expat reads it, so no entity is ever expanded or fetched.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple
from xml.parsers import expat

import numpy as np
import pyarrow as pa

from cbr.data import limits
from cbr.data.columns import strings, to_arrow
from cbr.data.errors import InputError
from cbr.data.formats.raw import Piece, RawTable, table_of
from cbr.data.formats.streams import Stream
from cbr.data.formats.text_blocks import MOST_HELD_BYTES
from cbr.data.infer.cells import coded_text, recoded
from cbr.data.infer.mapping.memory import informed
from cbr.data.infer.roles import LITERAL, OF_CASE, Roles, bare, given_roles
from cbr.data.options import ReadOptions
from cbr.data.rawtext import count
from cbr.data.text import quoted

from .tokens import read_events
from .traces import TRACE, count_traces, with_names

# XML cannot hold control characters. In a log with this attribute, _x001B_ stands for one.
ESCAPED = "cbr:escaped"
PREFIXED = "cbr:prefixed:"  # marks a trace key whose stored name begins with `case:`
_START = "start_timestamp"  # as pm4py writes it
STANDARD = Roles(
    OF_CASE + "concept:name",
    "concept:name",
    "time:timestamp",
    "org:resource",
    "lifecycle:transition",
)

_PROLOGUE = re.compile(rb"(?:\s++|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^\[>]*+>)*+", re.S | re.I)
_OPEN = re.compile(rb"""<((?:[\w.-]++:)?([\w.-]++))(?:[^>"']++|"[^"]*+"|'[^']*+')*+>""")
_HIDDEN = re.compile(rb"<!(?:--.*?(?:-->|\Z)|\[CDATA\[.*?(?:]]>|\Z))", re.S)
_MXML_FIELDS = {
    "workflowmodelelement": STANDARD.activity,
    "timestamp": STANDARD.time,
    "originator": "org:resource",
    "eventtype": "lifecycle:transition",
}


class XmlBlock(NamedTuple):
    """The XML of some whole cases, with what is needed to parse it alone.

    Attributes:
        line: The number of its first line.
        before: The opening tags that make it a document.
        after: The closing tags that make it a document.
        escaped: Whether the log has the attribute `ESCAPED`.
        prefixed: The keys of the traces that get `case:` back before them.
        earlier: The number of cases before it.
    """

    data: bytes
    line: int
    before: bytes
    after: bytes
    escaped: bool
    prefixed: list[str]
    earlier: int


def root_of(head: bytes) -> re.Match[bytes]:
    """Return the match of the document's root tag. Refuse entities, and XML that is not a log."""
    prologue = _PROLOGUE.match(head)
    start = prologue.end() if prologue else 0
    if head[start : start + 9].upper() == b"<!DOCTYPE":
        raise InputError(
            "the XML declares entities in a DOCTYPE, which are never expanded; remove it"
        )
    root = _OPEN.match(head, start)
    if not root or root[2].lower() not in (b"log", b"workflowlog"):
        problem = f"it begins with the element {quoted(root[2].decode())}" if root else "broken XML"
        raise InputError(f"not an XES or MXML log: {problem}")
    return root


def pieces(stream: Stream, options: ReadOptions) -> Iterator[Piece]:
    """Split a stream of XES or MXML into chunks of whole cases."""
    head = stream.peek(1 << 20)
    root = root_of(head)
    is_xes = root[2].lower() == b"log"
    stream.notes.append("XES" if is_xes else "MXML")
    line = 1 + stream.read(root.start()).count(b"\n")
    escaped = f'<boolean key="{ESCAPED}" value="true"/>'.encode() in head[:2000]
    closing = re.compile(
        rb"</(?:[\w.-]+:)?%b\s*>" % (b"trace" if is_xes else b"processinstance"), re.I
    )
    parents = [root[1]]
    if not is_xes and (process := re.search(rb"<((?:[\w.-]+:)?process)[\s>]", head, re.I)):
        parents.append(process[1])
    opens = b"".join(b"<%b>" % name for name in parents)
    closes = b"".join(b"</%b>" % name for name in reversed(parents))
    marks = re.findall(f'<boolean key="{PREFIXED}([^"]+)"'.encode(), head) if escaped else []
    prefixed = [mark.decode(errors="replace") for mark in marks]
    prefix = root[1].removesuffix(root[2])
    before, earlier = b"", 0
    for data, is_last in _blocks(
        stream, closing, min(informed(options).block_bytes, MOST_HELD_BYTES)
    ):
        block = XmlBlock(data, line, before, b"" if is_last else closes, escaped, prefixed, earlier)
        parse = partial(_parse_xes if is_xes else _parse_mxml, block, options)
        yield Piece(parse, holds_gil=not is_xes, has_roles=True)
        line, before = line + count(data, b"\n"), opens
        if not is_last:
            earlier += count_traces(data, prefix) if is_xes else len(closing.findall(data))


def _blocks(
    stream: Stream, closing: re.Pattern[bytes], chunk_bytes: int
) -> Iterator[tuple[bytes, bool]]:
    """Yield blocks that end after a case, each with whether it is the last."""
    size = chunk_bytes
    while True:
        data = stream.read(size)
        if not stream.peek(1):
            yield data, True
            return
        stop = _cut(data, closing)
        stream.unread(data[stop:])
        if stop:
            yield data[:stop], False
            size = chunk_bytes
        elif size >= limits.DOCUMENT_BYTES:
            raise InputError(f"one case is over the limit of {limits.DOCUMENT_BYTES >> 20} MB")
        else:
            size *= 2


def _cut(data: bytes, closing: re.Pattern[bytes]) -> int:
    """Return where the last case ends, outside any comment, or 0 if none does."""
    if b"!" in data:
        data = _HIDDEN.sub(lambda hidden: bytes(len(hidden[0])), data)
    for start in (max(0, len(data) - (1 << 16)), 0):
        if ends := [match.end() for match in closing.finditer(data, start)]:
            return ends[-1]
    return 0


class _Reader:
    """The state of an expat parser that collects a record for each event."""

    def __init__(self, block: XmlBlock) -> None:
        self.block = block
        self.path: list[str] = []
        self.events: list[dict[str, str]] = []
        self.lines: list[int] = []
        self.traces: list[int] = []  # the trace of each event, or -1 outside any
        self.cases = 0
        self.case: dict[str, str] = {}
        self.first = 0  # the index of the current case's first event
        self.parser = expat.ParserCreate("utf-8")
        self.parser.buffer_text = True

    def enter(self, tag: str) -> str:
        self.path.append(tag.rpartition(":")[2].lower())
        if len(self.path) > limits.NESTING:
            raise InputError(
                f"line {self.line()}: nested deeper than the limit of {limits.NESTING}"
            )
        return self.path[-1]

    def line(self) -> int:
        return self.block.line + self.parser.CurrentLineNumber - 1

    def open_event(self) -> None:
        self.events.append({})
        self.lines.append(self.line())
        self.traces.append(-1)

    def close_case(self) -> None:
        for event in self.events[self.first :]:
            event.update(self.case)
        self.traces[self.first :] = [self.cases] * (len(self.events) - self.first)
        self.cases += 1

    def run(self) -> pa.Table:
        try:
            self.parser.Parse(self.block.before + self.block.data + self.block.after, True)
        except expat.ExpatError as error:
            line = self.block.line + error.lineno - 1
            raise InputError(
                f"line {line}: the XML is broken or cut off ({expat.ErrorString(error.code)})"
            ) from None
        table = table_of(self.events)
        traces = to_arrow(np.array(self.traces, np.int32))
        return table.append_column(TRACE, traces) if table.num_rows else table


class _Xes(_Reader):
    """The handlers for XES. Only the direct children of a trace or an event are attributes."""

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        tag, path = self.enter(tag), self.path
        if tag == "trace" and len(path) == 2:
            self.case, self.first = {}, len(self.events)
        elif tag == "event" and path[1:-1] in (["trace"], []):
            self.open_event()
        elif "key" in attributes and "value" in attributes:
            if path[1:-1] in (["trace", "event"], ["event"]):
                self.events[-1][attributes["key"]] = attributes["value"]
            elif path[1:-1] == ["trace"]:
                self.case[OF_CASE + attributes["key"]] = attributes["value"]

    def end(self, _: str) -> None:
        if self.path.pop() == "trace" and len(self.path) == 1:
            self.close_case()


class _Mxml(_Reader):
    """The handlers for MXML."""

    name = ""
    text: list[str]

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = self.enter(tag)
        self.text = []
        self.parser.CharacterDataHandler = self.text.append
        attributes = {key.lower(): value for key, value in attributes.items()}
        if tag == "processinstance":
            self.case, self.first = {STANDARD.case: attributes.get("id", "")}, len(self.events)
        elif tag == "audittrailentry":
            self.open_event()
        self.name = attributes.get("name") or attributes.get("unknowntype", "")

    def end(self, _: str) -> None:
        tag, text = self.path.pop(), "".join(self.text)
        if tag == "processinstance":
            self.close_case()
        elif tag in _MXML_FIELDS and self.path[-1:] == ["audittrailentry"]:
            self.events[-1][_MXML_FIELDS[tag]] = (
                self.name if tag == "eventtype" and self.name else text
            )
        elif tag == "attribute" and self.path[-2:] == ["audittrailentry", "data"]:
            self.events[-1].setdefault(self.name, text)
        elif tag == "attribute" and self.path[-2:] == ["processinstance", "data"]:
            self.case.setdefault(OF_CASE + self.name, text)


def _read(reader: _Xes | _Mxml) -> tuple[pa.Table, list[int]]:
    reader.parser.StartElementHandler, reader.parser.EndElementHandler = reader.start, reader.end
    return reader.run(), reader.lines


def _parse_mxml(block: XmlBlock, options: ReadOptions) -> RawTable:
    table, lines = _read(_Mxml(block))
    return _rows(table, lambda: lines, block, options)


def _parse_xes(block: XmlBlock, options: ReadOptions) -> RawTable:
    table = read_events(block.before + block.data + block.after)
    if table is None:
        table, _ = _read(_Xes(block))
    return _rows(table, lambda: _read(_Xes(block))[1], block, options)


def _rows(
    table: pa.Table, lines: Callable[[], list[int]], block: XmlBlock, options: ReadOptions
) -> RawTable:
    """Restore the names and values that our export escaped, and assign the columns' roles."""
    trace = table[TRACE] if TRACE in table.column_names else None
    table = table.select([name for name in table.column_names if name != TRACE])
    if block.escaped and b"_x" in block.data:
        table = _unescaped(table)
    stored = {OF_CASE + key: f"{LITERAL}case:{key}" for key in block.prefixed}
    table = table.rename_columns([stored.get(name, name) for name in table.column_names])
    names = list(dict.fromkeys([*table.column_names, *STANDARD[:3]]))
    named_roles = given_roles(names, options, True) if table.num_rows else {}
    start = None if block.escaped or _START in named_roles.values() else _START
    standard_roles = STANDARD._replace(start_time=start)._asdict()
    roles = {
        role: name if name in names else None for role, name in standard_roles.items()
    } | named_roles
    rows = RawTable(table, lines, roles=Roles._make(roles.values()), sparse=True)
    if trace is not None and table.num_columns and roles["case"] == STANDARD.case:
        return with_names(rows, trace, block.earlier)
    return rows


def _unescaped(table: pa.Table) -> pa.Table:
    def unescape(text: str) -> str:
        return re.sub("_x(00[0-7][0-9A-F]|FFF[EF])_", lambda code: chr(int(code[1], 16)), text)

    columns = {}
    for name in table.column_names:
        column = coded_text(table[name])
        names = strings([unescape(value) for value in column.dictionary.to_pylist()])
        columns[name if unescape(name) == name else LITERAL + bare(unescape(name))] = recoded(
            column, names
        )
    return pa.table(columns)
