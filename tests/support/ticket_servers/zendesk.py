"""A mock of Zendesk Support's API."""

import base64
from bisect import bisect_left, bisect_right
from datetime import datetime
from urllib.parse import urlencode

from . import zendesk_records as records
from .desk import LEAD
from .server import HttpError, MockServer, Response, split_list

PATHS = {
    "users/me": "get_me",
    "users/show_many": "get_users",
    "groups": "get_groups",
    "custom_statuses": "get_custom_statuses",
    "ticket_fields": "get_ticket_fields",
    r"tickets/(\d+)": "get_ticket",
    r"tickets/(\d+)/audits": "get_audits",
    "incremental/tickets/cursor": "export_tickets",
    "incremental/ticket_metric_events": "export_metric_events",
}


class Zendesk(MockServer):
    """The export omits the latest minute, and its second page is empty if more follow.

    The tickets whose numbers are in `ai_agent_tickets` need `support_type_scope=all`.
    """

    scheme = "zendesk"
    login = "lead.1@example.org/token:zendesk-api-token-5150"
    token_path = "/oauth/tokens"
    ai_agent_tickets = frozenset()
    routes = tuple((["GET"], rf"/api/v2/{path}(?:\.json)?", name) for path, name in PATHS.items())

    def key(self, number):
        return str(number)

    def error_body(self, message):
        return {"error": {"title": "Request refused", "message": message}}

    def unknown_path(self, request):
        return Response(404, {"error": "InvalidEndpoint", "description": "Not found"})

    def authenticate(self, request, route):
        scope = self.token_scope(request)
        request.is_anonymous = scope is None and not self.has_login(request)
        if scope is not None and "read" not in scope.split():
            description = "You are missing the following required scopes: read"
            raise HttpError(403, {"error": "Forbidden", "description": description})
        if not request.is_anonymous:
            return
        scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            description = "The access token provided is expired, revoked, malformed or invalid."
            raise HttpError(401, {"error": "invalid_token", "error_description": description})
        if route != "get_me" or b"/token:" in base64.b64decode(credentials):
            raise HttpError(401, {"error": "Couldn't authenticate you"})

    def get_me(self, request):
        if request.is_anonymous:  # with no login, or a wrong password
            return {"user": {"id": None, "name": "Anonymous user", "role": "end-user"}}
        return {"user": self.list_users()[0]}

    def list_users(self):
        roles = {"agent": "agent", "customer": "end-user"}
        return [
            {
                "id": records.user_id(person),
                "name": person.name,
                "email": person.email,
                "role": "admin" if person.name == LEAD else roles[person.role],
                "active": True,
            }
            for person in self.desk.people.values()
            if person.role in roles
        ]

    def list_groups(self):
        return [
            {"id": records.group_id(self.desk, name), "name": name, "deleted": False}
            for name in self.desk.ids["Team"]
        ]

    def get_users(self, request):
        ids = split_list(request.query.get("ids"))
        if len(ids) > 100:
            raise self.error(400, "Give at most 100 ids")
        return {"users": [user for user in self.list_users() if str(user["id"]) in ids]}

    def get_groups(self, request):
        return self.paginate(request, "groups", self.list_groups())

    def get_custom_statuses(self, request):
        statuses = [
            {
                "id": id,
                "agent_label": name,
                "end_user_label": name,
                "status_category": records.CATEGORIES[name],
                "active": True,
                "default": name not in ("Reopened", "Shipped"),
            }
            for name, id in records.STATUS_IDS.items()
        ]
        return {"custom_statuses": statuses}

    def get_ticket_fields(self, request):
        fields = [
            {"id": id, "type": title.lower(), "title": title, "active": True, "removable": False}
            for id, title in enumerate(
                ["Subject", "Description", "Status", "Priority", "Group", "Assignee"], 1
            )
        ]
        options = [
            {"id": id, "name": name, "value": records.channel_tag(name)}
            for name, id in self.desk.ids["Channel"].items()
        ]
        fields.append(
            {
                "id": records.CHANNEL_FIELD,
                "type": "tagger",
                "title": "Channel",
                "active": True,
                "removable": True,
                "custom_field_options": options,
            }
        )
        return self.paginate(request, "ticket_fields", fields)

    def get_ticket(self, request, number):
        return {"ticket": records.format_ticket(self.desk, self.find(number))} | self.sideload(
            request
        )

    def get_audits(self, request, number):
        audits = records.format_audits(self.desk, self.find(number))
        return self.paginate(request, "audits", audits) | self.sideload(request)

    def export_tickets(self, request):
        def position(ticket):
            return records.generated_timestamp(ticket), ticket.updates[-1].id

        query, cursor = request.query, request.query.get("cursor")
        time, id, pages = self.decode_cursor(cursor) if cursor else (self.start_time(request), 0, 0)
        index = self.cached(
            "export", None, lambda: sorted(self.desk.tickets.values(), key=position)
        )
        start = bisect_right(index, (time, id), key=position)
        end = bisect_right(index, self.desk.now.timestamp() - 60, key=records.generated_timestamp)
        size = 0 if pages == 1 else self.page_size(query, "per_page", 1000, 1000)
        page, is_last = index[start : min(start + size, end)], start + size >= end
        after = position(page[-1]) if page else (time, id)
        cursor = (
            self.encode_cursor([*after, 0 if is_last else pages + 1])
            if page or not is_last
            else None
        )
        kept = {name: value for name, value in query.items() if name != "start_time"}
        return self.sideload(request) | {
            "tickets": [
                records.format_ticket(self.desk, ticket)
                for ticket in page
                if not (ticket.deleted_at and query.get("exclude_deleted") == "true")
                and (
                    ticket.number not in self.ai_agent_tickets
                    or query.get("support_type_scope") == "all"
                )
            ],
            "after_cursor": cursor,
            "after_url": cursor and self.link(request, kept | {"cursor": cursor}),
            "end_of_stream": is_last,
        }

    def export_metric_events(self, request):
        def seconds(event):
            return int(datetime.fromisoformat(event["time"]).timestamp())

        start_time = self.integer(request.query, "start_time", None)  # may lie ahead, like a breach
        events = [
            event
            for number, slas in self.sla_records.items()
            if number in self.desk.tickets
            for event in records.format_metric_events(
                number, slas, self.desk.tickets[number].updated
            )
        ]
        events.sort(key=lambda event: (event["time"], event["id"]))
        events = events[bisect_left(events, start_time, key=seconds) :]
        if "page[size]" in request.query:
            return self.paginate(request, "ticket_metric_events", events)
        # The next page repeats this one's last second, so a page must reach a later second.
        size = max(self.max_page or 1000, bisect_right(events, start_time, key=seconds) + 1)
        page = events[:size]
        end_time = seconds(page[-1]) if page else None
        return {
            "ticket_metric_events": page,
            "count": len(page),
            "end_time": end_time,
            "next_page": end_time and self.link(request, request.query | {"start_time": end_time}),
            "end_of_stream": size >= len(events),
        }

    def find(self, number):
        if ticket := self.desk.find(int(number)):
            return ticket
        raise HttpError(404, {"error": "RecordNotFound", "description": "Not found"})

    def start_time(self, request):
        time = self.integer(request.query, "start_time", None)
        if time > self.desk.now.timestamp() - 60:
            description = "start_time must be more than one minute in the past"
            raise HttpError(422, {"error": "StartTimeTooRecent", "description": description})
        return time

    def sideload(self, request):
        lists = {"users": self.list_users, "groups": self.list_groups}
        return {
            name: lists[name]()
            for name in split_list(request.query.get("include"))
            if name in lists
        }

    def link(self, request, query):
        return f"{self.url}{request.path}?{urlencode(query)}"

    def paginate(self, request, name, items):
        """Return a page by cursor if `page[size]` is given, and otherwise by number."""
        query = request.query
        if "page[size]" not in query:
            size, number = (
                self.page_size(query, "per_page", 100, 100),
                self.integer(query, "page", 1),
            )
            following = (
                self.link(request, query | {"page": number + 1})
                if number * size < len(items)
                else None
            )
            return {
                name: items[(number - 1) * size : number * size],
                "next_page": following,
                "count": len(items),
            }
        start = self.decode_cursor(query["page[after]"])[0] if query.get("page[after]") else 0
        end = start + self.page_size(query, "page[size]", 100, 100)
        cursor = self.encode_cursor([end]) if items[start:end] else None
        return {
            name: items[start:end],
            "meta": {"has_more": end < len(items), "after_cursor": cursor},
            "links": {"next": cursor and self.link(request, query | {"page[after]": cursor})},
        }
