"""A mock of Jira Data Center with Service Management."""

from .desk import COMMENT_TEXT
from .jira import Jira, shared_routes


class JiraDataCenter(Jira):
    """Pages by offset, and has no account types, field ids in histories, or `jsdPublic`."""

    api = "/rest/api/2"
    deployment_type, version = "Server", (10, 3, 0)
    login = "personal-access-token-5150"
    token_path = "/rest/oauth2/latest/token"
    routes = (
        *shared_routes("/rest/api/(?:2|latest)"),
        (["GET", "POST"], "/rest/api/(?:2|latest)/search", "search_issues"),
    )

    def search_issues(self, request):
        parameters = request.query if request.method == "GET" else request.body or {}
        if request.method == "POST" and not all(
            isinstance(parameters.get(name, []), list) for name in ("fields", "expand")
        ):
            raise self.error(400, "Can not deserialize instance of java.util.ArrayList")
        start = self.integer(parameters, "startAt", 0)
        size = self.page_size(parameters, "maxResults", 50, 1000)
        tickets = []
        if not request.is_anonymous:
            jql = parameters.get("jql")
            query = self.parse_jql(jql, str(parameters.get("validateQuery")).lower() != "false")
            key = (jql, self.desk.now, self.index_lag, self.user_zone)
            tickets = self.cached("matches", key, lambda: list(self.search(query)))
        fields = self.select_fields(parameters.get("fields"), "*navigable")
        issues = [
            self.format_issue(ticket, fields, parameters)
            for ticket in tickets[start : start + size]
        ]
        return {"startAt": start, "maxResults": size, "total": len(tickets), "issues": issues}

    def user_id(self, person):
        return f"JIRAUSER{10000 + person.id}"

    def format_user(self, person):
        return {
            "key": self.user_id(person),
            "name": person.username,
            "emailAddress": person.email,
            "displayName": person.name,
            "active": True,
        }

    def format_comment_content(self, comment):
        return {"body": COMMENT_TEXT}
