"""The connector for ServiceNow, which reads a task table and its audit history."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from cbr.data.columns import to_datetime
from cbr.data.errors import InputError, Option
from cbr.data.infer.zones import SECOND
from cbr.data.network.logins import Credentials
from cbr.data.profiles.profile import PROFILES
from cbr.data.profiles.vocabulary import Category, classify_status
from cbr.data.text import quote_text, suggest_name

from .client import ApiError, LoginScheme, Parameters, Reply
from .connector import Connector, RecordPage, SlaRecord, TicketRecord, Versions
from .tickets import ASSIGNEE, STATUS, Change, Comment, Role, Ticket, TicketStatus, parse_time_us

Row = dict[str, Any]  # each field has a `value` and a `display_value`

_COLUMNS = {
    "state": STATUS,
    "assigned_to": ASSIGNEE,
    "assignment_group": "Assignment group",
    "priority": "Priority",
    "impact": "Impact",
    "urgency": "Urgency",
    "category": "Category",
    "subcategory": "Subcategory",
    "contact_type": "Channel",
    "company": "Company",
    "hold_reason": "On hold reason",
    "close_code": "Resolution code",
    "short_description": "Short description",
    "due_date": "Due date",
}
_REFERENCES = {
    "assigned_to": "sys_user",
    "assignment_group": "sys_user_group",
    "company": "core_company",
}
_CUSTOMERS = ("caller_id", "requested_for", "opened_by")  # the first that is filled counts
_FIELDS = (
    *("number", "sys_class_name", "active", "opened_at", "sys_created_on", "sys_updated_on"),
    *("sys_mod_count", "resolved_at", "closed_at", *_CUSTOMERS, *_COLUMNS),
)
_TERM = re.compile(r"(?:OR|NQ)?([a-z][a-z0-9_]*)[a-z0-9_.]*([!=<>]|[A-Z]{2})")
_OPERATOR = re.compile(
    "[!=<>]|IN|NOT ?(IN|LIKE|ON)|LIKE|STARTSWITH|ENDSWITH|IS(NOT)?EMPTY|EMPTYSTRING|ANYTHING|ON|"
    "BETWEEN|N?SAMEAS|DYNAMIC|RELATIVE|DATEPART|MORETHAN|LESSTHAN|INSTANCEOF|[GL]T_"
)
_PAGE_RECORDS = 100  # their ids must fit into the address of a request
_PAGE_ROWS = 1000
_PAGE_SAMPLE = 20  # one record would do, but some may be hidden
_WESTMOST_US = 12 * 3600 * SECOND


class ServiceNowConnector(Connector):
    """Selects the records of a table with an encoded query."""

    system = "ServiceNow"
    default_table = "incident"

    def describe_login(self, url: str, credentials: Credentials) -> LoginScheme:
        return LoginScheme("USER:PASSWORD, or an API key", ("x-sn-apikey", ""), "oauth_token.do")

    def check_login(self) -> None:
        if not re.fullmatch(r"\w+", self.table or "", re.ASCII):
            raise InputError(Option("table"), " takes a table's name, like incident")
        self.client.get(
            f"api/now/table/{self.table}",
            {"sysparm_limit": 1, "sysparm_fields": "sys_id", "sysparm_no_count": "true"},
        )

    def prepare(self) -> None:
        self.ticket_url = f"{self.client.url}/{self.table}.do?sys_id={{id}}"
        self._labels: dict[tuple[str, str, str], str] = {}  # by table, field and code
        self._names: dict[str, Row] = {}  # of people, groups and companies, by their ids
        self._labelled_tables: set[str] = set()
        self._margin_us = 0
        sample = next(self._iter_rows(self.table, "", (), _PAGE_SAMPLE), None)
        if sample is None:
            raise InputError(f"the login sees no record in {self.table}: check its roles")
        if not sample.keys() >= {"number", "state", "sys_updated_on"}:
            raise InputError(f"the login sees no number and state in the table {self.table}")
        _check_query(self.query, sample)
        # Times in a query may be read in the user's zone. West of UTC, that would skip updates.
        updated = _value(sample, "sys_updated_on")
        probe = f"sys_id={_value(sample, 'sys_id')}^sys_updated_on>={updated}"
        self._margin_us = (
            0 if list(self._iter_rows(self.table, probe, ["number"])) else _WESTMOST_US
        )

    def list_changed(self, since_us: int | None, cursor: Any) -> Iterator[RecordPage]:
        """The cursor is the last record's id."""
        since = (
            since_us
            and f"sys_updated_on>={to_datetime(since_us - self._margin_us):%Y-%m-%d %H:%M:%S}"
        )
        for rows in self._pages(
            self.table, self.query, since or "", _FIELDS, _PAGE_RECORDS, cursor
        ):
            cursor = _value(rows[-1], "sys_id") if rows else cursor
            yield RecordPage(list(map(_to_record, rows)), cursor)

    def list_open(self) -> Versions:
        pages = self._pages(self.table, self.query, "active=true", ["sys_updated_on"], _PAGE_ROWS)
        return dict(_to_record(row)[:2] for rows in pages for row in rows)

    def find(self, ids: Sequence[str]) -> list[TicketRecord]:
        return list(map(_to_record, self._find_rows(self.table, "sys_id", ids, _FIELDS)))

    def read_histories(self, records: Sequence[TicketRecord]) -> list[Ticket]:
        rows, ids = [record.data for record in records], [record.id for record in records]
        audits = self._read_by_record(
            "sys_audit",
            "documentkey",
            ids,
            ("fieldname", "oldvalue", "newvalue", "record_checkpoint"),
            f"^fieldnameIN{','.join(_COLUMNS)}",
        )
        if not audits and any(map(_has_been_edited, rows)):
            self._require_auditing()
        journal = self._read_by_record(
            "sys_journal_field",
            "element_id",
            ids,
            ("element", "sys_created_by"),
            "^elementINcomments,work_notes",
        )
        self._read_labels(rows)
        self._read_names(rows, [entry for entries in audits.values() for entry in entries], journal)
        return [
            self._to_ticket(record, audits.get(record.id, []), journal.get(record.id, []))
            for record in records
        ]

    def read_sla_records(self, ids: Sequence[str], since_us: int) -> list[SlaRecord]:
        fields = (
            "task",
            "sla",
            "stage",
            "has_breached",
            "planned_end_time",
            "end_time",
            "business_duration",
        )
        records = []
        for row in self._find_rows("task_sla", "task", ids, fields):
            stage, is_running = _value(row, "stage"), not _value(row, "end_time")
            if stage == "cancelled":  # another took its place, as when the priority changes
                continue
            due_us = None if stage == "paused" else _time_us(row, "planned_end_time")
            # A running clock's fields are refreshed only now and then, but its due time holds.
            is_overdue = is_running and due_us is not None and due_us < self.client.now_us
            duration_us = None if is_running else _time_us(row, "business_duration")
            records.append(
                SlaRecord(
                    _value(row, "task"),
                    row["sla"]["display_value"],
                    _value(row, "has_breached") == "true" or is_overdue,
                    is_running,
                    due_us,
                    None if duration_us is None else duration_us / SECOND,
                )
            )
        return records

    def _pages(
        self,
        table: str | None,
        query: str,
        condition: str,
        fields: Sequence[str],
        size: int,
        after: str | None = None,
    ) -> Iterator[list[Row]]:
        """Page by id, because offsets shift.

        Access rules hide rows after the limit is applied, so an empty page is passed by its offset.
        """
        alternatives = re.sub(r"(^|\^)(ORDERBY[^^]*|EQ$)", "", query).split("^NQ")

        def encode(after: str | None) -> str:
            terms = [condition, after and f"sys_id>{after}"]
            parts = ("^".join(filter(None, [part.strip("^"), *terms])) for part in alternatives)
            return f"{'^NQ'.join(parts)}^ORDERBYsys_id".lstrip("^")

        def find_next(reply: Reply, asked: Parameters) -> Parameters | None:
            rows, offset = reply.body["result"], asked["sysparm_offset"]
            total = int(reply.headers.get("X-Total-Count", -1))
            if rows and (total < 0 or offset + len(rows) < total):
                return {"sysparm_query": encode(_value(rows[-1], "sys_id")), "sysparm_offset": 0}
            # The server may lower the limit. Its link to the next page then has the right offset.
            link = re.search(
                r'sysparm_offset=(\d+)[^>]*>; *rel="next"', reply.headers.get("Link", "")
            )
            offset = int(link[1]) if link else offset + size
            return {"sysparm_offset": offset} if link or offset < total else None

        first = {"sysparm_query": encode(after), "sysparm_limit": size, "sysparm_offset": 0}
        first |= {"sysparm_display_value": "all", "sysparm_exclude_reference_link": "true"}
        first |= {"sysparm_fields": ",".join(["sys_id", *fields])} if fields else {}
        for reply in self.client.pages(f"api/now/table/{table}", first, find_next):
            yield reply.body["result"]

    def _iter_rows(
        self, table: str | None, query: str, fields: Sequence[str], size: int = _PAGE_ROWS
    ) -> Iterator[Row]:
        return (row for rows in self._pages(table, query, "", fields, size) for row in rows)

    def _find_rows(
        self,
        table: str | None,
        field: str,
        values: Iterable[str],
        fields: Sequence[str],
        further: str = "",
    ) -> Iterator[Row]:
        """Yield the rows that have one of these values in a field."""
        wanted = sorted(value for value in set(values) if value and not re.search("[,^]", value))
        for start in range(0, len(wanted), _PAGE_RECORDS):
            query = f"{field}IN{','.join(wanted[start : start + _PAGE_RECORDS])}{further}"
            yield from self._iter_rows(table, query, fields)

    def _find_optional_rows(
        self,
        table: str,
        field: str,
        values: Iterable[str],
        fields: Sequence[str],
        further: str = "",
    ) -> list[Row]:
        """Do the same for a table of names, which the login need not be allowed to read."""
        try:
            return list(self._find_rows(table, field, values, fields, further))
        except ApiError as error:
            if error.status in (400, 403, 404):
                return []
            raise

    def _read_by_record(
        self, table: str, field: str, ids: list[str], fields: Sequence[str], further: str
    ) -> dict[str, list[Row]]:
        """Return each record's rows in a table of history, oldest first."""
        rows = self._find_rows(table, field, ids, [field, "sys_created_on", *fields], further)
        by_record = defaultdict(list)
        for row in sorted(
            rows,
            key=lambda row: (
                _value(row, "sys_created_on"),
                _value(row, "record_checkpoint").zfill(9),
            ),
        ):
            by_record[_value(row, field)].append(row)
        return by_record

    def _require_auditing(self) -> None:
        parameters = {"sysparm_limit": 20, "sysparm_fields": "sys_id", "sysparm_no_count": "true"}
        if not self.client.get("api/now/table/sys_audit", parameters)["result"]:
            raise InputError(
                "the login sees no history in sys_audit: give it the role audit_viewer"
            )

    def _read_labels(self, rows: list[Row]) -> None:
        """Learn the labels of codes, from the lists of choices or else from the records."""
        tables = {"task", self.table or "", *(_value(row, "sys_class_name") for row in rows)}
        fields, further = (
            ("name", "element", "value", "label"),
            f"^elementIN{','.join(_COLUMNS)}^language=en",
        )
        for choice in self._find_optional_rows(
            "sys_choice", "name", tables - self._labelled_tables, fields, further
        ):
            table, field, code, label = (_value(choice, name) for name in fields)
            self._labels[table, field, code] = label
        self._labelled_tables |= tables
        for row in rows:
            for field in _COLUMNS.keys() & row.keys() - {"short_description", "due_date"}:
                if label := row[field]["display_value"]:
                    self._labels.setdefault(
                        (_value(row, "sys_class_name"), field, _value(row, field)), label
                    )

    def _read_names(
        self, rows: list[Row], audits: list[Row], journal: dict[str, list[Row]]
    ) -> None:
        """Look up whom the old values refer to, and the user names of those who comment."""
        wanted = defaultdict[str, set[str]](set)
        for audit in audits:
            if table := _REFERENCES.get(_value(audit, "fieldname")):
                wanted[table] |= {_value(audit, "oldvalue"), _value(audit, "newvalue")}
        for row in rows:
            if _value(row, "sys_id") in journal:
                wanted["sys_user"] |= {_find_customer(row), _value(row, "assigned_to")}
        for table, ids in wanted.items():
            unknown = ids - self._names.keys()
            named_rows = self._find_optional_rows(table, "sys_id", unknown, ("name", "user_name"))
            self._names |= {key: {} for key in unknown} | {
                _value(row, "sys_id"): row for row in named_rows
            }

    def _to_ticket(self, record: TicketRecord, audits: list[Row], journal: list[Row]) -> Ticket:
        row = record.data
        changes = [
            Change(
                parse_time_us(_value(audit, "sys_created_on")),
                _COLUMNS[field],
                self._display(row, field, _value(audit, "oldvalue")),
                self._display(row, field, _value(audit, "newvalue")),
            )
            for audit in audits
            if (field := _value(audit, "fieldname")) in _COLUMNS
        ]
        finished_us = _time_us(row, "resolved_at") or _time_us(row, "closed_at")
        for place, change in enumerate(changes):  # only this shows that a custom state finishes
            if change.field == STATUS and change.new and change.time_us == finished_us:
                is_known = classify_status(change.new.name) != Category.UNKNOWN
                changes[place] = (
                    change if is_known else change._replace(new=TicketStatus(change.new.name, True))
                )
        comments = [
            Comment(
                parse_time_us(_value(entry, "sys_created_on")),
                self._find_role(row, entry),
                _value(entry, "element") == "comments",
            )
            for entry in journal
        ]
        return Ticket(
            record.id,
            _value(row, "number"),
            parse_time_us(_value(row, "opened_at") or _value(row, "sys_created_on")),
            record.updated_us,
            {
                column: self._display(row, field, _value(row, field))
                for field, column in _COLUMNS.items()
            },
            changes,
            comments,
            finished_us,
        )

    def _display(self, row: Row, field: str, code: str) -> Any:
        """Return the label of a value that a record's field has, or once had."""
        if not code:
            return None
        if field == "due_date":
            return f"{code}Z"
        tables = (_value(row, "sys_class_name"), self.table or "", "task")
        labels = (self._labels.get((table, field, code)) for table in tables)
        label = next(filter(None, labels), None) or _value(self._names.get(code, {}), "name")
        return self._to_status(row, code, label) if field == "state" else label or code

    def _to_status(self, row: Row, code: str, label: str) -> TicketStatus:
        profile = PROFILES[self.system]
        table = profile.find_table_number(_value(row, "sys_class_name") or self.table or "")
        by_code = profile.classify_code(table, code) if table >= 0 else Category.UNKNOWN
        if by_code >= Category.RESOLVED:
            label = label or ("Canceled" if by_code == Category.DISCARDED else by_code.name.title())
        label = label or next(iter(profile.synonyms(code)), code)
        is_inactive = code == _value(row, "state") and _value(row, "active") == "false"
        is_finished = (classify_status(label) or by_code) >= Category.RESOLVED
        return TicketStatus(label, is_inactive or is_finished)

    def _find_role(self, row: Row, entry: Row) -> Role:
        author = _value(entry, "sys_created_by")
        customer, assignee = (
            _value(self._names.get(key, {}), "user_name")
            for key in (_find_customer(row), _value(row, "assigned_to"))
        )
        if author == "system":
            return "bot"
        is_customer = author == "guest" or assignee != author == customer  # mail from a stranger
        return "customer" if is_customer and _value(entry, "element") == "comments" else "agent"


def _value(row: Row, field: str) -> str:
    """Return a field's stored value: a code, an id, or a time in UTC."""
    return str((row.get(field) or {}).get("value") or "")


def _time_us(row: Row, field: str) -> int | None:
    return parse_time_us(text) if (text := _value(row, field)) else None


def _has_been_edited(row: Row) -> bool:
    if count := _value(row, "sys_mod_count"):
        return count != "0"
    return _value(row, "sys_updated_on") > (
        _value(row, "sys_created_on") or _value(row, "opened_at")
    )


def _find_customer(row: Row) -> str:
    return next(filter(None, (_value(row, field) for field in _CUSTOMERS)), "")


def _to_record(row: Row) -> TicketRecord:
    return TicketRecord(_value(row, "sys_id"), parse_time_us(_value(row, "sys_updated_on")), row)


def _check_query(query: str, sample: Row) -> None:
    """Refuse a term that ServiceNow would silently ignore, which would select too much."""
    for term in filter(None, query.replace("^^", "").split("^")):
        if re.match("ORDERBY|EQ$|(OR|NQ)?123TEXTQUERY321=", term):
            continue
        match = _TERM.match(term)
        if not match or not _OPERATOR.match(term, match.start(2)):
            raise InputError(
                Option("query"),
                f" takes an encoded query like priority=1^active=true, not {quote_text(term)}",
            )
        if match[1] not in sample:
            raise InputError(
                Option("query"),
                f" names no field with {quote_text(match[1])}{suggest_name(match[1], sample)}",
            )
