"""The latest records of the input topics as documents. It joins no group, and commits no offset."""

from contextlib import closing

from streamnb.codecs.framed.decoder import FieldUses
from streamnb.codecs.framed.unframer import Unframer, in_batches
from streamnb.deployment.interface import broker_errors
from streamnb.deployment.schemas import fetch_usable
from streamnb.errors import InputError, StreamnbError
from streamnb.onboarding.sample import Sample, sample_of
from streamnb.records import Record, RegisteredSchema
from streamnb.schema.event_settings import Limits
from streamnb.transports.kafka import topics
from streamnb.transports.kafka.factory import make_client
from streamnb.transports.kafka.kafka_settings import KafkaSettings
from streamnb.transports.kafka.reader import Reader
from streamnb.transports.schema_registry import Registry, RegistryError

_MOST_RECORDS = 50_000
_MOST_BYTES = 2**26


def read_topic_sample(settings: KafkaSettings, label: str) -> Sample:
    records = _latest_records(settings)
    name = ", ".join(settings.input_topics)
    if not records:
        raise InputError(f"there is no record in {name} to draft a config from")
    schemas: dict[int, RegisteredSchema] | None = {} if settings.schema_registry else None
    unframer = Unframer(schemas, Limits(), FieldUses([label], []))
    if settings.schema_registry and schemas is not None:
        registry = Registry(settings.schema_registry)
        try:
            uses = [wanted.use for wanted in unframer.wanted(records, ())]
            found = [fetch_usable(registry, unframer, use.schema_id, use.subject) for use in uses]
        except RegistryError as error:
            raise StreamnbError(str(error)) from None
        schemas.update({schema.id: schema for schema in found if schema})
    elif sum((record.value or b"").startswith(b"\0\0") for record in records) * 2 > len(records):
        raise InputError(f"{name} is in a schema registry's wire format. Give the registry with --registry URL")
    return sample_of(name, in_batches([records], unframer.batch))._replace(whole=False)


def _latest_records(settings: KafkaSettings) -> list[Record]:
    client = make_client(settings, "streamnb-init")
    records: list[Record] = []
    size = 0
    with (
        broker_errors(),
        closing(topics.connect(client, settings)) as admin,
        closing(client.consumer(None)) as consumer,
    ):
        partitions = topics.partitions_of(topics.require(admin, settings.input_topics))
        ends = admin.ends(partitions)
        reach = max(_MOST_RECORDS // len(partitions), 1)
        starts = {
            partition: max(start, ends[partition] - reach) for partition, start in admin.starts(partitions).items()
        }
        for batch in Reader(consumer, starts, ends).read_to(ends, lambda: None):
            records += [record for record in batch if record.value is not None]
            size += sum(len(record.value or b"") for record in batch)
            if size > _MOST_BYTES:
                break
    return records
