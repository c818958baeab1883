"""A mock of Jira Cloud with Service Management."""

from bisect import bisect_right
from itertools import islice

from .desk import COMMENT_TEXT
from .jira import Jira, shared_routes
from .jql import epoch_ms, find_issue
from .server import split_list

CLOUD_ID = "11111111-2222-3333-4444-555555555555"
GATEWAY = f"/ex/jira/{CLOUD_ID}"
API = f"(?:{GATEWAY})?/rest/api/[23]"
ACCOUNT_TYPES = {"agent": "atlassian", "customer": "customer", "bot": "app"}


class JiraCloud(Jira):
    """Also stands in for Atlassian's OAuth hosts. Access tokens work only under `GATEWAY`."""

    api = "/rest/api/3"
    deployment_type, version = "Cloud", (1001, 0, 0)
    login = "lead.1@example.org:jira-api-token-5150"
    token_path = "/oauth/token"
    embedded_changes, embedded_comments = 40, 20
    bulk_time_format = "milliseconds"  # or "seconds", or "text"
    routes = (
        *shared_routes(API, f"(?:{GATEWAY})?"),
        (["GET", "POST"], f"{API}/search/jql", "search_issues"),
        (["GET", "POST"], f"{API}/search", "refuse_old_search"),
        (["POST"], f"{API}/changelog/bulkfetch", "fetch_changelogs"),
        (["GET"], f"{API}/issue/([^/]+)/changelog", "get_changelog"),
        (["GET"], "/_edge/tenant_info", "get_tenant"),
    )

    def token_scope(self, request):
        return super().token_scope(request) if request.path.startswith(GATEWAY) else None

    def get_tenant(self, request):
        return {"cloudId": CLOUD_ID}

    def refuse_old_search(self, request):
        raise self.error(410, "The requested API has been removed. Use /rest/api/3/search/jql.")

    def read_body(self, request, **types):
        """Return the request's JSON, whose members must have these names and types."""
        body = request.body
        if not isinstance(body, dict) or not all(
            name in types and isinstance(value, types[name] | None) for name, value in body.items()
        ):
            raise self.error(400, "Invalid request payload. Refer to the REST API documentation.")
        return {name: value for name, value in body.items() if value is not None}

    def search_issues(self, request):
        parameters = request.query
        if request.method == "POST":
            parameters = self.read_body(
                request,
                jql=str,
                fields=list,
                expand=str,
                maxResults=int,
                nextPageToken=str,
                properties=list,
                fieldsByKeys=bool,
                reconcileIssues=list,
            )
        if request.is_anonymous:
            return {"issues": [], "isLast": True}
        query = self.parse_jql(parameters.get("jql"))
        if not query.matches:
            raise self.error(400, "Unbounded JQL queries are not allowed here.")
        fields = self.select_fields(parameters.get("fields"), "id")
        size = self.page_size(parameters, "maxResults", 50, 100 if fields else 5000)
        if not size:
            raise self.error(400, "The max results parameter has to be between 1 and 5,000.")
        token = parameters.get("nextPageToken")
        tickets = list(islice(self.search(query, token and self.decode_cursor(token)), size + 1))
        issues = [self.format_issue(ticket, fields, parameters) for ticket in tickets[:size]]
        if set(split_list(parameters.get("fields"))) <= {"id"} and not parameters.get("expand"):
            issues = [{"id": issue["id"]} for issue in issues]
        page = {"issues": issues, "isLast": len(tickets) <= size}
        if not page["isLast"]:
            page["nextPageToken"] = self.encode_cursor(query.sort_key(tickets[size - 1]))
        return page

    def fetch_changelogs(self, request):
        """Page through the histories of all the issues by time, which splits issues."""
        body = self.read_body(
            request, issueIdsOrKeys=list, fieldIds=list, maxResults=int, nextPageToken=str
        )
        ids, field_ids = body.get("issueIdsOrKeys", []), body.get("fieldIds", [])
        if (
            not 1 <= len(ids) <= 1000
            or len(field_ids) > 10
            or not 1 <= body.get("maxResults", 1) <= 10000
        ):
            raise self.error(400, "Give 1 to 1000 issues, up to 10 fields and up to 10000 results.")
        if request.is_anonymous:
            return {"issueChangeLogs": []}
        key = (ids, field_ids, self.bulk_time_format, self.user_zone)
        entries = self.cached("changelogs", key, lambda: self.list_histories(ids, field_ids))
        token = body.get("nextPageToken")
        start = (
            bisect_right(entries, self.decode_cursor(token), key=lambda entry: entry[0])
            if token
            else 0
        )
        end = start + self.page_size(body, "maxResults", 1000, 10000)
        histories = {}
        for (_, number, _), history in entries[start:end]:
            histories.setdefault(self.issue_id(number), []).append(history)
        page = {
            "issueChangeLogs": [
                {"issueId": id, "changeHistories": part} for id, part in histories.items()
            ]
        }
        if end < len(entries):
            page["nextPageToken"] = self.encode_cursor(entries[end - 1][0])
        return page

    def list_histories(self, ids, field_ids):
        """Return the issues' histories as sorted pairs of a position and a history."""
        entries = {}
        for ticket in filter(None, (find_issue(self.desk, id) for id in ids)):
            for edit in ticket.edits:
                history, time_ms = self.format_history(ticket, edit), epoch_ms(edit.at)
                times = {
                    "milliseconds": time_ms,
                    "seconds": time_ms // 1000,
                    "text": history["created"],
                }
                items = [
                    item
                    for item in history["items"]
                    if not field_ids or item.get("fieldId") in field_ids
                ]
                if items:
                    entries[time_ms, ticket.number, edit.id] = history | {
                        "created": times[self.bulk_time_format],
                        "items": items,
                    }
        return sorted(entries.items())

    def get_changelog(self, request, id_or_key):
        ticket = self.find(request, id_or_key)
        edits, start = ticket.edits, self.integer(request.query, "startAt", 0)
        size = self.page_size(request.query, "maxResults", 100, 100)
        values = [self.format_history(ticket, edit) for edit in edits[start : start + size]]
        page = {
            "startAt": start,
            "maxResults": size,
            "total": len(edits),
            "isLast": start + size >= len(edits),
            "values": values,
        }
        if not page["isLast"]:
            page["nextPage"] = f"{self.url}{request.path}?startAt={start + size}&maxResults={size}"
        return page

    def user_id(self, person):
        return f"{'qm' if person.role == 'customer' else '712020'}:{person.id:08}"

    def format_user(self, person):
        return {
            "accountId": self.user_id(person),
            "accountType": ACCOUNT_TYPES[person.role],
            "displayName": person.name,
            "active": True,
        }

    def format_item(self, field, field_id, ids, texts):
        item = super().format_item(field, field_id, ids, texts)
        return item | {"fieldId": field_id} if field_id else item

    def format_comment_content(self, comment):
        paragraph = {"type": "paragraph", "content": [{"type": "text", "text": COMMENT_TEXT}]}
        return {
            "body": {"type": "doc", "version": 1, "content": [paragraph]},
            "jsdPublic": comment.public,
        }
