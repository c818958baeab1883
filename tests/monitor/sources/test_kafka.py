"""`--follow kafka://`, over the real protocol, on librdkafka's mock cluster."""

import json

from confluent_kafka import Producer
from making import exported
from monitoring import activities, as_json, eventually, running, sources

from cbr.data.options import ReadOptions


def test_a_topic_is_read_once_across_restarts_and_past_a_bad_message(desk, tmp_path):
    producer = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    broker = next(iter(producer.list_topics(timeout=30).brokers.values()))
    follow = (f"kafka://{broker.host}:{broker.port}/tickets",)

    def send(*bodies, key=None):
        for number, body in enumerate(bodies):
            text = body if isinstance(body, str) else json.dumps(body, indent=1)
            producer.produce("tickets", text, key or str(number))
        assert not producer.flush(30)

    opened = as_json([(f"k{i}", "open", 400) for i in range(40)])
    send(*opened, opened[0], as_json([("k0", "work", 401), ("k0", "work", 401)]))
    with running(desk, follow=follow) as client:
        eventually(lambda: client.get("/cases").json()["total"] == 40)
        eventually(lambda: activities(client, "k0") == ["open", "work", "work"])
        send(opened[1] | {"time": "soon"}, *as_json([("k1", "close", 402)]), key="k1")
        assert "offset" in eventually(lambda: sources(client)["tickets"]["error"])
    desk.forget("k39")  # it would come back, if the topic were read from its start
    reading = ReadOptions(skip_bad_rows=True, rejects=str(tmp_path / "bad.csv"))
    with running(desk, follow=follow, reading=reading) as client:
        eventually(lambda: activities(client, "k1") == ["open", "close"])
    found = {case: len(events) for case, events in exported(desk).items() if case[0] == "k"}
    assert found == {f"k{i}": 1 for i in range(39)} | {"k0": 3, "k1": 2}
    assert "soon" in (tmp_path / "bad.csv").read_text()


def test_messages_that_the_broker_deleted_unread_show_in_the_health(desk):
    producer = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    broker = next(iter(producer.list_topics(timeout=30).brokers.values()))
    follow = (f"kafka://{broker.host}:{broker.port}/tickets",)

    def send(case, padding=0):
        body = json.dumps(as_json([(case, "open", 400)])) + " " * padding
        producer.produce("tickets", body, partition=0)
        assert not producer.flush(30)

    send("first")
    with running(desk, follow=follow) as client:
        eventually(lambda: activities(client, "first"))
        assert sources(client)["tickets"]["ok"]
    for number in range(10):  # the mock keeps 5 MB of a partition
        send(f"k{number}", 900_000)
    for _ in range(2):
        with running(desk, follow=follow) as client:
            eventually(lambda: "may be missing" in (sources(client)["tickets"]["error"] or ""))
            assert activities(client, "k9") and not activities(client, "k0")
