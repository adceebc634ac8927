"""Test-then-train on a labeled file, through the real pipeline and with no state."""

import logging
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from streamnb.codecs.json_events import JsonCodec
from streamnb.errors import InputError, shown
from streamnb.evaluation import reordering
from streamnb.evaluation.decided import UNLABELED, Decided
from streamnb.evaluation.faults import EpisodeFigures, Paging, episode_figures, paging
from streamnb.evaluation.label_order import LabelOrder, Order, label_order
from streamnb.evaluation.prepared import PreparedPipeline, prepared
from streamnb.evaluation.transcript import Transcript
from streamnb.model.classes import Classes
from streamnb.model.model import Model
from streamnb.pipeline.counters import Counters
from streamnb.pipeline.decide.alerts import alert_classes
from streamnb.pipeline.pipeline import Mode, Pipeline
from streamnb.pipeline.pipeline_settings import FeedbackSettings, OutputSettings, PipelineSettings
from streamnb.pipeline.quality.baselines import Baselines, baselines
from streamnb.pipeline.quality.prequential import Decision, Graded, widened
from streamnb.pipeline.quality.scores import AlertScores, Scores, alert_scores, scores
from streamnb.records import Batch, DeadLetter
from streamnb.state.ledger import SqliteLedger
from streamnb.worker.activity import Activity
from streamnb.worker.compiling import warm_up
from streamnb.worker.recent import LARGEST_EXPLAINED
from streamnb.worker.warnings import RateLimitedWarnings

log = logging.getLogger("streamnb")
_EVENTS_KEPT = 300  # for the report to explain
_OnClass = TypedDict("_OnClass", {"class": str})


class AlertFigures(AlertScores, _OnClass):
    pass


class Figures(Scores):
    """As `evaluate --json` prints them."""

    events: int
    scored: int
    rejected: int
    order: Order  # of the file's labels
    delay: int  # by which the labels were held back, in events
    median_delay: int  # of the labels, with whatever delay they had in the file
    baselines: Baselines
    alert: NotRequired[AlertFigures]
    episodes: NotRequired[EpisodeFigures]


class Evaluation(NamedTuple):
    figures: Figures
    graded: Graded
    pipeline: Pipeline
    lines: list[int]  # of the graded events, in their file
    counters: Counters
    rejections: dict[str, DeadLetter]  # the first for each reason
    sample: list[bytes]  # of the events, and then of the alerts, as the ledger stores them
    alert_sample: list[bytes]
    telling_delay: int  # that the file's order calls for; 0 if it gives no label away
    decided: Decided | None  # None with no `[alert]`
    paging: Paging | None  # None with no `[episodes]`


class _Sample:
    """Evenly spread: when it is full, every other one is dropped, and half as many are taken."""

    def __init__(self) -> None:
        self.values: list[bytes] = []
        self._step = 1
        self._offered = 0

    def add(self, values: list[bytes]) -> None:
        for value in values:
            if self._offered % self._step == 0 and len(value) <= LARGEST_EXPLAINED:
                self.values.append(value)
            self._offered += 1
            if len(self.values) > _EVENTS_KEPT:
                self.values = self.values[::2]
                self._step *= 2


def evaluate(
    settings: PipelineSettings,
    train: Iterable[Batch],
    test: Iterable[Batch] | None = None,
    delay: int | None = 0,
    shuffle: bool = False,
    skip: float | None = 0,
) -> Evaluation:
    """Score each event before its label is learned, or else score `test` after all of `train`.

    With a `delay` of None, labels come late if the file's order would otherwise give them away. `skip` is the share of
    the first predictions that is left out of the figures. With None, that is the warm-up where labels in runs come
    late: it may be long and blind, and a stream that goes live after the file has none.
    """
    train = prepared(train, settings)
    test = None if test is None else prepared(test, settings)
    if delay is not None or shuffle or test is not None:
        return _evaluate(settings, train, test, delay or 0, shuffle, skip)
    with tempfile.TemporaryFile() as copy:
        at_once = _evaluate(settings, reordering.recorded(train, copy), None, 0, False, skip)
        if not (delay := at_once.telling_delay):
            return at_once
        del at_once  # so that memory never holds two models
        return _evaluate(settings, reordering.replayed(copy), None, delay, False, skip, warns=False)


def _evaluate(
    settings: PipelineSettings,
    train: Iterable[Batch],
    test: Iterable[Batch] | None,
    delay: int,
    shuffle: bool,
    skip: float | None,
    warns: bool = True,
) -> Evaluation:
    model = Model.new(settings.spec)
    codec = JsonCodec(model.fields, settings.events, settings.limits)
    batches, has_ids = _with_ids(reordering.shuffled(train) if shuffle else iter(train), codec)
    feedback = settings.feedback or (FeedbackSettings() if settings.events.unwrap == "debezium" else None)
    if not has_ids:
        feedback = None
    adds_ids = bool(delay) and feedback is None
    if delay:
        batches = reordering.delayed(batches, delay, codec, model.fields, own_ids=not adds_ids)
        feedback = _with_room_for(delay, feedback)
    review = settings.review if feedback and not delay else None  # delayed labels are not those that it asked for
    settings = settings.model_copy(
        update={"output": OutputSettings.read({"labeled": True}), "feedback": feedback, "review": review}
    )
    pipeline = PreparedPipeline(settings, model, SqliteLedger.temporary())
    activity = Activity()
    warnings = RateLimitedWarnings(activity)
    rejections: dict[str, DeadLetter] = {}
    sample = _Sample()
    alert_sample = _Sample()
    warm_up(pipeline)

    def run(through: Pipeline, stream: Iterable[Batch]) -> Transcript:
        transcript = Transcript(settings)
        through.observe = transcript.add
        stream = (batch._replace(is_from_a_file=True) for batch in stream)
        for results in chain.from_iterable(map(through.process_all, stream)):
            if adds_ids:  # such a label's event was rejected, and has been counted
                results.output.dead[:] = [letter for letter in results.output.dead if letter.reason != "unknown_id"]
                results.counters.outcomes["rejected"] = len(results.output.dead)
                del results.counters.reasons["unknown_id"]
            activity.counters.add(results.counters)
            if warns:
                warnings.rejections(results)
            for letter in results.output.dead:
                rejections.setdefault(letter.reason, letter)
            transcript.sensor_episodes.update(each.id for each in results.episodes if each.kind == "sensor")
            sample.add(results.sample)
            alert_sample.add([alert.event for alert in results.raised])
        transcript.close()
        return transcript

    transcript = run(pipeline, batches)
    order = label_order([transcript.labels[place] for place in np.argsort(transcript.lines, kind="stable")])
    # A recording of a live stream has the delays that its labels really had.
    is_history = not transcript.median_delay()
    if warns:
        warnings.review(pipeline, final=True)
        _warn_of_order(order, shuffle)
    if delay >= len(transcript.labels) > 0 and test is None:
        log.warning("--delay is longer than the file, so every event was scored before anything was learned")
    if test is not None and model.labels_seen:
        test, has_ids = _with_ids(iter(test), codec)
        store = SqliteLedger.temporary() if has_ids and not adds_ids else None  # for its pieces
        transcript = run(PreparedPipeline(settings, model, store, mode=Mode.SCORE), test)
    counters = activity.counters
    figures, graded, lines, decided, paged = _measure(
        transcript, pipeline, test is not None, order.kind, delay, skip, counters.outcomes["rejected"]
    )
    samples = sample.values, alert_sample.values
    telling_delay = order.delay if is_history else 0
    return Evaluation(figures, graded, pipeline, lines, counters, rejections, *samples, telling_delay, decided, paged)


def _with_ids(batches: Iterator[Batch], codec: JsonCodec) -> tuple[Iterator[Batch], bool]:
    """Return the batches, and whether the first has any id."""
    first = next((batch for batch in batches if batch.values), Batch.of([]))
    return chain([first], batches), any(codec.decode(first, feedback=True).keys)


def _with_room_for(delay: int, feedback: FeedbackSettings | None) -> FeedbackSettings:
    """So that the delay makes no label miss its event."""
    if feedback is None:
        return FeedbackSettings(window=2 * delay + 2, wait=0)
    return feedback.model_copy(update={"window": feedback.window + delay, "wait": feedback.records_to_wait})


def _measure(
    transcript: Transcript,
    pipeline: Pipeline,
    held_out: bool,
    order: Order,
    delay: int,
    skip: float | None,
    rejected: int,
) -> tuple[Figures, Graded, list[int], Decided | None, Paging | None]:
    model = pipeline.model
    labeled = np.array([label is not None for label in transcript.labels], bool)
    classes = Classes(model.classes.names)  # a test file may hold classes that the model never met
    truths = np.array([classes.add(label) for label in transcript.labels if label is not None], np.int64)
    parts = [widened(each, len(classes)) for each in transcript.probabilities]
    all_probabilities = np.concatenate([np.empty((0, len(classes))), *parts])
    all_decisions = np.concatenate([np.empty(0, np.uint8), *transcript.decisions])
    probabilities, decisions = all_probabilities[labeled], all_decisions[labeled]
    first = int((skip or 0) * len(truths))
    if skip is None and delay and order == "runs" and not held_out:
        first = min(int(np.count_nonzero(decisions & Decision.WARMING_UP.value)), len(truths) // 2)
    scored = probabilities.any(axis=1) & (np.arange(len(truths)) >= first)
    if not scored.any():
        fields = " or ".join(map(shown, model.spec.events.label_fields))
        raise InputError(f"nothing to score: too few good events have a label in {fields} (events.label)")
    graded = Graded(truths[scored], probabilities[scored], decisions[scored])
    alert = pipeline.settings.alert
    watched = alert_classes(alert, range(len(classes)), classes.names) if alert else []
    median_delay = transcript.median_delay()
    trained_on = model.mixer.labels if held_out else None
    labels_behind = max(delay, round(median_delay * labeled.mean()))
    figures: Figures = {
        "events": len(labeled),
        "scored": int(scored.sum()),
        **scores(graded, classes.names, watched),  # type: ignore[typeddict-item]
        "baselines": baselines(truths, scored, classes.names, labels_behind, trained_on),
        "rejected": rejected,
        "order": order,
        "delay": delay,
        "median_delay": median_delay,
    }
    decided = paged = None
    if alert:
        figures["alert"] = {"class": alert.title, **alert_scores(graded, watched)}
        raised = all_decisions & Decision.ALERT.value > 0
        stated = all_probabilities[:, watched].sum(axis=1)
        is_watched = np.full(len(labeled), UNLABELED, np.int8)
        is_watched[labeled] = np.isin(truths, watched)
        decided = Decided(transcript.lines, transcript.ids, transcript.labels, is_watched, stated, raised)
    if decided and pipeline.settings.episodes:
        paged = paging(transcript.timeline(decided), int(np.flatnonzero(labeled)[first]) if first else 0)
        figures["episodes"] = episode_figures(paged)
    return figures, graded, np.array(transcript.lines)[labeled][scored].tolist(), decided, paged


def _warn_of_order(order: LabelOrder, is_shuffled: bool) -> None:
    if order.kind == "sorted" and not is_shuffled:
        log.warning(
            "the file is sorted by class, which misleads an online learner and these figures. Unless the events "
            "really came in that order, use --shuffle"
        )
    elif order.kind == "runs" and is_shuffled:
        log.warning(
            "the file's labels come in runs, so shuffling lets the model learn each event's neighbours first. A live "
            "stream in the file's order will do worse than these figures"
        )
