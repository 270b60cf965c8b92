"""Pump.java, with librdkafka. A setting "token" is sent as it is, even if it has expired."""

import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition

SIZE, WARM_UP, MEASURED = 1000, 4, 12


def fail(error: KafkaError) -> None:
    print(error, file=sys.stderr)
    os._exit(1)


@dataclass
class Meter:
    first: float = 0
    start: float = 0
    size: int = 0

    def count(self, error: KafkaError | None, _message: object = None) -> None:
        now = time.monotonic()
        if error:
            fail(error)
        elif not self.first:
            self.first = now
            print("moving")
        elif not self.start and now > self.first + WARM_UP:
            self.start, self.size = now, 0
        elif self.start and now > self.start + MEASURED:
            print(round(self.size / (now - self.start)))
            os._exit(0)
        self.size += SIZE


def main(file: str, topic: str, mode: str) -> None:
    settings: dict[str, Any] = dict(
        line.split("=", 1) for line in Path(file).read_text().splitlines()
    )
    settings["error_cb"] = fail
    if token := settings.pop("token", None):
        settings["oauth_cb"] = lambda _config: (token, time.time() + 3600)
    meter = Meter()
    if mode == "consume":
        consumer = Consumer(settings | {"group.id": "unused", "enable.auto.commit": False})
        consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
        while True:
            if (message := consumer.poll(1)) is not None:
                meter.count(message.error())
    producer = Producer(settings | {"batch.size": 65536})
    while True:
        producer.produce(topic, bytes(SIZE), on_delivery=meter.count)
        producer.poll(0)
        while len(producer) >= 1000:
            producer.poll(0.1)
        if mode == "trickle":
            time.sleep(0.002)


main(*sys.argv[1:])
