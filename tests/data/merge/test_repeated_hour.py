"""Events in the hour that the clocks repeat keep the order that their log shows."""

import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from chunking import in_small_chunks
from making import exported, read

import cbr
from cbr.data.formats import chunks

CHANGES = {
    "Europe/Berlin": datetime(2024, 10, 27, 1, tzinfo=UTC),
    "America/New_York": datetime(2024, 11, 3, 6, tzinfo=UTC),
    "Australia/Lord_Howe": datetime(2024, 4, 6, 15, tzinfo=UTC),
}
BERLIN = {"timezone": "Europe/Berlin"}
HEADER = "case,activity,time\n"


def night(zone, seed, cases=12):
    """Return events by case and time. Each case has one at least every 25 minutes."""
    draw, events = random.Random(seed), []
    for case in range(cases):
        time = CHANGES[zone] - timedelta(minutes=draw.randrange(70, 200))
        for step in range(100):
            events.append((f"c{case:02}", draw.choice("xyz"), time, step))
            if time > CHANGES[zone] + timedelta(hours=1):
                break
            time += timedelta(minutes=draw.randrange(5, 26))
    return events


def by_time(events):
    return sorted(events, key=lambda event: event[2])


def log_text(events, zone, has_sequence=False):
    return f"case,activity,time,{'seq' if has_sequence else 'amount'}\n" + "".join(
        f"{case},{activity},{time.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M},{step}\n"
        for case, activity, time, step in events
    )


def flat(cases):
    return [(case, e["activity"], e["time"]) for case in sorted(cases) for e in cases[case]]


def truth(events):
    return [event[:3] for event in events]


ORDERS = {
    "by case": lambda events: events,
    "by time": by_time,
    "newest first": lambda events: by_time(events)[::-1],
    "by case, newest first": lambda events: events[::-1],
    "shuffled, with a sequence": lambda events: random.Random(0).sample(events, len(events)),
}


@pytest.mark.parametrize("zone", CHANGES)
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("block_bytes", [500, 1 << 20])
def test_the_order_of_a_file_gives_the_right_instants(
    zone, order, block_bytes, tmp_path, monkeypatch
):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", block_bytes)
    for seed in range(3):
        events = night(zone, seed)
        text = log_text(ORDERS[order](events), zone, "sequence" in order)
        assert flat(read(tmp_path, text, timezone=zone, jobs=1)) == truth(events)


def test_a_file_by_time_places_cases_that_have_one_event(tmp_path):
    events = [
        (f"c{i:03}", *event[1:]) for i, event in enumerate(by_time(night("Europe/Berlin", 0)))
    ]
    assert flat(read(tmp_path, log_text(events, "Europe/Berlin"), **BERLIN)) == truth(events)


def test_an_unsorted_file_shows_nothing(tmp_path):
    times = ["04:00", "02:50", "02:10", "01:00", "05:00"]
    text = HEADER + "".join(f"a,{time},2024-10-27 {time}\n" for time in times)
    assert [event["activity"] for event in read(tmp_path, text, **BERLIN)["a"]] == sorted(times)


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "a,open,2024-10-27 02:50\na,close,2024-10-27 02:10\n",
        "case,activity,start,end\na,x,2024-10-27 02:50,2024-10-27 02:10\n",
        "Issue key,Created,Resolved\na,2024-10-27 02:50,2024-10-27 02:10\n",
    ],
)
def test_an_end_before_its_start_is_in_the_second_pass(text, tmp_path, caplog):
    times = [f"{event['time']:%H:%M}" for event in read(tmp_path, text, **BERLIN)["a"]]
    assert times == ["00:50", "01:10"] and not caplog.messages


@pytest.mark.parametrize("seed", range(6))
def test_overlapping_exports_add_each_event_once(seed, base, tmp_path):
    draw, zone, log = random.Random(seed), "Europe/Berlin", tmp_path / "log.csv"
    events = night(zone, seed, cases=5)
    timed = by_time(events)
    cut = draw.randrange(len(timed) // 3, len(timed))
    parts = [timed[:cut], timed[cut - draw.randrange(15) :]][:: draw.choice([1, -1])]
    for part in [*parts, timed]:
        log.write_text(log_text(sorted(part, key=lambda event: event[0]), zone))
        base.load(log, **BERLIN, quiet_after="9d")
    assert flat(exported(base)) == truth(events)
    for _ in range(4):
        start = draw.randrange(len(timed))
        log.write_text(log_text(timed[start : start + draw.randrange(1, 20)], zone))
        base.load(log)
        assert flat(exported(base)) == truth(events)


def test_a_case_goes_on_in_the_next_export(base, tmp_path):
    log = tmp_path / "log.csv"
    for row in ("open,2024-10-27 02:50", "work,2024-10-27 02:10", "close,2024-10-27 02:20"):
        log.write_text(f"{HEADER}a,{row}\n")
        base.load(log, **BERLIN, quiet_after="9d")
    assert [f"{e['time']:%H:%M}" for e in exported(base)["a"]] == ["00:50", "01:10", "01:20"]


@pytest.mark.parametrize("order", ["by case", "by time"])
def test_chunks_give_the_same_instants(order, tmp_path, monkeypatch):
    events = night("Europe/Berlin", 1, cases=30)
    (log := tmp_path / "log.csv").write_text(log_text(ORDERS[order](events), "Europe/Berlin"))
    for size in (3000, 5000, 7000, 1 << 20):
        in_small_chunks(monkeypatch, size)
        (base := cbr.CaseBase(tmp_path / f"{size}.db")).load(log, **BERLIN, end="z", jobs=1)
        assert flat(exported(base)) == truth(events)


def test_a_listed_ticket_is_updated_after_the_clocks_go_back(base, tmp_path):
    log, rows = tmp_path / "list.csv", ["Open,02:05", "In Progress,02:50", "Resolved,02:10"]
    for row in [*rows, rows[0], rows[2]]:
        status, clock = row.split(",")
        log.write_text(
            f"Issue key,Created,Status,Updated\nSD-1,2024-10-26 09:00,{status},2024-10-27 {clock}\n"
        )
        counts = base.load(log, **BERLIN)
    last = exported(base)["SD-1"][-1]
    assert (last["activity"], f"{last['time']:%H:%M}", counts.open) == ("Resolved", "01:10", 0)
