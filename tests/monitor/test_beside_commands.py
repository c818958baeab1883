"""Commands that write to a base lose no alert, whether its monitor is running or not."""

from contextlib import ExitStack

import pytest
from making import table
from monitoring import alerts, eventually, post, running, settled

from cbr.data.reading.read import read_batches
from cbr.db import file
from cbr.db.incoming import inbox
from cbr.db.writer import Writer
from cbr.retain.live import revise

NOW = 400
BREACH = [("late", "open", NOW - 30), ("late", "close", NOW)]
COMMANDS = {
    "load": lambda base: base.load(table(("other", "open", NOW))),
    "forget": lambda base: base.forget("t0"),
    "config": lambda base: base.config(show="kind"),
    "revise": lambda base: base.revise("late", note="seen"),
}


@pytest.mark.parametrize("down", [False, True])
@pytest.mark.parametrize("command", COMMANDS)
def test_a_breach_alerts_once_though_a_command_compacts_the_inbox(desk, command, down):
    with ExitStack() as stack:
        client = stack.enter_context(running(desk))
        if down:
            stack.close()
        with file.connect(desk.path) as connection, file.transaction(connection, write=True):
            inbox.append(connection, [as_batch(BREACH)])
            if not down:  # in one transaction, so that the monitor never sees the inbox
                revise(Writer(connection), "late", None, "first", None)
        COMMANDS[command](desk)
        if down:
            client = stack.enter_context(running(desk))
        eventually(lambda: alerts(client, kind="overdue"))
        settled(client)
        assert alerts(client, kind="overdue") == [("overdue", "late")]
        assert client.get("/record").json()["unscored"] == 1


def as_batch(events):
    [batch] = read_batches([table(*events)])
    return batch.table


def test_a_loaded_breach_alerts_unless_it_is_from_before_the_first_start(desk, monkeypatch):
    monkeypatch.setattr("cbr.monitor.alerter.UNCHECKED_CASES", 1)
    with running(desk) as client:
        post(client, ("waiting", "open", NOW))
    again = [("late2", *event[1:]) for event in BREACH]
    desk.load(table(*BREACH, *again, ("old", "open", 0), ("old", "close", 90)))
    with running(desk) as client:
        settled(client)
        assert alerts(client, kind="overdue") == [("overdue", "late"), ("overdue", "late2")]
