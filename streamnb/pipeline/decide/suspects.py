"""The parts of a lot that holds a bad one, for review. Guessing which it is would teach the model its own opinions."""

import heapq
from collections.abc import Iterable, Iterator

import numpy as np
import orjson

from streamnb.compiled import Array
from streamnb.model import ops
from streamnb.model.model import Model
from streamnb.pipeline.decide.review import QUEUE_LENGTH, Queue, Queued
from streamnb.pipeline.join.ledger import Entry, Ledger
from streamnb.pipeline.join.lot_store import Standing
from streamnb.pipeline.join.lots import Lots
from streamnb.pipeline.quality.prequential import Decision
from streamnb.schema.decoded import Codec
from streamnb.schema.events import EventBatch
from streamnb.schema.sources import id_of


class Suspects:
    def __init__(self, queue: Queue, ledger: Ledger, model: Model, codec: Codec) -> None:
        self._queue = queue
        self._ledger = ledger
        self._model = model
        self._codec = codec

    def follow(self, doubt: Standing, lots: Lots, alert_classes: list[int]) -> None:
        """Take in a verdict that raises a doubt, or withdraws one."""
        if doubt.verdict.is_doubt:
            self._add(lots.entries(doubt), alert_classes)
        else:
            self._clear(lots.entries(doubt))

    def _add(self, parts: Iterable[Entry], alert_classes: list[int]) -> None:
        """Queue those that lack a label, so that the one with the highest score comes first."""
        for _, negated in reversed(heapq.nlargest(QUEUE_LENGTH, self._scores(parts, alert_classes))):
            entry = self._ledger.store.recall([-negated], 1)[-negated]
            key = self._ledger.key_of(entry.number)
            self._queue.add(key, Queued(self._prediction(key, entry), entry.value))

    def _clear(self, parts: Iterable[Entry]) -> None:
        """Take them out again, unless they were chosen for their own sake."""
        for entry in parts:
            if not entry.decision & (Decision.UNCERTAIN | Decision.DRAWN):
                self._queue.remove(self._ledger.key_of(entry.number))

    def _scores(self, parts: Iterable[Entry], alert_classes: list[int]) -> Iterator[tuple[float, int]]:
        """Each comes with its number negated, so that the earliest wins a tie."""
        for entry in parts:
            if not entry.applied:
                probabilities = self._probabilities(entry)
                yield float(sum(probabilities[k] for k in alert_classes if k < len(probabilities))), -entry.number

    def _probabilities(self, entry: Entry) -> Array:
        """Return those that it was given, or today's if those are lost."""
        if isinstance(entry.snapshot, ops.EvidenceSnapshot):
            return np.array(entry.snapshot.values[0])
        alone = ops.Ops(EventBatch([entry.latest(self._codec).event]), [None])
        return np.array(next(ops.apply(self._model, alone, learn=False)).workspace.probabilities[0])

    def _prediction(self, key: str, entry: Entry) -> bytes:
        model = self._model
        given = self._probabilities(entry).tolist()
        probabilities = {name: round(given[k], 7) for k, name in model.visible.items() if k < len(given)}
        identifier = entry.latest(self._codec).event.get(model.spec.events.id_field)
        labels_then = entry.snapshot.labels_seen if isinstance(entry.snapshot, ops.EvidenceSnapshot) else None
        prediction = {
            "id": id_of(key) if identifier is None else identifier,
            "prediction": max(probabilities, key=probabilities.__getitem__, default=None),
            "probabilities": probabilities,
            "labels_seen": model.labels_seen if labels_then is None else labels_then,
            "alert": bool(entry.decision & Decision.ALERT),
            "review": True,
        }
        return orjson.dumps(prediction)
