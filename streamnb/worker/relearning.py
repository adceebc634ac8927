"""Teaching a new model the labels that a ledger holds, each as if it had come with its event."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from streamnb.codecs.json_events import JsonCodec
from streamnb.errors import StateError, counted, shown
from streamnb.model import ops
from streamnb.model.admission import Admission
from streamnb.model.model import Model
from streamnb.model.ops import AppliedLabel, Ops
from streamnb.pipeline.join.plain_join import join_without_ledger
from streamnb.pipeline.join.repeats import Sieve
from streamnb.records import Batch, Record
from streamnb.schema.decoded import Decoded
from streamnb.schema.events import EventBatch
from streamnb.state.ledger import SqliteLedger, StandingLabel

_PORTION = 1000
_PORTION_BYTES = 2**22


class LabeledEvent(NamedTuple):
    number: int
    key: str
    value: bytes  # the version that its label was given for
    applied: AppliedLabel
    first_value: bytes  # as it entered the ledger


class Relearned(NamedTuple):
    earlier: LabeledEvent
    value: bytes  # as today's config reads it
    applied: AppliedLabel | None  # None if that config rejects it


def labeled_events(store: SqliteLedger, labels: Iterable[StandingLabel] | None = None) -> Iterator[list[LabeledEvent]]:
    """Yield the events of these labels, or of all, in portions and in the order in which they were learned."""
    standing = [(each.number, each.key) for each in (store.standing_labels() if labels is None else labels)]
    start = 0
    while start < len(standing):
        wanted = standing[start : start + _PORTION]
        entries = store.recall([number for number, _ in wanted], _PORTION_BYTES)
        yield [
            LabeledEvent(number, key, entry.labeled_value, entry.applied, entry.first_value)
            for number, key in wanted
            if (entry := entries.get(number)) and entry.applied
        ]
        start += len(entries)


def require_all_labels(held: int, old: Model) -> None:
    """Raise StateError if the ledger holds fewer labels than the model that is to be replaced."""
    if held < old.labels_seen:
        raise StateError(
            f"the ledger holds {counted(held, 'label')}, but the model has seen {old.labels_seen:,}: the others' "
            "events have left feedback.window, or were learned elsewhere. To do without them, add --force"
        )


class Relearner:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._codec = JsonCodec(model.fields, model.spec.events, model.spec.limits)
        self._rejected = 0
        self._complaint = ""  # about the first of those

    def learn(self, portions: Iterable[list[LabeledEvent]]) -> Iterator[list[Relearned]]:
        """Learn them, a part at a time as the caller asks for it."""
        for portion in portions:
            while portion:
                relearned = self._learn_some(portion)
                yield relearned
                portion = portion[len(relearned) :]

    def take_back(self, value: bytes, applied: AppliedLabel, erases: bool) -> None:
        """Unlearn a label that was `Relearned`."""
        events = EventBatch(self._codec.decode_stored([value]))
        ops.learn(self.model, Ops(events, [None], unlearn={0: applied}, erase={0} if erases else set()))

    def require_none_rejected(self, held: int) -> None:
        """Raise StateError if the config has rejected any of the `held` labels."""
        if self._rejected:
            raise StateError(
                f"this config rejects {self._rejected:,} of the ledger's {counted(held, 'label')}, such as that "
                f"of {self._complaint}. Nothing has been changed. To do without them, add --force"
            )

    def _learn_some(self, portion: list[LabeledEvent]) -> list[Relearned]:
        """Learn as many of the first as the join takes at once."""
        model = self.model
        events, values = self._codec.read_again([each.value for each in portion])
        batch = Batch.of([Record("ledger", -1, row, 0, None, value, ()) for row, value in enumerate(values)])
        given = [each.applied for each in portion]
        labels: list[str | None] = [each.label for each in given]
        decoded = Decoded(batch, EventBatch(events), labels, [each.weight for each in given], {}, {})
        joined = join_without_ledger(decoded, model.fields, Admission(model), learns=True, sieve=Sieve())
        applied = {row: AppliedLabel(given[row].label, given[row].weight, 0, 0) for row in joined.rows}
        joined.ops.applied = dict(enumerate(applied.values()))
        ops.learn(model, joined.ops)
        if joined.dead and not self._rejected:
            self._complaint = f"{shown(portion[joined.dead[0].record.offset].key)}: {joined.dead[0].message}"
        self._rejected += len(joined.dead)
        return [Relearned(portion[row], values[row], applied.get(row)) for row in range(joined.records)]
