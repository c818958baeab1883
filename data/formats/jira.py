"""Convert an issue from Jira's REST API, with its changelog, to a history of events."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from cbr.data.log import CATEGORY, CLEARED, UPDATE
from cbr.data.profiles.vocabulary import Category, classify_status
from cbr.data.text import to_key

_DISPLAY_KEYS = ("displayName", "name", "value")
# These describe the issue at export. The events carry the same facts, each at its proper time.
_EXPORT_TIME_FIELDS = (
    "status",
    "updated",
    "resolutiondate",
    "statuscategorychangedate",
    "lastViewed",
)
_DEFAULT_DISPLAY_KEYS = {"assignee": "displayName", "reporter": "displayName", "resolution": "name"}


def has_changelog(item: dict[str, Any]) -> bool:
    """Return whether a JSON object is a Jira issue that comes with its changelog."""
    changelog, fields = item.get("changelog"), item.get("fields")
    has_histories = isinstance(changelog, dict) and isinstance(changelog.get("histories"), list)
    return has_histories and isinstance(fields, dict) and "key" in item


def explain_incomplete(issue: dict[str, Any]) -> str | None:
    """Return why the issue's history cannot be rebuilt, or None if it can."""
    total, count = str(issue["changelog"].get("total")), len(issue["changelog"]["histories"])
    if total.isdigit() and int(total) > count:
        return f"the changelog holds only {count} of the issue's {total} changes"
    if not issue["fields"].get("created"):
        return "the issue lacks the field 'created'"
    return None


def to_events(issue: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the creation and each later change, with the values that the fields then had."""
    fields = issue["fields"]
    histories = sorted(_keep_objects(issue["changelog"]["histories"]), key=_get_sort_key)
    changes = [
        (history.get("created"), [(_find_field(item, fields), item) for item in items])
        for history in histories
        if (items := _keep_objects(history.get("items")))
    ]
    values = {name: _get_display_value(value) for name, value in fields.items()}
    for _, pairs in reversed(changes):
        values |= {name: _get_changed_value(name, item, "from") for name, item in reversed(pairs)}
    yield _build_event(issue, fields["created"], values.get("status") or "Created", values)
    for time, pairs in changes:
        changed = {name: _get_changed_value(name, item, "to") for name, item in pairs}
        values |= {name: value or CLEARED for name, value in changed.items()}
        yield _build_event(issue, time, changed.get("status") or UPDATE, values)


def _keep_objects(items: Any) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _get_sort_key(history: dict[str, Any]) -> tuple[str, str]:
    """Return the key that sorts changes from oldest to newest.

    Jira lists them in either order. The id comes first, because the times may differ in their
    offset.
    """
    return str(history.get("id", "")).zfill(20), str(history.get("created"))


def _find_field(item: dict[str, Any], fields: dict[str, Any]) -> str:
    """Return the name of the issue's field that a change refers to."""
    name = str(item.get("fieldId") or item.get("field"))
    if to_key(name) == "status":
        return "status"
    return next((field for field in fields if to_key(field) == to_key(name)), name)


def _get_changed_value(name: str, item: dict[str, Any], side: str) -> Any:
    return item.get(side) if name == "duedate" else item.get(f"{side}String")


def _get_display_value(value: Any) -> Any:
    if isinstance(value, dict):
        return next((value[name] for name in _DISPLAY_KEYS if name in value), None)
    return value


def _build_event(
    issue: dict[str, Any], time: Any, step: str, values: dict[str, Any]
) -> dict[str, Any]:
    """Build one event. Fields keep the dotted names that they have without a changelog."""
    fields = issue["fields"]
    event = {"key": issue["key"], "id": issue.get("id"), "Status": step, "timestamp": time}
    for name, value in values.items():
        if name in fields and name not in _EXPORT_TIME_FIELDS:
            keys = fields[name] if isinstance(fields[name], dict) else ()
            part = next(
                (display_key for display_key in _DISPLAY_KEYS if display_key in keys),
                _DEFAULT_DISPLAY_KEYS.get(name),
            )
            event[f"fields.{name}.{part}" if part else f"fields.{name}"] = value
    if step == _get_display_value(fields.get("status")) and (
        category := _find_current_category(fields)
    ):
        event[CATEGORY] = category.name.lower()
    return event


def _find_current_category(fields: dict[str, Any]) -> Category | None:
    """Return the category of the present status, where Jira's differs from what its name says."""
    status = fields["status"] if isinstance(fields["status"], dict) else {}
    by_name, stated = classify_status(str(status.get("name"))), status.get("statusCategory")
    if isinstance(stated, dict) and "key" in stated:
        is_done = stated["key"] == "done"
    elif by_name == Category.UNKNOWN:
        is_done = bool(fields.get("resolutiondate"))
    else:
        return None
    if is_done == (by_name >= Category.RESOLVED):
        return None
    return Category.DONE if is_done else Category.OPEN
