"""The connector for Zendesk, which reads the incremental export of tickets and their audits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from cbr.data.errors import InputError, Option
from cbr.data.infer.zones import SECOND
from cbr.data.network.logins import Credentials

from .client import ApiError, LoginScheme, Parameters, Reply
from .connector import Connector, RecordPage, SlaRecord, TicketRecord
from .tickets import (
    ASSIGNEE,
    STATUS,
    Change,
    Comment,
    Role,
    Ticket,
    TicketStatus,
    name_field,
    parse_time_us,
)

_COLUMNS = {
    "assignee_id": ASSIGNEE,
    "group_id": "Group",
    "priority": "Priority",
    "type": "Type",
    "subject": "Subject",
}
_STATUS_FIELDS = ("status", "custom_status_id")
_FINISHED = ("solved", "closed")
_BATCH_TICKETS = 100  # after which a fetch can resume, and the most users in one request
_SYSTEM_USER = -1


class ZendeskConnector(Connector):
    """Reads all tickets of an account, which needs an administrator."""

    system = "Zendesk"
    has_change_feed = True

    def __init__(
        self, url: str, credentials: Credentials, table: str | None, query: str | None
    ) -> None:
        if query:
            raise InputError(
                "Zendesk's export always has all tickets, and takes no ", Option("query")
            )
        user, token = credentials.login or ("", "")
        if token and not user.endswith("/token"):
            credentials = replace(credentials, login=(f"{user}/token", token))
        super().__init__(url, credentials, table, query)

    def describe_login(self, url: str, credentials: Credentials) -> LoginScheme:
        return LoginScheme("EMAIL:API_TOKEN", token_url="oauth/tokens", token_scope="read")

    def check_login(self) -> None:
        """An OAuth token may lack the scope for this. The export never answers without a login."""
        reply = self.client.find("api/v2/users/me")
        if reply is not None and not reply["user"].get("id"):
            raise self.client.login_error()

    def prepare(self) -> None:
        self.ticket_url = f"{self.client.url}/agent/tickets/{{id}}"
        self._users: dict[str, Any] = {}
        self._statuses = {str(status["id"]): status for status in self._list("custom_statuses")}
        self._labels = {
            "group_id": {str(group["id"]): group["name"] for group in self._list("groups")}
        }
        self._columns = dict(_COLUMNS)
        for field in self._list("ticket_fields"):
            if field["type"] == "tagger":  # a drop-down list
                options = field.get("custom_field_options") or ()
                self._columns[str(field["id"])] = name_field(
                    field["title"], [*self._columns.values(), "Via"]
                )
                self._labels[str(field["id"])] = {
                    option["value"]: option["name"] for option in options
                }

    def list_changed(self, since_us: int | None, cursor: Any) -> Iterator[RecordPage]:
        """The cursor is Zendesk's own. It moves on only after the last tickets of a page."""

        def find_next(reply: Reply, _: Parameters) -> Parameters | None:
            after = {"cursor": reply.body.get("after_cursor"), "start_time": None}
            return None if reply.body["end_of_stream"] else after

        first = {"support_type_scope": "all"} | (
            {"cursor": cursor} if cursor else {"start_time": 1}
        )
        for reply in self.client.pages("api/v2/incremental/tickets/cursor", first, find_next):
            records = [
                TicketRecord(
                    str(ticket["id"]),
                    parse_time_us(ticket.get("generated_timestamp") or ticket["updated_at"]),
                    ticket,
                )
                for ticket in reply.body["tickets"]
            ]
            while len(records) > _BATCH_TICKETS:
                yield RecordPage(records[:_BATCH_TICKETS], cursor)
                records = records[_BATCH_TICKETS:]
            cursor = reply.body.get("after_cursor") or cursor
            yield RecordPage(records, cursor)

    def read_histories(self, records: Sequence[TicketRecord]) -> list[Ticket]:
        tickets = [record.data for record in records if record.data["status"] != "deleted"]
        histories = zip(tickets, self.client.map(self._read_audits, tickets), strict=True)
        pairs = [(ticket, audits) for ticket, audits in histories if audits is not None]
        self._read_users({user for ticket, audits in pairs for user in _iter_users(ticket, audits)})
        return [self._to_ticket(ticket, audits) for ticket, audits in pairs]

    def read_sla_records(self, ids: Sequence[str], since_us: int) -> list[SlaRecord]:
        def find_next(reply: Reply, asked: Parameters) -> Parameters | None:
            end = reply.body.get("end_time")
            is_last = reply.body.get("end_of_stream", not reply.body.get("next_page"))
            return None if is_last or not end else {"start_time": end}

        start = min(since_us, self.client.now_us - 120 * SECOND) // SECOND
        first, wanted = {"start_time": start, "include_changes": "true"}, set(ids)
        clocks: dict[tuple[str, str, int], dict[int, Any]] = defaultdict(dict)
        for reply in self.client.pages("api/v2/incremental/ticket_metric_events", first, find_next):
            for event in reply.body["ticket_metric_events"]:
                if (ticket := str(event["ticket_id"])) in wanted:
                    clocks[ticket, event["metric"], event["instance_id"]][event["id"]] = event
        records = (
            self._to_sla_record(*key, list(events.values())) for key, events in clocks.items()
        )
        return list(filter(None, records))

    def _to_sla_record(
        self, ticket: str, metric: str, instance: int, events: list[Any]
    ) -> SlaRecord | None:
        """A breach is announced in advance, and withdrawn if the clock stops before it."""
        times_us = {
            event["type"]: parse_time_us(event["time"])
            for event in events
            if not event.get("deleted")
        }
        if "apply_sla" not in times_us:
            return None
        due_us, is_running = times_us.get("breach"), "fulfill" not in times_us
        is_breached = due_us is not None and due_us <= times_us.get("fulfill", self.client.now_us)
        if metric == "reply_time":
            metric = f"{'next' if instance > 1 else 'first'}_{metric}"
        return SlaRecord(
            ticket, metric.replace("_", " ").capitalize(), is_breached, is_running, due_us
        )

    def _list(self, name: str, path: str | None = None) -> list[Any]:
        """Return all entries of a list. An account that lacks the feature has none."""

        def find_next(reply: Reply, _: Parameters) -> Parameters | None:
            meta = reply.body.get("meta") or {}
            return {"page[after]": meta["after_cursor"]} if meta.get("has_more") else None

        replies = self.client.pages(f"api/v2/{path or name}", {"page[size]": 100}, find_next)
        try:
            return [entry for reply in replies for entry in reply.body[name]]
        except ApiError as error:
            if error.status == 404 or (error.status == 403 and not path):
                return []
            raise

    def _read_audits(self, ticket: Any) -> list[Any] | None:
        """Return the audits, oldest first, or None if the ticket has been deleted meanwhile."""
        audits = self._list("audits", f"tickets/{int(ticket['id'])}/audits")
        return (
            sorted(audits, key=lambda audit: (parse_time_us(audit["created_at"]), audit["id"]))
            or None
        )

    def _read_users(self, ids: set[str]) -> None:
        unknown = sorted(key for key in ids - self._users.keys() if key.isdecimal())
        for start in range(0, len(unknown), _BATCH_TICKETS):
            part = unknown[start : start + _BATCH_TICKETS]
            reply = self.client.find("api/v2/users/show_many", {"ids": ",".join(part)}) or {}
            self._users |= {key: {} for key in part}
            for user in reply.get("users", ()):
                is_agent = user.get("role") in ("agent", "admin")
                self._users[str(user["id"])] = {"name": user["name"], "is_agent": is_agent}

    def _to_ticket(self, ticket: Any, audits: list[Any]) -> Ticket:
        fields = ticket | {
            str(field["id"]): field["value"] for field in ticket.get("custom_fields") or ()
        }
        values: dict[str, Any] = {
            column: self._display(field, fields.get(field))
            for field, column in self._columns.items()
        }
        values |= {STATUS: self._to_status(ticket), "Via": (ticket.get("via") or {}).get("channel")}
        changes = [
            Change(
                parse_time_us(audit["created_at"]),
                self._columns[field],
                self._display(field, event.get("previous_value")),
                self._display(field, event.get("value")),
            )
            for audit in audits
            for event in _iter_events(audit, "Change")
            if (field := str(event["field_name"])) in self._columns
        ]
        changes += self._iter_status_changes(ticket, audits)
        return Ticket(
            str(ticket["id"]),
            str(ticket["id"]),
            parse_time_us(ticket["created_at"]),
            parse_time_us(ticket["updated_at"]),
            values,
            sorted(changes, key=lambda change: change.time_us),
            list(self._iter_comments(ticket, audits)),
            is_discarded="closed_by_merge" in (ticket.get("tags") or ()),
        )

    def _iter_status_changes(self, ticket: Any, audits: list[Any]) -> Iterator[Change]:
        """A status consists of two fields, of which an audit may change either or both."""
        steps = [
            (
                audit,
                [
                    event
                    for event in _iter_events(audit, "Change")
                    if event["field_name"] in _STATUS_FIELDS
                ],
            )
            for audit in audits
        ]
        state = {field: ticket.get(field) for field in _STATUS_FIELDS}
        for _, events in reversed(steps):
            state |= {event["field_name"]: event.get("previous_value") for event in events}
        for audit, events in steps:
            old = self._to_status(state)
            state |= {event["field_name"]: event["value"] for event in events}
            yield Change(parse_time_us(audit["created_at"]), STATUS, old, self._to_status(state))

    def _to_status(self, state: dict[str, Any]) -> TicketStatus:
        status = state["status"] or "new"
        custom = self._statuses.get(str(state.get("custom_status_id")), {})
        name = "On-hold" if status == "hold" else status.capitalize()
        is_custom = custom.get("status_category") == status
        return TicketStatus(custom["agent_label"] if is_custom else name, status in _FINISHED)

    def _iter_comments(self, ticket: Any, audits: list[Any]) -> Iterator[Comment]:
        """Yield the comments after the description, which is the ticket's creation."""
        for audit in audits:
            if not any(_iter_events(audit, "Create")):
                for event in _iter_events(audit, "Comment", "VoiceComment"):
                    is_public = event.get("public", True)
                    role = self._find_role(ticket, audit, event, is_public)
                    yield Comment(parse_time_us(audit["created_at"]), role, is_public)

    def _find_role(self, ticket: Any, audit: Any, event: Any, is_public: bool) -> Role:
        author = event.get("author_id") or audit.get("author_id")
        channel = (event.get("via") or audit.get("via") or {}).get("channel")
        if author == _SYSTEM_USER or channel == "rule":
            return "bot"
        is_requester = is_public and ticket.get("assignee_id") != author == ticket.get(
            "requester_id"
        )
        is_agent = self._users.get(str(author), {}).get("is_agent", not is_requester)
        return "agent" if is_agent and not is_requester else "customer"

    def _display(self, field: str, value: Any) -> str | None:
        if value is None or value == "":
            return None
        if field in ("priority", "type"):
            return str(value).capitalize()
        if field == "assignee_id":
            return str(self._users.get(str(value), {}).get("name", value))
        return self._labels.get(field, {}).get(str(value), str(value))


def _iter_events(audit: Any, *types: str) -> Iterator[Any]:
    return (event for event in audit["events"] if event["type"] in types)


def _iter_users(ticket: Any, audits: list[Any]) -> Iterator[str]:
    """Yield the ids of a ticket's assignees and of those who have commented."""
    yield str(ticket.get("assignee_id"))
    for audit in audits:
        for event in _iter_events(audit, "Comment", "VoiceComment"):
            yield str(event.get("author_id") or audit.get("author_id"))
        for event in _iter_events(audit, "Change"):
            if event["field_name"] == "assignee_id":
                yield from (str(event.get("value")), str(event.get("previous_value")))
