"""The steps of clients_test.go, with librdkafka. Arguments: bootstrap servers, group protocol."""

import sys

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

SERVERS, PROTOCOL = sys.argv[1:]
HALF = 200


def produce(first, codec):
    def delivered(error, _message):
        if error:
            raise KafkaException(error)

    producer = Producer({"bootstrap.servers": SERVERS, "enable.idempotence": True, "compression.type": codec})
    for n in range(first, first + HALF):
        producer.produce("in", key=str(n), value=f"value-{n}", headers={"n": str(n)}, on_delivery=delivered)
    producer.flush()


def subscribe(group, topic):
    consumer = Consumer({
        "bootstrap.servers": SERVERS,
        "group.id": group,
        "group.protocol": PROTOCOL,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
        "isolation.level": "read_committed",
    })
    consumer.subscribe([topic])
    return consumer


def take(consumer, count):
    messages = []
    while len(messages) < count:
        for message in consumer.consume(1000, timeout=0.1):
            if message.error():
                raise KafkaException(message.error())
            messages.append(message)
    return messages


def read(group, topic, count):
    consumer = subscribe(group, topic)
    for message in take(consumer, count):
        print(group, message.value().decode())
    consumer.commit(asynchronous=False)
    consumer.close()


def copy():
    consumer = subscribe("copiers", "in")
    messages = take(consumer, 2 * HALF)
    producer = Producer({"bootstrap.servers": SERVERS, "transactional.id": "copier"})
    producer.init_transactions()

    producer.begin_transaction()
    for message in messages:
        producer.produce("out", key=message.key(), value="aborted")
    producer.send_offsets_to_transaction([TopicPartition("unread", 0, 1)], consumer.consumer_group_metadata())
    producer.flush()
    producer.abort_transaction()

    producer.begin_transaction()
    for message in messages:
        producer.produce("out", key=message.key(), value=message.value(), headers=message.headers())
    producer.send_offsets_to_transaction(consumer.position(consumer.assignment()), consumer.consumer_group_metadata())
    producer.commit_transaction()
    consumer.close()


produce(0, "lz4")
read("readers", "in", HALF)
produce(HALF, "zstd")
read("readers", "in", HALF)
copy()
read("auditors", "out", 2 * HALF)
