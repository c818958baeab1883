"""The connector for Redmine, which reads issues and their journals."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import parse_qsl

from cbr.data.columns import to_datetime
from cbr.data.errors import InputError, Option
from cbr.data.network.logins import Credentials
from cbr.data.text import quote_text, suggest_name

from .client import ApiError, LoginScheme, Parameters, Reply
from .connector import Connector, RecordPage, TicketRecord, Versions
from .tickets import (
    ASSIGNEE,
    STATUS,
    Change,
    Comment,
    Role,
    Ticket,
    TicketStatus,
    is_bot_name,
    name_field,
    parse_time_us,
)

# A journal names these with `_id` added, except for the last two.
_COLUMNS = {
    "status": STATUS,
    "assigned_to": ASSIGNEE,
    "project": "Project",
    "tracker": "Tracker",
    "priority": "Priority",
    "category": "Category",
    "subject": "Subject",
    "due_date": "Due date",
}
_NAME_PATHS = {"assigned_to": "users", "project": "projects", "category": "issue_categories"}
_FILTERS = (
    *("project_id", "subproject_id", "tracker_id", "status_id", "priority_id", "category_id"),
    *("author_id", "assigned_to_id", "member_of_group", "assigned_to_role", "fixed_version_id"),
    *("parent_id", "subject", "description", "created_on", "closed_on", "start_date", "due_date"),
    *("done_ratio", "estimated_hours", "is_private", "watcher_id"),
)
_PAGE_SIZE = 100
_MAX_CUSTOM_LENGTH = 60


class RedmineConnector(Connector):
    """Selects issues with the filters of Redmine's API, like `project_id=3&tracker_id=1`."""

    system = "Redmine"

    def describe_login(self, url: str, credentials: Credentials) -> LoginScheme:
        return LoginScheme("the API key, or USER:PASSWORD", ("X-Redmine-API-Key", ""))

    def check_login(self) -> None:
        try:
            self.client.get("users/current.json")
        except ApiError as error:
            if error.status == 403:
                raise InputError(
                    "its REST API is off: enable it under Administration, Settings, API"
                ) from None
            raise

    def prepare(self) -> None:
        client = self.client
        self.ticket_url = f"{client.url}/issues/{{id}}"
        self._filters = _parse_filters(self.query)
        self._statuses = {
            str(status["id"]): TicketStatus(status["name"], status.get("is_closed", False))
            for status in client.get("issue_statuses.json")["issue_statuses"]
        }
        lists = {
            "priority": client.get("enumerations/issue_priorities.json")["issue_priorities"],
            "tracker": client.get("trackers.json")["trackers"],
        }
        self._names = {
            (field, str(entry["id"])): entry["name"]
            for field, entries in lists.items()
            for entry in entries
        }
        self._agents: dict[int, set[int]] = {}  # by project
        self._may_edit: dict[int, bool] = {}  # by role

    def list_changed(self, since_us: int | None, cursor: Any) -> Iterator[RecordPage]:
        """The cursor is the last issue's id."""
        filters = {"status_id": "*"} | self._filters
        if since_us:
            filters["updated_on"] = f">={to_datetime(since_us):%Y-%m-%dT%H:%M:%SZ}"
        for issues in self._list_issues(filters, cursor or 0):
            cursor = issues[-1]["id"] if issues else cursor
            yield RecordPage(list(map(_to_record, issues)), cursor)

    def list_open(self) -> Versions:
        status = self._filters.get("status_id", "*").replace("*", "open")
        pages = self._list_issues(self._filters | {"status_id": status}, 0)
        return dict(_to_record(issue)[:2] for issues in pages for issue in issues)

    def find(self, ids: Sequence[str]) -> list[TicketRecord]:
        return [_to_record(issue) for issue in self.client.map(self._find_issue, ids) if issue]

    def read_histories(self, records: Sequence[TicketRecord]) -> list[Ticket]:
        def complete(record: TicketRecord) -> Any:
            return record.data if "journals" in record.data else self._find_issue(record.id)

        issues = list(filter(None, self.client.map(complete, records)))
        for issue in issues:
            for field in _COLUMNS:
                if isinstance(value := issue.get(field), dict):
                    self._names[field, str(value["id"])] = value["name"]
        return list(map(self._to_ticket, issues))

    def _list_issues(self, filters: dict[str, str], after: int) -> Iterator[list[Any]]:
        """Page by id, because offsets shift."""

        def find_next(reply: Reply, _: Parameters) -> Parameters | None:
            issues = reply.body["issues"]
            has_more = issues and len(issues) < reply.body["total_count"]
            return {"issue_id": f">={issues[-1]['id'] + 1}"} if has_more else None

        first = filters | {"issue_id": f">={after + 1}", "sort": "id", "limit": _PAGE_SIZE}
        try:
            for reply in self.client.pages("issues.json", first, find_next):
                yield reply.body["issues"]
        except ApiError as error:
            if error.status in (403, 404) and "project_id" in filters:
                project = quote_text(filters["project_id"])
                raise InputError(f"the login sees no issues of a project {project}") from None
            raise

    def _find_issue(self, issue_id: str) -> Any:
        reply = self.client.find(f"issues/{int(issue_id)}.json", {"include": "journals"})
        return reply and reply["issue"]

    def _to_ticket(self, issue: Any) -> Ticket:
        values = {}
        for field, column in _COLUMNS.items():
            value = issue.get(field)
            values[column] = self._display(field, value["id"] if isinstance(value, dict) else value)
        custom = {}
        for field in issue.get("custom_fields") or ():
            if not field.get("multiple"):
                custom[str(field["id"])] = column = name_field(field["name"], list(values))
                values[column] = _keep_short(field.get("value"))
        changes, comments = [], []
        for journal in sorted(
            issue.get("journals") or (), key=lambda entry: (entry["created_on"], entry["id"])
        ):
            time_us = parse_time_us(journal["created_on"])
            for detail in journal.get("details") or ():
                old, new, field = (
                    detail.get("old_value"),
                    detail.get("new_value"),
                    detail["name"].removesuffix("_id"),
                )
                if detail["property"] == "attr" and field in _COLUMNS:
                    changes.append(
                        Change(
                            time_us,
                            _COLUMNS[field],
                            self._display(field, old),
                            self._display(field, new),
                        )
                    )
                elif detail["property"] == "cf" and field in custom:
                    changes.append(
                        Change(time_us, custom[field], _keep_short(old), _keep_short(new))
                    )
            if journal.get("notes"):
                comments.append(
                    Comment(
                        time_us, self._find_role(issue, journal), not journal.get("private_notes")
                    )
                )
        return Ticket(
            str(issue["id"]),
            str(issue["id"]),
            parse_time_us(issue["created_on"]),
            parse_time_us(issue["updated_on"]),
            values,
            changes,
            comments,
            issue.get("closed_on") and parse_time_us(issue["closed_on"]),
        )

    def _display(self, field: str, value: Any) -> Any:
        """Return the name for an id, which is all that a journal has."""
        if not value or field in ("subject", "due_date"):
            return value or None
        key = str(int(value))
        if field == "status":
            return self._statuses.get(key, TicketStatus(f"#{key}", False))
        if (field, key) not in self._names:
            reply = field in _NAME_PATHS and self.client.find(f"{_NAME_PATHS[field]}/{key}.json")
            entry = next(iter(reply.values())) if reply else {}
            person = " ".join(filter(None, (entry.get("firstname"), entry.get("lastname"))))
            self._names[field, key] = entry.get("name") or person or f"#{key}"
        return self._names[field, key]

    def _find_role(self, issue: Any, journal: Any) -> Role:
        """An agent is the assignee, or a member of the project who may edit its issues."""
        author = (user := journal.get("user") or {}).get("id")
        if is_bot_name(user.get("name", "")) and author != (issue.get("author") or {}).get("id"):
            return "bot"
        is_assignee = author is not None and author == (issue.get("assigned_to") or {}).get("id")
        is_agent = (
            journal.get("private_notes")
            or is_assignee
            or author in self._list_agents(issue["project"]["id"])
        )
        return "agent" if is_agent else "customer"

    def _list_agents(self, project: int) -> set[int]:
        def find_next(reply: Reply, asked: Parameters) -> Parameters | None:
            offset = asked["offset"] + _PAGE_SIZE
            return {"offset": offset} if offset < reply.body["total_count"] else None

        if project not in self._agents:
            path, first = (
                f"projects/{int(project)}/memberships.json",
                {"limit": _PAGE_SIZE, "offset": 0},
            )
            self._agents[project] = {
                member["user"]["id"]
                for reply in self.client.pages(path, first, find_next)
                for member in reply.body["memberships"]
                if "user" in member
                and any(self._edits_issues(role["id"]) for role in member["roles"])
            }
        return self._agents[project]

    def _edits_issues(self, role: int) -> bool:
        if role not in self._may_edit:
            self._may_edit[role] = (
                "edit_issues" in self.client.get(f"roles/{int(role)}.json")["role"]["permissions"]
            )
        return self._may_edit[role]


def _keep_short(value: str | None) -> str | None:
    """Drop long text. Only an administrator may ask what kind of field it is from."""
    return value if value and len(value) <= _MAX_CUSTOM_LENGTH and "\n" not in value else None


def _to_record(issue: Any) -> TicketRecord:
    return TicketRecord(str(issue["id"]), parse_time_us(issue["updated_on"]), issue)


def _parse_filters(query: str) -> dict[str, str]:
    """Parse the query, and refuse a filter that Redmine would silently ignore."""
    pairs = parse_qsl(query.lstrip("?"), keep_blank_values=True)
    filters = {name.strip(): value.strip() for name, value in pairs}
    for name, value in filters.items():
        if not value:
            raise InputError(
                Option("query"),
                f" takes filters like project_id=3&tracker_id=1, not {quote_text(name)}",
            )
        if name not in _FILTERS and not re.fullmatch(r"cf_\d+", name):
            raise InputError(
                Option("query"),
                f" cannot filter by {quote_text(name)}{suggest_name(name, _FILTERS)}",
            )
    if len(filters) < len(pairs):
        raise InputError(
            Option("query"), " takes each filter once; join its values, as in tracker_id=1|2"
        )
    return filters
