"""Choose which of Jira's fields become columns, and read their values and their changes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from cbr.data.profiles.vocabulary import Category, classify_status
from cbr.data.text import to_key

from .tickets import ASSIGNEE, STATUS, Change, TicketStatus, name_field, parse_time_us

_SYSTEM_FIELDS = {
    "summary": "Summary",
    "issuetype": "Issue Type",
    "project": "Project",
    "priority": "Priority",
    "resolution": "Resolution",
    "components": "Components",
    "labels": "Labels",
    "duedate": "Due date",
}
_CHANGELOG_NAMES = {"component": "components"}  # where Data Center's differ from the field's id
_CUSTOM_TYPES = (
    *("option", "option-with-child", "team", "group", "string", "number", "date", "datetime"),
    *("sd-customerrequesttype", "sd-customerorganization"),
)
_UNWANTED = re.compile("textarea|epic-|lexo|read-?only|charting")  # long text, links and statistics
_DISPLAY_KEYS = ("displayName", "name", "value", "title", "requestType")


class JiraFields:
    """The fields, statuses and priorities of one Jira, as its API lists them.

    A changelog has the names that values had then, so statuses and priorities go by their ids.
    """

    def __init__(self, fields: list[Any], statuses: list[Any], priorities: list[Any]) -> None:
        self.columns = {"status": STATUS, "assignee": ASSIGNEE} | _SYSTEM_FIELDS
        self._ids = {to_key(name): name for name in self.columns} | _CHANGELOG_NAMES
        self._types = {"duedate": "date"}
        for field in fields:
            schema = field.get("schema") or {"type": "string"}
            kind = schema.get("items") or schema.get("type", "")
            is_wanted = kind in _CUSTOM_TYPES and not _UNWANTED.search(schema.get("custom", ""))
            if field["id"].startswith("customfield_") and is_wanted:
                taken = [*self.columns.values(), "Issue id", "Created"]
                self.columns[field["id"]] = name_field(field["name"], taken)
                self._ids.setdefault(f"custom:{field['name']}", field["id"])
                self._types[field["id"]] = kind
        self._statuses: dict[str, TicketStatus] = {}
        for status in statuses:
            self._note_status(status)
        self._priorities = {str(priority["id"]): priority["name"] for priority in priorities}

    def read_values(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Return an issue's present values by their columns."""
        values = {
            column: self._normalise(field, _display(fields.get(field), field))
            for field, column in self.columns.items()
        }
        return values | {STATUS: self._note_status(fields["status"])}

    def read_changes(self, histories: list[Any], values: dict[str, Any]) -> list[Change]:
        """Return the changes of the chosen fields, oldest first."""
        by_id = {int(history["id"]): history for history in histories}
        ordered = sorted(
            (parse_time_us(history["created"]), number) for number, history in by_id.items()
        )
        changes = [
            change
            for time_us, number in ordered
            for change in self._iter_changes(time_us, by_id[number].get("items") or [])
        ]
        return _with_whole_lists(changes, self.columns["components"], values)

    def _iter_changes(self, time_us: int, items: list[Any]) -> Iterator[Change]:
        for item in items:
            name = item.get("field") or ""
            key = f"custom:{name}" if item.get("fieldtype") == "custom" else to_key(name)
            if (field := item.get("fieldId") or self._ids.get(key)) in self.columns:
                old, new = (self._read_side(field, item, side) for side in ("from", "to"))
                yield Change(time_us, self.columns[field], old, new)

    def _read_side(self, field: str, item: dict[str, Any], side: str) -> Any:
        code, text = item.get(side), item.get(f"{side}String")
        if field == "status":
            return self._statuses.get(code or "") or (text and _guess_status(text))
        if field == "priority":
            return self._priorities.get(code or "", text)
        if self._types.get(field) in ("date", "datetime"):
            return self._normalise(field, code)
        if parent := re.match(r"Parent values: (.*?)\(\d+\)", text or ""):
            return parent[1]
        return self._normalise(field, text or None)

    def _normalise(self, field: str, text: str | None) -> str | None:
        """Spell a value alike in issues and changelogs."""
        if text and self._types.get(field) == "number":
            return text.removesuffix(".0")
        if text and self._types.get(field) == "datetime":
            return re.sub(r"(\.\d+)?([+-]\d\d):?(\d\d)$", r"\2:\3", text)
        return text

    def _note_status(self, status: dict[str, Any]) -> TicketStatus:
        code = str(status.get("id"))
        if category := (status.get("statusCategory") or {}).get("key"):
            self._statuses[code] = TicketStatus(status["name"], category == "done")
        return self._statuses.get(code) or _guess_status(status["name"])


def _guess_status(name: str) -> TicketStatus:
    """Classify a status that no workflow uses any more."""
    return TicketStatus(name, classify_status(name) >= Category.RESOLVED)


def _display(value: Any, field: str) -> str | None:
    if isinstance(value, list):
        parts = sorted(filter(None, (_display(part, field) for part in value)))
        return (" " if field == "labels" else ",").join(parts) or None
    if isinstance(value, dict):
        return next((_display(value[key], field) for key in _DISPLAY_KEYS if key in value), None)
    return None if value is None else str(value)


def _with_whole_lists(changes: list[Change], column: str, values: dict[str, Any]) -> list[Change]:
    """Convert the additions to a list and the removals from it to changes of the whole list."""
    after = set((values[column] or "").split(",")) - {""}
    for position, change in reversed(list(enumerate(changes))):
        if change.field == column:
            before = (after - {change.new}) | ({change.old} - {None})
            old, new = (",".join(sorted(members)) or None for members in (before, after))
            changes[position], after = change._replace(old=old, new=new), before
    return changes
