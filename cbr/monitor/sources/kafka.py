"""Follow a Kafka topic. The offsets are stored in the base, and not in a consumer group."""

from __future__ import annotations

import logging
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl, unquote

from cbr.data.addresses import Address, mask_secrets
from cbr.data.errors import InputError
from cbr.data.formats.chunks import BadRow
from cbr.data.merge import EventBatch
from cbr.data.reading.read import read_bytes
from cbr.data.reading.reports import RejectedRows
from cbr.data.web import get_user_agent
from cbr.sla.clock import now_us

from .source import Batches, NewEventFilter, describe_gap

TIMEOUT_S = 5.0
WAIT_S = 0.2
BATCH_MESSAGES = 5000
_GAP = ":gap_us"  # a key in the position that cannot be a topic's name
_QUIET = logging.Logger("librdkafka", logging.CRITICAL + 1)  # the poll reports any failure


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
        settings |= {"queued.max.messages.kbytes": 16384, **dict(parse_qsl(query))}
        settings |= {"bootstrap.servers": servers, "auto.offset.reset": "earliest"}
        settings |= {"enable.auto.commit": False, "logger": _QUIET}
        self.shown = address.shown
        self._topic = unquote(topic.strip("/"))
        self._kafka = confluent_kafka
        try:
            self._consumer = confluent_kafka.Consumer(settings)
        except confluent_kafka.KafkaException as error:
            reason = mask_secrets(error.args[0].str(), address.secrets(False))
            raise InputError(f"{self.shown}: {reason}") from None
        self._offsets: dict[str, int] | None = (
            None  # the consumer's offsets, if the base has them too
        )

    def poll(self, position: Any, event_filter: NewEventFilter) -> Batches:
        try:
            yield from self._poll(position, event_filter)
        except self._kafka.KafkaException as error:
            raise ConnectionError(error.args[0].str()) from None

    def _poll(self, position: Any, event_filter: NewEventFilter) -> Batches:
        kafka, consumer, topic = self._kafka, self._consumer, self._topic
        metadata = consumer.list_topics(topic, TIMEOUT_S).topics[topic]
        if metadata.error:
            raise kafka.KafkaException(metadata.error)
        stored = position.get(topic, {}) if isinstance(position, dict) else {}
        offsets = {str(n): stored.get(str(n), kafka.OFFSET_BEGINNING) for n in metadata.partitions}
        gap_us = position.get(_GAP) if stored else None
        if offsets != self._offsets:
            consumer.assign([kafka.TopicPartition(topic, int(n), at) for n, at in offsets.items()])
        self._offsets = None
        cause = "the broker deleted messages before they were read"
        self.gap = describe_gap(gap_us, cause)
        while messages := consumer.consume(BATCH_MESSAGES, WAIT_S):
            for message in messages:
                if message.error():
                    raise kafka.KafkaException(message.error())
            if self._has_lost_messages(offsets, messages):
                self.gap = describe_gap(gap_us := now_us(), cause)
            for message in messages:
                offsets = offsets | {str(message.partition()): (message.offset() or 0) + 1}
            yield (
                event_filter.filter_all(self._read(messages, event_filter)),
                {topic: offsets, _GAP: gap_us},
            )
        self._offsets = offsets

    def _has_lost_messages(self, offsets: dict[str, int], messages: list[Any]) -> bool:
        """Return whether a partition now begins after the offset up to which it was read.

        Transactions and compaction skip offsets too, so the broker is asked where it begins.
        """
        firsts = {message.partition(): message.offset() for message in reversed(messages)}
        for number, first in firsts.items():
            if 0 <= (expected := offsets.get(str(number), -1)) < (first or 0):
                partition = self._kafka.TopicPartition(self._topic, number)
                if self._consumer.get_watermark_offsets(partition, TIMEOUT_S)[0] > expected:
                    return True
        return False

    def _read(self, messages: list[Any], event_filter: NewEventFilter) -> list[EventBatch]:
        """Parse the messages together, and split them in halves to find any bad ones.

        A message that was sent twice counts once, however the messages are batched.
        """
        by_body = {body.strip(): message for message in messages if (body := message.value())}
        strict = replace(event_filter.options, skip_bad_rows=False)

        def read(bodies: list[bytes]) -> list[EventBatch]:
            if len(bodies) == 1:
                try:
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
