"""Read a block of XES without a Python call for each element.

The block is split before every '<'. Of millions of tags few are distinct, so each distinct one is
parsed once, and NumPy works out which event and trace each belongs to. Anything unusual or
malformed is left to expat, which stays the judge of what the block means.
"""

from __future__ import annotations

import re
from typing import NamedTuple
from xml.parsers import expat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data import limits
from cbr.data.columns import Codes, Ints, codes_of, from_codes, strings, to_arrow, to_numpy, trimmed
from cbr.data.formats.raw import check_size
from cbr.data.infer.roles import OF_CASE
from cbr.data.rawtext import pack

from .traces import TRACE

_TEXT = r'"[^"&\x00-\x1f\x{fffe}\x{ffff}]*"'
_PLAIN = rf"^<(string|date|int|float|boolean|id) key={_TEXT} value={_TEXT} ?/>[ \t\r\n]*$"
_CLOSING = re.compile(r"</([^\s>]+)[ \t\r\n]*>[ \t\r\n]*")
_OTHER, _TRACE, _EVENT = range(3)


class _Tags(NamedTuple):
    """What each distinct tag does."""

    step: Codes  # 1 if it opens an element, -1 if it closes one, 0 if both
    name: Codes
    kind: Codes
    keys: pa.DictionaryArray  # null unless it is an attribute
    values: pa.DictionaryArray


class _Unusual(Exception):
    """A block holds something that only expat can judge."""


def read_events(document: bytes) -> pa.Table | None:
    """Read XES into a row for each event, or return None if expat must read the document.

    This makes no Python call for each element. The document is split before every '<'. Of millions
    of tags few are distinct, so each distinct one is parsed once, and NumPy works out which event
    and trace each belongs to. Anything unusual or malformed is left to expat.
    """
    starts = np.flatnonzero(np.frombuffer(document, np.uint8) == ord("<"))
    coded = pc.dictionary_encode(pack(np.append(starts, len(document)), document))
    try:
        coded.dictionary.validate(full=True)
        return _events(codes_of(coded), _parse(coded.dictionary))
    except (_Unusual, pa.ArrowInvalid, expat.ExpatError):
        return None


def _parse(texts: pa.StringArray) -> _Tags:
    """Parse the distinct tags: plain attributes all at once, and the others one by one."""
    is_plain = to_numpy(pc.match_substring_regex(texts, _PLAIN))
    parts = pc.split_pattern(texts.filter(to_arrow(is_plain)), '"').flatten()
    others = [_parse_one(text) for text in texts.filter(to_arrow(~is_plain)).to_pylist()]
    step, name, kind = np.zeros((3, len(texts)), np.int32)
    names = [tag for _, tag, _ in others]
    kinds = {"trace": _TRACE, "event": _EVENT}
    step[~is_plain] = [change for change, _, _ in others]
    name[~is_plain] = codes_of(pc.dictionary_encode(strings(names)))
    kind[~is_plain] = [kinds.get(tag.rpartition(":")[2].lower(), _OTHER) for tag in names]
    attributes = [attribute for _, _, attribute in others if attribute]
    is_attribute = ~is_plain
    is_attribute[~is_plain] = [bool(attribute) for _, _, attribute in others]

    def build_column(field: str, part: int) -> pa.DictionaryArray:
        plain_texts = parts.take(to_arrow(np.arange(part, len(parts), 5)))
        rest = strings([attribute[field] for attribute in attributes])
        coded = pc.dictionary_encode(pa.concat_arrays([plain_texts, rest]))
        codes = np.full(len(texts), -1, np.int32)
        codes[is_plain], codes[is_attribute] = np.split(codes_of(coded), [len(plain_texts)])
        return from_codes(codes, coded.dictionary)

    return _Tags(step, name, kind, build_column("key", 1), build_column("value", 3))


def _parse_one(text: str) -> tuple[int, str, dict[str, str] | None]:
    """Return a tag's change of depth, its name, and its key and value if it has them."""
    if closing := _CLOSING.fullmatch(text):
        return -1, closing[1], None
    opened: list[tuple[str, dict[str, str]]] = []
    closed: list[str] = []
    if text[1:2] in "!?/" or text.count(">") != 1 or not text.rstrip(" \t\r\n").endswith(">"):
        raise _Unusual
    parser = expat.ParserCreate()
    parser.StartElementHandler = lambda tag, attributes: opened.append((tag, attributes))
    parser.EndElementHandler = closed.append
    parser.Parse(text, False)
    if not opened:
        raise _Unusual
    tag, attributes = opened[0]
    return int(not closed), tag, attributes if attributes.keys() >= {"key", "value"} else None


def _events(tag: Codes, tags: _Tags) -> pa.Table:
    """Build the table of events. `tag` has the document's tags as positions in `tags`."""
    step, kind = tags.step[tag], tags.kind[tag]
    level = np.cumsum(step, dtype=np.int32) - (step > 0)  # elements around this one
    _check_nesting(level, step, tags.name, tag)
    is_trace, is_event = (kind == _TRACE) & (step >= 0), (kind == _EVENT) & (step >= 0)
    in_trace = np.cumsum(step * (kind == _TRACE), dtype=np.int32) > 0
    in_event = np.cumsum(step * (kind == _EVENT), dtype=np.int32) > 0
    if (level[is_trace] != 1).any() or ((level != 2) | ~in_trace)[is_event].any():
        raise _Unusual
    trace, event = (np.cumsum(flags, dtype=np.int32) - 1 for flags in (is_trace, is_event))
    is_attribute = (codes_of(tags.keys)[tag] >= 0) & (kind == _OTHER)
    event_tags = np.flatnonzero(is_attribute & in_event & (level == 3))
    trace_tags = np.flatnonzero(is_attribute & in_trace & (level == 2))
    columns = _columns(tags, tag[event_tags], event[event_tags], np.arange(event[-1] + 1))
    case_columns = _columns(tags, tag[trace_tags], trace[trace_tags], trace[is_event])
    columns |= {OF_CASE + key: column for key, column in case_columns.items()}
    return pa.table(columns | {TRACE: to_arrow(trace[is_event])})


def _check_nesting(level: Codes, step: Codes, names: Codes, tag: Codes) -> None:
    if len(level) < 2 or level[0] or level[-1] or step[0] != 1:
        raise _Unusual
    if (level[1:-1] < 1).any() or level.max() >= limits.NESTING:
        raise _Unusual
    paired = np.flatnonzero(step)
    name = names[tag[paired[np.argsort(level[paired].astype(np.uint8), kind="stable")]]]
    if not np.array_equal(name[::2], name[1::2]):
        raise _Unusual


def _columns(tags: _Tags, tag: Codes, owner: Codes, rows: Ints | Codes) -> dict[str, pa.Array]:
    """Build a column for each key of these tags. Row `i` has the value of owner `rows[i]`."""
    key, value = codes_of(tags.keys)[tag], codes_of(tags.values)[tag]
    used = pc.dictionary_encode(to_arrow(key))
    check_size(len(rows), len(used.dictionary))
    number = codes_of(used).astype(np.uint16)
    groups = np.split(np.argsort(number, kind="stable"), np.bincount(number).cumsum()[:-1])
    owners = 1 + max(owner.max(initial=0), rows.max(initial=0))
    columns = {}
    for name, group in zip(tags.keys.dictionary.take(used.dictionary), groups, strict=False):
        codes = np.full(owners, -1, np.int32)
        codes[owner[group]] = value[group]
        columns[name.as_py()] = trimmed(from_codes(codes[rows], tags.values.dictionary))
    return columns
