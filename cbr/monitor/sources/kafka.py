"""Follow a Kafka topic. The offsets are stored in the base, and not in a consumer group."""

from __future__ import annotations

import json
import logging
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import parse_qsl, unquote

from cbr.data.errors import InputError
from cbr.data.formats.chunks import BadRow
from cbr.data.log import EventLog
from cbr.data.merge import EventBatch
from cbr.data.network.addresses import Address, mask_secrets
from cbr.data.network.web import get_user_agent
from cbr.data.reading.read import read_bytes
from cbr.data.reading.reports import RejectedRows
from cbr.sla.clock import now_us

from .source import Batches, NewEventFilter, describe_gap

TIMEOUT_S = 5.0
WAIT_S = 0.2
BATCH_MESSAGES = 5000
SILENT_S = 30.0  # how long to wait for messages that the broker is known to have
_NO_ANSWER = "the broker does not answer"
_DELETED = "the broker deleted messages before they were read"
_RECREATED = "the topic was recreated or truncated, and is read again from its beginning"
_SCHEMA_PREFIX = re.compile(rb"\0.{4}", re.DOTALL)  # a zero, and the id of the schema
_QUIET = logging.Logger("librdkafka", logging.CRITICAL + 1)  # the poll reports any failure


@dataclass
class _TopicPosition:
    """How far a topic has been read.

    Attributes:
        offsets: The next offset of each partition.
        last_messages: The result of `_identify` for the last message read from each partition.
        gap_us: When messages were noticed to be missing.
    """

    topic: str
    offsets: dict[str, int] = field(default_factory=dict)
    last_messages: dict[str, list[int]] = field(default_factory=dict)
    gap_us: int | None = None
    gap_cause: str = _DELETED

    @staticmethod
    def from_json(data: Any, topic: str) -> _TopicPosition:
        if not isinstance(data, dict) or topic not in data:
            return _TopicPosition(topic)
        offsets, last_messages = dict(data[topic]), dict(data.get(":last", {}))
        cause = _RECREATED if data.get(":recreated") else _DELETED
        return _TopicPosition(topic, offsets, last_messages, data.get(":gap_us"), cause)

    def to_json(self) -> dict[str, Any]:
        return {
            self.topic: dict(self.offsets),
            ":last": dict(self.last_messages),  # a topic's name cannot hold a colon
            ":gap_us": self.gap_us,
            ":recreated": self.gap_cause == _RECREATED,
        }

    def describe_gap(self) -> str | None:
        return describe_gap(self.gap_us, self.gap_cause)

    def move_into(self, ranges: dict[str, range]) -> None:
        """Move each offset into the range that its partition holds, and note any gap."""
        if any(n not in ranges or at > ranges[n].stop for n, at in self.offsets.items()):
            self.restart(ranges)
        is_new = not self.offsets
        for partition, offsets in ranges.items():
            offset = self.offsets.get(partition, offsets.start if is_new else 0)
            if 0 <= offset < offsets.start:
                self.gap_us, self.gap_cause = now_us(), _DELETED
            self.offsets[partition] = max(offset, offsets.start)
        self.last_messages = {
            n: last for n, last in self.last_messages.items() if last[0] in ranges[n]
        }

    def rewind(self, partition: str, offsets: range) -> None:
        """Go back to the beginning of one partition."""
        self.offsets[partition] = offsets.start
        del self.last_messages[partition]

    def restart(self, ranges: dict[str, range]) -> None:
        """Go to the beginning of a topic that has replaced the one that was read."""
        self.offsets = {partition: offsets.start for partition, offsets in ranges.items()}
        self.last_messages, self.gap_us, self.gap_cause = {}, now_us(), _RECREATED


class KafkaSource:
    """A `Source` for kafka://HOST/TOPIC. The URL's query holds any further client settings."""

    has_open_line = False
    gap: str | None = None

    def __init__(self, address: Address) -> None:
        try:
            import confluent_kafka
        except ImportError:
            raise InputError("to follow Kafka, run: pip install confluent-kafka") from None
        place, _, query = address.rest.partition("?")
        servers, _, topic = place.partition("/")
        if not servers or not topic.strip("/"):
            raise InputError(f"{address.shown} needs a server and a topic, as kafka://HOST/TOPIC")
        client_id = get_user_agent().replace("/", "-")
        settings: dict[str, Any] = {"group.id": "cbr", "client.id": client_id}
        if address.login:
            settings |= {"security.protocol": "SASL_SSL", "sasl.mechanism": "PLAIN"}
            settings |= zip(("sasl.username", "sasl.password"), address.login, strict=True)
        settings |= {"queued.max.messages.kbytes": 16384, "fetch.wait.max.ms": 100}
        settings |= dict(parse_qsl(query))
        # The client must not skip deleted messages by itself. The next poll reports them as a gap.
        settings |= {"bootstrap.servers": servers, "auto.offset.reset": "error"}
        settings |= {"enable.auto.commit": False, "enable.partition.eof": True, "logger": _QUIET}
        self.shown = address.shown
        self._topic = unquote(topic.strip("/"))
        self._kafka = confluent_kafka
        try:
            self._consumer = confluent_kafka.Consumer(settings)
        except confluent_kafka.KafkaException as error:
            reason = mask_secrets(error.args[0].str(), address.secrets(False))
            raise InputError(f"{self.shown}: {reason}") from None

    def poll(self, position: Any, event_filter: NewEventFilter) -> Batches:
        try:
            yield from self._poll(position, event_filter)
        except self._kafka.KafkaException as error:
            raise ConnectionError(error.args[0].str()) from None

    def _poll(self, stored: Any, event_filter: NewEventFilter) -> Batches:
        """Read the messages that the topic has now. Later ones are left to the next poll."""
        position = _TopicPosition.from_json(stored, self._topic)
        self.gap = position.describe_gap()
        self._consumer.poll(0)  # serves the client's callbacks, which would otherwise pile up
        ranges = self._fetch_ranges()
        position.move_into(ranges)
        if position.to_json() != stored:
            yield EventLog.empty(), position.to_json()
        self.gap = position.describe_gap()
        for messages in self._consume(position, ranges):
            yield event_filter.filter_all(self._read(messages, event_filter)), position.to_json()
            self.gap = position.describe_gap()

    def _fetch_ranges(self) -> dict[str, range]:
        """Return the offsets that each partition holds."""
        metadata = self._consumer.list_topics(self._topic, TIMEOUT_S).topics[self._topic]
        if metadata.error:
            raise self._kafka.KafkaException(metadata.error)
        ranges = {}
        for number in metadata.partitions:
            partition = self._kafka.TopicPartition(self._topic, number)
            if not (ends := self._consumer.get_watermark_offsets(partition, TIMEOUT_S)):
                raise ConnectionError(_NO_ANSWER)
            ranges[str(number)] = range(*ends)
        return ranges

    def _consume(self, position: _TopicPosition, ranges: dict[str, range]) -> Iterator[list[Any]]:
        """Yield batches of new messages up to the ends of the ranges, and advance the position.

        Each partition is read from its last known message. That must still be the same, or else
        the offsets belong to an earlier topic of this name, and the next poll starts afresh.
        """
        unread = {n for n, offsets in ranges.items() if position.offsets[n] < offsets.stop}
        expected = {n: last for n, last in position.last_messages.items() if n in unread}
        starts = {n: expected[n][0] if n in expected else position.offsets[n] for n in unread}
        self._consumer.assign(
            [self._kafka.TopicPartition(self._topic, int(n), at) for n, at in starts.items()]
        )
        while unread:
            batch: list[Any] = []
            for message in self._wait_for_messages():
                partition, offset = str(message.partition()), message.offset()
                if partition not in unread:
                    continue
                is_end = bool(message.error())
                if last := expected.pop(partition, None):
                    if is_end or offset != last[0]:  # compaction removed it, or it never existed
                        position.rewind(partition, ranges[partition])
                        unread.remove(partition)
                    elif _identify(message) != last:
                        position.restart(ranges)
                        batch, unread = [], set()
                    continue
                position.offsets[partition] = offset if is_end else offset + 1
                if not is_end:
                    position.last_messages[partition] = _identify(message)
                    batch.append(message)
                if is_end or offset + 1 >= ranges[partition].stop:
                    unread.remove(partition)
            yield batch
        self._consumer.unassign()

    def _wait_for_messages(self) -> list[Any]:
        """Return the next messages. The end of a partition comes as a message with an error."""
        deadline_s = time.monotonic() + SILENT_S
        while not (messages := self._consumer.consume(BATCH_MESSAGES, WAIT_S)):
            if time.monotonic() > deadline_s:
                raise ConnectionError(_NO_ANSWER)
        for message in messages:
            if (error := message.error()) and error.code() != self._kafka.KafkaError._PARTITION_EOF:
                raise self._kafka.KafkaException(error)
        return list(messages)

    def _read(self, messages: list[Any], event_filter: NewEventFilter) -> list[EventBatch]:
        """Parse the messages together, and split them in halves to find any bad ones.

        A message that was sent twice counts once, however the messages are batched.
        """
        by_body = {_extract_body(message): message for message in messages if message.value()}
        strict = replace(event_filter.options, skip_bad_rows=False)

        def read(bodies: list[bytes]) -> list[EventBatch]:
            if len(bodies) == 1:
                try:
                    _refuse_binary_schema(bodies[0])
                    return read_bytes(bodies[0], self.shown, strict)
                except InputError as error:
                    message, text = by_body[bodies[0]], bodies[0].decode(errors="replace")
                    row = BadRow(message.offset(), error.message, text)
                    rejects.add(self.shown, f"partition {message.partition()}, offset", [row])
                    return []
            if all(body[:1] + body[-1:] == b"{}" for body in bodies):
                with suppress(InputError):
                    lines = b"\n".join(b" ".join(body.splitlines()) for body in bodies)
                    return read_bytes(lines, self.shown, strict)
            first, second = read(bodies[: len(bodies) // 2]), read(bodies[len(bodies) // 2 :])
            return first + [EventBatch(batch.source + len(bodies), batch.table) for batch in second]

        with closing(RejectedRows(event_filter.options)) as rejects:
            return read(list(by_body)) if by_body else []

    def close(self) -> None:
        self._consumer.close()


def _identify(message: Any) -> list[int]:
    """Return a message's offset, and a checksum of its time and content."""
    return [message.offset(), zlib.crc32(message.value() or b"", message.timestamp()[1] % 2**32)]


def _extract_body(message: Any) -> bytes:
    """Return a message's value, without the prefix that a Schema Registry puts before JSON."""
    value: bytes = message.value()
    if _SCHEMA_PREFIX.match(value):
        with suppress(ValueError, RecursionError):
            if isinstance(json.loads(value[5:]), dict | list):
                return value[5:].strip()
        return value
    return value.strip()


def _refuse_binary_schema(body: bytes) -> None:
    if _SCHEMA_PREFIX.match(body):
        raise InputError(
            f"the message has the Schema Registry id {int.from_bytes(body[1:5])}, but is not JSON. "
            "Avro and Protobuf cannot be read, so follow a copy of the topic in JSON"
        )
