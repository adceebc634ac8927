"""The `erase` command: find a person's events in the ledger, send an erasure for each, and see that they are gone."""

from typing import NamedTuple

from streamnb.admin.matching import Conditions, Orders, Search, carry_out
from streamnb.admin.remembered import require_ledger
from streamnb.config import Config
from streamnb.deployment.choice import deployment_of
from streamnb.errors import ConfigError
from streamnb.model.model import Model
from streamnb.records import Batch
from streamnb.schema.event_settings import ERASE
from streamnb.state.ledger import SqliteLedger


class Outcome(NamedTuple):
    erased: int
    searched: int
    pending: list[str]  # sent, and not applied in time
    unreachable: list[str]
    labels_out_of_reach: int  # the model holds them, but their events have left the ledger


class _Erasures:
    """Finds them, and keeps what the searches have shown."""

    def __init__(self, conditions: Conditions) -> None:
        self._conditions = conditions
        self._is_first = True
        self.searched = self.labels_out_of_reach = 0  # at the first search
        self.labeled: set[str] = set()

    def __call__(self, model: Model, store: SqliteLedger) -> Orders:
        """A label that still waits for its event can match too."""
        if ERASE in model.fields.known:
            raise ConfigError(f"a feature is named {ERASE!r}, so no record can be an erasure. Rename that field")
        search = Search(model, self._conditions)
        waiting = {key: store.waiting_record(key) for key, _ in list(store.waiting())}
        labels = search.codec.decode(Batch.of(list(waiting.values()))).events.rows
        erasures = search.orders(store, {ERASE: True}, zip(waiting, labels))
        labeled = {each.key for each in store.standing_labels()}
        self.labeled |= labeled & erasures.keys()
        if self._is_first:
            search.require_its_fields()
            self._is_first = False
            self.searched, self.labels_out_of_reach = search.searched, max(model.labels_seen - len(labeled), 0)
        return erasures


def erase(config: Config, conditions: Conditions, timeout: float) -> Outcome:
    require_ledger(config, "erase")
    erasures = _Erasures(conditions)
    with deployment_of(config) as deployment:
        eraser = deployment.eraser()
        done, pending, unreachable = carry_out(eraser, erasures, timeout)
        missed = eraser.missed(erasures.labeled & done)
    unreachable += sorted(missed)
    return Outcome(len(done - missed), erasures.searched, pending, unreachable, erasures.labels_out_of_reach)
