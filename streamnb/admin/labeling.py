"""The `label` command: one label, or its retraction, for all the events in the ledger that have some value.

It is like a verdict on a lot, so an event's own label wins unless the user overrules it.
"""

from typing import NamedTuple

from streamnb.admin.matching import Carried, Conditions, Orders, Search, carry_out
from streamnb.admin.remembered import require_ledger
from streamnb.config import Config
from streamnb.deployment.choice import deployment_of
from streamnb.errors import ConfigError, EventError
from streamnb.model.admission import Admission
from streamnb.model.model import Model
from streamnb.pipeline.join.verdicts import IN_BULK
from streamnb.schema.event_settings import RETRACT
from streamnb.schema.events import Document, Event
from streamnb.schema.values import class_key, label_text
from streamnb.state.ledger import SqliteLedger


class Outcome(NamedTuple):
    carried: Carried
    matched: int
    with_their_own: int  # of those, the events that keep another label


class _Labels:
    """Finds the records that are still to be sent."""

    def __init__(self, conditions: Conditions, label: str | None, overrules: bool) -> None:
        self._conditions = conditions
        self._label = label
        self._overrules = overrules
        self.matched = self.with_their_own = 0

    def __call__(self, model: Model, store: SqliteLedger) -> Orders:
        search = Search(model, self._conditions)
        orders = search.orders(store, self._order(model))
        search.require_its_fields()
        standing = {each.key: each for each in store.standing_labels() if each.key in orders}
        scopes = store.scopes(each.number for each in standing.values())
        classes = {key: class_key(each.applied.label) for key, each in standing.items()}
        wanted = self._label and class_key(self._label)
        others = {key for key in orders if classes.get(key) != wanted}
        own = set() if self._overrules else {key for key, each in standing.items() if not scopes.get(each.number)}
        self.matched, self.with_their_own = len(orders), len(own & others)
        return {key: order for key, order in orders.items() if key in others and key not in own}

    def _order(self, model: Model) -> Document:
        if IN_BULK in model.fields.known:
            raise ConfigError(f"a feature is named {IN_BULK!r}, which this command's records need. Rename that field")
        in_bulk: Document = {} if self._overrules else {IN_BULK: True}
        if self._label is None:
            return in_bulk | {RETRACT: True}
        try:
            Admission(model).admit(self._label, Event({}))
        except EventError as error:
            raise ConfigError(f"--as: {error.message}") from None
        return in_bulk | {model.spec.events.label_field: self._label}


def label(config: Config, conditions: Conditions, name: str | None, overrules: bool, timeout: float) -> Outcome:
    """With no class's `name`, retract."""
    require_ledger(config, "label")
    try:
        text = label_text(name)
    except EventError as error:
        raise ConfigError(f"--as: {error.message}") from None
    if name is not None and text is None:
        raise ConfigError("--as needs the name of a class")
    labels = _Labels(conditions, text, overrules)
    with deployment_of(config) as deployment:
        carried = carry_out(deployment.eraser(), labels, timeout)
    return Outcome(carried, labels.matched, labels.with_their_own)
