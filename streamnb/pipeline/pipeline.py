"""The one path from records to predictions, which files, Kafka, a cluster, `evaluate` and the demo all take.

    bytes → codec → columns → join → ops → evidence → mixer → decision → codec → bytes

A small record can cost much memory: a thousand classes to write, or a large remembered event to fetch. So a batch
is taken in *slices*, each sized by the model's present shape, and it is cut short once its results are large.
Neither changes a result. Other threads get their turn at the model between two slices.
"""

from collections.abc import Callable, Iterator
from enum import Enum, auto

import numpy as np

from streamnb.codecs.json_events import JsonCodec
from streamnb.compiled import Array
from streamnb.model import ops
from streamnb.model.admission import Admission
from streamnb.model.model import Model
from streamnb.model.ops import EarlierOp, EvidenceSnapshot, Segment
from streamnb.model.stats.arrays import Statistics
from streamnb.model.warm_up import Step, warm_up_steps, warm_up_unlearning
from streamnb.model.workspace import new_pace
from streamnb.pipeline.decide.alerts import Alerts, alert_classes
from streamnb.pipeline.decide.review import Queued, Review
from streamnb.pipeline.emit import Emitter, Predictions, warming_up
from streamnb.pipeline.health.input_health import InputHealth, Watched
from streamnb.pipeline.join.joined import Joined, Stamp, mask_readings
from streamnb.pipeline.join.joiner import Joiner
from streamnb.pipeline.join.kinds import Origin
from streamnb.pipeline.join.ledger import Ledger, LedgerStore
from streamnb.pipeline.join.repeats import Seen, packed
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.pipeline.quality.prequential import Decision, PrequentialMetrics, Roles
from streamnb.pipeline.results import Lesson, RaisedAlert, Results
from streamnb.pipeline.stateful import Pace, PipelineState, Stateful
from streamnb.records import Batch
from streamnb.schema.decoded import Codec, Decoded
from streamnb.schema.steps import NO_CLASS

_SLICE_WORKING_BYTES = 2**25
_MOST_SLICE_ROWS = 2048  # more would not stay in the processor's cache
_RESULT_BYTES = 2**24
_EVENTS_SAMPLED = 1000
_ERASURES_PER_BATCH = 16  # that reach the model, since each may take a pass over its tables
_ALERTS_SHOWN = 100  # of each segment
_SAMPLE_EVERY = 16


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
        seen: Seen | None = None,
    ) -> None:
        """`seen` is a cluster's, which grows as the cluster learns. Any other pipeline has its own, in the `store`."""
        self.settings = settings
        self.model = model
        self.mode = mode
        self.codec: Codec = JsonCodec(model.fields, model.spec.events, model.spec.limits)
        self.epoch = 0  # a cluster's; see `Stamp`
        # Called for each slice, by whoever wants more than the encoded predictions.
        self.observe: Callable[[Decoded, Joined, list[Predictions]], None] | None = None
        self._records = int(stored.arrays["records"][0]) if stored else 0  # the ledger's count; kept while it is off
        ledger = Ledger(store, settings.feedback, self._records) if store and settings.feedback else None
        self._store = store
        self.seen = seen or Seen(store.seen() if store else b"")
        self.metrics = PrequentialMetrics()
        self.health = InputHealth(model)
        self.alerts = Alerts(settings.alert) if settings.alert else None
        self.review = None
        if settings.review and mode is not Mode.SCORE:
            self.review = Review(settings.review, ledger.next_number if ledger else 0)
        self._pace = Pace()
        self.pace_of_questions = new_pace()  # those from outside the stream, which must change nothing that is stored
        self._model_parts: list[Stateful] = [self.metrics, self._pace, *(self.alerts.parts if self.alerts else ())]
        self._stream_parts: list[Stateful] = [self.health]
        if self.review:
            self._model_parts += self.review.parts
            self._stream_parts += [self.review.draw, self.review.queue]
        if stored:
            for part in [*self._model_parts, *self._stream_parts]:
                stored.load_into(part, settings)
        self.use_ledger(ledger)
        self.emitter = Emitter(settings, self.alerts, self.review, predicts_labeled=mode is Mode.SCORE)
        self._slice_rows = _MOST_SLICE_ROWS
        self._events_sampled = 0

    def use_ledger(self, ledger: Ledger | None, origin: Origin = lambda record: record) -> None:
        self.ledger = ledger
        draw = self.review.draw if self.review else None
        self.joiner = Joiner(ledger, self.seen, self.codec, self.model.fields, origin, draw)
        if ledger:
            ledger.trim_keys(self.codec.trimmed_key)

    def state(self, for_another_model: bool = False) -> PipelineState:
        """What a checkpoint needs beside the model and the ledger's store."""
        arrays: Statistics = {}
        for part in self._stream_parts if for_another_model else [*self._model_parts, *self._stream_parts]:
            arrays |= part.dump()
        arrays["records"] = np.array([self.ledger.records if self.ledger else self._records])
        return PipelineState(self.settings, arrays)

    @property
    def alert_classes(self) -> list[int]:
        """Those that the model has had."""
        names = self.model.classes.names
        return alert_classes(self.settings.alert, range(len(names)), names) if self.settings.alert else []

    def warm_up(self, unlearning: bool = False) -> None:
        """Compile the kernels, or load them from disk, so that no event waits for that."""
        for step in self.warm_up_steps():
            step()
        if unlearning:
            warm_up_unlearning(self.model)

    def warm_up_steps(self) -> list[Step]:
        """The slowest to compile are at the two ends; see `worker.compiling`."""
        features, others = warm_up_steps(self.model)
        own = self.codec.warm_up, self.seen.warm_up, self.metrics.warm_up, self.emitter.warm_up, self.health.warm_up
        return [*features, *own, *others]

    def process_all(self, batch: Batch) -> Iterator[Results]:
        """For a caller that cannot put records back. Each result's rows count from its own first record."""
        while batch.values:
            results = self.process(batch)
            yield results
            batch = batch.slice(results.records, len(batch.values))

    def process(self, batch: Batch) -> Results:
        """Take the batch's first records: at least one, and nearly always all."""
        results = Results()
        turns = self.model.turns
        shared_admission = Admission(self.model, shared=True) if self.mode is Mode.FORWARD else None
        while results.records < len(batch.values) and results.size < _RESULT_BYTES:
            with turns:
                piece = batch.next_slice(results.records, min(self._slice_rows, turns.most_ops, self._rows_that_fit()))
                taken = self._process_slice(piece, shared_admission or Admission(self.model), results)
            results.records += taken
            if not taken:  # a cluster's model must catch up before the next label can be judged
                break
            # After a slice that was cut short, start small, so that little is ever decoded twice.
            self._slice_rows = min(4 * self._slice_rows, _MOST_SLICE_ROWS) if taken == len(piece.values) else 2 * taken
        return results

    def slices(self, batch: Batch) -> Iterator[Batch]:
        """For a caller that decodes records itself, and changes nothing."""
        return batch.slices(self._rows_that_fit())

    def _rows_that_fit(self) -> int:
        model = self.model
        row_bytes = model.column_bytes + self.emitter.line_bytes(model.visible, model.classes.names)
        if self.ledger:  # an undo record and a snapshot
            row_bytes += model.shape.channels * (8 + 4 * model.shape.classes)
        return max(_SLICE_WORKING_BYTES // row_bytes, 1)

    def _process_slice(self, batch: Batch, admission: Admission, results: Results) -> int:
        model = self.model
        decoded = self.codec.decode(batch, feedback=self.ledger is not None)
        joined = self.joiner.join(decoded, admission, Stamp(self.epoch, model.age()), self.mode is not Mode.SCORE)
        predictions = []
        decisions = np.zeros(len(joined.ops.labels), np.uint8)  # by op
        watched = self.health.watch(joined.ops, _ops_of_events(joined), widens=self.mode is not Mode.SCORE)
        if watched.masks:
            mask_readings(decoded, joined, watched.masks)
        results.counters.count_novel(watched.novel)
        explains = self.settings.output.explain > 0
        for segment in ops.apply(model, joined.ops, self.mode is Mode.LEARN, explains, self._pace.values):
            watched.flag(segment)
            self.health.note_unknown(watched, segment)
            predictions.append(self._emit(decoded, joined, segment, watched, results))
            if self.alerts or self.review:
                _note_decisions(joined, segment, predictions[-1], decisions)
            self._grade(joined, segment, predictions[-1], decisions)
            self.joiner.remember_events(decoded, joined, segment, decisions)
            results.counters.count_labels(joined, segment)
            results.counters.count_missing(joined, segment, model)
        self.joiner.remember_labels(joined, model.update_seq)
        if self.mode is Mode.FORWARD:
            _add_lessons(decoded, joined, results)
        elif joined.digests:
            self._remember_digests(list(joined.digests.values()))
        sampled = range(0, len(joined.rows), max(_SAMPLE_EVERY, len(joined.rows) // 64))
        results.sample += decoded.stored([joined.rows[op] for op in sampled if op not in joined.feedback])
        if joined.erased:
            self._erase(joined.erased.key, results)
            results.size += len(joined.ops.erase) * _RESULT_BYTES // _ERASURES_PER_BATCH
        results.waits += joined.waits
        results.output.dead.extend(joined.dead)
        results.size += sum(len(letter.record.value or b"") for letter in joined.dead)
        results.counters.count_outcomes(joined)
        if self._events_sampled < _EVENTS_SAMPLED:
            self._events_sampled += len(joined.ops.events)
            results.counters.sample_field_names(joined.ops.events)
        if self.observe:
            self.observe(decoded, joined, predictions)
        return joined.records

    def _remember_digests(self, digests: list[int]) -> None:
        self.seen.add(digests)
        if self._store:
            self._store.add_seen(packed(digests), self.model.update_seq, self.seen.capacity)

    def _grade(self, joined: Joined, segment: Segment, predictions: Predictions, decisions: Array) -> None:
        if segment.truths is None:
            if self.alerts or self.review:
                self.metrics.count_predictions(predictions.decisions)
            return
        start, stop = segment.start, segment.start + len(segment.truths)
        probabilities = segment.workspace.probabilities
        own = decisions[start:stop].copy()
        is_late = np.zeros(len(own), np.bool_)
        is_late[[op - start for op in joined.feedback if start <= op < stop]] = True
        is_unlabeled = (own & np.uint8(Decision.MADE) > 0) & (segment.truths == NO_CLASS) & ~is_late
        may_be_resent = self.ledger is None and self.settings.output.labeled
        if self.ledger is None and self.alerts and self.alerts.has_cutoff:  # so it is known what would have been raised
            may_be_resent = True
            own |= self.alerts.decide(segment.workspace.steps, probabilities, segment.visible) * np.uint8(
                Decision.ALERT
            )
        truths = segment.truths.copy()
        truths[[op - start for op in joined.ungraded if start <= op < stop]] = NO_CLASS
        self.metrics.update(
            truths, probabilities, own, Roles(is_unlabeled, is_late, may_be_resent), len(segment.classes)
        )

    def _emit(
        self, decoded: Decoded, joined: Joined, segment: Segment, watched: Watched, results: Results
    ) -> Predictions:
        predictions = self.emitter.decide(decoded, joined, segment)
        lines = b""
        if predictions.ops:
            lines = self.emitter.encode(decoded, joined, segment, predictions, watched, self.settings.output.explain)
        alerts = np.flatnonzero(predictions.alerts).tolist()
        split = lines.split(b"\n") if alerts or predictions.reviews else []

        def described(place: int) -> tuple[str, bytes, bytes]:
            row = joined.rows[predictions.ops[place]]
            return decoded.keys[row] if decoded.keys else "", split[place], decoded.stored([row])[0]

        results.raised += [RaisedAlert(*described(place)) for place in alerts[-_ALERTS_SHOWN:]]
        if self.review:
            new_events = set(joined.new_events) if predictions.reviews else ()
            chosen = {predictions.ops[place]: described(place) for place in predictions.reviews}
            queued = {op: (key, Queued(*rest)) for op, (key, *rest) in chosen.items() if op in new_events}
            self.review.follow(joined, segment, queued)
        if lines:
            _add_output(lines, alerts, joined, predictions, results)
            results.counters.count_predictions(predictions.steps["best"], segment.classes)
        return predictions

    def _erase(self, key: str, results: Results) -> None:
        if self.review:
            self.review.queue.remove(key)
        results.erased.append(key)
        results.raised = [alert for alert in results.raised if alert.key != key]
        results.sample.clear()


def _ops_of_events(joined: Joined) -> Array | None:
    """Those that are on no remembered event. None if that is all."""
    if not joined.feedback:
        return None
    is_event = np.ones(len(joined.ops.labels), np.bool_)
    is_event[list(joined.feedback)] = False
    return np.flatnonzero(is_event)


def _note_decisions(joined: Joined, segment: Segment, predictions: Predictions, decisions: Array) -> None:
    """A late label is graded against the decision on its event."""
    start = segment.start
    stop = start + len(segment.events)
    decisions[start:stop] = warming_up(segment.workspace.steps)
    decisions[np.fromiter(predictions.ops, np.intp, len(predictions.ops))] = predictions.decisions
    for op, earlier in joined.earlier_decisions.items():
        if start <= op < stop:
            decisions[op] = decisions[earlier.op] if isinstance(earlier, EarlierOp) else earlier


def _add_output(lines: bytes, alerts: list[int], joined: Joined, predictions: Predictions, results: Results) -> None:
    output = results.output
    output.alerts.extend([len(output.rows) + place for place in alerts])
    output.reviews.extend([len(output.rows) + place for place in predictions.reviews])
    results.counters.alerts += len(alerts)
    results.counters.reviews += len(predictions.reviews)
    if results.records or type(joined.rows) is not range:
        output.rows.extend([results.records + joined.rows[op] for op in predictions.ops])
    else:
        output.rows.extend(predictions.ops)
    output.chunks.append(lines)
    results.size += len(lines)


def _add_lessons(decoded: Decoded, joined: Joined, results: Results) -> None:
    batch_ops = joined.ops
    for op, label in enumerate(batch_ops.labels):
        erases = op in batch_ops.erase
        if label is None and op not in batch_ops.unlearn and not erases:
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
        if key is None and row in joined.digests:
            results.digests[results.records + row] = joined.digests[row]
        results.lessons.append(
            Lesson(results.records + row, key, value, label, weight, unlearn, is_late, snapshot, erases)
        )
        results.size += len(value) + (snapshot.values.nbytes if snapshot else 0)
