"""The one path from records to predictions, which files, Kafka, a cluster, `evaluate` and the demo all take.

    assemble → decode → join → watch → derive → apply → decide → page → remember → file → emit

The join may stop in mid-slice, and the rest is decoded again. So decoding keeps no state, and every later stage sees
only the records that were taken. `assemble`, `derive` and `page` are only for a config that keeps a `past`.

A small record can cost much memory: a thousand classes to write, or a large remembered event to fetch. So a batch
is taken in *slices*, each sized by the model's present shape, and it is cut short once its results are large.
Neither changes a result. Other threads get their turn at the model between two slices.
"""

from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto

import numpy as np
import orjson

from streamnb.codecs.json_events import JsonCodec
from streamnb.compiled import Array
from streamnb.model import late_labels, ops
from streamnb.model.admission import Admission
from streamnb.model.model import Model
from streamnb.model.ops import Segment
from streamnb.model.stats.arrays import Statistics
from streamnb.model.warm_up import Step, warm_up_steps, warm_up_unlearning
from streamnb.model.workspace import new_pace
from streamnb.pipeline.amend import amend
from streamnb.pipeline.cases import folds
from streamnb.pipeline.cases.clerk import Clerk
from streamnb.pipeline.decide.alerts import Alerts, alert_classes
from streamnb.pipeline.decide.review import Review
from streamnb.pipeline.decide.suspects import Suspects
from streamnb.pipeline.emit import Emitter, Predictions
from streamnb.pipeline.followups import followups
from streamnb.pipeline.grading import Grader
from streamnb.pipeline.health.input_health import InputHealth, Watched
from streamnb.pipeline.join.joined import Joined, Stamp
from streamnb.pipeline.join.joiner import Joiner
from streamnb.pipeline.join.kinds import Origin
from streamnb.pipeline.join.ledger import Ledger, LedgerStore
from streamnb.pipeline.join.repeats import Seen, packed
from streamnb.pipeline.past.assemble import Assembler, Assembly
from streamnb.pipeline.past.derive import Deriver
from streamnb.pipeline.past.notes import take_notes
from streamnb.pipeline.past.paging import Paging
from streamnb.pipeline.past.past import Past
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.pipeline.quality.prequential import PrequentialMetrics
from streamnb.pipeline.results import Results
from streamnb.pipeline.stateful import Pace, PipelineState, Stateful
from streamnb.records import Batch
from streamnb.schema.decoded import Codec, Decoded
from streamnb.schema.times import missing_time

_SLICE_WORKING_BYTES = 2**25
_MOST_SLICE_ROWS = 2048  # more would not stay in the processor's cache
_RESULT_BYTES = 2**24
_EVENTS_SAMPLED = 1000  # for their fields' names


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
        self.clerk: Clerk | None = None  # set by whoever keeps a casebook
        self._records = int(stored.arrays["records"][0]) if stored else 0  # the ledger's count; kept while it is off
        ledger = Ledger(store, settings.feedback, self._records) if store and settings.feedback else None
        self._store = store
        self.seen = seen or Seen(store.seen() if store else b"")
        self.metrics = PrequentialMetrics()
        self.health = InputHealth(model)
        self.past = Past(settings, store.past if store else None, by_partition=mode is Mode.FORWARD)
        self.assembler = Assembler(settings, self.past) if settings.tags else None
        self._deriver = Deriver(settings, model, self.codec, self.past)
        self.alerts = Alerts(settings.alert) if settings.alert else None
        self.watcher = self.alerts.classes if self.alerts else None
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
        self._grader = Grader(self.metrics, settings, self.alerts)
        self._slice_rows = _MOST_SLICE_ROWS
        self._events_sampled = 0

    def use_ledger(self, ledger: Ledger | None, origin: Origin = lambda record: record) -> None:
        self.ledger = ledger
        draw = self.review.draw if self.review else None
        fields, features = self.model.fields, self.model.spec.features
        self.joiner = Joiner(ledger, self.seen, self.codec, fields, features, self.settings, origin, draw)

    def state(self, for_another_model: bool = False) -> PipelineState:
        """What a checkpoint needs beside the model and the ledger's store, to which this writes the past."""
        self.past.save()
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
        optional = [late_labels.warm_up] * bool(self.settings.feedback) + [folds.warm_up] * bool(self.review)
        return [*features, *own, self._deriver.warm_up, *optional, *others]

    def process_all(self, batch: Batch) -> Iterator[Results]:
        """For a caller that cannot put records back. Each result's rows count from its own first record."""
        while batch.values:
            results = self.process(batch)
            yield results
            batch = batch.slice(results.records, len(batch.values))

    def process_file(self, batches: Iterable[Batch]) -> Iterator[Results]:
        """Take a whole input. Its end ends the periods of `[tags]`."""
        source = ""
        for batch in batches:
            source = batch.record(0).topic if batch.values else source
            yield from self.process_all(batch)
        yield from self.process_all(self.ending(source))

    def ending(self, source: str) -> Batch:
        """Return what the end of a file still gives."""
        return self.assembler.ending(source) if self.assembler else Batch.of([])

    def process(self, batch: Batch) -> Results:
        """Take the batch's first records: at least one, and nearly always all."""
        results = Results()
        turns = self.model.turns
        shared_admission = Admission(self.model, shared=True) if self.mode is Mode.FORWARD else None
        must_go_on = False  # with a verdict, since no checkpoint may fall within one
        while results.records < len(batch.values) and (must_go_on or results.size < _RESULT_BYTES):
            with turns:
                piece = batch.next_slice(results.records, min(self._slice_rows, turns.most_ops, self._rows_that_fit()))
                taken = self._process_slice(piece, shared_admission or Admission(self.model), results)
            results.records += taken
            must_go_on = self.joiner.is_unfinished and self.mode is not Mode.FORWARD
            if not (taken or must_go_on):  # a cluster's model must catch up before the next label can be judged
                break
            # After a slice that was cut short, start small, so that little is ever decoded twice.
            is_whole = taken == len(piece.values)
            self._slice_rows = min(4 * self._slice_rows, _MOST_SLICE_ROWS) if is_whole else max(2 * taken, 1)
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
        assembly = self.assembler.assemble(self.codec.decode(batch)) if self.assembler else None
        decoded = self.decode(assembly.batch if assembly else batch, feedback=self.ledger is not None)
        joined = self.joiner.join(decoded, admission, Stamp(self.epoch, self.model.age()), self.mode is not Mode.SCORE)
        taken = self._settle(assembly, joined, results) if assembly else joined.records
        watched, paging = self.watch_and_derive(decoded, joined, assembly)
        predictions = []
        decisions = np.zeros(len(joined.ops.labels), np.uint8)  # by op
        for segment in self._apply(joined, watched):
            predictions.append(self._decide(decoded, joined, segment, decisions, paging))
            self.joiner.remember_events(decoded, joined, segment, decisions)
            self._emit_predictions(decoded, joined, watched, segment, predictions[-1], results)
        self._remember_labels(decoded, joined)
        earlier_episodes = len(results.episodes)
        self._emit_the_rest(decoded, joined, watched, results)
        if self.clerk and self.ledger:
            self.clerk.note_slice(decoded, joined, self.ledger, results.episodes[earlier_episodes:])
        if self.observe:
            self.observe(decoded, joined, predictions)
        return taken

    def decode(self, batch: Batch, feedback: bool) -> Decoded:
        decoded = self.codec.decode(batch, feedback)
        if (setting := self.settings.needs_time) and None in (times := decoded.times_of(range(len(batch.values)))):
            for row in [row for row, time in enumerate(times) if time is None]:
                decoded.event_errors.setdefault(row, missing_time(setting, self.settings.events.time_field))
        return decoded

    def decode_again(self, batch: Batch) -> Decoded:
        """For a cluster's rebuild: return records as they were when their partition's former owner took them."""
        decoded = self.decode(batch, feedback=True)
        notes = self.past.notes_on(batch)
        if self.assembler:
            readings = self.assembler.readings(decoded)
            rows = [row for row, reading in enumerate(readings) if reading is None or row in notes]
            notes = {place: notes[row] for place, row in enumerate(rows) if row in notes}
            assembled = {place: note.assembled for place, note in notes.items() if note.assembled}
            decoded = self.decode(batch.select(rows, assembled), feedback=True)
        if notes:
            decoded.derived = lambda row: orjson.loads(notes[row].derived) if row in notes else {}
        return decoded

    def watch_and_derive(
        self, decoded: Decoded, joined: Joined, assembly: Assembly | None = None, changes: bool = True
    ) -> tuple[Watched, Paging | None]:
        """Set events against their past, and give them their masks and derived fields. A question `changes` nothing."""
        sent, held = joined.as_sent(decoded), assembly.held(joined) if assembly else None
        watched = self.health.watch(sent, joined.ops_of_events(), changes, self.mode is not Mode.SCORE, held)
        if not self.past.is_used:
            if watched.masks:
                amend(decoded, joined, watched.masks, None)
            return watched, None
        arrivals = self._deriver.arrivals(decoded, joined, changes)
        paging = Paging(self.settings.episodes, decoded, joined, arrivals) if self.settings.episodes else None
        if paging and changes:
            paging.faults = self._deriver.sensor_faults(decoded, arrivals, paging.groups, watched.stuck)
        amend(
            decoded, joined, watched.masks, self._deriver.derive(decoded, joined, arrivals, watched.masks, self.ledger)
        )
        for each, places in arrivals.partitions if changes else ():
            if each.notes:
                take_notes(
                    each.notes, decoded, arrivals.rows, arrivals.ids, places, assembly.releases if assembly else ()
                )
        return watched, paging

    def _settle(self, assembly: Assembly, joined: Joined, results: Results) -> int:
        """Keep just what was assembled before the join stopped. Returns how many records that makes."""
        assert self.assembler
        taken = len(assembly.sent.labels)
        results.slice_rows = assembly.rows
        if joined.records < len(assembly.rows) or joined.erased:
            taken = assembly.records_through(joined.records)
            assembly = self.assembler.assemble(assembly.sent, taken)
        results.counters.outcomes.update(assembly.outcomes)
        return taken

    def _apply(self, joined: Joined, watched: Watched) -> Iterator[Segment]:
        explains = self.settings.output.explain > 0 or self.settings.episodes is not None
        learns = self.mode is Mode.LEARN
        for segment in ops.apply(self.model, joined.ops, learns, explains, self._pace.values, self.watcher):
            watched.flag(segment)
            self.health.note_unknown(watched, segment)
            yield segment

    def _decide(
        self, decoded: Decoded, joined: Joined, segment: Segment, decisions: Array, paging: Paging | None
    ) -> Predictions:
        predictions = self.emitter.decide(decoded, joined, segment)
        if paging and self.alerts:
            paging.follow(segment, predictions, self.alerts.classes(segment.visible))
        self._grader.grade(joined, segment, predictions, decisions)
        return predictions

    def _remember_labels(self, decoded: Decoded, joined: Joined) -> None:
        if self.ledger and self.mode is Mode.LEARN and (joined.feedback or joined.edits):
            self.ledger.store.followups.add(followups(decoded, joined), self.model.update_seq)
        self.joiner.remember_labels(joined, self.model.update_seq)
        if joined.digests and self.mode is not Mode.FORWARD:  # a cluster's replica keeps its own
            digests = list(joined.digests.values())
            self.seen.add(digests)
            if self._store:
                self._store.add_seen(packed(digests), self.model.update_seq, self.seen.capacity)

    def _emit_predictions(
        self,
        decoded: Decoded,
        joined: Joined,
        watched: Watched,
        segment: Segment,
        predictions: Predictions,
        results: Results,
    ) -> None:
        lines = b""
        if predictions.ops:
            lines = self.emitter.encode(decoded, joined, segment, predictions, watched, self.settings.output.explain)
            results.add_predictions(decoded, joined, predictions, lines)
            if self.clerk:
                self.clerk.note_predictions(predictions, lines)
            results.counters.count_predictions(predictions.steps["best"], segment.classes)
        if self.review:
            self.review.follow(decoded, joined, segment, predictions.ops, lines, predictions.reviews)
        results.counters.count_labels(joined, segment)
        results.counters.count_missing(joined, segment, self.model)

    def _emit_the_rest(self, decoded: Decoded, joined: Joined, watched: Watched, results: Results) -> None:
        if self.mode is Mode.FORWARD:
            results.add_lessons(decoded, joined)
        if joined.erased and self.review:
            self.review.queue.remove(joined.erased.key)
        if joined.erased and self.past.is_used:
            self.past.erase(joined.erased.key)
        if self.settings.episodes:
            results.add_episodes(self.past.news())
        if joined.doubt and self.review and self.ledger and self.joiner.lots:
            suspects = Suspects(self.review.queue, self.ledger, self.model, self.codec)
            suspects.follow(joined.doubt, self.joiner.lots, self.alert_classes)
        results.add_outcomes(decoded, joined)
        results.counters.count_novel(watched.novel)
        if self._events_sampled < _EVENTS_SAMPLED:
            self._events_sampled += len(joined.ops.events)
            results.counters.sample_field_names(joined.ops.events)
