"""A new model from the ledger's labeled events, under the config as it is now.

The rules, and why:

1. **Labels are learned in their first order**, each as if it had come with its event.
2. **Nothing is lost without the user's word.** It stops if the ledger lacks labels that the model holds, or if the
   config rejects some. The replaced model is kept.
3. **One worker's new model goes on with the old one's `update_seq`.** So the ledger keeps both sets of labels apart,
   and restoring the replaced model brings its own back.
4. **A cluster keeps running.** Its replicas teach the new model whatever reached the log while it was being made.
"""

import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from streamnb.admin.models import broker_errors, read_model, stopped_worker
from streamnb.admin.remembered import LabeledEvent, is_cluster, labeled_events, require_ledger
from streamnb.codecs.json_events import JsonCodec
from streamnb.config import Config
from streamnb.deployment.cluster.messages import HANDED_OVER, Lessons, LoggedLesson
from streamnb.deployment.cluster.messages import Retrained as RetrainedMessage
from streamnb.deployment.cluster.replica import model_file
from streamnb.deployment.cluster.survey import Survey
from streamnb.errors import StateError, counted, shown
from streamnb.model import archive, ops
from streamnb.model.admission import Admission
from streamnb.model.model import Model
from streamnb.model.ops import AppliedLabel
from streamnb.model.undo_log import UndoLog, event_digest
from streamnb.pipeline.join.plain_join import join_without_ledger
from streamnb.pipeline.join.repeats import Sieve
from streamnb.records import Batch, Record
from streamnb.schema.decoded import Decoded
from streamnb.schema.events import EventBatch
from streamnb.state.history import History
from streamnb.state.ledger import SqliteLedger


class Retrained(NamedTuple):
    labels: int
    rejected: int
    replaced: Path


class _Relearned(NamedTuple):
    earlier: LabeledEvent
    value: bytes  # as today's config reads it
    applied: AppliedLabel | None  # None if that config rejects it


def retrain(config: Config, force: bool) -> Retrained:
    require_ledger(config, "retrain")
    return _retrain_cluster(config, force) if is_cluster(config) else _retrain_local(config, force)


def _retrain_local(config: Config, force: bool) -> Retrained:
    read_model(config)  # says so if there is none
    with stopped_worker(config) as local:
        old = local.pipeline.model
        store = local.store.ledger
        first_seq = old.update_seq + 1

        def keep(portion: list[_Relearned]) -> None:
            labels = {each.earlier.number: each.applied for each in portion}
            entries = {number: store.recall([number], 1)[number] for number in labels}
            values = {each.earlier.number: each.value for each in portion}
            store.relabel(
                labels, first_seq, {n: value for n, value in values.items() if value != entries[n].first_value}
            )

        local.save()  # so that the replaced model is known as one of this state's own
        model, rejected = _relearn(config, old, store, first_seq, force, keep)
        replaced = local.store.history.keep_replaced(archive.dumps(old), time.time())
        local.adopt_retrained(model)
        local.save()
        return Retrained(model.labels_seen, rejected, replaced)


def _retrain_cluster(config: Config, force: bool) -> Retrained:
    with broker_errors(), ExitStack() as resources:
        survey = Survey(config, resources)
        surveyed = survey.ledger()
        undo_log = UndoLog()
        messages = []

        def keep(portion: list[_Relearned]) -> None:
            """A ledger is rebuilt from the log, so that must say where a label now stands for other bytes, or fell."""
            lessons = []
            body = []
            for earlier, value, applied in portion:
                if applied:
                    undo_log.add(event_digest(earlier.key, value), applied)
                if applied is None or value != earlier.value or applied.age != earlier.applied.age:
                    label, age = (applied.label, applied.age) if applied else (None, 0.0)
                    weight = earlier.applied.weight
                    lessons.append(
                        LoggedLesson(earlier.key, HANDED_OVER, -1, label, weight, age, None, len(value), None)
                    )
                    body.append(value)
            if lessons:
                messages.append(survey.log.message(Lessons(lessons=lessons, as_of=surveyed.offset), b"".join(body)))

        model, rejected = _relearn(config, surveyed.model, surveyed.store, 0, force, keep)
        history = History(config.state_directory, config.state.keep_days)
        replaced = history.keep_replaced(survey.log.replica.export(), time.time())
        message = RetrainedMessage(retrained_at=surveyed.offset)
        body = model_file(model, undo_log, survey.log.replica.seen.dump())
        survey.kafka.committer.commit([*messages, survey.log.message(message, body)])
        return Retrained(model.labels_seen, rejected, replaced)


def _relearn(
    config: Config,
    old: Model,
    store: SqliteLedger,
    first_seq: int,
    force: bool,
    keep: Callable[[list[_Relearned]], None],
) -> tuple[Model, int]:
    """Also returns how many labels were rejected."""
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


def _learn_some(model: Model, portion: list[LabeledEvent], complaints: list[str]) -> list[_Relearned]:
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
    return [_Relearned(portion[row], values[row], applied.get(row)) for row in range(joined.records)]
