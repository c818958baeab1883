import pytest
import staffed

import cbr


@pytest.fixture(scope="session")
def staffed_desk(tmp_path_factory):
    """A busy desk after 60 days, and a base of its events. Tests must change neither."""
    desk = staffed.Desk(4).run(60)
    base = cbr.CaseBase(tmp_path_factory.mktemp("staffed") / "desk.db")
    base.load(
        desk.events(), **desk.rules, sla={"response": {"to": "In Progress", "deadline": "4h"}}
    )
    return desk, base
