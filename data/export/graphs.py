"""Cases as node-link graphs: a node for each event, and on each link the seconds to the next."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, islice, pairwise
from typing import IO, Any

import numpy as np

from cbr.data.errors import InputError
from cbr.data.formats.graphs.chain import OWN, is_reserved
from cbr.data.infer.times import format_times
from cbr.data.infer.zones import SECOND
from cbr.data.log import EventLog
from cbr.data.text import quoted

_NAMESPACE = "http://graphml.graphdrawing.org/xmlns"
_ROLES = ("activity", "resource", "lifecycle")
NodeLink = dict[str, Any]


def node_links(logs: Iterable[EventLog]) -> Iterator[NodeLink]:
    """As `networkx.node_link_data` gives them."""
    for log in (part for one in logs if len(one) for part in one.split(100_000)):
        table = log.to_plain_table().drop_columns(["case", "time"])
        rows = table.rename_columns(list(map(_written, table.column_names))).to_pylist()
        waits_s = (np.diff(log.time_us) / SECOND).tolist()
        starts = format_times(log.time_us[log.offsets[:-1]]).to_pylist()
        spans = pairwise(log.offsets.tolist())
        for case, start, (first, stop) in zip(log.ids.to_pylist(), starts, spans, strict=True):
            yield {
                "directed": True,
                "multigraph": False,
                "graph": {"case": case, "start": start},
                "nodes": [
                    {"id": i} | {name: value for name, value in row.items() if value is not None}
                    for i, row in enumerate(rows[first:stop])
                ],
                "edges": [
                    {"source": i, "target": i + 1, "duration_s": wait_s}
                    for i, wait_s in enumerate(waits_s[first : stop - 1])
                ],
            }


def write_json(logs: Iterable[EventLog], file: IO[bytes], as_lines: bool) -> None:
    """One case is an object, and several are a list."""
    lines = (json.dumps(graph, ensure_ascii=False).encode() for graph in node_links(logs))
    first = list(islice(lines, 2))
    listed = not as_lines and len(first) != 1
    file.write(b"[\n" * listed)
    for number, line in enumerate(chain(first, lines)):
        file.write((b"," * listed + b"\n") * bool(number) + line)
    file.write(b"\n]" * listed + b"\n")


def write_graphml(logs: Iterable[EventLog], file: IO[bytes], attributes: Sequence[str]) -> None:
    from lxml import etree

    named = [("graph", "case"), ("graph", "start"), ("edge", "duration_s")]
    named += [("node", _written(name)) for name in (*_ROLES, *attributes)]
    keys, numbers = {pair: f"d{i}" for i, pair in enumerate(named)}, count()

    def element(tag: str, values: dict[str, Any], **own: str) -> Any:
        made = etree.Element(tag, own)
        for name in (name for name in values if (tag, name) in keys):
            etree.SubElement(made, "data", key=keys[tag, name]).text = str(values[name])
        return made

    file.write(f'<?xml version="1.0" encoding="UTF-8"?>\n<graphml xmlns="{_NAMESPACE}">\n'.encode())
    where = "the name of a column"
    try:
        for (tag, name), key in keys.items():
            kind = {"attr.name": name, "attr.type": "double" if tag == "edge" else "string"}
            file.write(etree.tostring(etree.Element("key", {"id": key, "for": tag} | kind)) + b"\n")
        for one in node_links(logs):
            where = f"case {quoted(one['graph']['case'])}"
            graph = element("graph", one["graph"], edgedefault="directed")
            ids = [f"n{next(numbers)}" for _ in one["nodes"]]
            graph.extend(element("node", node, id=ids[node["id"]]) for node in one["nodes"])
            for edge in one["edges"]:
                ends = {end: ids[edge[end]] for end in ("source", "target")}
                graph.append(element("edge", edge, **ends))
            file.write(etree.tostring(graph, encoding="utf-8", pretty_print=True))
    except InputError:
        raise
    except ValueError:
        raise InputError(f"{where} has a character that GraphML cannot hold: write .json") from None
    file.write(b"</graphml>\n")


def _written(name: str) -> str:
    return OWN + name if name not in _ROLES and is_reserved(name) else name
