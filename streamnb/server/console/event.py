"""One event: what the model made of it at the time, what it makes of it now, and its labels."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import orjson

from streamnb.compiled import Array
from streamnb.errors import EventError, shown
from streamnb.model import ops
from streamnb.model.explain import Reason, reasons
from streamnb.model.features.base import SomeFeature
from streamnb.model.ops import EvidenceSnapshot, Ops
from streamnb.pipeline.cases.clerk import text_features
from streamnb.pipeline.health.health_report import HealthReport
from streamnb.pipeline.join.ledger import Entry
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.quality.prequential import Decision
from streamnb.pipeline.questions import Explained
from streamnb.report import words
from streamnb.schema.event_settings import BY
from streamnb.schema.events import Event, EventBatch
from streamnb.schema.sources import id_of
from streamnb.schema.times import iso, milliseconds
from streamnb.schema.values import is_digest, reading
from streamnb.sections import Table
from streamnb.server.console.desk import Desk, Visit, shown_key

_REASONS = 20
_WORDS = 200
_LABELS = 1000


class _Opinion(NamedTuple):
    probabilities: dict[str, float]
    terms: list[Reason]


def shown_time(moment: int | None) -> str | None:
    return None if moment is None else iso(moment)


def score(pipeline: Pipeline, probabilities: Mapping[str, float]) -> float | None:
    """Return the summed probability of the alert's classes, or with no alert that of the likeliest class."""
    alert = pipeline.settings.alert
    if alert and probabilities:
        return min(sum(share for name, share in probabilities.items() if alert.watches(name)), 1.0)
    return max(probabilities.values(), default=None)


def unknown_event(desk: Desk, visit: Visit, name: str) -> EventError:
    if desk.is_in_a_cluster:
        message = (
            f"{shown(name)} is no alert or review item, and is not among this worker's events. "
            "Ask the worker that reads its partition; each one's log names those that it reads"
        )
        return EventError("elsewhere", message)
    message = f"{shown(name)} is not among the last {visit.ledger.window:,} events (feedback.window), or was erased"
    return EventError("unknown_id", message)


def remembered(visit: Visit, key: str) -> Entry | None:
    number = visit.ledger.numbers.get(key)
    return None if number is None else visit.store.recall([number], 1)[number]


def look_up(desk: Desk, name: str) -> Table:
    with desk.visit() as visit:
        pipeline = visit.pipeline
        key = visit.key_of(name)
        case, entry = visit.lists.case_of(key), remembered(visit, key)
        value = case.event if case else entry.value if entry else None
        if value is None:
            raise unknown_event(desk, visit, name)
        describer = Describer(pipeline)
        (event,), _ = pipeline.codec.read_again([value])
        identifier = event.get(pipeline.settings.events.id_field)
        if identifier is None:
            identifier = id_of(name if is_digest(id_of(key)) else key)
        prediction: Any = orjson.loads(case.prediction) if case else entry and describer.then(identifier, entry)
        if prediction and entry and "because" not in prediction:
            prediction["because"] = describer.evidence(event, entry)
        label = case.label if case else entry.applied.label if entry and entry.applied else None
        time = case.time if case else _time_of(visit, event, entry) if entry else None
        (now,) = describer.opinions([event])
        return {
            "key": shown_key(key, identifier),
            "time": shown_time(time),
            "event": pipeline.codec.document(value),
            "values": {name: each for name, each in event.items() if pipeline.model.fields.config_key(name)},
            "prediction": prediction,
            "score": prediction and score(pipeline, prediction["probabilities"]),
            "texts": describer.texts(event),
            "reasons": describer.reasons([event], [orjson.loads(case.prediction) if case else {}])[0],
            "label": label,
            "labels": _labels(visit, key, label, event, time),
            "now": describer.now(event, now),
        }


def _time_of(visit: Visit, event: Event, entry: Entry) -> int | None:
    if (field := visit.pipeline.settings.events.time_field) is None:
        return visit.lists.arrival(entry.number)
    with suppress(EventError):
        return milliseconds(event.get(field))
    return None


def _labels(visit: Visit, key: str, label: str | None, event: Event, time: int | None) -> list[Table]:
    """A label that came with its event has no verdict of its own."""
    verdicts = visit.lists.labels_of(key, _LABELS)
    labels: list[Table] = [{"label": each.label, "by": each.by, "time": shown_time(each.time)} for each in verdicts]
    if (first := verdicts[0].earlier if verdicts else label) is not None:
        by = None if BY in visit.pipeline.model.fields.known else event.get(BY)
        is_own = event.get(visit.pipeline.settings.events.label_field) is not None
        by = by if is_own and isinstance(by, str) else None
        labels.insert(0, {"label": first, "by": by, "time": shown_time(time if is_own else None)})
    return labels


def _has_a_name(feature: SomeFeature) -> bool:
    """Whether it is one of the config's, and not an aspect of a reading's history."""
    return not feature.options.is_derived or feature.options.tally is not None


class Describer:
    """Explains events. Call it during a visit."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self._model = pipeline.model

    @cached_property
    def _health(self) -> HealthReport:
        return self.pipeline.health.report()

    def opinions(self, events: list[Event], most_terms: int = 0) -> Iterator[_Opinion]:
        """Score events with the model as it is now."""
        for segment in ops.apply(self._model, Ops(EventBatch(events), [None] * len(events)), learn=False, explain=True):
            terms = reasons(segment, np.arange(len(segment.events)), self.pipeline.alert_classes, most_terms)
            for shares, own in zip(segment.workspace.probabilities.tolist(), terms):
                yield _Opinion({name: shares[k] for k, name in segment.visible.items()}, own)

    def texts(self, event: Event) -> Table:
        return {name: event[name] for name in text_features(self._model) if isinstance(event.get(name), str)}

    def reasons(self, events: list[Event], predictions: list[dict[str, Any]]) -> list[list[str]]:
        """Put each prediction's reasons in words, or if it gave none, those of the model as it is now."""
        opinions = self.opinions([event for event, each in zip(events, predictions) if "because" not in each], _REASONS)
        found = []
        for event, each in zip(events, predictions):
            explained = Explained(event, each["because"] if "because" in each else next(opinions).terms)
            found.append(words.alert_reasons(self.pipeline, self._health, explained, each.get("novel", [])))
        return found

    def then(self, identifier: object, entry: Entry) -> Table | None:
        """Return as much of an event's prediction as its snapshot holds."""
        if not isinstance(entry.snapshot, EvidenceSnapshot):
            return None
        shares = dict(zip(self._model.classes.names, map(float, map(str, entry.snapshot.values[0]))))  # from float32
        probabilities = {name: share for name, share in shares.items() if share or name in self._model.visible.values()}
        best = max(probabilities, key=probabilities.__getitem__) if any(probabilities.values()) else None
        prediction = {"id": identifier, "prediction": best, "probabilities": probabilities}
        prediction["labels_seen"] = entry.snapshot.labels_seen
        if self.pipeline.settings.alert:
            prediction["alert"] = bool(entry.decision & Decision.ALERT)
        return prediction

    def evidence(self, event: Event, entry: Entry) -> list[Reason]:
        """Return what each feature said by itself at the time, by the weights that the mixer has now."""
        snapshot = entry.snapshot
        if not isinstance(snapshot, EvidenceSnapshot) or snapshot.values.shape[1] < 2:
            return []
        first, second = self._rivals(snapshot.values[0])
        odds = np.nan_to_num(snapshot.values[1:, first] - snapshot.values[1:, second], posinf=745, neginf=-745)
        found: list[Reason] = []
        for part in self._model.feature_models:
            for feature in filter(_has_a_name, part.features):
                own = odds[feature.channel : feature.channel + len(part.channels)]
                weights = self._model.mixer.channel_weights(feature.channel, len(own)) or np.ones(len(own))
                if weight := float(own @ weights):
                    value = event.get(feature.name) if part.shows_value else None
                    is_text = feature.name in text_features(self._model)
                    found.append({"feature": feature.name, "value": None if is_text else value, "weight": weight})
        return sorted(found, key=lambda term: -abs(term["weight"]))[:_REASONS]

    def now(self, event: Event, opinion: _Opinion) -> Table:
        probabilities, terms = opinion
        texts = text_features(self._model)
        telling: dict[str, list[Table]] = {name: [] for name in texts if event.get(name) is not None}
        weights: dict[str, float] = {}
        for term in terms:
            name = term["feature"]
            weights[name] = weights.get(name, 0.0) + term["weight"]
            if name in telling and isinstance(term["value"], str) and len(telling[name]) < _WORDS:
                telling[name].append({"word": term["value"], "weight": term["weight"]})
        alert = self.pipeline.settings.alert
        about = [name for name in probabilities if alert and alert.watches(name)] or list(probabilities)
        return {
            "score": score(self.pipeline, probabilities),
            "probabilities": probabilities,
            "toward": max(about, key=probabilities.__getitem__, default=None),
            "because": terms[:_REASONS],
            "words": telling,
            "readings": self._readings(event, weights),
        }

    def _readings(self, event: Event, weights: dict[str, float]) -> list[Table]:
        found: list[Table] = []
        for feature in (each for part in self._model.feature_models for each in part.features):
            with suppress(ValueError):
                if (
                    feature.options.is_numeric
                    and _has_a_name(feature)
                    and (value := reading(event.get(feature.name))) is not None
                ):
                    unit = self.pipeline.health.unit_of(feature.name, event)
                    usual = (
                        self._health.usual_range(unit) if unit is not None and unit < len(self._health.keys) else None
                    )
                    bounds = dict(zip(("low", "median", "high"), usual or (None,) * 3))
                    found.append(
                        {"feature": feature.name, "value": value, **bounds, "weight": weights.get(feature.name, 0)}
                    )
        return found

    def _rivals(self, probabilities: Array) -> tuple[int, int]:
        """Choose the classes whose log-odds are explained, as `because` does."""
        ranked = np.argsort(-probabilities, kind="stable").tolist()
        about = [k for k in ranked if k in self.pipeline.alert_classes] or ranked[:1]
        return about[0], next((k for k in ranked if k not in about), about[0])
