"""What `erase` and `label` share: find events in the ledger by a field, send a record for each, and see it applied.

What is sent is a record like any other, so it holds through a replay and a rebuild. The search is repeated until it
finds nothing to do, which proves the records, and also catches events that were still in the input the time before.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import orjson

from streamnb.codecs.json_events import JsonCodec
from streamnb.deployment.interface import Eraser
from streamnb.errors import ConfigError, shown
from streamnb.model.model import Model
from streamnb.records import Submitted
from streamnb.schema.events import Document, Event
from streamnb.schema.paths import ABSENT, Unpacker, find
from streamnb.schema.sources import id_of
from streamnb.schema.values import as_text, is_digest
from streamnb.sections import did_you_mean
from streamnb.state.ledger import SqliteLedger

_PAUSE_SECONDS = 0.5
_LAST_SEARCH_SECONDS = 30
_NAMES_KEPT = 5000
Conditions = list[tuple[str, str]]  # a field and its value; an event must meet them all
Orders = dict[str, Submitted | None]  # by key; None for an event whose id cannot be spelled


class Search:
    """An event matches if any version of it does."""

    def __init__(self, model: Model, conditions: Conditions) -> None:
        self.codec = JsonCodec(model.fields, model.spec.events, model.spec.limits)
        self.searched = 0
        self._id_field = model.spec.events.id_field
        self._conditions = conditions
        self._unmet = {name for name, _ in conditions}
        self._names: set[str] = set()

    def orders(self, store: SqliteLedger, order: Document, others: Iterable[tuple[str, Event]] = ()) -> Orders:
        """Return a record with the fields `order` for each match among the ledger's events, and among `others`."""
        orders: Orders = {}
        for key, event in (each for source in (self._remembered(store), others) for each in source):
            identifier = event.get(self._id_field) if is_digest(id_of(key)) else id_of(key)
            if self._matches(event, identifier):
                text = as_text(identifier)
                value = orjson.dumps(self.codec.identity(event) | {self._id_field: text} | order)
                orders[key] = Submitted(text.encode(), value) if text else None
        return orders

    def require_its_fields(self) -> None:
        if self.searched and self._unmet:
            name = min(self._unmet)
            hint = did_you_mean(name, self._names)
            raise ConfigError(f"--where: no event in the ledger has the field {shown(name)}{hint}")

    def _remembered(self, store: SqliteLedger) -> Iterator[tuple[str, Event]]:
        keys = set()
        for key, value in store.versions():
            if value != b"{}":  # or it has been erased
                keys.add(key)
                yield key, self.codec.decode_stored([value])[0]
        self.searched = len(keys)

    def _matches(self, event: Event, identifier: object) -> bool:
        found = [(name, find(event, name, Unpacker())) for name, _ in self._conditions]
        values = [identifier if value is ABSENT and name == self._id_field else value for name, value in found]
        self._unmet.difference_update(name for (name, _), value in zip(found, values) if value is not ABSENT)
        if self._unmet and len(self._names) < _NAMES_KEPT:
            self._names.update(event)
        return all(_is(value, wanted) for value, (_, wanted) in zip(values, self._conditions))


class Carried(NamedTuple):
    """The keys of the events that matched, by what became of them."""

    done: set[str]
    pending: list[str]  # sent, and not applied in time
    unreachable: list[str]


def carry_out(eraser: Eraser, find_orders: Callable[[Model, SqliteLedger], Orders], timeout: float) -> Carried:
    """Send the records that `find_orders` gives, until it gives none."""
    deadline = time.monotonic() + timeout
    with eraser.ledger(deadline) as (model, store):
        orders = find_orders(model, store)
    sent: set[str] = set()
    while any(orders.values()) and (not sent or time.monotonic() < deadline):
        if new := {key: each for key, each in orders.items() if each and key not in sent}:
            eraser.send(list(new.values()), deadline)
            sent.update(new)
        else:
            time.sleep(_PAUSE_SECONDS)
        with eraser.ledger(deadline + _LAST_SEARCH_SECONDS) as (model, store):
            orders = find_orders(model, store)
    pending = [key for key, each in orders.items() if each]
    return Carried(sent.difference(pending), pending, [key for key, each in orders.items() if not each])


def _is(value: object, wanted: str) -> bool:
    """Letter case counts, since ids that differ only in that are different people's."""
    if isinstance(value, list):
        return any(_is(item, wanted) for item in value)
    return value is not ABSENT and not isinstance(value, dict) and as_text(value) == as_text(wanted)
