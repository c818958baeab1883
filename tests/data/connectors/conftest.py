import pytest
from ticket_servers import Desk, JiraCloud, JiraDataCenter, Redmine, ServiceNow, Zendesk

MOCKS = [JiraCloud, JiraDataCenter, ServiceNow, Zendesk]


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("cbr.data.connectors.client.FIRST_PAUSE_S", 0.001)


@pytest.fixture
def serve(monkeypatch):
    """Start a kind of mock on a desk, with its login in the environment."""
    started = []

    def serve(kind, desk, **settings):
        started.append(server := kind(desk, **settings).__enter__())
        monkeypatch.setenv("CBR_FOLLOW_LOGIN", server.login)
        return server

    yield serve
    for server in started:
        server.__exit__()


@pytest.fixture(params=MOCKS, ids=lambda kind: kind.__name__)
def mock(request, serve):
    """Each mock in turn, with an empty desk and small pages."""
    return serve(request.param, Desk(), max_page=3)


@pytest.fixture(scope="module")
def started_redmine():
    with Redmine() as server:
        yield server


@pytest.fixture
def redmine(started_redmine, monkeypatch):
    monkeypatch.setenv("CBR_FOLLOW_LOGIN", started_redmine.login)
    return started_redmine
