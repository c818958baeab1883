"""The track record agrees with a live monitor, and with the settings under which it was made."""

import shutil
from datetime import datetime

import pytest
from making import table
from monitoring import post, running, settled

import cbr
from cbr.data.reading.read import read_log
from cbr.monitor.sources.replay import replay


def test_a_replay_raises_the_alerts_that_checks_at_every_moment_would(desk, tmp_path):
    hours = {"quick": 6, "close": 19.9, "late": 21, "later": 60}
    events = [(case, "open", 400, {"kind": "easy"}) for case in hours]
    events += [(case, "close", 400 + taken) for case, taken in hours.items()]
    shutil.copy(desk.path, tmp_path / "copy.db")
    oracle = cbr.CaseBase(tmp_path / "copy.db")
    oracle.load(table(events[0]))
    with running(desk) as client:
        replay(read_log([table(*events)]), str(client.base_url))
        record = client.get("/record").json()
        alerts = client.get("/alerts?kind=at_risk").json()["alerts"]
    assert sorted(alert["case"] for alert in alerts) == ["close", "late", "later"]
    assert (record["recall"], record["alerting"]["ours"]["false_alarms"]) == (1, 1)
    first = min(alerts, key=lambda alert: alert["at"])
    [verdict] = oracle.classify(at=datetime.fromisoformat(first["at"]))
    assert verdict.state == "at_risk"
    assert verdict.p_late == pytest.approx(first["verdict"]["p_late"], abs=0.05)
    assert {row["flagged"] for row in record["alerting"]["thresholds"]} == {2}


def test_new_settings_leave_the_record_of_old_alerts_as_it_was(desk):
    with running(desk, alert_at=0.5) as client:
        post(client, *[(case, "open", 400, {"kind": "hard"}) for case in ("late", "across")])
        settled(client)
        post(client, ("late", "close", 430))
        settled(client)
        before = client.get("/record").json()
    desk.config(deadline="200h")
    with running(desk, alert_at=0.95) as client:
        after = client.get("/record").json()
        for name in ("alerts", "late", "recall", "lead_s", "settings"):
            assert after[name] == before[name]
        for name in ("ours", "timer"):
            assert after["alerting"][name] == before["alerting"][name]
        assert after["alerting"]["ours"]["alert_at"] == 0.5 and before["alerts"] == 1
        # Its alert was about the old deadline, so it is no false alarm under the new one.
        post(client, ("across", "close", 440))
        settled(client)
        mixed = client.get("/record").json()
    assert (mixed["finished"], mixed["alerts"], mixed["precision"]) == (2, 1, 1)
    described = [(part["alert_at"], "“20h”" in part["rules"]) for part in mixed["settings"]]
    assert described == [(0.95, False), (0.5, True)]
