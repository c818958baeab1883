"""Ticket systems to test the connectors against: four mocks and a real Redmine."""

from .desk import COMMENT_TEXT, Desk
from .jira_cloud import JiraCloud
from .jira_data_center import JiraDataCenter
from .jira_spec import JiraSpec
from .redmine import Redmine
from .servicenow import ServiceNow
from .zendesk import Zendesk

__all__ = [
    "COMMENT_TEXT",
    "Desk",
    "JiraCloud",
    "JiraDataCenter",
    "JiraSpec",
    "Redmine",
    "ServiceNow",
    "Zendesk",
]
