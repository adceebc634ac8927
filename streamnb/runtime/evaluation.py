"""Test-then-train on a labelled file, through the real pipeline and with no state."""

import logging
import random
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import orjson

from streamnb.errors import EventError, InputError, shown
from streamnb.model.classes import Classes
from streamnb.model.compiled import Array
from streamnb.model.fields import Fields
from streamnb.model.model import Model
from streamnb.pipeline.baselines import baselines
from streamnb.pipeline.parse import parse_one
from streamnb.pipeline.pipeline import Mode, Pipeline, Results
from streamnb.pipeline.quality import Graded, widened
from streamnb.pipeline.scores import scores
from streamnb.pipeline.settings import FeedbackSettings, OutputSettings, PipelineSettings
from streamnb.records import Batch, Record
from streamnb.runtime.activity import Activity
from streamnb.runtime.warm_up import warm_up
from streamnb.runtime.warnings import RateLimitedWarnings
from streamnb.state.ledger import SqliteLedger
from streamnb.transports.files.chunk import CHUNK_ROWS

log = logging.getLogger("streamnb")


class Evaluation(NamedTuple):
    figures: dict[str, Any]
    graded: Graded
    pipeline: Pipeline


class _Predictions:
    """Every prediction, with the label that its event turned out to have."""

    def __init__(self) -> None:
        self.labels: list[str | None] = []
        self.probabilities: list[Array] = []
        self.alerts: list[bool] = []
        self._by_key: dict[str, int] = {}

    def add(self, results: Results) -> None:
        work, plan, keys = results.work, results.work.plan, results.join.keys if results.join else []
        for emitted in results.emitted:
            for number, row in enumerate(emitted.rows if keys else (), len(self.labels)):
                self._by_key.setdefault(keys[work.rows[row]], number)
            self.labels += [plan.labels[row] for row in emitted.rows]
            self.probabilities.append(emitted.probabilities)
            self.alerts += emitted.alerts.tolist()
        for row in work.feedback:
            self.labels[self._by_key[keys[work.rows[row]]]] = plan.labels[row]


def evaluate(
    settings: PipelineSettings,
    train: Iterable[Batch],
    test: Iterable[Batch] | None = None,
    delay: int = 0,
    shuffle: bool = False,
    skip: float = 0,
) -> Evaluation:
    """`skip` is the share of the first predictions that is left out of the figures."""
    batches = _shuffled(train) if shuffle else iter(train)
    first = next((batch for batch in batches if batch.values), Batch.of([]))
    feedback = settings.feedback if _has_ids(first, settings) else None
    batches = chain([first], batches)
    if delay:
        batches, feedback = _delayed(batches, delay, settings), FeedbackSettings(window=2 * delay + 2, wait=0)
    settings = settings.model_copy(update={"output": OutputSettings.read({"labeled": True}), "feedback": feedback})
    pipeline, activity = Pipeline(settings, Model.new(settings), SqliteLedger.temporary()), Activity()
    notices = RateLimitedWarnings(activity)
    warm_up(pipeline)

    def run(through: Pipeline, stream: Iterable[Batch]) -> _Predictions:
        predictions = _Predictions()
        for batch in stream:
            results = through.process(batch)
            if delay:  # such a label's event was rejected, and has been counted
                results.output.dead[:] = [letter for letter in results.output.dead if letter.reason != "unknown_id"]
            predictions.add(results)
            activity.counters.add(results, through.model)
            notices.rejections(results)
        return predictions

    predictions = run(pipeline, batches)
    notices.review(pipeline, final=True)
    _warn_if_sorted(predictions.labels)
    if delay >= len(predictions.labels) > 0 and test is None:
        log.warning("--delay is longer than the file, so every event was scored before anything was learned")
    if test is not None and pipeline.model.labels_seen:
        predictions = run(Pipeline(settings, pipeline.model, mode=Mode.SCORE), test)
    evaluation = _measure(predictions, pipeline, test is not None, delay, skip)
    evaluation.figures["rejected"] = activity.counters.outcomes["rejected"]
    return evaluation


def _measure(predictions: _Predictions, pipeline: Pipeline, held_out: bool, delay: int, skip: float) -> Evaluation:
    model = pipeline.model
    labeled = np.array([label is not None for label in predictions.labels], bool)
    names = Classes(model.classes.names)  # a test file may hold classes that the model never met
    truths = np.array([names.add(label) for label in predictions.labels if label is not None], np.int64)
    probabilities = np.concatenate(
        [np.empty((0, len(names)))] + [widened(p, len(names)) for p in predictions.probabilities]
    )
    scored = probabilities[labeled].any(axis=1) & (np.arange(len(truths)) >= int(skip * len(truths)))
    if not scored.any():
        raise InputError(
            f"nothing to score: too few good events have a label in {shown(model.spec.events.label)} (events.label)"
        )
    graded = Graded(truths[scored], probabilities[labeled][scored])
    figures = {"events": len(labeled), "scored": int(scored.sum())} | scores(graded, names.names, pipeline.focus)
    figures["baselines"] = baselines(truths, scored, names.names, delay, model if held_out else None)
    if pipeline.alerts:
        alerts = np.array(predictions.alerts, bool)
        raised, wanted = alerts[labeled][scored], graded.truths == pipeline.focus
        figures["alert"] = {
            "class": pipeline.alerts.label,
            "alerts": int(raised.sum()),
            "share": float(raised.mean()),
            "precision": float(wanted[raised].mean()) if raised.any() else None,
            "recall": float(raised[wanted].mean()) if wanted.any() else None,
        }
    return Evaluation(figures, graded, pipeline)


def _has_ids(batch: Batch, settings: PipelineSettings) -> bool:
    return any(event.get(settings.events.id) is not None for event in map(_reader(settings), batch.values))


def _reader(settings: PipelineSettings) -> Any:
    fields = Fields(settings)

    def read(value: bytes) -> dict[str, Any]:
        try:
            return fields.flatten(parse_one(value, settings.limits))
        except EventError:
            return {}

    return read


def _rows(batches: Iterable[Batch]) -> Iterator[tuple[Record, tuple[str, str] | None]]:
    return ((batch.record(row), batch.faults.get(row)) for batch in batches for row in range(len(batch.values)))


def _batches(rows: Iterator[tuple[Record, tuple[str, str] | None]]) -> Iterator[Batch]:
    while group := [row for _, row in zip(range(CHUNK_ROWS), rows)]:
        faults = {number: fault for number, (_, fault) in enumerate(group) if fault}
        yield Batch.of([record for record, _ in group])._replace(faults=faults)


def _shuffled(batches: Iterable[Batch]) -> Iterator[Batch]:
    rows = list(_rows(batches))
    random.Random(0).shuffle(rows)
    return _batches(iter(rows))


def _delayed(batches: Iterable[Batch], delay: int, settings: PipelineSettings) -> Iterator[Batch]:
    """Each event without its label, which follows as feedback after `delay` more events."""
    names, read = settings.events, _reader(settings)

    def split() -> Iterator[tuple[Record, tuple[str, str] | None]]:
        pending: deque[Record | None] = deque()
        for number, (record, fault) in enumerate(_rows(batches)):
            event, label = read(record.value), None
            if event.get(names.label) not in (None, ""):
                feedback = {name: event.get(name) for name in (names.label, names.label_weight) if name}
                label = record._replace(value=orjson.dumps(feedback | {names.id: number}))
            unlabeled = orjson.dumps(event | {names.id: number, names.label: None})
            yield record._replace(value=unlabeled) if event else record, fault
            pending.append(label)
            if len(pending) > delay and (due := pending.popleft()):
                yield due, None
        yield from ((label, None) for label in pending if label)

    return _batches(split())


def _warn_if_sorted(labels: list[str | None]) -> None:
    given = np.array([label for label in labels if label is not None])
    shares = np.unique(given, return_counts=True)[1] / max(len(given), 1)
    expected_changes = len(given) * float(1 - shares @ shares)
    if expected_changes >= 20 and np.count_nonzero(given[1:] != given[:-1]) < max(0.05 * expected_changes, len(shares)):
        log.warning("the file is sorted by class, which misleads an online learner and these figures; use --shuffle")
