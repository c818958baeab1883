"""Posted and followed events, across changes of zone, repeated hours and unfinished lines."""

import pytest
from making import exported
from monitoring import activities, eventually, running, sources

HEADER = "case,activity,time\n"


def post(client, rows, **parameters):
    headers = {"Content-Type": "text/csv"}
    return client.post("/events", content=HEADER + rows, headers=headers, params=parameters)


def clock_times(base, case):
    return [f"{event['time']:%H:%M}" for event in exported(base)[case]]


def test_a_batch_that_is_posted_again_in_another_zone_counts_once(desk):
    rows = "n,open,2024-02-01 09:00\nn,work,2024-02-01 10:00\n"
    with running(desk) as client:
        post(client, rows).raise_for_status()
        desk.config(timezone="Europe/Berlin")
        post(client, rows).raise_for_status()
        assert clock_times(desk, "n") == ["08:00", "09:00"]
        post(client, rows, timezone="Asia/Tokyo").raise_for_status()
        post(client, rows).raise_for_status()
    assert clock_times(desk, "n") == ["00:00", "01:00"] and desk.check() == []


def test_events_that_arrive_one_by_one_pass_the_repeated_hour_in_order(desk, tmp_path):
    desk.config(timezone="Europe/Berlin")
    (log := tmp_path / "north.csv").write_text(HEADER)
    steps = {"open": "02:50", "work": "02:10", "close": "02:55"}
    with running(desk, follow=(str(log),)) as client:
        for activity, time in steps.items():
            post(client, f"p,{activity},2024-10-27 {time}\n").raise_for_status()
            with log.open("a") as file:
                file.write(f"f,{activity},2024-10-27 {time}\n")
            eventually(lambda activity=activity: activity in activities(client, "f"))
    assert clock_times(desk, "p") == clock_times(desk, "f") == ["00:50", "01:10", "01:55"]


def test_a_posted_batch_that_is_cut_off_is_refused(desk):
    with running(desk) as client:
        answer = post(client, "n,open,2024-02-01 09:00:00\nn,work,2024-02-01")
    assert answer.status_code == 422 and "cut off" in answer.text and "n" not in exported(desk)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "shift_jis"])
def test_a_followed_file_waits_for_the_rest_of_its_line(encoding, desk, tmp_path):
    text = HEADER + "n,受付,2024-02-01 09:00:00\nn,表,2024-02-01 10:30:00\n"
    (log := tmp_path / "north.csv").write_bytes(text.replace("n,", "old,").encode(encoding))
    desk.load(log, encoding=encoding)
    log.write_bytes(text[: -len(" 10:30:00\n")].encode(encoding))
    with running(desk, follow=(str(log),)) as client:
        eventually(lambda: activities(client, "n") == ["受付"])
        assert sources(client)["north"]["ok"] and sources(client)["north"]["unfinished_line"]
        log.write_bytes(text.encode(encoding))
        eventually(lambda: activities(client, "n") == ["受付", "表"])
    assert clock_times(desk, "n") == ["09:00", "10:30"]
