"""The steps of clients_test.go, with kafka-python. Argument: bootstrap servers."""

import logging
import sys

from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition

SERVERS = sys.argv[1].split(",")
HALF = 200


def produce(first, codec):
    producer = KafkaProducer(bootstrap_servers=SERVERS, enable_idempotence=True, compression_type=codec)
    sends = [
        producer.send("in", key=b"%d" % n, value=b"value-%d" % n, headers=[("n", b"%d" % n)])
        for n in range(first, first + HALF)
    ]
    for send in sends:
        send.get()
    producer.close()


def subscribe(group, topic):
    return KafkaConsumer(
        topic,
        bootstrap_servers=SERVERS,
        group_id=group,
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        isolation_level="read_committed",
    )


def take(consumer, count):
    records = []
    while len(records) < count:
        for batch in consumer.poll(timeout_ms=1000).values():
            records += batch
    return records


def read(group, topic, count):
    consumer = subscribe(group, topic)
    for record in take(consumer, count):
        print(group, record.value.decode())
    consumer.commit()
    consumer.close()


def copy():
    consumer = subscribe("copiers", "in")
    records = take(consumer, 2 * HALF)
    producer = KafkaProducer(bootstrap_servers=SERVERS, transactional_id="copier")
    producer.init_transactions()

    producer.begin_transaction()
    for record in records:
        producer.send("out", key=record.key, value=b"aborted")
    producer.send_offsets_to_transaction({TopicPartition("unread", 0): OffsetAndMetadata(1, "", -1)}, consumer.group_metadata())
    producer.flush()
    producer.abort_transaction()

    producer.begin_transaction()
    for record in records:
        producer.send("out", key=record.key, value=record.value, headers=record.headers)
    positions = {p: OffsetAndMetadata(consumer.position(p), "", -1) for p in consumer.assignment()}
    producer.send_offsets_to_transaction(positions, consumer.group_metadata())
    producer.commit_transaction()
    producer.close()
    consumer.close()


logging.basicConfig(level=logging.WARNING)
produce(0, None)
read("readers", "in", HALF)
produce(HALF, "gzip")
read("readers", "in", HALF)
copy()
read("auditors", "out", 2 * HALF)
