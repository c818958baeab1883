"""Read OCEL 1 and 2 logs from JSON, XML and SQLite, flattened on one type of object.

Each object of that type is a case, with the events that refer to it. An event shows the object's
attributes as they were at the time, so that nothing of the future leaks into it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from cbr.data import limits
from cbr.data.errors import InputError, Option
from cbr.data.infer.cells import to_json_text
from cbr.data.infer.roles import LITERAL, OF_CASE
from cbr.data.infer.zones import get_zone
from cbr.data.options import ReadOptions
from cbr.data.text import error_text, quote_all

from .chunks import CHUNK_ROWS, ParsedChunk, RawChunk, records_to_table
from .streams import ByteStream
from .xes import find_root

Record = dict[str, str | None]


class _OcelEvent(NamedTuple):
    """An event, with the ids of the objects that it refers to."""

    activity: str | None
    time: str | None
    attributes: Record
    objects: list[Any]


class _OcelObject(NamedTuple):
    """An object, with the history of its attributes."""

    type: str | None
    changes: list[tuple[str | None, str, str | None]]  # time, attribute, value


def split_json(document: dict[str, Any], options: ReadOptions) -> Iterator[RawChunk]:
    """Split an OCEL 1 or 2 log that was parsed from JSON into chunks."""
    if "ocel:events" in document:
        with _report_malformed():
            return _split_ocel1(
                document["ocel:events"].values(), document["ocel:objects"].items(), options
            )
    with _report_malformed():
        objects = {
            _to_text(item["id"]): _OcelObject(
                _to_text(item["type"]),
                [
                    (
                        _to_text(attribute.get("time")),
                        str(attribute["name"]),
                        _to_text(attribute["value"]),
                    )
                    for attribute in item.get("attributes") or ()
                ],
            )
            for item in document["objects"]
        }
        events = [
            _OcelEvent(
                _to_text(item["type"]),
                _to_text(item.get("time")),
                {
                    str(attribute["name"]): _to_text(attribute["value"])
                    for attribute in item.get("attributes") or ()
                },
                [_to_text(link["objectId"]) for link in item.get("relationships") or ()],
            )
            for item in document["events"]
        ]
    return _flatten(events, objects, options)


def split_xml(stream: ByteStream, options: ReadOptions) -> Iterator[RawChunk]:
    """Split an OCEL 1 or 2 log in XML into chunks."""
    from lxml import etree

    find_root(stream.peek(1 << 20))
    parser = etree.XMLParser(resolve_entities=False, no_network=True, encoding="utf-8")
    try:
        log = etree.fromstring(stream.read_all(limits.DOCUMENT_BYTES), parser)
    except etree.XMLSyntaxError as error:
        raise InputError(f"the XML is broken or cut off: {error_text(error)}") from None
    if log.find("{*}*/{*}*/*[@key]") is not None and log.find("{*}events/{*}event[@type]") is None:
        with _report_malformed():
            object_items = map(_from_ocel1_xml, log.iterfind("{*}objects/{*}object"))
            return _split_ocel1(
                map(_from_ocel1_xml, log.iterfind("{*}events/{*}event")),
                ((item["ocel:id"], item) for item in object_items),
                options,
            )
    attributes = "{*}attributes/{*}attribute"
    objects = {
        item.get("id"): _OcelObject(
            item.get("type"),
            [
                (attribute.get("time"), attribute.get("name", ""), attribute.text)
                for attribute in item.iterfind(attributes)
            ],
        )
        for item in log.iterfind("{*}objects/{*}object")
    }
    events = [
        _OcelEvent(
            item.get("type"),
            item.get("time"),
            {attribute.get("name", ""): attribute.text for attribute in item.iterfind(attributes)},
            [link.get("object-id") for link in item.iterfind("{*}objects/*")],
        )
        for item in log.iterfind("{*}events/{*}event")
    ]
    return _flatten(events, objects, options)


def _from_ocel1_xml(element: Any) -> dict[str, Any]:
    """Convert an event or object of OCEL 1 from XML to the form that it has in JSON."""
    item: dict[str, Any] = {}
    for child in element.iterfind("*[@key]"):
        name = "ocel:" + child.get("key").removeprefix("ocel:")
        inner = [(entry.get("key"), entry.get("value")) for entry in child.iterfind("*[@key]")]
        if name == "ocel:omap":
            item[name] = [value for _, value in inner]
        else:
            item[name] = dict(inner) if name.endswith("vmap") else child.get("value")
    return item


def _split_ocel1(
    events: Iterable[dict[str, Any]],
    objects: Iterable[tuple[str, dict[str, Any]]],
    options: ReadOptions,
) -> Iterator[RawChunk]:
    """Split an OCEL 1 log, in which an object's attributes never change."""

    def read_values(item: dict[str, Any], name: str) -> Record:
        return {key: _to_text(value) for key, value in (item.get(name) or {}).items()}

    parsed_objects = {
        name: _OcelObject(
            _to_text(item["ocel:type"]),
            [(None, *pair) for pair in read_values(item, "ocel:ovmap").items()],
        )
        for name, item in objects
    }
    parsed_events = [
        _OcelEvent(
            _to_text(item["ocel:activity"]),
            _to_text(item.get("ocel:timestamp")),
            read_values(item, "ocel:vmap"),
            [_to_text(link) for link in item.get("ocel:omap") or ()],
        )
        for item in events
    ]
    return _flatten(parsed_events, parsed_objects, options)


def split_database(
    fetch_records: Callable[[str], list[Record]], options: ReadOptions
) -> Iterator[RawChunk]:
    """Split an OCEL 2 database into chunks. `fetch_records` returns the rows of a table."""

    def read_typed_rows(kind: str) -> Iterator[tuple[str | None, Record, Record]]:
        for entry in fetch_records(f"{kind}_map_type"):
            for row in fetch_records(f"{kind}_{entry['ocel_type_map']}"):
                attributes = {
                    name: value
                    for name, value in row.items()
                    if not name.startswith(("ocel_", "ocel:"))
                }
                yield entry["ocel_type"], row, attributes

    with _report_malformed():
        links = defaultdict(list)
        for row in fetch_records("event_object"):
            links[row["ocel_event_id"]].append(row["ocel_object_id"])
        objects = {
            row["ocel_id"]: _OcelObject(row["ocel_type"], []) for row in fetch_records("object")
        }
        for _, row, attributes in read_typed_rows("object"):
            changed = row.get("ocel_changed_field")
            objects[row["ocel_id"]].changes.extend(
                (row.get("ocel_time"), name, value)
                for name, value in attributes.items()
                if not changed or name == changed
            )
        positions = {row["ocel_id"]: number for number, row in enumerate(fetch_records("event"))}
        events = [
            _OcelEvent(activity, row["ocel_time"], attributes, links[row["ocel_id"]])
            for activity, row, attributes in sorted(
                read_typed_rows("event"), key=lambda entry: positions[entry[1]["ocel_id"]]
            )
        ]
    return _flatten(events, objects, options)


@contextmanager
def _report_malformed() -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise InputError(f"the OCEL log lacks {error_text(error)}") from None
    except (AttributeError, TypeError, RecursionError):
        raise InputError("the OCEL log does not have the standard's structure") from None


def _to_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else to_json_text(value)


def _flatten(
    events: Iterable[_OcelEvent], objects: dict[Any, _OcelObject], options: ReadOptions
) -> Iterator[RawChunk]:
    """Yield chunks with a row for each event and each of its objects of the chosen type."""
    types = sorted({item.type for item in objects.values() if item.type})
    if options.object_type not in types:
        raise InputError(
            "this is an OCEL log; name the type that is the case with ",
            Option("object_type"),
            f": {quote_all(types, 30)}",
        )
    histories = {
        case: sorted(
            ((_to_sort_key(time, options), name, value) for time, name, value in item.changes),
            key=lambda change: change[0],
        )
        for case, item in objects.items()
        if item.type == options.object_type
    }
    records: list[Record] = []
    numbers = []
    for number, event in enumerate(events, 1):
        core = {"activity": event.activity, "time": event.time}
        attributes = {
            LITERAL * (name in ("case", *core)) + name: value
            for name, value in event.attributes.items()
        }
        now = _to_sort_key(event.time, options)
        for case in dict.fromkeys(event.objects):
            if case in histories:
                case_attributes = {
                    OF_CASE + name: value for since, name, value in histories[case] if since <= now
                }
                records.append({"case": case} | core | attributes | case_attributes)
                numbers.append(number)
    for start in range(0, len(records), CHUNK_ROWS):
        span = slice(start, start + CHUNK_ROWS)
        yield RawChunk(partial(_parse_records, records[span], numbers[span]))


def _to_sort_key(time: str | None, options: ReadOptions) -> float:
    """Return a time's sort key. An unreadable time sorts first, so its value always applies."""
    try:
        when = datetime.fromisoformat((time or "").strip())
        return when.replace(tzinfo=when.tzinfo or get_zone(options.timezone)).timestamp()
    except ValueError:
        return float("-inf")


def _parse_records(records: list[Record], numbers: list[int]) -> ParsedChunk:
    return ParsedChunk(records_to_table(records), lambda: numbers, "event", sparse=True)
