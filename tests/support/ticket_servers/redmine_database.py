"""Writes a desk straight into Redmine's SQLite tables, since its API cannot back-date."""

import json
import sqlite3
from contextlib import closing, contextmanager
from itertools import product

from .desk import COMMENT_TEXT, FINISHED, LEAD, STATUSES

API_KEY = "5150" * 10
LONG_AGO = "2020-01-01 00:00:00"
TRACKER = 3  # Support, in Redmine's default data, as are the first three roles
MANAGER, ROLES = 3, {"agent": 4, "customer": 5, "bot": 6}
COLUMNS = {
    "Status": "status_id",
    "Priority": "priority_id",
    "Assignee": "assigned_to_id",
    "Project": "project_id",
    "Summary": "subject",
}
CUSTOM_FIELDS = {"Team": 1, "Channel": 2}
FIRST_USER_ID, FIRST_PRIORITY_ID = 100, 20


def format_time(time):
    return time and time.replace(tzinfo=None).isoformat(" ")


def stored_value(desk, name, value):
    if value and name == "Assignee":
        return FIRST_USER_ID + desk.people[value].id
    if name in ("Status", "Priority", "Project"):
        return desk.ids[name][value] + (FIRST_PRIORITY_ID if name == "Priority" else 0)
    return value


def put(database, table, **row):
    """Insert or replace a row, and return its id."""
    statement = f"REPLACE INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
    return database.execute(statement, list(row.values())).lastrowid


class RedmineDatabase:
    def __init__(self, path):
        self.path = path
        self._written = {}  # ticket number: how many of its updates are stored

    @contextmanager
    def _transaction(self):
        with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
            database.execute("PRAGMA synchronous = OFF")
            yield database

    def configure(self, desk, resolved_is_closed):
        """Replace the default statuses and priorities, and give the lead an API key."""
        with self._transaction() as database:
            database.executescript("""
                PRAGMA journal_mode = WAL;
                DELETE FROM issue_statuses;
                DELETE FROM workflows;
                DELETE FROM enumerations WHERE type = 'IssuePriority';
            """)
            put(database, "settings", name="rest_api_enabled", value="1")
            put(database, "settings", name="user_format", value="firstname")  # the whole name
            put(database, "roles", id=ROLES["bot"], name="Automation", position=4)
            put(
                database,
                "tokens",
                user_id=stored_value(desk, "Assignee", LEAD),
                action="api",
                value=API_KEY,
                created_on=LONG_AGO,
            )
            for name in STATUSES:
                id = desk.ids["Status"][name]
                is_closed = resolved_is_closed if name == "Resolved" else name in FINISHED
                put(database, "issue_statuses", id=id, name=name, is_closed=is_closed, position=id)
            for old, new in product(desk.ids["Status"].values(), repeat=2):
                put(
                    database,
                    "workflows",
                    type="WorkflowTransition",
                    tracker_id=TRACKER,
                    role_id=MANAGER,
                    old_status_id=old,
                    new_status_id=new,
                )
            for name, id in desk.ids["Priority"].items():
                put(
                    database,
                    "enumerations",
                    id=FIRST_PRIORITY_ID + id,
                    type="IssuePriority",
                    name=name,
                    position=5 - id,
                    is_default=name == "P3",
                )
            for id in CUSTOM_FIELDS.values():
                put(database, "custom_fields_trackers", custom_field_id=id, tracker_id=TRACKER)

    def set_key_enabled(self, enabled):
        with self._transaction() as database:
            database.execute("UPDATE tokens SET value = ?", [API_KEY if enabled else "0" * 40])

    def clear(self):
        """Delete all issues, to make room for another desk."""
        with self._transaction() as database:
            for table in ("issues", "journals", "journal_details", "custom_values"):
                database.execute(f"DELETE FROM {table}")
        self._written.clear()

    def sync(self, desk):
        """Write what has changed on the desk since the last call."""
        with desk.lock, self._transaction() as database:
            self._write_projects(database, desk)
            self._write_people(database, desk)
            for ticket in desk.tickets.values():
                written = self._written.get(ticket.number, 0)
                if ticket.deleted_at:
                    database.execute("DELETE FROM issues WHERE id = ?", [ticket.number])
                elif written < len(ticket.updates):
                    self._write_issue(database, desk, ticket)
                    for update in ticket.updates[max(written, 1) :]:  # creation has no journal
                        self._write_journal(database, desk, ticket.number, update)
                    self._written[ticket.number] = len(ticket.updates)

    def _write_projects(self, database, desk):
        for name, id in desk.ids["Project"].items():
            put(
                database,
                "projects",
                id=id,
                name=name,
                identifier=name.lower(),
                is_public=False,
                lft=2 * id - 1,
                rgt=2 * id,
                created_on=LONG_AGO,
                updated_on=LONG_AGO,
            )
            put(database, "projects_trackers", project_id=id, tracker_id=TRACKER)
            put(database, "enabled_modules", id=id, project_id=id, name="issue_tracking")
        for name, id in CUSTOM_FIELDS.items():
            put(
                database,
                "custom_fields",
                id=id,
                type="IssueCustomField",
                name=name,
                field_format="list",
                possible_values="--- " + json.dumps(list(desk.ids[name])),
                is_for_all=True,
                is_filter=True,
                position=id,
            )

    def _write_people(self, database, desk):
        for person in desk.people.values():
            id = FIRST_USER_ID + person.id
            put(
                database,
                "users",
                id=id,
                type="User",
                login=person.username,
                firstname=person.name,
                mail_notification="none",
                language="en",
                created_on=LONG_AGO,
                updated_on=LONG_AGO,
            )
            put(
                database,
                "email_addresses",
                id=id,
                user_id=id,
                address=person.email,
                is_default=True,
                created_on=LONG_AGO,
                updated_on=LONG_AGO,
            )
            for project in desk.ids["Project"].values():
                member, role = (
                    id * 100 + project,
                    MANAGER if person.name == LEAD else ROLES[person.role],
                )
                put(
                    database,
                    "members",
                    id=member,
                    user_id=id,
                    project_id=project,
                    created_on=LONG_AGO,
                )
                put(database, "member_roles", id=member, member_id=member, role_id=role)

    def _write_issue(self, database, desk, ticket):
        number, state = ticket.number, ticket.state
        closings = [  # the time of the last one survives reopening
            update.at
            for update in ticket.updates
            if update.state["Status"] in FINISHED
            and (update is ticket.updates[0] or "Status" in update.changes)
        ]
        values = {column: stored_value(desk, name, state[name]) for name, column in COLUMNS.items()}
        put(
            database,
            "issues",
            id=number,
            tracker_id=TRACKER,
            author_id=FIRST_USER_ID + ticket.updates[0].author.id,
            created_on=format_time(ticket.created),
            updated_on=format_time(ticket.updated),
            closed_on=format_time(max(closings, default=None)),
            root_id=number,
            lft=1,
            rgt=2,
            **values,
        )
        database.execute(
            "DELETE FROM custom_values WHERE customized_type = 'Issue' AND customized_id = ?",
            [number],
        )
        for name, id in CUSTOM_FIELDS.items():
            put(
                database,
                "custom_values",
                customized_type="Issue",
                customized_id=number,
                custom_field_id=id,
                value=state[name] or "",
            )

    def _write_journal(self, database, desk, number, update):
        journal = put(
            database,
            "journals",
            journalized_type="Issue",
            journalized_id=number,
            user_id=FIRST_USER_ID + update.author.id,
            created_on=format_time(update.at),
            notes="" if update.public is None else COMMENT_TEXT,
            private_notes=update.public is False,
        )
        for name, values in update.changes.items():
            old, new = (stored_value(desk, name, value) for value in values)
            if name in CUSTOM_FIELDS:
                kind, key, old, new = "cf", CUSTOM_FIELDS[name], old or "", new or ""
            else:
                kind, key = "attr", COLUMNS[name]
            put(
                database,
                "journal_details",
                journal_id=journal,
                property=kind,
                prop_key=key,
                old_value=old,
                value=new,
            )
