"""A service desk's tickets and their history, independent of any ticket system."""

import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

BERLIN = ZoneInfo("Europe/Berlin")
OPEN = ("Open", "In Progress", "Waiting for customer", "Reopened")
FINISHED = ("Resolved", "Closed", "Shipped", "Cancelled")
STATUSES = OPEN + FINISHED
PRIORITIES = ("P1", "P2", "P3", "P4")
FIELDS = ("Priority", "Team", "Assignee", "Channel", "Summary")
LEAD, AGENT, CUSTOMER, BOT = "Lead 1", "Agent 1", "Customer 1", "Automation"
COMMENT_TEXT = "SECRET COMMENT TEXT"


class Person(NamedTuple):
    id: int
    name: str
    role: str

    @property
    def username(self):
        return self.name.lower().replace(" ", ".")

    @property
    def email(self):
        return f"{self.username}@example.org"


class Update(NamedTuple):
    """A ticket's creation, an edit or a comment, with the state that it left."""

    id: int
    at: datetime
    author: Person
    state: dict  # Status, Project and the FIELDS
    changes: dict  # name: (old, new); empty for a creation or a comment
    public: bool | None  # None unless it is a comment


@dataclass
class Ticket:
    number: int
    updates: list = field(default_factory=list)
    deleted_at: datetime | None = None

    @property
    def state(self):
        return self.updates[-1].state

    @property
    def created(self):
        return self.updates[0].at

    @property
    def updated(self):
        return self.updates[-1].at

    @property
    def edits(self):
        return [update for update in self.updates if update.changes]

    @property
    def comments(self):
        return [update for update in self.updates if update.public is not None]

    @property
    def finished_at(self):
        """When the ticket last went from open to finished, or None if it is open."""
        time = None
        for update in self.updates:
            time = (time or update.at) if update.state["Status"] in FINISHED else None
        return time

    def as_of(self, time):
        """Return the ticket as it was then, or None if it did not exist."""
        if self.deleted_at and self.deleted_at <= time:
            return None
        updates = [update for update in self.updates if update.at <= time]
        return Ticket(self.number, updates) if updates else None


class Desk:
    """Tickets by number, and a clock that moves only when a test sets `now`."""

    def __init__(self, now=datetime(2025, 3, 3, 9, tzinfo=UTC)):
        self.now = now
        self.lock = threading.RLock()
        self.revision = 0  # counts the writes
        self.tickets = {}
        self.people = {}
        self.ids = {  # of each field's values, which are added when first used
            "Status": {name: id for id, name in enumerate(STATUSES, 1)},
            "Priority": {name: id for id, name in enumerate(PRIORITIES, 1)},
            "Project": {"SD": 1, "OPS": 2},
            "Team": {},
            "Channel": {},
        }
        for name, role in {LEAD: "agent", AGENT: "agent", CUSTOMER: "customer", BOT: "bot"}.items():
            self._add_person(name, role)

    @classmethod
    def from_history(cls, rows):
        """Build a desk from a status history in Berlin time, as dicts or a DataFrame.

        The clock is set to five minutes after the last row.
        """
        desk = cls()
        for row in rows.to_dict("records") if hasattr(rows, "to_dict") else rows:
            number = int(row["Issue key"].rpartition("-")[2])
            at = datetime.fromisoformat(str(row["Updated"])).replace(tzinfo=BERLIN)
            fields = {
                name: row[name] if isinstance(row[name], str) else None
                for name in FIELDS
                if name in row
            }
            write = desk.edit if number in desk.tickets else desk.create
            write(number, row["Status"], at=at, **fields)
        desk.now = max(ticket.updated for ticket in desk.tickets.values()) + timedelta(minutes=5)
        return desk

    def create(self, number, status="Open", project="SD", *, at=None, **fields):
        defaults = dict.fromkeys(FIELDS) | {"Priority": "P3", "Summary": f"Ticket {number}"}
        with self.lock:
            assert number not in self.tickets, f"ticket {number} exists"
            state = defaults | self._register(fields | {"Status": status, "Project": project})
            self.tickets[number] = Ticket(number)
            self._append(number, at, CUSTOMER, state, {})

    def edit(self, number, status=None, *, at=None, **fields):
        """Change the status or fields. An edit that changes nothing leaves no trace."""
        with self.lock:
            old = self.tickets[number].state
            new = old | self._register(fields | ({"Status": status} if status else {}))
            if changes := {name: (old[name], new[name]) for name in new if old[name] != new[name]}:
                self._append(number, at, new["Assignee"] or AGENT, new, changes)

    def comment(self, number, role, public=True, *, at=None):
        with self.lock:
            state = self.tickets[number].state
            authors = {"agent": state["Assignee"] or AGENT, "customer": CUSTOMER, "bot": BOT}
            self._append(number, at, authors[role], state, {}, public)

    def move(self, number, project, *, at=None):
        self.edit(number, Project=project, at=at)

    def delete(self, number, *, at=None):
        with self.lock:
            self.revision += 1
            self.tickets[number].deleted_at = (at or self.now).astimezone(UTC)

    def find(self, number):
        """Return the ticket, or None if it is unknown or deleted."""
        ticket = self.tickets.get(number)
        return ticket if ticket and not ticket.deleted_at else None

    def _add_person(self, name, role):
        if name not in self.people:
            self.people[name] = Person(len(self.people) + 1, name, role)

    def _register(self, fields):
        """Give ids to new values, and return the fields with blanks as None."""
        assert set(fields) <= {*FIELDS, "Status", "Project"}, f"unknown field in {fields}"
        fields = {name: str(value) if value else None for name, value in fields.items()}
        for name, value in fields.items():
            if name in ("Status", "Priority"):
                assert value in self.ids[name], f"unknown {name}: {value}"
            elif value and name in self.ids:
                self.ids[name].setdefault(value, len(self.ids[name]) + 1)
            elif value and name == "Assignee":
                self._add_person(value, "agent")
        return fields

    def _append(self, number, at, author, state, changes, public=None):
        assert self.find(number), f"ticket {number} is deleted"
        self.revision += 1
        at = (at or self.now).astimezone(UTC)
        update = Update(self.revision, at, self.people[author], state, changes, public)
        self.tickets[number].updates.append(update)
