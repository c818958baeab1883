"""The exports that we know by their columns. Names are given as `key` spells them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from cbr.data.infer.roles import key


class Product(NamedTuple):
    """Each text lists names, the likeliest first. An export has one name from each of `marks`, in
    any of its alternatives."""

    name: str
    marks: tuple[tuple[str, ...], ...]
    case: str
    activity: str
    time: str
    ends: str  # among the activities of a history, or the milestones of a list
    resource: str = ""
    start_time: str = ""
    no_steps: str = ""  # times that were planned
    whole_days: str = ""  # dates that it writes as midnight
    unnamed: str = ""  # stands in for an empty activity
    kind: str = ""  # tells which activities are end events


_ENDS = "resolved closed done solved completed cancelled canceled withdrawn "
_SERVICENOW_TIMES = "sysupdatedon sysupdatedat syscreatedon syscreatedat openedat"
PRODUCTS = (
    Product(
        "Jira",
        marks=(
            ("issuekey issueid vorgangsschlüssel",),
            ("key", "issuetype fieldscreated resolutiondate"),
            ("key", "summary", "created resolved resolution"),
        ),
        case="issuekey vorgangsschlüssel key issueid",
        activity="status tostatus newstatus tostring",
        time="updated transitiondate changed aktualisiert created",
        ends=_ENDS + "declined rejected wontdo resolutiondate fieldsresolutiondate erledigt "
        "gelöst geschlossen fertig",
        resource="assignee bearbeiter",
        no_steps="customfieldstartdate startdate customfieldenddate",
        whole_days="duedate due fälligkeitsdatum",
    ),
    Product(
        "ServiceNow",
        marks=(
            ("number", _SERVICENOW_TIMES + " incidentstate"),
            ("number", "opened shortdescription assignmentgroup caller"),
            ("number", "state", "updated created resolved closed"),
            ("incnumber", "mivalue"),
            ("documentkey", "newvalue"),
        ),
        case="number incnumber documentkey",
        activity="incidentstate state mivalue newvalue",
        time="sysupdatedon sysupdatedat updated mistart syscreatedon",
        # A state that is exported without its label is 6, 7 or 8 once the incident is over.
        ends=_ENDS + "resolvedat closedat closedcomplete closedincomplete closedskipped 6 7 8",
        resource="assignedto",
    ),
    Product(
        "Zendesk",
        marks=(
            ("id ticketid", "solvedat solved ticketsolvedtimestamp ticketsolveddate"),
            ("id ticketid", "requester requesterid", "createdat requested"),
            ("ticketid updateticketid", "updatetimestamp"),
        ),
        case="ticketid updateticketid id",
        activity="updateticketstatus changesnewvalue status ticketstatus",
        time="updatetimestamp updatedat updated",
        ends=_ENDS + "solvedat closedat ticketsolvedtimestamp ticketsolveddate",
        resource="assignee assigneename updatername",
    ),
    Product(
        "Camunda",
        marks=(
            ("processinstanceid procinstid processinstancekey", "starttime startdate"),
            ("id key", "processdefinitionkey", "starttime startdate"),
        ),
        case="processinstanceid procinstid processinstancekey id key",
        activity="activityname actname elementname flownodename activityid actid elementid "
        "flownodeid",
        time="endtime enddate starttime startdate",
        ends="endtime enddate",
        resource="assignee",
        start_time="starttime startdate",
        no_steps="removaltime",
        unnamed="activityid actid elementid flownodeid",
        kind="activitytype acttype type flownodetype",
    ),
)
REOPENS = "reopened reopen reopenedat reopenedtime lastreopenedat wiedereröffnet erneutgeöffnet"


def recognised(names: Sequence[str]) -> Product | None:
    keys = set(map(key, names))
    for product in PRODUCTS:
        if any(all(keys & set(one.split()) for one in marks) for marks in product.marks):
            return product
    return None


def first_of(wanted: str, names: Sequence[str]) -> str | None:
    """The column with the earliest of these keys."""
    by_key = {key(name): name for name in reversed(names)}
    return next((by_key[one] for one in wanted.split() if one in by_key), None)
