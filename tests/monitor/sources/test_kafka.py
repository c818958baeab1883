"""`--follow kafka://`, over the real protocol, on librdkafka's mock cluster."""

import json
from contextlib import closing
from types import SimpleNamespace

import pytest
from confluent_kafka import Producer
from making import exported
from monitoring import activities, as_json, eventually, running, sources

from cbr.data.errors import InputError
from cbr.data.merge import merge
from cbr.data.network.addresses import Address
from cbr.data.options import ReadOptions
from cbr.monitor.sources.kafka import KafkaSource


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


class Topic:
    """A topic on a new cluster. To a stored position, a second one is the topic recreated."""

    def __init__(self, *cases):
        self.producer = Producer({"test.mock.num.brokers": 1, "log_level": 0, "linger.ms": 0})
        broker = next(iter(self.producer.list_topics(timeout=30).brokers.values()))
        self.address = Address.parse(f"kafka://{broker.host}:{broker.port}/tickets")
        self.send(*map(to_body, cases))

    def send(self, *bodies, partition=0):
        for body in bodies:
            self.producer.produce("tickets", body, partition=partition)
        assert not self.producer.flush(30)

    def read(self, position=None, polls=1, on_batch=lambda: None):
        """Return the cases that some polls deliver, the position after them, and any gap."""
        cases, keep_all = [], SimpleNamespace(options=ReadOptions(), filter_all=merge)
        with closing(KafkaSource(self.address)) as source:
            for _ in range(polls):
                for log, after in source.poll(position, keep_all):
                    cases, position = cases + log.ids.to_pylist(), json.loads(json.dumps(after))
                    on_batch()
            return sorted(cases), position, source.gap


def to_body(case):
    return json.dumps(as_json([(case, "open", 400)])[0]).encode()


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr("cbr.monitor.sources.kafka.WAIT_S", 0.01)


@pytest.mark.parametrize("new_cases", ["x", "wxyz"])
def test_a_recreated_topic_is_read_from_its_start_however_long_it_is(new_cases, quick):
    _, position, _ = Topic("a", "b").read()
    cases, _, gap = Topic(*new_cases).read(position, polls=2)
    assert cases == list(new_cases) and "recreated" in gap


def test_a_partition_is_read_again_if_its_last_known_message_is_gone(quick):
    topic = Topic("a", "b", "c")
    position = {"tickets": {"0": 2}, ":last": {"0": [1, 0]}}
    wait = KafkaSource._wait_for_messages
    with pytest.MonkeyPatch.context() as patch:  # the mock cluster cannot compact a topic
        patch.setattr(
            KafkaSource, "_wait_for_messages", lambda s: [m for m in wait(s) if m.offset() != 1]
        )
        cases, _, gap = topic.read(position, polls=2)
    assert cases == ["a", "c"] and not gap


def test_deleted_messages_count_in_a_partition_that_was_empty_before(quick):
    topic = Topic("a")
    _, position, _ = topic.read()
    for number in range(8):
        topic.send(to_body(f"k{number}") + b" " * 900_000, partition=1)
    cases, _, gap = topic.read(position)
    assert "k7" in cases and "k0" not in cases and "deleted" in gap


def test_a_poll_of_a_busy_topic_ends_and_the_next_continues(quick):
    topic, sent = Topic("a"), ["a"]

    def send_more():
        assert len(sent) < 20
        sent.append(f"k{len(sent):02}")
        topic.send(to_body(sent[-1]))

    first, position, _ = topic.read(on_batch=send_more)
    second, _, gap = topic.read(position)
    assert first + second == sent and not gap


def test_json_is_read_behind_the_prefix_of_a_schema_registry_and_avro_is_named(quick):
    topic, prefix = Topic("a"), b"\0\0\0\0\n"
    topic.send(prefix + to_body("b"))
    cases, position, _ = topic.read()
    assert cases == ["a", "b"]
    topic.send(prefix + b"{\x02c\x08open")
    with pytest.raises(InputError, match=r"offset 2.*Schema Registry id 10.*Avro and Protobuf"):
        topic.read(position)
