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
    """Yield each case as a graph, in the form of `networkx.node_link_data`.

    The graph has a node for each event, and each link carries the seconds until the next event.
    """
    for log in (part for whole_log in logs if len(whole_log) for part in whole_log.split(100_000)):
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
    """Write graphs as JSON Lines, or else as JSON: an object for one case, a list for several."""
    lines = (json.dumps(graph, ensure_ascii=False).encode() for graph in node_links(logs))
    first = list(islice(lines, 2))
    is_list = not as_lines and len(first) != 1
    opening, separator, closing = (b"[\n", b",\n", b"\n]\n") if is_list else (b"", b"\n", b"\n")
    file.write(opening)
    for number, line in enumerate(chain(first, lines)):
        file.write(separator + line if number else line)
    file.write(closing)


def write_graphml(logs: Iterable[EventLog], file: IO[bytes], attributes: Sequence[str]) -> None:
    """Write a GraphML document with a graph for each case."""
    from lxml import etree

    declared = [("graph", "case"), ("graph", "start"), ("edge", "duration_s")]
    declared += [("node", _written(name)) for name in (*_ROLES, *attributes)]
    keys, numbers = {pair: f"d{i}" for i, pair in enumerate(declared)}, count()

    def build_element(tag: str, values: dict[str, Any], **xml_attributes: str) -> Any:
        xml_element = etree.Element(tag, xml_attributes)
        for name in (name for name in values if (tag, name) in keys):
            etree.SubElement(xml_element, "data", key=keys[tag, name]).text = str(values[name])
        return xml_element

    file.write(f'<?xml version="1.0" encoding="UTF-8"?>\n<graphml xmlns="{_NAMESPACE}">\n'.encode())
    where = "the name of a column"
    try:
        for (tag, name), key in keys.items():
            declaration = {"attr.name": name, "attr.type": "double" if tag == "edge" else "string"}
            file.write(
                etree.tostring(etree.Element("key", {"id": key, "for": tag} | declaration)) + b"\n"
            )
        for node_link in node_links(logs):
            where = f"case {quoted(node_link['graph']['case'])}"
            graph = build_element("graph", node_link["graph"], edgedefault="directed")
            ids = [f"n{next(numbers)}" for _ in node_link["nodes"]]
            graph.extend(
                build_element("node", node, id=ids[node["id"]]) for node in node_link["nodes"]
            )
            for edge in node_link["edges"]:
                ends = {end: ids[edge[end]] for end in ("source", "target")}
                graph.append(build_element("edge", edge, **ends))
            file.write(etree.tostring(graph, encoding="utf-8", pretty_print=True))
    except InputError:
        raise
    except ValueError:
        raise InputError(f"{where} has a character that GraphML cannot hold: write .json") from None
    file.write(b"</graphml>\n")


def _written(name: str) -> str:
    """Prefix an attribute's name if the reader of graphs would take it for something else."""
    return OWN + name if name not in _ROLES and is_reserved(name) else name
