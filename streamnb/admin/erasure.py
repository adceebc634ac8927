"""The `erase` command: find a person's events in the ledger, send an erasure for each, and see that they are gone.

An erasure is a record like any other, so it holds through a replay and a rebuild. The search is repeated until it
finds nothing, which proves the erasures, and also catches events that were still in the input the time before.
"""

import time
from typing import NamedTuple

import orjson

from streamnb.admin.remembered import require_ledger
from streamnb.codecs.json_events import JsonCodec
from streamnb.config import Config
from streamnb.deployment.choice import deployment_of
from streamnb.errors import ConfigError, shown
from streamnb.model.model import Model
from streamnb.records import Batch, Submitted
from streamnb.schema.event_settings import ERASE
from streamnb.schema.events import Event
from streamnb.schema.paths import ABSENT, Unpacker, find
from streamnb.schema.sources import id_of
from streamnb.schema.values import as_text, is_digest
from streamnb.sections import did_you_mean
from streamnb.state.ledger import SqliteLedger

_PAUSE_SECONDS = 0.5
_LAST_SEARCH_SECONDS = 30
Conditions = list[tuple[str, str]]  # a field and its value; an event must meet them all


class Found(NamedTuple):
    """What one search found."""

    erasures: dict[str, Submitted | None]  # by key; None for an event whose id cannot be spelled
    labeled: set[str]
    searched: int
    labels_out_of_reach: int  # the model holds them, but their events have left the ledger
    absent: list[str]  # the fields that no event has, each with a hint


class Outcome(NamedTuple):
    erased: int
    searched: int
    pending: list[str]  # sent, and not applied in time
    unreachable: list[str]
    labels_out_of_reach: int


def erase(config: Config, conditions: Conditions, timeout: float) -> Outcome:
    require_ledger(config, "erase")
    deadline = time.monotonic() + timeout
    with deployment_of(config) as deployment:
        eraser = deployment.eraser()
        with eraser.ledger(deadline) as (model, store):
            found = first = _search(model, store, conditions)
        if first.absent:
            raise ConfigError(f"--where: no event in the ledger has the field {first.absent[0]}")
        sent: set[str] = set()
        labeled: set[str] = set()
        while any(found.erasures.values()) and (not sent or time.monotonic() < deadline):
            if new := {key: each for key, each in found.erasures.items() if each and key not in sent}:
                eraser.send(list(new.values()), deadline)
                sent.update(new)
                labeled |= found.labeled
            else:
                time.sleep(_PAUSE_SECONDS)
            with eraser.ledger(deadline + _LAST_SEARCH_SECONDS) as (model, store):
                found = _search(model, store, conditions)
        pending = [key for key, each in found.erasures.items() if each]
        missed = eraser.missed(labeled.difference(found.erasures))
    unreachable = [*(key for key, each in found.erasures.items() if not each), *sorted(missed)]
    erased = len(sent.difference(pending, missed))
    return Outcome(erased, first.searched, pending, unreachable, first.labels_out_of_reach)


def _search(model: Model, store: SqliteLedger, conditions: Conditions) -> Found:
    """An event matches if any version of it does, and so does a label that still waits for its event."""
    if ERASE in model.fields.known:
        raise ConfigError(f"a feature is named {ERASE!r}, so no record can be an erasure. Rename that field")
    id_field = model.spec.events.id_field
    codec = JsonCodec(model.fields, model.spec.events, model.spec.limits)
    waiting = {key: store.waiting_record(key) for key, _ in list(store.waiting())}
    decoded = codec.decode(Batch.of(list(waiting.values())))
    erasures: dict[str, Submitted | None] = {}
    unmet = {name for name, _ in conditions}
    names: set[str] = set()
    keys = set()

    def examine(key: str, event: Event) -> None:
        identifier = event.get(id_field) if is_digest(id_of(key)) else id_of(key)
        found = [(name, find(event, name, Unpacker())) for name, _ in conditions]
        values = [identifier if value is ABSENT and name == id_field else value for name, value in found]
        unmet.difference_update(name for (name, _), value in zip(conditions, values) if value is not ABSENT)
        if unmet and len(names) < 5000:
            names.update(event)
        if all(_is(value, wanted) for value, (_, wanted) in zip(values, conditions)):
            text = as_text(identifier)
            erasure = orjson.dumps(codec.identity(event) | {id_field: text, ERASE: True})
            erasures[key] = Submitted(text.encode(), erasure) if text else None

    for key, value in store.versions():
        if value != b"{}":  # or it has been erased
            keys.add(key)
            examine(key, codec.decode_stored([value])[0])
    for key, event in zip(waiting, decoded.events.rows):
        examine(key, event)
    labeled = {each.key for each in store.standing_labels()}
    absent = [f"{shown(name)}{did_you_mean(name, names)}" for name in sorted(unmet)] if keys else []
    return Found(erasures, labeled & erasures.keys(), len(keys), max(model.labels_seen - len(labeled), 0), absent)


def _is(value: object, wanted: str) -> bool:
    """Letter case counts, since ids that differ only in that are different people's."""
    if isinstance(value, list):
        return any(_is(item, wanted) for item in value)
    return value is not ABSENT and not isinstance(value, dict) and as_text(value) == as_text(wanted)
