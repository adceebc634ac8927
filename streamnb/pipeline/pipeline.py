"""The one path from records to predictions, which files, Kafka, a cluster, `evaluate` and the demo all take.

    bytes → codec → columns → join → ops → evidence → mixer → decision → codec → bytes

A small record can cost much memory: a thousand classes to write, or a large remembered event to fetch. So a batch
is taken in *slices*, each sized by the model's present shape, and it is cut short once its results are large.
Neither changes a result.
"""

from collections.abc import Callable, Iterator
from enum import Enum, auto

import numpy as np

from streamnb.codecs.json_events import JsonCodec
from streamnb.codecs.predictions import NO_LABELS
from streamnb.model import ops
from streamnb.model.admission import Admission
from streamnb.model.model import Model
from streamnb.model.ops import EvidenceSnapshot, Segment
from streamnb.model.stats.arrays import Statistics
from streamnb.model.warm_up import warm_up
from streamnb.pipeline.alerts import Alerts
from streamnb.pipeline.counters import RECENT_ALERTS
from streamnb.pipeline.emit import Emitter, Predictions
from streamnb.pipeline.join import Joiner
from streamnb.pipeline.joined import Joined, Stamp
from streamnb.pipeline.kinds import Origin
from streamnb.pipeline.ledger import Ledger, LedgerStore
from streamnb.pipeline.prequential import PrequentialMetrics
from streamnb.pipeline.results import Lesson, Results
from streamnb.pipeline.settings import PipelineSettings
from streamnb.pipeline.stateful import PipelineState, Stateful
from streamnb.records import Batch
from streamnb.schema.decoded import Codec, Decoded
from streamnb.schema.steps import NO_CLASS

_SLICE_WORKING_BYTES = 2**25
_RESULT_BYTES = 2**24
_EVENTS_SAMPLED = 1000


class Mode(Enum):
    LEARN = auto()
    FORWARD = auto()  # give lessons out, for a cluster's log, instead of learning them
    SCORE = auto()  # predict every event, whatever its label


class Pipeline:
    """
    >>> from streamnb.records import Record
    >>> settings = PipelineSettings.read({"features": {"shift": "categorical"}, "model": {"method": "textbook"}})
    >>> pipeline = Pipeline(settings, Model.new(settings.spec))
    >>> values = [b'{"shift": "day", "label": "good"}', b'{"id": "e1", "shift": "day"}']
    >>> results = pipeline.process(Batch.of([Record("parts", 0, 0, 0, None, value, ()) for value in values]))
    >>> results.output.lines()
    [b'{"id":"e1","prediction":"good","probabilities":{"good":1.0},"labels_seen":1,"flags":["warming_up"]}']
    """

    def __init__(
        self,
        settings: PipelineSettings,
        model: Model,
        store: LedgerStore | None = None,
        stored: PipelineState | None = None,
        mode: Mode = Mode.LEARN,
    ) -> None:
        self.settings = settings
        self.model = model
        self.mode = mode
        self.codec: Codec = JsonCodec(model.fields, model.spec.events, model.spec.limits)
        self.metrics = PrequentialMetrics()
        self.alerts = Alerts(settings.alert) if settings.alert else None
        self.epoch = 0  # a cluster's; see `Stamp`
        # Called for each slice, by whoever wants more than the encoded predictions.
        self.observe: Callable[[Joined, list[Predictions]], None] | None = None
        self._parts: list[Stateful] = [self.metrics, *self.alerts.parts] if self.alerts else [self.metrics]
        self._records = 0  # the ledger's count, which is kept while feedback is off
        if stored:
            self._records = int(stored.arrays["records"][0])
            for part in self._parts:
                stored.load_into(part, settings)
        self.use_ledger(Ledger(store, settings.feedback, self._records) if store and settings.feedback else None)
        self._emitter = Emitter(settings, self.alerts, predicts_labeled=mode is Mode.SCORE)
        self._slice_rows = 2**16
        self._events_sampled = 0

    def use_ledger(self, ledger: Ledger | None, origin: Origin = lambda record: record) -> None:
        self.ledger = ledger
        self.joiner = Joiner(ledger, self.codec, self.model.fields, origin)
        if ledger:
            ledger.trim_keys(self.codec.trimmed_key)

    def state(self, with_parts: bool = True) -> PipelineState:
        """What a checkpoint needs beside the model and the ledger's store. The parts only hold for this model."""
        arrays: Statistics = {}
        if with_parts:
            for part in self._parts:
                arrays |= part.dump()
        arrays["records"] = np.array([self.ledger.records if self.ledger else self._records])
        return PipelineState(self.settings, arrays)

    @property
    def positive_class(self) -> int | None:
        """The alert's class, once the model has it."""
        return self.model.classes.find(self.alerts.label) if self.alerts else None

    def warm_up(self) -> None:
        """Compile the kernels, or load them from disk, so that no event waits for that."""
        warm_up(self.model)
        self.codec.warm_up()
        self._emitter.warm_up()
        self.metrics.update(NO_LABELS, np.zeros((0, 0)), 0)

    def process_all(self, batch: Batch) -> Iterator[Results]:
        """For a caller that cannot put records back. Each result's rows count from its own first record."""
        while batch.values:
            results = self.process(batch)
            yield results
            batch = batch.slice(results.records, len(batch.values))

    def process(self, batch: Batch) -> Results:
        """Take the batch's first records: at least one, and nearly always all."""
        results = Results()
        shared_admission = Admission(self.model, shared=True) if self.mode is Mode.FORWARD else None
        while results.records < len(batch.values) and results.size < _RESULT_BYTES:
            piece = batch.next_slice(results.records, min(self._slice_rows, self._rows_that_fit()))
            taken = self._process_slice(piece, shared_admission or Admission(self.model), results)
            results.records += taken
            if not taken:  # a cluster's model must catch up before the next label can be judged
                break
            # After a slice that was cut short, start small, so that little is ever decoded twice.
            self._slice_rows = min(4 * self._slice_rows, 2**16) if taken == len(piece.values) else 2 * taken
        return results

    def slices(self, batch: Batch) -> Iterator[Batch]:
        """For a caller that decodes records itself, and changes nothing."""
        return batch.slices(self._rows_that_fit())

    def _rows_that_fit(self) -> int:
        model = self.model
        row_bytes = model.column_bytes + self._emitter.line_bytes(model.visible, model.classes.names)
        if self.ledger:  # an undo record and a snapshot
            row_bytes += model.shape.channels * (8 + 4 * model.shape.classes)
        return max(_SLICE_WORKING_BYTES // row_bytes, 1)

    def _process_slice(self, batch: Batch, admission: Admission, results: Results) -> int:
        model = self.model
        decoded = self.codec.decode(batch, feedback=self.ledger is not None)
        joined = self.joiner.join(decoded, admission, Stamp(self.epoch, model.age()), self.mode is not Mode.SCORE)
        predictions = []
        for segment in ops.apply(model, joined.ops, self.mode is Mode.LEARN, self.settings.output.explain > 0):
            self._grade(joined, segment)
            predictions.append(self._emit(batch, joined, segment, results))
            self.joiner.remember_events(decoded, joined, segment)
            results.counters.count_labels(joined, segment)
            results.counters.count_missing(joined, segment, model)
        self.joiner.remember_labels(joined, model.update_seq)
        if self.mode is Mode.FORWARD:
            _add_lessons(decoded, joined, results)
        results.waits += joined.waits
        results.output.dead.extend(joined.dead)
        results.size += sum(len(letter.record.value or b"") for letter in joined.dead)
        results.counters.count_outcomes(joined)
        if self._events_sampled < _EVENTS_SAMPLED:
            self._events_sampled += len(joined.ops.events)
            results.counters.sample_field_names(joined.ops.events)
        if self.observe:
            self.observe(joined, predictions)
        return joined.records

    def _grade(self, joined: Joined, segment: Segment) -> None:
        truths = segment.truths
        if truths is None:
            return
        truths = truths.copy()
        stop = segment.start + len(truths)
        if joined.ungraded:
            truths[[op - segment.start for op in joined.ungraded if segment.start <= op < stop]] = NO_CLASS
        self.metrics.update(truths, segment.workspace.probabilities, len(segment.classes))

    def _emit(self, batch: Batch, joined: Joined, segment: Segment, results: Results) -> Predictions:
        positive_class = self.positive_class
        predictions = self._emitter.decide(joined, segment, positive_class)
        if not predictions.ops:
            return predictions
        lines = self._emitter.encode(batch, joined, segment, predictions, positive_class)
        output = results.output
        alerts = np.flatnonzero(predictions.alerts).tolist()
        if alerts:
            output.alerts.extend([len(output.rows) + place for place in alerts])
            results.counters.alerts += len(alerts)
            split = lines.split(b"\n")
            results.counters.recent_alerts += [split[place] for place in alerts[-RECENT_ALERTS:]]
        if results.records or type(joined.rows) is not range:
            output.rows.extend([results.records + joined.rows[op] for op in predictions.ops])
        else:
            output.rows.extend(predictions.ops)
        output.chunks.append(lines)
        results.size += len(lines)
        results.counters.count_predictions(predictions.steps["best"], segment.classes)
        return predictions


def _add_lessons(decoded: Decoded, joined: Joined, results: Results) -> None:
    batch_ops = joined.ops
    for op, label in enumerate(batch_ops.labels):
        if label is None and op not in batch_ops.unlearn:
            continue
        row = joined.rows[op]
        key: str | None
        if op in joined.relabeled:
            key, _, value = joined.relabeled[op]
        else:
            key = None
            (value,) = decoded.stored([row])
        snapshot = batch_ops.late.get(op)
        if not isinstance(snapshot, EvidenceSnapshot) or len(snapshot.values) == 1:  # probabilities alone teach nothing
            snapshot = None
        weight = batch_ops.weights[op] if batch_ops.weights else 1.0
        unlearn = batch_ops.unlearn.get(op)
        is_late = op in batch_ops.late
        results.lessons.append(Lesson(results.records + row, key, value, label, weight, unlearn, is_late, snapshot))
        results.size += len(value) + (snapshot.values.nbytes if snapshot else 0)
