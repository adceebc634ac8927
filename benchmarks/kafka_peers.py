"""What streamnb is compared with on a broker: `python -m benchmarks.kafka_peers KIND SERVERS GROUP INPUT OUTPUT`."""

import sys

import orjson
from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata

from benchmarks.streams import STREAMS

_READINGS = "air_temperature_k process_temperature_k rotational_speed_rpm torque_nm tool_wear_min".split()  # noqa: SIM905
_PYTHON_CLIENT = {"retry_backoff_ms": 10, "metrics_enabled": False}


def _python_clients(servers, group, source, **producing):
    reading = {"enable_auto_commit": False, "auto_offset_reset": "earliest", "isolation_level": "read_committed"}
    consumer = KafkaConsumer(source, bootstrap_servers=servers, group_id=group, **reading, **_PYTHON_CLIENT)
    producer = KafkaProducer(bootstrap_servers=servers, linger_ms=200, batch_size=2**18, **producing, **_PYTHON_CLIENT)
    while not consumer.assignment():
        first = consumer.poll(1000)
    for partition, records in first.items():
        consumer.seek(partition, records[0].offset)
    return consumer, producer


def bare_kafka_python(servers, group, source, sink):
    """Copies each record in a transaction, tuned as streamnb is."""
    consumer, producer = _python_clients(servers, group, source, transactional_id=group)
    producer.init_transactions()
    while True:
        if fetched := consumer.poll(50, 5000):
            producer.begin_transaction()
            for partition, records in fetched.items():
                for record in records:
                    producer.send(sink, record.value, record.key, partition=partition.partition)
            producer.flush()
            offsets = {
                partition: OffsetAndMetadata(records[-1].offset + 1, "", -1) for partition, records in fetched.items()
            }
            producer.send_offsets_to_transaction(offsets, consumer.group_metadata())
            producer.commit_transaction()


def bare_confluent(servers, group, source, sink):
    from confluent_kafka import Consumer, Producer

    common = {"bootstrap.servers": servers, "retry.backoff.ms": 10, "socket.nagle.disable": True}
    reading = {"group.id": group, "enable.auto.commit": False, "auto.offset.reset": "earliest"}
    consumer = Consumer(common | reading | {"fetch.queue.backoff.ms": 10})
    producer = Producer(common | {"transactional.id": group, "linger.ms": 50, "partitioner": "murmur2_random"})
    consumer.subscribe([source])
    producer.init_transactions()
    while True:
        if (first := consumer.poll(0.05)) is not None:
            producer.begin_transaction()
            for message in [first, *consumer.consume(5000, 0)]:
                producer.produce(sink, message.value(), message.key())
            producer.flush()
            producer.send_offsets_to_transaction(
                consumer.position(consumer.assignment()), consumer.consumer_group_metadata()
            )
            producer.commit_transaction()


def _river():
    from benchmarks.peers import RiverNaiveBayes

    model = RiverNaiveBayes(STREAMS["ai4i2020"], _READINGS, ["failure", "ok"])
    remembered = {}

    def handle(event):
        if "label" in event:
            return model.learn(remembered.pop(event["id"]), event["label"])
        x = remembered[event["id"]] = model.features(event)
        found = model.predict(x)
        return {"id": event["id"], "prediction": max(found, key=found.get, default=None), "probabilities": found}

    return handle


def river_script(servers, group, source, sink):
    """The usual glue, which is only at-least-once."""
    handle, (consumer, producer) = _river(), _python_clients(servers, group, source)
    while True:
        for records in consumer.poll(50, 5000).values():
            for record in records:
                if answer := handle(orjson.loads(record.value)):
                    producer.send(sink, orjson.dumps(answer), record.key)
            producer.flush()
            consumer.commit()


def river_in_quix(servers, group, source, sink):
    from quixstreams import Application

    options = {"auto_offset_reset": "earliest", "processing_guarantee": "exactly-once", "commit_interval": 0.5}
    application = Application(
        broker_address=servers, consumer_group=group, loglevel="ERROR", consumer_poll_timeout=0.05, **options
    )
    answers = application.dataframe(application.topic(source)).apply(_river()).filter(bool)
    answers.to_topic(application.topic(sink))
    application.run()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
