"""A new model from the ledger's labeled events, under the config as it is now.

The rules, and why:

1. **Labels are learned in their first order**, each as if it had come with its event.
2. **Nothing is lost without the user's word.** It stops if the ledger lacks labels that the model holds, or if the
   config rejects some. The replaced model is kept.
3. **One worker's new model goes on with the old one's `update_seq`.** So the ledger keeps both sets of labels apart,
   and restoring the replaced model brings its own back.
4. **A cluster keeps running.** Its replicas teach the new model whatever reached the log while it was being made.
"""

from functools import partial

from streamnb.admin.remembered import labeled_events, require_ledger
from streamnb.codecs.json_events import JsonCodec
from streamnb.config import Config
from streamnb.deployment.choice import deployment_of
from streamnb.deployment.interface import Keep, LabeledEvent, Relearned, Retraining
from streamnb.errors import StateError, counted, shown
from streamnb.model import ops
from streamnb.model.admission import Admission
from streamnb.model.model import Model
from streamnb.model.ops import AppliedLabel
from streamnb.pipeline.join.plain_join import join_without_ledger
from streamnb.pipeline.join.repeats import Sieve
from streamnb.records import Batch, Record
from streamnb.schema.decoded import Decoded
from streamnb.schema.events import EventBatch
from streamnb.state.ledger import SqliteLedger


def retrain(config: Config, force: bool) -> Retraining:
    require_ledger(config, "retrain")
    with deployment_of(config) as deployment:
        return deployment.retrain(partial(_relearn, config, force))


def _relearn(
    config: Config, force: bool, old: Model, store: SqliteLedger, first_seq: int, keep: Keep
) -> tuple[Model, int]:
    """Return the new model, and how many labels were rejected."""
    held = sum(1 for _ in store.standing_labels())
    if held < old.labels_seen and not force:
        raise StateError(
            f"the ledger holds {counted(held, 'label')}, but the model has seen {old.labels_seen:,}: the others' "
            "events have left feedback.window, or were learned elsewhere. To do without them, add --force"
        )
    model = Model.new(config.spec)
    model.update_seq = first_seq
    complaints: list[str] = []
    for portion in labeled_events(store):
        while portion:
            relearned = _learn_some(model, portion, complaints)
            keep(relearned)
            portion = portion[len(relearned) :]
    if complaints and not force:
        raise StateError(
            f"this config rejects {held - model.labels_seen:,} of the ledger's {counted(held, 'label')}, such as that "
            f"of {complaints[0]}. Nothing has been changed. To do without them, add --force"
        )
    return model, held - model.labels_seen


def _learn_some(model: Model, portion: list[LabeledEvent], complaints: list[str]) -> list[Relearned]:
    """As many of the first as the join takes at once."""
    codec = JsonCodec(model.fields, model.spec.events, model.spec.limits)
    events, values = codec.read_again([each.value for each in portion])
    batch = Batch.of([Record("ledger", -1, row, 0, None, value, ()) for row, value in enumerate(values)])
    labels: list[str | None] = [each.applied.label for each in portion]
    decoded = Decoded(batch, EventBatch(events), labels, [each.applied.weight for each in portion], {}, {})
    joined = join_without_ledger(decoded, model.fields, Admission(model), learns=True, sieve=Sieve())
    applied = {row: AppliedLabel(portion[row].applied.label, portion[row].applied.weight, 0, 0) for row in joined.rows}
    joined.ops.applied = dict(enumerate(applied.values()))
    ops.learn(model, joined.ops)
    if not complaints:
        complaints += [f"{shown(portion[letter.record.offset].key)}: {letter.message}" for letter in joined.dead[:1]]
    return [Relearned(portion[row], values[row], applied.get(row)) for row in range(joined.records)]
