"""A desk as Zendesk's tickets, audits and metric events."""

from datetime import UTC

from .desk import COMMENT_TEXT, CUSTOMER

CATEGORIES = {
    "Open": "new",
    "In Progress": "open",
    "Waiting for customer": "pending",
    "Reopened": "open",
    "Resolved": "solved",
    "Shipped": "solved",
}
STATUS_IDS = {name: id for id, name in enumerate(CATEGORIES, 7001)}
PRIORITIES = {"P1": "urgent", "P2": "high", "P3": "normal", "P4": "low"}
CHANNEL_FIELD = 360000000001


def format_time(time):
    return time.astimezone(UTC).isoformat()[:19] + "Z"


def user_id(person):
    return -1 if person.role == "bot" else 900000000000 + person.id  # -1 is the system


def group_id(desk, team):
    return team and 800000000000 + desk.ids["Team"][team]


def channel_tag(channel):
    return channel and "channel_" + channel.lower().replace(" ", "_")


def field_values(desk, ticket):
    """Yield the ticket's fields after each update, by their names in audits."""
    solved = "Resolved"  # a closed ticket keeps the custom status with which it was solved
    for update in ticket.updates:
        state, status = update.state, update.state["Status"]
        if status in CATEGORIES:
            solved = status if CATEGORIES[status] == "solved" else "Resolved"
        tags = [channel_tag(state["Channel"]), status == "Cancelled" and "closed_by_merge"]
        yield {
            "subject": state["Summary"],
            "status": CATEGORIES.get(status, "closed"),
            "custom_status_id": STATUS_IDS.get(status, STATUS_IDS[solved]),
            "priority": PRIORITIES[state["Priority"]],
            "requester_id": user_id(desk.people[CUSTOMER]),
            "assignee_id": state["Assignee"] and user_id(desk.people[state["Assignee"]]),
            "group_id": group_id(desk, state["Team"]),
            "brand_id": 600 + desk.ids["Project"][state["Project"]],
            "tags": list(filter(None, tags)),
            str(CHANNEL_FIELD): channel_tag(state["Channel"]),
        }


def generated_timestamp(ticket):
    return int((ticket.deleted_at or ticket.updated).timestamp())


def format_ticket(desk, ticket):
    *_, values = field_values(desk, ticket)
    custom_fields = [{"id": CHANNEL_FIELD, "value": values.pop(str(CHANNEL_FIELD))}]
    values |= {
        "id": ticket.number,
        "description": COMMENT_TEXT,
        "submitter_id": values["requester_id"],
        "type": None,
        "due_at": None,
        "via": {"channel": "web"},
        "custom_fields": custom_fields,
        "created_at": format_time(ticket.created),
        "updated_at": format_time(ticket.deleted_at or ticket.updated),
        "generated_timestamp": generated_timestamp(ticket),
    }
    if ticket.deleted_at:
        values |= {"status": "deleted", "subject": "SCRUBBED", "description": "SCRUBBED"}
    return values


def audit_value(name, value):
    """Audits give ids as text, but the documented example has a custom status as a number."""
    return str(value) if isinstance(value, int) and name != "custom_status_id" else value


def format_audits(desk, ticket):
    """List a ticket's audits. The first has the description, as the requester's comment."""
    audits, previous = [], {}
    for update, values in zip(ticket.updates, field_values(desk, ticket), strict=True):
        author, events = user_id(update.author), []
        if not previous or update.public is not None:
            events.append(
                {
                    "type": "Comment",
                    "author_id": author,
                    "body": COMMENT_TEXT,
                    "public": update.public is not False,
                }
            )
        for name, value in values.items():
            event = {"field_name": name, "value": audit_value(name, value)}
            if not previous and value:
                events.append(event | {"type": "Create"})
            elif previous and value != previous[name]:
                events.append(
                    event | {"type": "Change", "previous_value": audit_value(name, previous[name])}
                )
        if not previous:
            events.append(
                {"type": "Notification", "subject": "Request received", "recipients": [author]}
            )
        audits.append(
            {
                "id": update.id,
                "ticket_id": ticket.number,
                "created_at": format_time(update.at),
                "author_id": author,
                "via": {"channel": "rule" if update.author.role == "bot" else "web"},
                "events": [
                    event | {"id": update.id * 100 + position}
                    for position, event in enumerate(events)
                ],
            }
        )
        previous = values
    return audits


def metric_name(name):
    """Return the metric that stands for an SLA record's name."""
    if name.endswith("_time"):
        return name
    return (
        "reply_time" if "respon" in name.lower() or "reply" in name.lower() else "resolution_time"
    )


def format_metric_events(number, records, updated):
    """Yield a ticket's metric events. A breach is dated ahead, and withdrawn if avoided."""
    metrics = []
    for position, record in enumerate(records):
        start, stop, minutes = record["start"], record.get("stop"), int(record["elapsed_s"] // 60)
        goal_s = int(record.get("goal_s", (record["due"] - start).total_seconds()))
        policy = {"id": 501, "title": record["name"], "description": None}
        sla = {
            "target": goal_s // 60,
            "target_in_seconds": goal_s,
            "business_hours": True,
            "policy": policy,
        }
        is_withdrawn = not record["breached"] and bool(stop or record.get("paused"))
        status = stop and {
            "calendar": int((stop - start).total_seconds() // 60),
            "business": minutes,
        }
        paused_at = record.get("paused") and not stop and max(start, updated)
        events = [
            ("activate", start, {}),
            ("apply_sla", start, {"sla": sla}),
            ("breach", record["due"], {"deleted": is_withdrawn}),
            ("pause", paused_at, {}),
            ("fulfill", stop, {}),
            ("update_status", stop, {"status": status}),
        ]
        metrics.append(metric_name(record["name"]))
        common = {
            "ticket_id": number,
            "metric": metrics[-1],
            "instance_id": metrics.count(metrics[-1]),
        }
        for id, (kind, time, extra) in enumerate(events, number * 1000 + position * 10):
            if time:
                yield common | {"id": id, "type": kind, "time": format_time(time)} | extra
