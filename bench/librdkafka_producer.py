"""Writes records with librdkafka. Arguments: bootstrap servers, topic, records, bytes in each."""

import os
import sys
import time

from confluent_kafka import Producer


def main(servers: str, topic: str, records: int, size: int) -> None:
    producer = Producer(
        {
            "bootstrap.servers": servers,
            "enable.idempotence": True,
            "linger.ms": 5,
            "queue.buffering.max.kbytes": 128 << 10,
        }
    )
    value = os.urandom(size)
    # The first record may wait half a second for librdkafka to ask for a producer ID.
    producer.produce(topic, value)
    producer.flush()
    began = time.monotonic()
    sent = 1
    while sent < records:
        try:
            producer.produce(topic, value)
            sent += 1
        except BufferError:
            producer.poll(0.001)
    producer.flush()
    rate = (records - 1) / (time.monotonic() - began)
    print(f"{records} records sent, {rate:.0f} records/sec")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
