"""What Jira Cloud and Jira Data Center have in common."""

from bisect import bisect_left, bisect_right
from datetime import timedelta

from .desk import BERLIN, CUSTOMER, FINISHED, LEAD, PRIORITIES, STATUSES
from .jql import FIRST_ID, JqlError, Query, category, epoch_ms, find_issue
from .server import MockServer, split_list

FIELD_IDS = {
    "Status": "status",
    "Priority": "priority",
    "Assignee": "assignee",
    "Summary": "summary",
    "Project": "project",
    "Team": "customfield_10001",
    "Channel": "customfield_10002",
}
SYSTEM_FIELDS = {  # id: (name, type)
    "status": ("Status", "status"),
    "priority": ("Priority", "priority"),
    "assignee": ("Assignee", "user"),
    "reporter": ("Reporter", "user"),
    "creator": ("Creator", "user"),
    "summary": ("Summary", "string"),
    "project": ("Project", "project"),
    "issuetype": ("Issue Type", "issuetype"),
    "resolution": ("Resolution", "resolution"),
    "resolutiondate": ("Resolved", "datetime"),
    "created": ("Created", "datetime"),
    "updated": ("Updated", "datetime"),
    "duedate": ("Due date", "date"),
    "labels": ("Labels", "array"),
    "comment": ("Comment", "comments-page"),
}
ALL_FIELDS = (*SYSTEM_FIELDS, FIELD_IDS["Team"], FIELD_IDS["Channel"])
FIRST_VALUE_IDS = {
    "Status": 10000,
    "Priority": 0,
    "Project": 10100,
    "Team": 10200,
    "Channel": 10600,
}


def shared_routes(api, gateway=""):
    return (
        (["GET"], f"{api}/myself", "get_myself"),
        (["GET"], f"{api}/serverInfo", "get_server_info"),
        (["GET"], f"{api}/status", "get_statuses"),
        (["GET"], f"{api}/priority", "get_priorities"),
        (["GET"], f"{api}/field", "get_fields"),
        (["GET"], f"{api}/issue/([^/]+)", "get_issue"),
        (["GET"], f"{api}/issue/([^/]+)/comment", "get_comments"),
        (["GET"], f"{gateway}/rest/servicedeskapi/request/([^/]+)/sla", "get_slas"),
    )


class Jira(MockServer):
    """A request without a valid login is served as anonymous, and sees no issues."""

    scheme = "jira"
    query = "project = SD"
    user_zone = BERLIN
    embedded_changes = embedded_comments = None  # how many of the newest an issue includes

    def key(self, number):
        return f"{self.desk.tickets[number].state['Project']}-{number}"

    def issue_id(self, number):
        return str(FIRST_ID + number)

    def error_body(self, message):
        return {"errorMessages": [message], "errors": {}}

    def is_write(self, request):
        is_search = request.path.endswith(("/search", "/search/jql", "/bulkfetch", "/oauth/token"))
        return request.method != "GET" and not (request.method == "POST" and is_search)

    def authenticate(self, request, route):
        header = request.headers.get("Authorization", "")
        request.is_anonymous = not self.has_login(request) and self.token_scope(request) is None
        if not request.is_anonymous:
            return {"X-Seraph-LoginReason": "OK"}
        headers = {"X-Seraph-LoginReason": "AUTHENTICATED_FAILED"} if header else {}
        is_old_token = header.partition(" ")[2] in self._tokens
        if is_old_token or route in ("get_myself", "get_priorities", "get_slas"):
            error = self.error(401, "Client must be authenticated to access this resource.")
            error.args += (headers,)
            raise error
        return headers

    def get_myself(self, request):
        return self.format_user(self.desk.people[LEAD]) | {"timeZone": str(self.user_zone)}

    def get_server_info(self, request):
        return {
            "baseUrl": self.url,
            "deploymentType": self.deployment_type,
            "version": ".".join(map(str, self.version)),
            "versionNumbers": self.version,
            "serverTime": self.format_time(self.desk.now),
            "serverTitle": "Jira",
        }

    def get_statuses(self, request):
        return (
            [] if request.is_anonymous else [self.format_value("Status", name) for name in STATUSES]
        )

    def get_priorities(self, request):
        return [self.format_value("Priority", name) for name in PRIORITIES]

    def get_fields(self, request):
        fields = [
            {
                "id": id,
                "name": name,
                "custom": False,
                "clauseNames": [id],
                "schema": {"type": kind, "system": id}
                | ({"items": "string"} if kind == "array" else {}),
            }
            for id, (name, kind) in SYSTEM_FIELDS.items()
        ]
        for name in () if request.is_anonymous else ("Team", "Channel"):
            number = int(FIELD_IDS[name].removeprefix("customfield_"))
            kind = "com.atlassian.jira.plugin.system.customfieldtypes:select"
            schema = {"type": "option", "custom": kind, "customId": number}
            fields.append(
                {
                    "id": FIELD_IDS[name],
                    "name": name,
                    "custom": True,
                    "clauseNames": [f"cf[{number}]", name],
                    "schema": schema,
                }
            )
        return [*fields, {"id": "issuekey", "name": "Key", "custom": False}]  # it has no schema

    def get_issue(self, request, id_or_key):
        fields = self.select_fields(request.query.get("fields"), "*all")
        return self.format_issue(self.find(request, id_or_key), fields, request.query)

    def get_comments(self, request, id_or_key):
        comments = self.find(request, id_or_key).comments
        order = request.query.get("orderBy", "created")
        if order not in ("created", "+created", "-created"):
            raise self.error(400, "The field to order by should be one of [created].")
        start = self.integer(request.query, "startAt", 0)
        size = self.page_size(request.query, "maxResults", 100, 100)
        with_properties = "properties" in split_list(request.query.get("expand"))
        return self.format_comments(
            comments[:: -1 if order[0] == "-" else 1], start, size, with_properties
        )

    def get_slas(self, request, id_or_key):
        slas = {}
        for record in self.sla_records.get(self.find(request, id_or_key).number, []):
            empty = {"id": str(len(slas) + 1), "name": record["name"], "completedCycles": []}
            sla = slas.setdefault(record["name"], empty)
            if record.get("stop"):
                sla["completedCycles"].append(self.format_cycle(record))
            else:
                sla["ongoingCycle"] = self.format_cycle(record)
        start = self.integer(request.query, "start", 0)
        size = self.page_size(request.query, "limit", 50, 50)
        values = list(slas.values())[start : start + size]
        return {
            "size": len(values),
            "start": start,
            "limit": size,
            "isLastPage": start + size >= len(slas),
            "values": values,
        }

    def find(self, request, id_or_key):
        if request.is_anonymous or not (ticket := find_issue(self.desk, id_or_key)):
            raise self.error(404, "Issue does not exist or you do not have permission to see it.")
        return ticket

    def parse_jql(self, text, check_issues=True):
        try:
            return Query(text or "", self.desk, self.user_zone, check_issues)
        except JqlError as error:
            raise self.error(400, str(error)) from None

    def search(self, query, after=None):
        """Yield the indexed tickets that match, in order, from behind the sort key `after`."""
        indexed_at = self.desk.now - self.index_lag if self.index_lag else None

        def build_index():
            tickets = (
                ticket.as_of(indexed_at) if indexed_at else self.desk.find(number)
                for number, ticket in self.desk.tickets.items()
            )
            return sorted(filter(None, tickets), key=query.sort_key)

        index = self.cached(query.order, indexed_at, build_index)
        start = bisect_right(index, after, key=query.sort_key) if after else 0
        name, sign = query.order[0]
        if sign > 0 and name in query.minimums:
            start = max(start, bisect_left(index, (query.minimums[name],), key=query.sort_key))
        return filter(query.matches, map(index.__getitem__, range(start, len(index))))

    def select_fields(self, parameter, default):
        """Return the ids of the requested fields. Unknown ones are ignored."""
        names = split_list(parameter) or [default]
        if all(name.startswith("-") for name in names):
            names.append("*navigable")
        return [
            id
            for id in ALL_FIELDS
            if f"-{id}" not in names
            and (id in names or "*all" in names or ("*navigable" in names and id != "comment"))
        ]

    def format_time(self, time):
        local = time.astimezone(self.user_zone).isoformat(timespec="milliseconds")
        return local[:-3] + local[-2:]  # the offset has no colon

    def value_id(self, name, value):
        if value is None or name == "Summary":
            return None
        if name == "Assignee":
            return self.user_id(self.desk.people[value])
        return str(FIRST_VALUE_IDS[name] + self.desk.ids[name][value])

    def format_value(self, name, value):
        if value is None or name == "Summary":
            return value
        if name == "Assignee":
            return self.format_user(self.desk.people[value])
        result = {
            "id": self.value_id(name, value),
            "value" if name in ("Team", "Channel") else "name": value,
        }
        if name == "Status":
            result["statusCategory"] = dict(
                zip(("id", "key", "name"), category(value), strict=True)
            )
        if name == "Project":
            result |= {"key": value, "name": f"Project {value}", "projectTypeKey": "service_desk"}
        return result

    def format_issue(self, ticket, fields, parameters):
        state, finished_at = ticket.state, ticket.finished_at
        reporter = self.format_user(self.desk.people[CUSTOMER])
        values = {id: self.format_value(name, state[name]) for name, id in FIELD_IDS.items()} | {
            "created": self.format_time(ticket.created),
            "updated": self.format_time(ticket.updated),
            "reporter": reporter,
            "creator": reporter,
            "issuetype": {"id": "10001", "name": "Service Request", "subtask": False},
            "resolution": finished_at and {"id": "10000", "name": "Done"},
            "resolutiondate": finished_at and self.format_time(finished_at),
            "duedate": None,
            "labels": [],
        }
        if "comment" in fields:
            comments = ticket.comments
            size = min(len(comments), self.embedded_comments or len(comments))
            values["comment"] = self.format_comments(comments, len(comments) - size, size)
        id = self.issue_id(ticket.number)
        issue = {
            "id": id,
            "key": f"{state['Project']}-{ticket.number}",
            "self": f"{self.url}{self.api}/issue/{id}",
        }
        if fields:
            issue["fields"] = {id: values[id] for id in fields}
        if "changelog" in split_list(parameters.get("expand")):
            edits = ticket.edits
            kept = edits[::-1][: self.embedded_changes] if self.embedded_changes else edits
            histories = [self.format_history(ticket, edit) for edit in kept]
            issue["changelog"] = {
                "startAt": 0,
                "maxResults": len(kept),
                "total": len(edits),
                "histories": histories,
            }
        return issue

    def format_history(self, ticket, edit):
        items = []
        for name, (old, new) in edit.changes.items():
            id, ids = FIELD_IDS[name], (self.value_id(name, old), self.value_id(name, new))
            if name == "Project":
                items.append(
                    self.format_item("project", id, ids, (f"Project {old}", f"Project {new}"))
                )
                keys = (f"{old}-{ticket.number}", f"{new}-{ticket.number}")
                items.append(self.format_item("Key", None, (None, None), keys))
                continue
            if name == "Status" and (old in FINISHED) != (new in FINISHED):
                step = 1 if new in FINISHED else -1
                items.append(
                    self.format_item(
                        "resolution", "resolution", (None, "10000")[::step], (None, "Done")[::step]
                    )
                )
            items.append(self.format_item(id if id in SYSTEM_FIELDS else name, id, ids, (old, new)))
        return {
            "id": str(edit.id),
            "author": self.format_user(edit.author),
            "created": self.format_time(edit.at),
            "items": items,
        }

    def format_item(self, field, field_id, ids, texts):
        kind = "custom" if field in ("Team", "Channel") else "jira"
        return {
            "field": field,
            "fieldtype": kind,
            "from": ids[0],
            "fromString": texts[0],
            "to": ids[1],
            "toString": texts[1],
        }

    def format_comments(self, comments, start, size, with_properties=False):
        page = []
        for comment in comments[start : start + size]:
            time, author = self.format_time(comment.at), self.format_user(comment.author)
            entry = {"id": str(comment.id), "author": author, "created": time, "updated": time}
            if with_properties:
                entry["properties"] = [
                    {"key": "sd.public.comment", "value": {"internal": not comment.public}}
                ]
            page.append(entry | self.format_comment_content(comment))
        return {"startAt": start, "maxResults": size, "total": len(comments), "comments": page}

    def format_cycle(self, record):
        def instant(time):
            return {"jira": self.format_time(time), "epochMillis": epoch_ms(time)}

        def duration(seconds):
            return {"millis": round(seconds * 1000), "friendly": str(timedelta(seconds=seconds))}

        goal_s = record.get("goal_s", (record["due"] - record["start"]).total_seconds())
        cycle = {
            "startTime": instant(record["start"]),
            "breachTime": instant(record["due"]),
            "breached": record["breached"],
            "goalDuration": duration(goal_s),
            "elapsedTime": duration(record["elapsed_s"]),
            "remainingTime": duration(goal_s - record["elapsed_s"]),
        }
        if record.get("stop"):
            return cycle | {"stopTime": instant(record["stop"])}
        return cycle | {"paused": bool(record.get("paused")), "withinCalendarHours": True}
