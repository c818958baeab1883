"""A mock of ServiceNow's Table API."""

import operator
import re
from datetime import UTC, datetime
from urllib.parse import urlencode

from . import servicenow_tables as tables
from .desk import LEAD
from .server import HttpError, MockServer, Response, split_list
from .servicenow_tables import COLUMNS, REFERENCES, TIMES, format_time, sys_id

OPERATORS = {
    "!=": operator.ne,
    ">=": operator.ge,
    "<=": operator.le,
    "=": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
    "IN": lambda value, values: value in values,
    "NOT IN": lambda value, values: value not in values,
    "ISEMPTY": lambda value, _: not value,
    "ISNOTEMPTY": lambda value, _: bool(value),
    "STARTSWITH": str.startswith,
    "LIKE": operator.contains,
}
TERM = re.compile(rf"([a-z0-9_.]+)({'|'.join(OPERATORS)})(.*)")
INTEGERS = {"state", "incident_state", "priority", "sys_mod_count", "record_checkpoint", "sequence"}
SCRIPTS = {
    "javascript:gs.getUserID()": sys_id("sys_user", LEAD),
    "javascript:gs.getUserName()": "lead.1",
}


def has_column(table, path):
    name, _, rest = path.partition(".")
    return name in COLUMNS[table] and (
        not rest or (name in REFERENCES and has_column(REFERENCES[name], rest))
    )


def comparable(column, text):
    """Return a value in the form in which the database compares it."""
    return text.zfill(9) if column in INTEGERS and text else text.lower()


class ServiceNow(MockServer):
    """Ignores invalid query terms and fields, and applies access rules after the limit.

    The incidents whose numbers are in `hidden` are counted but not shown. Times in queries and
    display values are in `user_zone`.
    """

    scheme = "servicenow"
    login = "lead.1:servicenow-password-5150"
    api_key = "servicenow-api-key-5150"
    query = "category=sd"
    token_path = "/oauth_token.do"
    user_zone = UTC
    routes = (
        (["GET"], r"/api/now(?:/v2)?/table/(\w+)", "list_records"),
        (["GET"], r"/api/now(?:/v2)?/table/(\w+)/(\w+)", "get_record"),
    )

    def __init__(self, desk, **settings):
        self.hidden = set()
        self._ticket_rows = {}
        super().__init__(desk, **settings)

    def key(self, number):
        return tables.incident_number(number)

    def sys_id(self, number):
        return sys_id("incident", number)

    def forbid(self, path_fragment, silent=False):
        """Answer with 403, or if `silent`, with 200 and no rows."""
        self.forbidden[path_fragment] = silent

    def error_body(self, message):
        return {"error": {"message": message, "detail": None}, "status": "failure"}

    def unknown_path(self, request):
        return Response(400, self.error_body("Requested URI does not represent any resource"))

    def authenticate(self, request, route):
        has_key = request.headers.get("x-sn-apikey") == self.api_key and not self._login_expired
        if not (has_key or self.has_login(request) or self.token_scope(request) is not None):
            challenge = {"WWW-Authenticate": 'Basic realm="Service-now"'}
            raise HttpError(401, self.error_body("User Not Authenticated"), challenge)

    def list_records(self, request, table):
        query = request.query
        rows = self.select(table, query.get("sysparm_query", ""))
        start = self.integer(query, "sysparm_offset", 0)
        size = self.page_size(query, "sysparm_limit", 10000, 10**9)
        headers = {} if query.get("sysparm_no_count") == "true" else {"X-Total-Count": len(rows)}
        if start + size < len(rows) and query.get("sysparm_suppress_pagination_header") != "true":
            following = urlencode(query | {"sysparm_offset": start + size, "sysparm_limit": size})
            headers["Link"] = f'<{self.url}{request.path}?{following}>;rel="next"'
        return Response(
            200, {"result": self.format_rows(request, table, rows[start : start + size])}, headers
        )

    def get_record(self, request, table, id):
        if records := self.format_rows(request, table, self.select(table, f"sys_id={id}")):
            return {"result": records[0]}
        raise self.error(404, "No Record found")

    def rows(self, table):
        """Return a table's rows by id."""

        def build():
            return dict(sorted((row["sys_id"], row) for row in self.list_rows(table)))

        if table not in COLUMNS:
            raise self.error(400, f"Invalid table {table}")
        # Tests change the SLA records in place, so their rows last for one request.
        key = len(self.requests) if table.endswith("_sla") else self.user_zone
        return self.cached(table, key, build)

    def list_rows(self, table):
        match table:
            case "sys_choice":
                return tables.choice_rows(self.desk)
            case "sys_user":
                return tables.user_rows(self.desk, self.user_zone)
            case "sys_user_group":
                return tables.group_rows(self.desk)
            case "contract_sla":
                return tables.definition_rows(self.sla_records)
            case "task_sla":
                return [
                    tables.sla_row(number, position, record)
                    for number, records in self.sla_records.items()
                    for position, record in enumerate(records)
                    if self.desk.find(number)
                ]
        rows = []
        for ticket in self.desk.tickets.values():
            key = (ticket.number, len(ticket.updates), ticket.deleted_at)
            if key not in self._ticket_rows:
                self._ticket_rows[key] = tables.ticket_rows(ticket)
            rows += self._ticket_rows[key].get(table, [])
        return rows

    def read(self, row, path):
        """Return a column's value, following references at dots."""
        if path in row:
            return row[path]
        name, _, rest = path.partition(".")
        target = self.rows(REFERENCES[name]).get(row[name])
        return self.read(target, rest) if target else ""

    def select(self, table, query):
        """Return the rows that match an encoded query. ^OR binds tightest, then ^, then ^NQ."""
        rows, selected = self.rows(table), {}
        for part in query.split("^NQ"):
            matches = list(rows.values())
            for group in re.split(r"\^(?!OR(?!DERBY))", part):
                tests = [
                    test for term in group.split("^OR") if (test := self.parse_term(table, term))
                ]
                if len(tests) == 1:
                    matches = list(filter(tests[0], matches))
                elif tests:
                    matches = [row for row in matches if any(test(row) for test in tests)]
            selected |= {row["sys_id"]: row for row in matches}
        matches = list(selected.values())
        for descending, path in reversed(re.findall(r"(?:^|\^)ORDERBY(DESC)?([a-z0-9_.]+)", query)):
            if has_column(table, path):
                matches.sort(
                    key=lambda row: comparable(path, self.read(row, path)), reverse=bool(descending)
                )
        return matches

    def parse_term(self, table, term):
        """Return a test of a row, or None if the term is invalid."""
        match = TERM.fullmatch(term)
        if not match or not has_column(table, match[1]):
            return None
        path, symbol, text = match.groups()
        column, text, compare = path.rpartition(".")[2], SCRIPTS.get(text, text), OPERATORS[symbol]
        if column in TIMES and text:
            text = re.sub(r"javascript:gs\.dateGenerate\('(.*)', ?'(.*)'\)", r"\1 \2", text)
            if not re.fullmatch(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d)?", text):
                return None
            text = format_time(datetime.fromisoformat(text).replace(tzinfo=self.user_zone))
        if symbol.endswith("IN"):
            operand = {comparable(column, item) for item in text.split(",")}
        else:
            operand = comparable(column, text)
        return lambda row: compare(comparable(column, self.read(row, path)), operand)

    def format_rows(self, request, table, rows):
        if any(fragment in request.path for fragment in self.forbidden):
            return []
        hidden = set(map(self.sys_id, self.hidden))
        names = split_list(request.query.get("sysparm_fields")) or sorted(COLUMNS[table])
        paths = [path for path in names if has_column(table, path)]
        return [
            {path: self.format_value(request.query, path, self.read(row, path)) for path in paths}
            for row in rows
            if row.get("task", row["sys_id"]) not in hidden
        ]

    def format_value(self, query, path, value):
        column, mode = path.rpartition(".")[2], query.get("sysparm_display_value")
        result = {}
        if mode in ("true", "all"):
            result["display_value"] = self.display_value(column, value)
        if mode != "true":
            result["value"] = value
        if value and column in REFERENCES and query.get("sysparm_exclude_reference_link") != "true":
            result["link"] = f"{self.url}/api/now/table/{REFERENCES[column]}/{value}"
        return result if len(result) > 1 else result.popitem()[1]

    def display_value(self, column, value):
        if not value:
            return ""
        if column in TIMES:
            return format_time(datetime.fromisoformat(value + "Z"), self.user_zone)
        if column in REFERENCES:
            target = self.rows(REFERENCES[column])[value]
            return target.get("number") or target["name"]
        if column == "stage":
            return value.replace("_", " ").capitalize()
        if column == "business_duration":
            duration = datetime.fromisoformat(value) - datetime(1970, 1, 1)
            hours, minutes = divmod(duration.seconds // 60, 60)
            return f"{duration.days} Days {hours} Hours {minutes} Minutes"
        labels = self.cached("labels", None, lambda: tables.choice_labels(self.desk))
        return labels.get(column, {}).get(value, value)
