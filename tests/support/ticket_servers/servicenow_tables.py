"""A desk as the rows of ServiceNow's tables. Every stored value is text."""

import hashlib
from datetime import UTC, datetime, timedelta
from functools import cache

from .desk import COMMENT_TEXT, CUSTOMER, FINISHED

STATES = {
    "Open": "1",
    "In Progress": "2",
    "Waiting for customer": "3",
    "Resolved": "6",
    "Closed": "7",
    "Cancelled": "8",
    "Reopened": "20",
    "Shipped": "21",
}
COLUMNS = {
    table: {"sys_id", "sys_created_on", "sys_updated_on", *names.split()}
    for table, names in {
        "incident": "number sys_class_name sys_created_by sys_updated_by sys_mod_count opened_at "
        "opened_by caller_id state incident_state active priority assignment_group assigned_to "
        "contact_type category short_description resolved_at closed_at due_date",
        "sys_audit": "tablename documentkey fieldname oldvalue newvalue user record_checkpoint "
        "sys_created_by",
        "sys_audit_delete": "tablename documentkey",
        "sys_journal_field": "name element element_id value sys_created_by",
        "sys_choice": "name element value label language inactive sequence",
        "sys_user": "user_name name email active time_zone roles",
        "sys_user_group": "name active",
        "contract_sla": "name type collection",
        "task_sla": "task sla stage active has_breached start_time end_time planned_end_time "
        "business_duration",
    }.items()
}
REFERENCES = {
    "caller_id": "sys_user",
    "opened_by": "sys_user",
    "assigned_to": "sys_user",
    "assignment_group": "sys_user_group",
    "task": "incident",
    "sla": "contract_sla",
}
TIMES = {
    "sys_created_on",
    "sys_updated_on",
    "opened_at",
    "resolved_at",
    "closed_at",
    "due_date",
    "start_time",
    "end_time",
    "planned_end_time",
}


@cache
def sys_id(*parts):
    """Return an id that, like the real ones, says nothing about the order of records."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32] if parts[-1] is not None else ""


def format_time(time, zone=UTC):
    return time.astimezone(zone).isoformat(" ")[:19] if time else ""


def format_flag(value):
    return "true" if value else "false"


def incident_number(number):
    return f"INC{number:07}"


def username(person):
    return "system" if person.role == "bot" else person.username


def new_row(table, key, at=datetime(2020, 1, 1, tzinfo=UTC), /, **values):
    time = format_time(at)
    return {"sys_id": sys_id(table, key), "sys_created_on": time, "sys_updated_on": time} | values


def audited_values(update, previous):
    """Return an incident's audited columns after an update."""
    state, time = update.state, format_time(update.at)
    is_finished = state["Status"] in FINISHED
    is_inactive = is_finished and state["Status"] != "Resolved"  # a resolved incident is active
    return {
        "state": STATES[state["Status"]],
        "incident_state": STATES[state["Status"]],
        "active": format_flag(not is_inactive),
        "priority": state["Priority"][1:],
        "assignment_group": sys_id("sys_user_group", state["Team"]),
        "assigned_to": sys_id("sys_user", state["Assignee"]),
        "contact_type": (state["Channel"] or "").lower(),
        "category": state["Project"].lower(),
        "short_description": state["Summary"] or "",
        "resolved_at": (previous.get("resolved_at") or time) if is_finished else "",
        "closed_at": (previous.get("closed_at") or time) if is_inactive else "",
    }


def ticket_rows(ticket):
    """Return a ticket's rows by table. Its initial values are not audited."""
    id, audits, journal = sys_id("incident", ticket.number), [], []
    values = audited_values(ticket.updates[0], {})
    for count, update in enumerate(ticket.updates[1:], 1):
        previous, values = values, audited_values(update, values)
        changes = {
            name: (previous[name], value)
            for name, value in values.items()
            if value != previous[name]
        }
        if "active" in changes:  # the audit has booleans as digits
            changes["active"] = tuple(str(int(flag == "true")) for flag in changes["active"])
        user = username(update.author)
        if update.public is not None:
            element = "comments" if update.public else "work_notes"
            changes[element] = ("JOURNAL FIELD ADDITION", COMMENT_TEXT)
            journal.append(
                new_row(
                    "sys_journal_field",
                    update.id,
                    update.at,
                    name="incident",
                    element=element,
                    element_id=id,
                    value=COMMENT_TEXT,
                    sys_created_by=user,
                )
            )
        audits += [
            new_row(
                "sys_audit",
                (update.id, name),
                update.at,
                tablename="incident",
                documentkey=id,
                fieldname=name,
                oldvalue=old,
                newvalue=new,
                user=user,
                sys_created_by=user,
                record_checkpoint=str(count),
            )
            for name, (old, new) in changes.items()
        ]
    rows = {"sys_audit": audits, "sys_journal_field": journal}
    if ticket.deleted_at:
        return rows | {
            "sys_audit_delete": [
                new_row(
                    "sys_audit_delete", id, ticket.deleted_at, tablename="incident", documentkey=id
                )
            ]
        }
    incident = new_row("incident", ticket.number, ticket.created, **values) | {
        "number": incident_number(ticket.number),
        "sys_class_name": "incident",
        "sys_created_by": username(ticket.updates[0].author),
        "sys_updated_by": username(ticket.updates[-1].author),
        "sys_updated_on": format_time(ticket.updated),
        "sys_mod_count": str(len(ticket.updates) - 1),
        "opened_at": format_time(ticket.created),
        "opened_by": sys_id("sys_user", CUSTOMER),
        "caller_id": sys_id("sys_user", CUSTOMER),
        "due_date": "",
    }
    return rows | {"incident": [incident]}


def choice_labels(desk):
    """Return the labels of the incident table's choices, by column and stored value."""
    states = {code: name for name, code in STATES.items()}
    return {
        "state": states,
        "incident_state": states,
        "priority": {name[1:]: name for name in desk.ids["Priority"]},
        "contact_type": {name.lower(): name for name in desk.ids["Channel"]},
        "category": {name.lower(): name for name in desk.ids["Project"]},
    }


def choice_rows(desk):
    """List the choices. Those of inherited columns belong to `task`, unless overridden."""
    choices = [
        (
            "task" if column in ("priority", "contact_type") else "incident",
            column,
            value,
            label,
            "en",
        )
        for column, labels in choice_labels(desk).items()
        for value, label in labels.items()
    ]
    choices += [
        ("task", "state", "3", "Closed Complete", "en"),
        ("incident", "state", "2", "In Bearbeitung", "de"),
    ]
    names = ("name", "element", "value", "label", "language")
    return [
        new_row(
            "sys_choice",
            choice,
            **dict(zip(names, choice, strict=True)),
            inactive="false",
            sequence=str(position),
        )
        for position, choice in enumerate(choices)
    ]


def user_rows(desk, zone):
    return [
        new_row(
            "sys_user",
            person.name,
            user_name=person.username,
            name=person.name,
            email=person.email,
            active="true",
            time_zone=str(zone),
            roles="itil" if person.role == "agent" else "",
        )
        for person in desk.people.values()
        if person.role != "bot"  # "system" has no record
    ]


def group_rows(desk):
    return [new_row("sys_user_group", name, name=name, active="true") for name in desk.ids["Team"]]


def definition_rows(sla_records):
    names = {record["name"] for records in sla_records.values() for record in records}
    return [
        new_row("contract_sla", name, name=name, type="SLA", collection="incident")
        for name in names
    ]


def sla_row(number, position, record):
    stop = record.get("stop")
    return new_row("task_sla", (number, position), record["start"]) | {
        "task": sys_id("incident", number),
        "sla": sys_id("contract_sla", record["name"]),
        "stage": "completed" if stop else "paused" if record.get("paused") else "in_progress",
        "active": format_flag(not stop),
        "has_breached": format_flag(record["breached"]),
        "start_time": format_time(record["start"]),
        "end_time": format_time(stop),
        "planned_end_time": format_time(record["due"]),
        "business_duration": format_time(
            datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=record["elapsed_s"])
        ),
        "sys_updated_on": format_time(stop or record["start"]),
    }
