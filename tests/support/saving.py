"""Logs in the formats that cbr reads and does not write."""

import json
from datetime import datetime
from xml.sax.saxutils import escape, quoteattr

import openpyxl
from making import at

FIELDS = ("case", "activity", "time", "resource", "note")


def grouped(rows):
    cases = {}
    for row in sorted(rows, key=lambda row: row["time"]):
        event = {name: value for name, value in row.items() if value is not None}
        cases.setdefault(event.pop("case"), []).append(event)
    return cases


def ocel_json(folder):
    def event(number, kind, hours, *objects):
        links = [{"objectId": one, "qualifier": ""} for one in objects]
        return {"id": f"e{number}", "type": kind, "time": at(hours).isoformat(), "attributes": [],
                "relationships": links}  # fmt: skip

    price = [{"name": "price", "time": at(h).isoformat(), "value": v} for h, v in [(0, 5), (1, 9)]]
    document = {
        "objectTypes": [{"name": "order", "attributes": [{"name": "price", "type": "integer"}]}],
        "eventTypes": [],
        "objects": [
            {"id": "o1", "type": "order", "attributes": price},
            {"id": "i1", "type": "item"},
        ],
        "events": [
            event(1, "open", 0, "o1", "i1"),
            event(2, "pick", 1, "i1"),
            event(3, "close", 2, "o1"),
        ],
    }
    (folder / "log.json").write_text(json.dumps(document))
    return folder / "log.json"


def as_json(rows, path):
    path.write_text(json.dumps(rows, default=datetime.isoformat, indent=1))


def as_json_lines(rows, path):
    path.write_text("".join(json.dumps(row, default=datetime.isoformat) + "\n" for row in rows))


def as_mxml(rows, path):
    def entry(event):
        note = escape(event.get("note", ""))
        return (
            f"<AuditTrailEntry><Data><Attribute name='note'>{note}</Attribute></Data>"
            f"<WorkflowModelElement>{escape(event['activity'])}</WorkflowModelElement>"
            f"<Originator>{escape(event.get('resource', ''))}</Originator>"
            f"<Timestamp>{event['time'].isoformat()}</Timestamp></AuditTrailEntry>"
        )

    cases = "".join(
        f"<ProcessInstance id={quoteattr(case)}>{''.join(map(entry, events))}</ProcessInstance>"
        for case, events in grouped(rows).items()
    )
    path.write_text(f"<WorkflowLog><Process>{cases}</Process></WorkflowLog>", encoding="utf-8")


def as_xlsx(rows, path):
    book = openpyxl.Workbook()
    book.active.append(FIELDS)
    for row in rows:
        book.active.append(list((row | {"time": row["time"].replace(tzinfo=None)}).values()))
    book.save(path)
