"""A parser for the part of Jira's query language that a desk needs."""

import operator
import re
from collections import deque
from datetime import UTC, datetime, timedelta

from .desk import FINISHED, STATUSES

FIRST_ID = 100_000  # an issue's id is this plus its number
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
ALIASES = {"issue": "key", "issuekey": "key", "createddate": "created", "updateddate": "updated"}


def epoch_ms(time):
    return (time - EPOCH) // timedelta(milliseconds=1)


def category(status):
    """Return the id, key and name of a status's category."""
    if status in FINISHED:
        return 3, "done", "Done"
    return (2, "new", "To Do") if status == "Open" else (4, "indeterminate", "In Progress")


NUMBERS = {
    "created": lambda ticket: epoch_ms(ticket.created),
    "updated": lambda ticket: epoch_ms(ticket.updated),
    "id": lambda ticket: ticket.number,
    "key": lambda ticket: ticket.number,
}
TEXTS = {
    "project": lambda ticket: ticket.state["Project"],
    "status": lambda ticket: ticket.state["Status"],
    "statuscategory": lambda ticket: category(ticket.state["Status"])[2],
    "resolution": lambda ticket: "Done" if ticket.state["Status"] in FINISHED else None,
    "priority": lambda ticket: ticket.state["Priority"],
    "assignee": lambda ticket: ticket.state["Assignee"],
    "team": lambda ticket: ticket.state["Team"],
    "channel": lambda ticket: ticket.state["Channel"],
}


class JqlError(Exception):
    pass


class Query:
    """A parsed query.

    `matches` tests a ticket, and is None if there is no restriction. `order` lists fields with
    1 for ascending or -1. `minimums` has lower bounds that hold for every match.
    """

    def __init__(self, text, desk, zone, check_issues=True):
        self.desk, self.zone, self.check_issues = desk, zone, check_issues
        self.tokens = deque(re.findall(r""""[^"]*"|'[^']*'|[!<>]=|[\w.-]+|\S""", text))
        self.matches, self.minimums, self.order = None, {}, ()
        if self.tokens and self.tokens[0].lower() != "order":
            self.matches, self.minimums = self._parse_or()
        if self._accept("order"):
            self._expect("by")
            self._parse_order()
        if self.tokens:
            raise self._unexpected("either 'OR' or 'AND'")
        self.order = self.order or (("created", -1),)

    def sort_key(self, ticket):
        return (*(sign * NUMBERS[name](ticket) for name, sign in self.order), ticket.number)

    def _unexpected(self, expected):
        actual = self.tokens[0] if self.tokens else "the end of the query"
        return JqlError(f"Error in the JQL Query: Expecting {expected} but got '{actual}'.")

    def _accept(self, *words):
        if self.tokens and self.tokens[0].lower() in words:
            return self.tokens.popleft().lower()
        return None

    def _expect(self, *words):
        if word := self._accept(*words):
            return word
        raise self._unexpected(" or ".join(map(repr, words)))

    def _parse_word(self):
        if not self.tokens or not re.match(r"""[\w-]|["'].""", self.tokens[0]):
            raise self._unexpected("a field name or a value")
        return self.tokens.popleft().strip("\"'")

    def _parse_field(self, known):
        word = self._parse_word()
        name = ALIASES.get(word.lower(), word.lower())
        if name not in known:
            raise JqlError(
                f"Field '{word}' does not exist or you do not have permission to view it."
            )
        return name

    def _parse_order(self):
        while not self.order or self._accept(","):
            name = self._parse_field(NUMBERS)
            direction = self._accept("asc", "desc") or ("asc" if name in ("id", "key") else "desc")
            self.order += ((name, 1 if direction == "asc" else -1),)

    def _parse_or(self):
        parts = [self._parse_and()]
        while self._accept("or"):
            parts.append(self._parse_and())
        if len(parts) == 1:
            return parts[0]
        return lambda ticket: any(test(ticket) for test, _ in parts), {}

    def _parse_and(self):
        parts = [self._parse_clause()]
        while self._accept("and"):
            parts.append(self._parse_clause())
        if len(parts) == 1:
            return parts[0]
        minimums = {name: value for _, bounds in parts for name, value in bounds.items()}
        return lambda ticket: all(test(ticket) for test, _ in parts), minimums

    def _parse_clause(self):
        if self._accept("not"):
            test, _ = self._parse_clause()
            return lambda ticket: not test(ticket), {}
        if self._accept("("):
            clause = self._parse_or()
            self._expect(")")
            return clause
        name = self._parse_field(NUMBERS | TEXTS)
        read = (NUMBERS | TEXTS)[name]
        symbol = self._expect(
            "=", "!=", "is", "in", "not", *(COMPARISONS if name in NUMBERS else ())
        )
        if symbol in COMPARISONS:
            bound, compare = self._parse_value(name), COMPARISONS[symbol]
            if bound is None:
                raise JqlError(f"The operator '{symbol}' does not support 'EMPTY'.")
            return lambda ticket: compare(read(ticket), bound), {
                name: bound
            } if ">" in symbol else {}
        negated = symbol in ("!=", "not") or (symbol == "is" and self._accept("not"))
        if symbol == "not":
            self._expect("in")
        values = self._parse_list(name) if symbol in ("in", "not") else {self._parse_value(name)}
        if negated:  # as in SQL, an empty field is not unequal to anything
            values.add(None)
            return lambda ticket: read(ticket) not in values, {}
        return lambda ticket: read(ticket) in values, {}

    def _parse_list(self, name):
        self._expect("(")
        values = {self._parse_value(name)}
        while self._expect(",", ")") == ",":
            values.add(self._parse_value(name))
        return values

    def _parse_value(self, name):
        if self._accept("empty", "null"):
            return None
        is_quoted = self.tokens and self.tokens[0][0] in "\"'"
        word = self._parse_word()
        if name in ("created", "updated"):
            return int(word) if word.isdecimal() and not is_quoted else self._read_time(name, word)
        if name in ("id", "key"):
            ticket = find_issue(self.desk, word)
            if not ticket and self.check_issues:
                raise JqlError(f"An issue with key '{word}' does not exist for field '{name}'.")
            return ticket.number if ticket else -1
        spellings = self._spellings(name)
        if word.lower() not in spellings:
            raise JqlError(f"The value '{word}' does not exist for the field '{name}'.")
        return spellings[word.lower()]

    def _spellings(self, name):
        if name == "resolution":
            return {"unresolved": None, "done": "Done"}
        if name == "statuscategory":
            categories = map(category, STATUSES)
            return {str(word).lower(): words[2] for words in categories for word in words}
        values = self.desk.people if name == "assignee" else self.desk.ids[name.title()]
        return {value.lower(): value for value in values}

    def _read_time(self, name, word):
        if match := re.fullmatch(r"(-?\d+)([mhdw])", word):
            return epoch_ms(self.desk.now + timedelta(**{UNITS[match[2]]: int(match[1])}))
        for pattern in ("%Y-%m-%d %H:%M", "%Y-%m-%d"):
            try:
                time = datetime.strptime(word.replace("/", "-"), pattern)
            except ValueError:
                continue
            return epoch_ms(time.replace(tzinfo=self.zone))
        raise JqlError(f"Date value '{word}' for field '{name}' is invalid.")


def find_issue(desk, id_or_key):
    """Return the ticket with this id, key or former key, or None."""
    project, _, digits = str(id_or_key).upper().rpartition("-")
    if not digits.isdecimal():
        return None
    ticket = desk.find(int(digits) - (0 if project else FIRST_ID))
    if ticket and project and all(update.state["Project"] != project for update in ticket.updates):
        return None
    return ticket
