"""Read XES and MXML: split the file between cases, and parse the blocks.

`read_events` parses ordinary XES quickly, and expat parses all else. A document type with entities
is refused before expat reads it, so no entity is ever expanded or fetched.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple
from xml.parsers import expat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data import limits
from cbr.data.columns import (
    Codes,
    Ints,
    count_byte,
    from_codes,
    pack_strings,
    to_arrow,
    to_codes,
    to_numpy,
    to_strings,
    trim_dictionary,
)
from cbr.data.errors import InputError
from cbr.data.infer.cells import to_coded_text, to_plain_text, with_dictionary
from cbr.data.infer.mapping.headers import with_memory
from cbr.data.infer.roles import LITERAL, OF_CASE, Roles, find_named_roles, strip_marker
from cbr.data.options import ReadOptions
from cbr.data.text import quote_text

from .chunks import ParsedChunk, RawChunk, check_size, records_to_table
from .streams import MAX_HELD_BYTES, ByteStream

# XML cannot hold control characters. In a log with this attribute, _x001B_ stands for one.
ESCAPED = "cbr:escaped"
PREFIXED = "cbr:prefixed:"  # marks a trace key whose stored name begins with `case:`
_START_TIME_KEY = "start_timestamp"  # as pm4py writes it
XES_ROLES = Roles(
    OF_CASE + "concept:name",
    "concept:name",
    "time:timestamp",
    "org:resource",
    "lifecycle:transition",
)

_PROLOGUE = re.compile(rb"(?:\s++|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^\[>]*+>)*+", re.S | re.I)
_OPENING_TAG = re.compile(rb"""<((?:[\w.-]++:)?([\w.-]++))(?:[^>"']++|"[^"]*+"|'[^']*+')*+>""")
_COMMENT_OR_CDATA = re.compile(rb"<!(?:--.*?(?:-->|\Z)|\[CDATA\[.*?(?:]]>|\Z))", re.S)
_MXML_FIELDS = {
    "workflowmodelelement": XES_ROLES.activity,
    "timestamp": XES_ROLES.time,
    "originator": "org:resource",
    "eventtype": "lifecycle:transition",
}
TRACE = "\0trace"  # a column: the number of an event's trace in its block, or -1
UNNAMED_TRACE = "unnamed"
_PLAIN_VALUE = r'"[^"&\x00-\x1f\x{fffe}\x{ffff}]*"'
_PLAIN_ATTRIBUTE = (
    rf"^<(string|date|int|float|boolean|id) key={_PLAIN_VALUE} value={_PLAIN_VALUE} ?/>[ \t\r\n]*$"
)
_CLOSING_TAG = re.compile(r"</([^\s>]+)[ \t\r\n]*>[ \t\r\n]*")
_OTHER, _TRACE, _EVENT = range(3)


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


def find_root(head: bytes) -> re.Match[bytes]:
    """Return the match of the document's root tag. Refuse entities, and XML that is not a log."""
    prologue = _PROLOGUE.match(head)
    start = prologue.end() if prologue else 0
    if head[start : start + 9].upper() == b"<!DOCTYPE":
        raise InputError(
            "the XML declares entities in a DOCTYPE, which are never expanded; remove it"
        )
    root = _OPENING_TAG.match(head, start)
    if not root or root[2].lower() not in (b"log", b"workflowlog"):
        problem = (
            f"it begins with the element {quote_text(root[2].decode())}" if root else "broken XML"
        )
        raise InputError(f"not an XES or MXML log: {problem}")
    return root


def split_xes(stream: ByteStream, options: ReadOptions) -> Iterator[RawChunk]:
    """Split a stream of XES or MXML into chunks of whole cases."""
    head = stream.peek(1 << 20)
    root = find_root(head)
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
    for data, is_last in _split_blocks(
        stream, closing, min(with_memory(options).chunk_bytes, MAX_HELD_BYTES)
    ):
        block = XmlBlock(data, line, before, b"" if is_last else closes, escaped, prefixed, earlier)
        parse = partial(_parse_xes if is_xes else _parse_mxml, block, options)
        yield RawChunk(parse, holds_gil=not is_xes, has_roles=True)
        line, before = line + count_byte(data, b"\n"), opens
        if not is_last:
            earlier += _count_traces(data, prefix) if is_xes else len(closing.findall(data))


def _split_blocks(
    stream: ByteStream, closing: re.Pattern[bytes], chunk_bytes: int
) -> Iterator[tuple[bytes, bool]]:
    """Yield blocks that end after a case, each with whether it is the last."""
    size = chunk_bytes
    while True:
        data = stream.read(size)
        if not stream.peek(1):
            yield data, True
            return
        stop = _find_last_case_end(data, closing)
        stream.unread(data[stop:])
        if stop:
            yield data[:stop], False
            size = chunk_bytes
        elif size >= limits.DOCUMENT_BYTES:
            raise InputError(f"one case is over the limit of {limits.DOCUMENT_BYTES >> 20} MB")
        else:
            size *= 2


def _find_last_case_end(data: bytes, closing: re.Pattern[bytes]) -> int:
    """Return where the last case ends, outside any comment, or 0 if none does."""
    if b"!" in data:
        data = _COMMENT_OR_CDATA.sub(lambda hidden: bytes(len(hidden[0])), data)
    for start in (max(0, len(data) - (1 << 16)), 0):
        if ends := [match.end() for match in closing.finditer(data, start)]:
            return ends[-1]
    return 0


class _XmlReader:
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
        table = records_to_table(self.events)
        traces = to_arrow(np.array(self.traces, np.int32))
        return table.append_column(TRACE, traces) if table.num_rows else table


class _XesReader(_XmlReader):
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


class _MxmlReader(_XmlReader):
    """The handlers for MXML."""

    name = ""
    text: list[str]

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = self.enter(tag)
        self.text = []
        self.parser.CharacterDataHandler = self.text.append
        attributes = {key.lower(): value for key, value in attributes.items()}
        if tag == "processinstance":
            self.case, self.first = {XES_ROLES.case: attributes.get("id", "")}, len(self.events)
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


def _read_with_expat(reader: _XesReader | _MxmlReader) -> tuple[pa.Table, list[int]]:
    reader.parser.StartElementHandler, reader.parser.EndElementHandler = reader.start, reader.end
    return reader.run(), reader.lines


def _parse_mxml(block: XmlBlock, options: ReadOptions) -> ParsedChunk:
    table, lines = _read_with_expat(_MxmlReader(block))
    return _to_parsed_chunk(table, lambda: lines, block, options)


def _parse_xes(block: XmlBlock, options: ReadOptions) -> ParsedChunk:
    table = read_events(block.before + block.data + block.after)
    if table is None:
        table, _ = _read_with_expat(_XesReader(block))
    return _to_parsed_chunk(table, lambda: _read_with_expat(_XesReader(block))[1], block, options)


def _to_parsed_chunk(
    table: pa.Table, lines: Callable[[], list[int]], block: XmlBlock, options: ReadOptions
) -> ParsedChunk:
    """Restore the names and values that our export escaped, and assign the columns' roles."""
    trace = table[TRACE] if TRACE in table.column_names else None
    table = table.select([name for name in table.column_names if name != TRACE])
    if block.escaped and b"_x" in block.data:
        table = _unescape(table)
    stored = {OF_CASE + key: f"{LITERAL}case:{key}" for key in block.prefixed}
    table = table.rename_columns([stored.get(name, name) for name in table.column_names])
    names = list(dict.fromkeys([*table.column_names, *XES_ROLES[:3]]))
    named_roles = find_named_roles(names, options, True) if table.num_rows else {}
    start = None if block.escaped or _START_TIME_KEY in named_roles.values() else _START_TIME_KEY
    standard_roles = XES_ROLES._replace(start_time=start)._asdict()
    roles = {
        role: name if name in names else None for role, name in standard_roles.items()
    } | named_roles
    rows = ParsedChunk(table, lines, roles=Roles._make(roles.values()), sparse=True)
    if trace is not None and table.num_columns and roles["case"] == XES_ROLES.case:
        return _with_trace_names(rows, trace, block.earlier)
    return rows


def _unescape(table: pa.Table) -> pa.Table:
    def unescape(text: str) -> str:
        return re.sub("_x(00[0-7][0-9A-F]|FFF[EF])_", lambda code: chr(int(code[1], 16)), text)

    columns = {}
    for name in table.column_names:
        column = to_coded_text(table[name])
        names = to_strings([unescape(value) for value in column.dictionary.to_pylist()])
        columns[name if unescape(name) == name else LITERAL + strip_marker(unescape(name))] = (
            with_dictionary(column, names)
        )
    return pa.table(columns)


def _count_traces(data: bytes, prefix: bytes) -> int:
    """Count the traces by `<t`, since no other tag of XES begins with that letter.

    `bytes.count` would slow reading by a tenth.
    """
    view, gap, step = np.frombuffer(data, np.uint8), len(prefix) + 1, 1 << 17
    parts = (view[i : i + step + gap] for i in range(0, len(view), step))
    return sum(
        int(np.count_nonzero((part[:-gap] == ord("<")) & (part[gap:] == ord("t"))))
        for part in parts
    )


def _with_trace_names(rows: ParsedChunk, trace: pa.ChunkedArray, earlier: int) -> ParsedChunk:
    """Record the names of a chunk's traces, and make one up for each that has none.

    Such a name has the trace's position and its first time. The position alone would not do,
    because other files have a first trace too.
    """
    assert rows.roles
    table, numbers = rows.table, to_numpy(trace)
    opens = (np.diff(numbers, prepend=-1) != 0) & (numbers >= 0)

    def get_first_values(name: str) -> pa.StringArray:
        if name not in table.column_names:
            return pa.nulls(int(opens.sum()), pa.string())
        return to_plain_text(table[name].filter(to_arrow(opens)))

    rows.traces = names = get_first_values(rows.roles.case)
    if names.null_count:
        rows.remarks[UNNAMED_TRACE] = names.null_count
        positions = to_arrow(numbers[opens].astype(np.int64) + earlier + 1).cast(pa.string())
        word, space = to_strings(["trace", " "])
        times = get_first_values(rows.roles.time)
        default_names = pc.binary_join_element_wise(
            word, positions, times, space, null_handling="skip"
        )
        codes = np.where(numbers >= 0, np.cumsum(opens) - 1, -1)
        others = table.select([name for name in table.column_names if name != rows.roles.case])
        ids = from_codes(codes, pc.coalesce(names, default_names))
        rows.table = others.append_column(rows.roles.case, ids)
    return rows


def find_repeated_traces(traces: Sequence[pa.StringArray]) -> list[str]:
    """Return the trace names that occur more than once."""
    if not traces:
        return []
    counts = pc.value_counts(pa.concat_arrays(traces).drop_null())
    return list(counts.field(0).filter(to_arrow(to_numpy(counts.field(1)) > 1)).to_pylist())


class _DistinctTags(NamedTuple):
    """What each distinct tag does."""

    step: Codes  # 1 if it opens an element, -1 if it closes one, 0 if both
    name: Codes
    kind: Codes
    keys: pa.DictionaryArray  # null unless it is an attribute
    values: pa.DictionaryArray


class _UnusualXmlError(Exception):
    """A block holds something that only expat can read."""


def read_events(document: bytes) -> pa.Table | None:
    """Read XES into a row for each event, or return None if expat must read the document.

    This makes no Python call for each element. The document is split before every '<'. Of millions
    of tags few are distinct, so each distinct one is parsed once, and NumPy works out which event
    and trace each belongs to. Anything unusual or malformed is left to expat.
    """
    starts = np.flatnonzero(np.frombuffer(document, np.uint8) == ord("<"))
    coded = pc.dictionary_encode(pack_strings(np.append(starts, len(document)), document))
    try:
        coded.dictionary.validate(full=True)
        return _assemble_events(to_codes(coded), _parse_tags(coded.dictionary))
    except (_UnusualXmlError, pa.ArrowInvalid, expat.ExpatError):
        return None


def _parse_tags(texts: pa.StringArray) -> _DistinctTags:
    """Parse the distinct tags: plain attributes all at once, and the others one by one."""
    is_plain = to_numpy(pc.match_substring_regex(texts, _PLAIN_ATTRIBUTE))
    parts = pc.split_pattern(texts.filter(to_arrow(is_plain)), '"').flatten()
    others = [_parse_tag(text) for text in texts.filter(to_arrow(~is_plain)).to_pylist()]
    step, name, kind = np.zeros((3, len(texts)), np.int32)
    names = [tag for _, tag, _ in others]
    kinds = {"trace": _TRACE, "event": _EVENT}
    step[~is_plain] = [change for change, _, _ in others]
    name[~is_plain] = to_codes(pc.dictionary_encode(to_strings(names)))
    kind[~is_plain] = [kinds.get(tag.rpartition(":")[2].lower(), _OTHER) for tag in names]
    attributes = [attribute for _, _, attribute in others if attribute]
    is_attribute = ~is_plain
    is_attribute[~is_plain] = [bool(attribute) for _, _, attribute in others]

    def build_column(field: str, part: int) -> pa.DictionaryArray:
        plain_texts = parts.take(to_arrow(np.arange(part, len(parts), 5)))
        rest = to_strings([attribute[field] for attribute in attributes])
        coded = pc.dictionary_encode(pa.concat_arrays([plain_texts, rest]))
        codes = np.full(len(texts), -1, np.int32)
        codes[is_plain], codes[is_attribute] = np.split(to_codes(coded), [len(plain_texts)])
        return from_codes(codes, coded.dictionary)

    return _DistinctTags(step, name, kind, build_column("key", 1), build_column("value", 3))


def _parse_tag(text: str) -> tuple[int, str, dict[str, str] | None]:
    """Return a tag's change of depth, its name, and its key and value if it has them."""
    if closing := _CLOSING_TAG.fullmatch(text):
        return -1, closing[1], None
    opened: list[tuple[str, dict[str, str]]] = []
    closed: list[str] = []
    if text[1:2] in "!?/" or text.count(">") != 1 or not text.rstrip(" \t\r\n").endswith(">"):
        raise _UnusualXmlError
    parser = expat.ParserCreate()
    parser.StartElementHandler = lambda tag, attributes: opened.append((tag, attributes))
    parser.EndElementHandler = closed.append
    parser.Parse(text, False)
    if not opened:
        raise _UnusualXmlError
    tag, attributes = opened[0]
    return int(not closed), tag, attributes if attributes.keys() >= {"key", "value"} else None


def _assemble_events(tag: Codes, tags: _DistinctTags) -> pa.Table:
    """Build the table of events. `tag` has the document's tags as positions in `tags`."""
    step, kind = tags.step[tag], tags.kind[tag]
    level = np.cumsum(step, dtype=np.int32) - (step > 0)  # elements around this one
    _check_nesting(level, step, tags.name, tag)
    is_trace, is_event = (kind == _TRACE) & (step >= 0), (kind == _EVENT) & (step >= 0)
    in_trace = np.cumsum(step * (kind == _TRACE), dtype=np.int32) > 0
    in_event = np.cumsum(step * (kind == _EVENT), dtype=np.int32) > 0
    if (level[is_trace] != 1).any() or ((level != 2) | ~in_trace)[is_event].any():
        raise _UnusualXmlError
    trace, event = (np.cumsum(flags, dtype=np.int32) - 1 for flags in (is_trace, is_event))
    is_attribute = (to_codes(tags.keys)[tag] >= 0) & (kind == _OTHER)
    event_tags = np.flatnonzero(is_attribute & in_event & (level == 3))
    trace_tags = np.flatnonzero(is_attribute & in_trace & (level == 2))
    columns = _build_columns(tags, tag[event_tags], event[event_tags], np.arange(event[-1] + 1))
    case_columns = _build_columns(tags, tag[trace_tags], trace[trace_tags], trace[is_event])
    columns |= {OF_CASE + key: column for key, column in case_columns.items()}
    return pa.table(columns | {TRACE: to_arrow(trace[is_event])})


def _check_nesting(level: Codes, step: Codes, names: Codes, tag: Codes) -> None:
    if len(level) < 2 or level[0] or level[-1] or step[0] != 1:
        raise _UnusualXmlError
    if (level[1:-1] < 1).any() or level.max() >= limits.NESTING:
        raise _UnusualXmlError
    paired = np.flatnonzero(step)
    name = names[tag[paired[np.argsort(level[paired].astype(np.uint8), kind="stable")]]]
    if not np.array_equal(name[::2], name[1::2]):
        raise _UnusualXmlError


def _build_columns(
    tags: _DistinctTags, tag: Codes, owner: Codes, rows: Ints | Codes
) -> dict[str, pa.Array]:
    """Build a column for each key of these tags. Row `i` has the value of owner `rows[i]`."""
    key, value = to_codes(tags.keys)[tag], to_codes(tags.values)[tag]
    used = pc.dictionary_encode(to_arrow(key))
    check_size(len(rows), len(used.dictionary))
    number = to_codes(used).astype(np.uint16)
    groups = np.split(np.argsort(number, kind="stable"), np.bincount(number).cumsum()[:-1])
    owners = 1 + max(owner.max(initial=0), rows.max(initial=0))
    columns = {}
    for name, group in zip(tags.keys.dictionary.take(used.dictionary), groups, strict=False):
        codes = np.full(owners, -1, np.int32)
        codes[owner[group]] = value[group]
        columns[name.as_py()] = trim_dictionary(from_codes(codes[rows], tags.values.dictionary))
    return columns
