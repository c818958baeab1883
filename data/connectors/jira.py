"""The connector for Jira Cloud and Jira Data Center."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from cbr.data.columns import to_datetime
from cbr.data.errors import InputError
from cbr.data.network.logins import Credentials

from .client import ApiError, LoginScheme, Parameters, Reply
from .connector import Connector, RecordPage, SlaRecord, TicketRecord, Versions
from .jira_fields import JiraFields
from .tickets import Comment, Role, Ticket, is_bot_name, parse_time_us

_CLOUD, _DATA_CENTER = "rest/api/3", "rest/api/2"
_GATEWAY = "api.atlassian.com"
_PAGE_ISSUES = 100
_PAGE_IDS = 1000
_PAGE_CHANGES = 10_000
_MINUTE_MS = 60_000
_FAILED_LOGINS = ("AUTHENTICATED_FAILED", "AUTHENTICATION_DENIED")
_FURTHER_FIELDS = ("created", "updated", "resolutiondate", "reporter", "comment")
_QUOTED_OR_ORDER = re.compile(
    r""" "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*' | (\border\s+by\b.*) """, re.I | re.S | re.X
)


class JiraConnector(Connector):
    """Selects issues with JQL. Times in queries are epoch milliseconds, which have no zone."""

    system = "Jira"
    _api: str | None = None
    _fields: JiraFields

    def describe_login(self, url: str, credentials: Credentials) -> LoginScheme:
        host = urlsplit(url).hostname or ""
        if credentials.oauth and host.endswith(".atlassian.net"):
            raise InputError(
                f"an OAuth client needs the address jira+https://{_GATEWAY}/ex/jira/CLOUD_ID"
            )
        is_gateway = host == _GATEWAY
        return LoginScheme(
            "EMAIL:API_TOKEN, or the token alone for Data Center",
            token_url="https://auth.atlassian.com/oauth/token"
            if is_gateway
            else "rest/oauth2/latest/token",
            token_scope=None if is_gateway else "READ",
            failure_header=("X-Seraph-LoginReason", _FAILED_LOGINS),
        )

    def check_login(self) -> None:
        """Also find out whether this is Jira Cloud, which alone has version 3 of the API."""
        if not self._api:
            is_cloud = self.client.find(f"{_CLOUD}/myself", absent=(200, 301, 302, 303, 404))
            self._api = _CLOUD if is_cloud else _DATA_CENTER
        if not self.client.get(f"{self._api}/myself"):
            raise self.client.login_error()

    def prepare(self) -> None:
        client, api = self.client, self._api
        priorities = client.find(f"{api}/priority", absent=(403, 404, 410)) or []
        self._fields = JiraFields(
            client.find(f"{api}/field") or [], client.get(f"{api}/status"), priorities
        )
        is_gateway = urlsplit(client.url).hostname == _GATEWAY
        site = client.get(f"{api}/serverInfo")["baseUrl"] if is_gateway else client.url
        self.ticket_url = f"{site}/browse/{{key}}"

    def list_changed(self, since_us: int | None, cursor: Any) -> Iterator[RecordPage]:
        """The cursor is the minute in which the last listed issue was created."""
        conditions = [f"updated >= {since_us // 1000}"] if since_us else []
        for issues in self._search(conditions, cursor, self._wanted_fields(), _PAGE_ISSUES):
            cursor = _creation_minute_ms(issues[-1]) if issues else cursor
            yield RecordPage(list(map(_to_record, issues)), cursor)

    def list_open(self) -> Versions:
        pages = self._search(["statusCategory != Done"], None, ["created", "updated"], _PAGE_IDS)
        return {issue["id"]: _to_record(issue).updated_us for issues in pages for issue in issues}

    def find(self, ids: Sequence[str]) -> list[TicketRecord]:
        return [_to_record(issue) for issue in self.client.map(self._find_issue, ids) if issue]

    def read_histories(self, records: Sequence[TicketRecord]) -> list[Ticket]:
        issues = [record.data for record in records]
        changelogs = self._read_cloud_changelogs(issues) if self._api == _CLOUD else None
        return list(filter(None, self.client.map(partial(self._to_ticket, changelogs), issues)))

    def read_sla_records(self, ids: Sequence[str], since_us: int) -> list[SlaRecord]:
        return [record for part in self.client.map(self._read_slas, ids) for record in part]

    def _wanted_fields(self) -> list[str]:
        return [*self._fields.columns, *_FURTHER_FIELDS]

    def _to_jql(self, conditions: list[str], created_ms: int | None) -> str:
        """Return the query in the order of creation, which no edit can change."""
        query = _QUOTED_OR_ORDER.sub(lambda match: "" if match[1] else match[0], self.query).strip()
        terms = [f"({query})"] * bool(query) + conditions
        if created_ms or not terms:  # Jira Cloud refuses a query without a restriction
            terms.append(f"created >= {created_ms or _MINUTE_MS}")
        return f"{' AND '.join(terms)} ORDER BY created ASC, key ASC"

    def _search(
        self, conditions: list[str], created_ms: int | None, fields: list[str], size: int
    ) -> Iterator[list[Any]]:
        first = {"jql": self._to_jql(conditions, created_ms), "fields": fields, "maxResults": size}
        if self._api == _CLOUD:
            for reply in self.client.pages(f"{_CLOUD}/search/jql", first, _next_token, True):
                yield reply.body["issues"]
        else:
            expand = ["changelog"] if "status" in fields else []
            yield from self._search_by_offset(conditions, first | {"expand": expand})

    def _search_by_offset(self, conditions: list[str], first: Parameters) -> Iterator[list[Any]]:
        """Page in Data Center, where an issue that leaves the results shifts all later offsets.

        Each request starts at the minute of creation that has been reached. Only a minute with
        over a page of issues needs an offset. Its pages overlap by one issue, which shows a shift.
        """
        seen: set[str] = set()

        def find_next(reply: Reply, asked: Parameters) -> Parameters | None:
            issues, start = reply.body["issues"], asked["startAt"]
            if start and not (issues and issues[0]["id"] in seen):
                return {"startAt": 0, "maxResults": asked["maxResults"] + 1}  # a new request
            seen.update(issue["id"] for issue in issues)
            if not issues or start + len(issues) >= reply.body["total"]:
                return None
            jql = self._to_jql(conditions, _creation_minute_ms(issues[-1]))
            if jql != asked["jql"]:
                return {"jql": jql, "startAt": 0}
            return {"startAt": start + max(1, len(issues) - 1)}

        path = f"{_DATA_CENTER}/search"
        for reply in self.client.pages(path, {**first, "startAt": 0}, find_next, True):
            yield reply.body["issues"]

    def _find_issue(self, issue_id: str) -> Any:
        parameters = {"fields": ",".join(self._wanted_fields())}
        parameters |= {"expand": "changelog"} if self._api == _DATA_CENTER else {}
        return self.client.find(f"{self._api}/issue/{int(issue_id)}", parameters)

    def _read_cloud_changelogs(self, issues: list[Any]) -> dict[str, list[Any]]:
        """Return each issue's whole changelog, which may be spread over several pages."""
        first = {"issueIdsOrKeys": [issue["id"] for issue in issues], "maxResults": _PAGE_CHANGES}
        changelogs = defaultdict[str, list[Any]](list)
        for reply in self.client.pages(f"{_CLOUD}/changelog/bulkfetch", first, _next_token, True):
            for part in reply.body.get("issueChangeLogs") or ():
                changelogs[str(part["issueId"])] += part["changeHistories"]
        return changelogs

    def _to_ticket(self, changelogs: dict[str, list[Any]] | None, issue: Any) -> Ticket | None:
        if changelogs is not None:
            histories = changelogs.get(issue["id"], [])
        else:
            issue = (
                issue
                if _is_whole(issue.get("changelog"), "histories")
                else self._find_issue(issue["id"])
            )
            if not issue:
                return None
            histories = issue["changelog"]["histories"]
        if (comments := self._read_comments(issue)) is None:
            return None
        fields = issue["fields"]
        values, created_us = self._fields.read_values(fields), parse_time_us(fields["created"])
        return Ticket(
            issue["id"],
            issue["key"],
            created_us,
            parse_time_us(fields["updated"]),
            values | {"Issue id": issue["id"], "Created": to_datetime(created_us).isoformat()},
            self._fields.read_changes(histories, values),
            [_to_comment(comment, fields) for comment in comments],
            fields.get("resolutiondate") and parse_time_us(fields["resolutiondate"]),
        )

    def _read_comments(self, issue: Any) -> list[Any] | None:
        """Return all comments, or None if the issue is gone.

        An issue comes with only its first comments. In Data Center, they lack the property that
        says whether a service desk's comment is internal.
        """
        fields, is_cloud = issue["fields"], self._api == _CLOUD
        is_desk = (fields.get("project") or {}).get(
            "projectTypeKey", "service_desk"
        ) == "service_desk"
        included: Any = fields.get("comment")
        if _is_whole(included, "comments") and (is_cloud or not (is_desk and included["comments"])):
            return list(included["comments"])
        path = f"{self._api}/issue/{int(issue['id'])}/comment"
        first = {"startAt": 0, "maxResults": 100} | ({} if is_cloud else {"expand": "properties"})
        try:
            replies = list(self.client.pages(path, first, _next_comments))
        except ApiError as error:
            if error.status == 404:
                return None
            raise
        return list(
            {entry["id"]: entry for reply in replies for entry in reply.body["comments"]}.values()
        )

    def _read_slas(self, issue_id: str) -> list[SlaRecord]:
        path = f"rest/servicedeskapi/request/{int(issue_id)}/sla"
        try:
            replies = list(self.client.pages(path, {"start": 0}, _next_slas))
        except ApiError as error:
            if error.status == 404:  # it is no request of a service desk
                return []
            raise
        return [
            SlaRecord(
                issue_id,
                sla["name"],
                cycle["breached"],
                "stopTime" not in cycle,
                None
                if cycle.get("paused") or "breachTime" not in cycle
                else cycle["breachTime"]["epochMillis"] * 1000,
                cycle["elapsedTime"]["millis"] / 1000 if "stopTime" in cycle else None,
            )
            for reply in replies
            for sla in reply.body["values"]
            for cycle in filter(
                None, [*(sla.get("completedCycles") or ()), sla.get("ongoingCycle")]
            )
        ]


def _to_record(issue: Any) -> TicketRecord:
    return TicketRecord(issue["id"], parse_time_us(issue["fields"]["updated"]), issue)


def _creation_minute_ms(issue: Any) -> int:
    return parse_time_us(issue["fields"]["created"]) // 1000 // _MINUTE_MS * _MINUTE_MS


def _is_whole(part: Any, entries: str) -> bool:
    return bool(part) and len(part[entries]) >= part.get("total", 0)


def _next_token(reply: Reply, _: Parameters) -> Parameters | None:
    return {"nextPageToken": token} if (token := reply.body.get("nextPageToken")) else None


def _next_comments(reply: Reply, asked: Parameters) -> Parameters | None:
    start = asked["startAt"] + len(reply.body["comments"])
    return {"startAt": start} if asked["startAt"] < start < reply.body["total"] else None


def _next_slas(reply: Reply, asked: Parameters) -> Parameters | None:
    is_last = reply.body.get("isLastPage", True)
    return None if is_last else {"start": asked["start"] + len(reply.body["values"])}


def _to_comment(comment: Any, fields: dict[str, Any]) -> Comment:
    is_internal = any(
        entry["key"] == "sd.public.comment"
        and str(entry["value"].get("internal")).lower() == "true"
        for entry in comment.get("properties") or ()
    )
    is_public = comment.get("jsdPublic", True) and not (is_internal or comment.get("visibility"))
    role = _find_role(comment.get("author") or {}, fields, is_public)
    return Comment(parse_time_us(comment["created"]), role, is_public)


def _find_role(author: dict[str, Any], fields: dict[str, Any], is_public: bool) -> Role:
    """Classify a comment's author. Staff who report an issue are its customers."""

    def is_author(field: str) -> bool:
        person = fields.get(field) or {}
        return any(
            key in author and author[key] == person.get(key) for key in ("accountId", "name")
        )

    is_bot = "accountType" not in author and is_bot_name(author.get("displayName", ""))
    if is_bot or author.get("accountType") == "app":
        return "bot"
    is_reporter = is_public and is_author("reporter") and not is_author("assignee")
    return (
        "customer"
        if author.get("accountType") == "customer" or is_reporter or not author
        else "agent"
    )
