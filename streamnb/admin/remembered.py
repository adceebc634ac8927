"""A deployment's ledger from outside its loop, and the labeled events in it."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO

import orjson

from streamnb.codecs.json_events import JsonCodec
from streamnb.config import Config, load_config
from streamnb.deployment.choice import deployment_of
from streamnb.deployment.interface import LabeledEvent
from streamnb.errors import ConfigError
from streamnb.schema.sources import id_of
from streamnb.schema.values import is_digest
from streamnb.state.ledger import SqliteLedger
from streamnb.state.store import read_checkpoint

_PORTION = 1000
_PORTION_BYTES = 2**22


def load_for_ledger(path: Path, state: Path | None) -> Config:
    """A state that has only run on files, or under `serve`, needs nothing of `[kafka]`."""
    config = load_config(path, state, with_kafka=False)
    checkpoint = None if config.kafka else read_checkpoint(config.state_directory)
    return load_config(path, state) if checkpoint and checkpoint.meta.kafka else config


def require_ledger(config: Config, command: str) -> None:
    if config.feedback is None:
        raise ConfigError(f"`{command}` works on the ledger, and only a config with a [feedback] table keeps one")


def labeled_events(store: SqliteLedger) -> Iterator[list[LabeledEvent]]:
    """In the order in which they were learned, in portions. The store may be changed between two."""
    standing = [(each.number, each.key) for each in store.standing_labels()]
    start = 0
    while start < len(standing):
        wanted = standing[start : start + _PORTION]
        entries = store.recall([number for number, _ in wanted], _PORTION_BYTES)
        yield [
            LabeledEvent(number, key, entry.labeled_value, entry.applied)
            for number, key in wanted
            if (entry := entries.get(number)) and entry.applied
        ]
        start += len(entries)


def export_labels(config: Config, file: IO[bytes]) -> tuple[int, int]:
    """As JSON Lines that the same config reads. Returns how many there are, and how many the model holds."""
    require_ledger(config, "export --labels")
    count = 0
    with deployment_of(config) as deployment, deployment.ledger() as (model, store):
        names = model.spec.events
        codec = JsonCodec(model.fields, names, model.spec.limits)
        for portion in labeled_events(store):
            for each, event in zip(portion, codec.decode_stored([each.value for each in portion])):
                document = codec.document(each.value) | codec.identity(event)
                if document[names.id_field] is None and not is_digest(id_of(each.key)):
                    document[names.id_field] = id_of(each.key)
                document[names.label_field] = each.applied.label
                if names.label_weight or each.applied.weight != 1:
                    document[names.label_weight or "label_weight"] = each.applied.weight
                file.write(orjson.dumps(document, option=orjson.OPT_APPEND_NEWLINE))
            count += len(portion)
        return count, model.labels_seen
