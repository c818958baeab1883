"""OCEL 1 and 2 logs in JSON, XML and SQLite, flattened on one type of object.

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
    activity: str | None
    time: str | None
    attributes: Record
    objects: list[Any]


class _Object(NamedTuple):
    type: str | None
    changes: list[tuple[str | None, str, str | None]]  # time, attribute, value


def json_pieces(document: dict[str, Any], options: ReadOptions) -> Iterator[Piece]:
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
                    (_text(each.get("time")), str(each["name"]), _text(each["value"]))
                    for each in item.get("attributes") or ()
                ],
            )
            for item in document["objects"]
        }
        events = [
            _Event(
                _text(item["type"]),
                _text(item.get("time")),
                {str(each["name"]): _text(each["value"]) for each in item.get("attributes") or ()},
                [_text(link["objectId"]) for link in item.get("relationships") or ()],
            )
            for item in document["events"]
        ]
    return _flattened(events, objects, options)


def xml_pieces(stream: Stream, options: ReadOptions) -> Iterator[Piece]:
    from lxml import etree

    root_of(stream.peek(1 << 20))
    parser = etree.XMLParser(resolve_entities=False, no_network=True, encoding="utf-8")
    try:
        log = etree.fromstring(stream.read_all(limits.DOCUMENT_BYTES), parser)
    except etree.XMLSyntaxError as error:
        raise InputError(f"the XML is broken or cut off: {first_line(error)}") from None
    if log.find("{*}*/{*}*/*[@key]") is not None and log.find("{*}events/{*}event[@type]") is None:
        with _well_formed():
            things = map(_keyed, log.iterfind("{*}objects/{*}object"))
            return _first_version(
                map(_keyed, log.iterfind("{*}events/{*}event")),
                ((item["ocel:id"], item) for item in things),
                options,
            )
    attributes = "{*}attributes/{*}attribute"
    objects = {
        item.get("id"): _Object(
            item.get("type"),
            [
                (each.get("time"), each.get("name", ""), each.text)
                for each in item.iterfind(attributes)
            ],
        )
        for item in log.iterfind("{*}objects/{*}object")
    }
    events = [
        _Event(
            item.get("type"),
            item.get("time"),
            {each.get("name", ""): each.text for each in item.iterfind(attributes)},
            [link.get("object-id") for link in item.iterfind("{*}objects/*")],
        )
        for item in log.iterfind("{*}events/{*}event")
    ]
    return _flattened(events, objects, options)


def _keyed(element: Any) -> dict[str, Any]:
    """An event or object of OCEL 1 in XML, as JSON has it."""
    item: dict[str, Any] = {}
    for child in element.iterfind("*[@key]"):
        name = "ocel:" + child.get("key").removeprefix("ocel:")
        inner = [(each.get("key"), each.get("value")) for each in child.iterfind("*[@key]")]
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
    """In OCEL 1, an object's attributes never change."""

    def values(item: dict[str, Any], name: str) -> Record:
        return {key: _text(value) for key, value in (item.get(name) or {}).items()}

    things = {
        name: _Object(
            _text(item["ocel:type"]), [(None, *pair) for pair in values(item, "ocel:ovmap").items()]
        )
        for name, item in objects
    }
    happened = [
        _Event(
            _text(item["ocel:activity"]),
            _text(item.get("ocel:timestamp")),
            values(item, "ocel:vmap"),
            [_text(link) for link in item.get("ocel:omap") or ()],
        )
        for item in events
    ]
    return _flattened(happened, things, options)


def database_pieces(
    records: Callable[[str], list[Record]], options: ReadOptions
) -> Iterator[Piece]:
    """`records` gives the rows of a table."""

    def typed(kind: str) -> Iterator[tuple[str | None, Record, Record]]:
        for entry in records(f"{kind}_map_type"):
            for row in records(f"{kind}_{entry['ocel_type_map']}"):
                own = {k: v for k, v in row.items() if not k.startswith(("ocel_", "ocel:"))}
                yield entry["ocel_type"], row, own

    with _well_formed():
        links = defaultdict(list)
        for row in records("event_object"):
            links[row["ocel_event_id"]].append(row["ocel_object_id"])
        objects = {row["ocel_id"]: _Object(row["ocel_type"], []) for row in records("object")}
        for _, row, own in typed("object"):
            changed = row.get("ocel_changed_field")
            objects[row["ocel_id"]].changes.extend(
                (row.get("ocel_time"), name, value)
                for name, value in own.items()
                if not changed or name == changed
            )
        place = {row["ocel_id"]: number for number, row in enumerate(records("event"))}
        events = [
            _Event(activity, row["ocel_time"], own, links[row["ocel_id"]])
            for activity, row, own in sorted(typed("event"), key=lambda e: place[e[1]["ocel_id"]])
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
        own = {LITERAL * (k in ("case", *core)) + k: v for k, v in event.attributes.items()}
        now = _moment(event.time, options)
        for case in dict.fromkeys(event.objects):
            if case in histories:
                known = {
                    OF_CASE + name: value for since, name, value in histories[case] if since <= now
                }
                records.append({"case": case} | core | own | known)
                numbers.append(number)
    for start in range(0, len(records), BLOCK_ROWS):
        block = slice(start, start + BLOCK_ROWS)
        yield Piece(partial(_rows, records[block], numbers[block]))


def _moment(time: str | None, options: ReadOptions) -> float:
    """For ordering only. A value without a readable time has always held."""
    try:
        moment = datetime.fromisoformat((time or "").strip())
        return moment.replace(tzinfo=moment.tzinfo or zone_named(options.timezone)).timestamp()
    except ValueError:
        return float("-inf")


def _rows(records: list[Record], numbers: list[int]) -> RawTable:
    return RawTable(table_of(records), lambda: numbers, "event", sparse=True)
