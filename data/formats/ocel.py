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
from cbr.data.infer.roles import LITERAL, OF_CASE
from cbr.data.infer.zones import zone_named
from cbr.data.options import ReadOptions
from cbr.data.text import first_line, listed

from .json_text import as_json
from .raw import BLOCK_ROWS, Piece, RawTable, table_of
from .streams import Stream
from .xes.read import root_of

Record = dict[str, str | None]


class _Event(NamedTuple):
    """An event, with the ids of the objects that it refers to."""

    activity: str | None
    time: str | None
    attributes: Record
    objects: list[Any]


class _Object(NamedTuple):
    """An object, with the history of its attributes."""

    type: str | None
    changes: list[tuple[str | None, str, str | None]]  # time, attribute, value


def json_pieces(document: dict[str, Any], options: ReadOptions) -> Iterator[Piece]:
    """Split an OCEL 1 or 2 log that was parsed from JSON into chunks."""
    if "ocel:events" in document:
        with _well_formed():
            return _first_version(
                document["ocel:events"].values(), document["ocel:objects"].items(), options
            )
    with _well_formed():
        objects = {
            _text(item["id"]): _Object(
                _text(item["type"]),
                [
                    (
                        _text(attribute.get("time")),
                        str(attribute["name"]),
                        _text(attribute["value"]),
                    )
                    for attribute in item.get("attributes") or ()
                ],
            )
            for item in document["objects"]
        }
        events = [
            _Event(
                _text(item["type"]),
                _text(item.get("time")),
                {
                    str(attribute["name"]): _text(attribute["value"])
                    for attribute in item.get("attributes") or ()
                },
                [_text(link["objectId"]) for link in item.get("relationships") or ()],
            )
            for item in document["events"]
        ]
    return _flattened(events, objects, options)


def xml_pieces(stream: Stream, options: ReadOptions) -> Iterator[Piece]:
    """Split an OCEL 1 or 2 log in XML into chunks."""
    from lxml import etree

    root_of(stream.peek(1 << 20))
    parser = etree.XMLParser(resolve_entities=False, no_network=True, encoding="utf-8")
    try:
        log = etree.fromstring(stream.read_all(limits.DOCUMENT_BYTES), parser)
    except etree.XMLSyntaxError as error:
        raise InputError(f"the XML is broken or cut off: {first_line(error)}") from None
    if log.find("{*}*/{*}*/*[@key]") is not None and log.find("{*}events/{*}event[@type]") is None:
        with _well_formed():
            object_items = map(_keyed, log.iterfind("{*}objects/{*}object"))
            return _first_version(
                map(_keyed, log.iterfind("{*}events/{*}event")),
                ((item["ocel:id"], item) for item in object_items),
                options,
            )
    attributes = "{*}attributes/{*}attribute"
    objects = {
        item.get("id"): _Object(
            item.get("type"),
            [
                (attribute.get("time"), attribute.get("name", ""), attribute.text)
                for attribute in item.iterfind(attributes)
            ],
        )
        for item in log.iterfind("{*}objects/{*}object")
    }
    events = [
        _Event(
            item.get("type"),
            item.get("time"),
            {attribute.get("name", ""): attribute.text for attribute in item.iterfind(attributes)},
            [link.get("object-id") for link in item.iterfind("{*}objects/*")],
        )
        for item in log.iterfind("{*}events/{*}event")
    ]
    return _flattened(events, objects, options)


def _keyed(element: Any) -> dict[str, Any]:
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


def _first_version(
    events: Iterable[dict[str, Any]],
    objects: Iterable[tuple[str, dict[str, Any]]],
    options: ReadOptions,
) -> Iterator[Piece]:
    """Split an OCEL 1 log, in which an object's attributes never change."""

    def read_values(item: dict[str, Any], name: str) -> Record:
        return {key: _text(value) for key, value in (item.get(name) or {}).items()}

    parsed_objects = {
        name: _Object(
            _text(item["ocel:type"]),
            [(None, *pair) for pair in read_values(item, "ocel:ovmap").items()],
        )
        for name, item in objects
    }
    parsed_events = [
        _Event(
            _text(item["ocel:activity"]),
            _text(item.get("ocel:timestamp")),
            read_values(item, "ocel:vmap"),
            [_text(link) for link in item.get("ocel:omap") or ()],
        )
        for item in events
    ]
    return _flattened(parsed_events, parsed_objects, options)


def database_pieces(
    fetch_records: Callable[[str], list[Record]], options: ReadOptions
) -> Iterator[Piece]:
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

    with _well_formed():
        links = defaultdict(list)
        for row in fetch_records("event_object"):
            links[row["ocel_event_id"]].append(row["ocel_object_id"])
        objects = {row["ocel_id"]: _Object(row["ocel_type"], []) for row in fetch_records("object")}
        for _, row, attributes in read_typed_rows("object"):
            changed = row.get("ocel_changed_field")
            objects[row["ocel_id"]].changes.extend(
                (row.get("ocel_time"), name, value)
                for name, value in attributes.items()
                if not changed or name == changed
            )
        positions = {row["ocel_id"]: number for number, row in enumerate(fetch_records("event"))}
        events = [
            _Event(activity, row["ocel_time"], attributes, links[row["ocel_id"]])
            for activity, row, attributes in sorted(
                read_typed_rows("event"), key=lambda entry: positions[entry[1]["ocel_id"]]
            )
        ]
    return _flattened(events, objects, options)


@contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise InputError(f"the OCEL log lacks {first_line(error)}") from None
    except (AttributeError, TypeError, RecursionError):
        raise InputError("the OCEL log does not have the standard's structure") from None


def _text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else as_json(value)


def _flattened(
    events: Iterable[_Event], objects: dict[Any, _Object], options: ReadOptions
) -> Iterator[Piece]:
    """Yield chunks with a row for each event and each of its objects of the chosen type."""
    types = sorted({item.type for item in objects.values() if item.type})
    if options.object_type not in types:
        raise InputError(
            "this is an OCEL log; name the type that is the case with ",
            Option("object_type"),
            f": {listed(types, 30)}",
        )
    histories = {
        case: sorted(
            ((_moment(time, options), name, value) for time, name, value in item.changes),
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
        now = _moment(event.time, options)
        for case in dict.fromkeys(event.objects):
            if case in histories:
                case_attributes = {
                    OF_CASE + name: value for since, name, value in histories[case] if since <= now
                }
                records.append({"case": case} | core | attributes | case_attributes)
                numbers.append(number)
    for start in range(0, len(records), BLOCK_ROWS):
        span = slice(start, start + BLOCK_ROWS)
        yield Piece(partial(_rows, records[span], numbers[span]))


def _moment(time: str | None, options: ReadOptions) -> float:
    """Return a time's sort key. An unreadable time sorts first, so its value always applies."""
    try:
        when = datetime.fromisoformat((time or "").strip())
        return when.replace(tzinfo=when.tzinfo or zone_named(options.timezone)).timestamp()
    except ValueError:
        return float("-inf")


def _rows(records: list[Record], numbers: list[int]) -> RawTable:
    return RawTable(table_of(records), lambda: numbers, "event", sparse=True)
