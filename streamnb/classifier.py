"""The library's public face."""

import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple, Self

import numpy as np
import orjson

from streamnb.errors import EventError, shown
from streamnb.model import archive, describe, explain, ops
from streamnb.model.admission import Admission
from streamnb.model.model import Model
from streamnb.model.ops import AppliedLabel
from streamnb.model.scorer import Scorer
from streamnb.model.spec import Spec
from streamnb.model.undo_log import UndoLog, event_digest
from streamnb.schema.events import Event, EventBatch
from streamnb.schema.fields import NO_FEATURES
from streamnb.schema.values import class_key, label_text, label_weight

_LATEST_OF_MANY = 2000  # that can be taken back exactly


class _Reader(NamedTuple):
    scorer: Scorer
    lock: Lock


class _Access:
    """Any number of readers, or one writer.

    Each reader has a lock of its own, so readers never wait for each other. A writer takes them all.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._writing = Lock()
        self._readers = [_Reader(Scorer(model), Lock())]
        self._idle = self._readers.copy()

    def begin_reading(self) -> _Reader:
        try:
            reader = self._idle.pop()
        except IndexError:
            with self._writing:
                reader = _Reader(Scorer(self._model), Lock())
                self._readers.append(reader)
        reader.lock.acquire()
        return reader

    def end_reading(self, reader: _Reader) -> None:
        reader.lock.release()
        self._idle.append(reader)

    def __enter__(self) -> Scorer:
        """Begin writing."""
        self._writing.acquire()
        for reader in self._readers:
            reader.lock.acquire()
        return self._readers[0].scorer

    def __exit__(self, *_: object) -> None:
        for reader in self._readers:
            reader.lock.release()
        self._writing.release()


class Classifier:
    """An online Naive Bayes classifier.

    `features` is a config's `[features]` table, and `options` are the keys of its `[model]`. An event is a dict
    or a pandas Series, and many may be a DataFrame. A bad one raises `EventError` and teaches nothing. Any number of
    threads may predict at once; a call that learns waits for them.

    >>> model = Classifier({"weight": "gaussian", "shift": "categorical"}, method="textbook")
    >>> model.learn_one({"weight": 490, "shift": "evening"}, "defective")
    >>> model.learn_many([{"weight": 503, "shift": "morning"}, {"weight": 499}], ["good", "good"])
    >>> model.predict_one({"weight": 491})
    'defective'
    >>> [(term["feature"], round(term["weight"], 1)) for term in model.explain_one({"weight": 491})]
    [('weight', 11.5)]
    """

    def __init__(self, features: Mapping[str, Any], *, classes: Iterable[Any] | None = None, **options: Any) -> None:
        tables = {
            "features": dict(features) if isinstance(features, Mapping) else features,
            "model": options,
            "events": {"classes": None if classes is None else list(classes)},
        }
        self._adopt(Model.new(Spec.read(tables)))

    @property
    def classes_(self) -> list[str]:
        """Those that predictions show, in their order."""
        return list(self._model.visible.values())

    def learn_one(self, event: Mapping[str, Any], label: Any, weight: float = 1.0) -> None:
        """Learn a labeled event, as if it stood for `weight` events."""
        model = self._model
        with self._access as scorer:
            k = model.classes.by_spelling.get(label) if type(label) is str else None
            if k is None or model.hidden or model.fields.patterns or not model.has_ample_room:
                self._learn([event], [label], [weight])
            else:
                checked = 1.0 if type(weight) is float and weight == 1 else label_weight(weight) or 1.0
                events = self._read([event])
                applied = ops.learn_one(model, events, scorer.workspace, k, checked)
                self._undo_log.add(_digest(events.rows[0], applied), applied)

    def unlearn_one(self, event: Mapping[str, Any], label: Any, weight: float = 1.0) -> None:
        """Take back a label that was learned with this event and this weight.

        For the latest labels, what they added is subtracted. For earlier ones, and those learned before the model was
        loaded, that is worked out afresh.
        """
        model = self._model
        with self._access:
            events = self._read([event])
            name = label_text(label)
            k = model.classes.find(name) if name else None
            if name is None or k is None or not model.mixer.labels[k]:
                raise EventError("bad_label", f"the model holds no label {shown(label)} to take back")
            guess = AppliedLabel(name, label_weight(weight) or 1.0, model.update_seq, model.age())
            applied = self._undo_log.take(_digest(events.rows[0], guess), name, guess.weight) or guess
            ops.learn(model, ops.Ops(events, [None], unlearn={0: applied}))

    def learn_many(
        self, events: Iterable[Mapping[str, Any]], labels: Iterable[Any], weights: Iterable[float] | None = None
    ) -> None:
        """Learn events in order. If one of them is bad, none is learned."""
        if isinstance(labels, str):
            raise TypeError("labels must be a list with one label for each event, not a string")
        listed = _rows(events), list(labels), None if weights is None else list(weights)  # they may call this model
        with self._access:
            self._learn(*listed)

    def predict_proba_one(self, event: Mapping[str, Any]) -> dict[str, float]:
        """Each class's probability; empty until a class is known."""
        reader = self._access.begin_reading()
        try:
            return reader.scorer.probabilities(self._read([event]))
        finally:
            self._access.end_reading(reader)

    def predict_one(self, event: Mapping[str, Any]) -> str | None:
        """The likeliest class; None until a class is known."""
        reader = self._access.begin_reading()
        try:
            return reader.scorer.likeliest(self._read([event]))
        finally:
            self._access.end_reading(reader)

    def predict_proba_many(self, events: Iterable[Mapping[str, Any]]) -> list[dict[str, float]]:
        listed = _rows(events)
        reader = self._access.begin_reading()
        try:
            queries = ops.Ops(self._read(listed), [None] * len(listed))
            segments = ops.apply(self._model, queries, learn=False, pace=reader.scorer.pace)
            rows = (row for segment in segments for row in segment.workspace.probabilities.tolist())
            return [{name: row[k] for k, name in self._model.visible.items()} for row in rows]
        finally:
            self._access.end_reading(reader)

    def explain_one(self, event: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Every term of the log-odds for the winner over the runner-up, largest first.

        Each is `{"feature", "value", "weight"}`. Under `textbook` it also has the value's `likelihoods` by class.
        """
        model = self._model
        reader = self._access.begin_reading()
        try:
            query = ops.Ops(self._read([event]), [None])
            (segment,) = ops.apply(model, query, learn=False, explain=True, pace=reader.scorer.pace)
            terms: list[dict[str, Any]] = list(map(dict, explain.reasons(segment, np.arange(1))[0]))
            sources = {feature.name: each for each in segment.feature_models for feature in each.features}
            for term in terms:
                name, source = term["feature"], sources.get(term["feature"])
                if likelihoods := source and model.mixer.likelihoods(source, segment.workspace, name, term["value"]):
                    term["likelihoods"] = {label: likelihoods[k] for k, label in model.visible.items()}
            return terms
        finally:
            self._access.end_reading(reader)

    def sample(self, n: int = 1, label: Any = None, seed: int | None = None) -> list[dict[str, Any]]:
        """Draw `n` synthetic events, each with its "label": of one class, or of all in proportion to the prior."""
        with self._access:
            return describe.sample(self._model, n, label_text(label), np.random.default_rng(seed))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one portable `.npz` file, which the command line reads too."""
        archive.write_file(Path(path), self.__getstate__())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a saved or exported model. Raises `StateError` if it is damaged or from a later release."""
        classifier = cls.__new__(cls)
        classifier._adopt(archive.loads(Path(path).read_bytes(), os.fspath(path)))
        return classifier

    def __getstate__(self) -> bytes:
        with self._access:
            return archive.dumps(self._model)

    def __setstate__(self, state: bytes) -> None:
        self._adopt(archive.loads(state))

    def _adopt(self, model: Model) -> None:
        self._model = model
        self._access = _Access(self._model)
        self._undo_log = UndoLog()

    def _learn(self, events: list[Mapping[str, Any]], labels: list[object], weights: list[float] | None) -> None:
        batch = self._read(events)
        lessons = ops.Ops(batch, [label_text(_plain(label)) for label in labels])
        if weights is not None:
            lessons.weights = [label_weight(weight) or 1.0 for weight in weights]
        if len(labels) != len(events) or (weights is not None and len(weights) != len(events)):
            raise ValueError(f"there are {len(events)} events, but not as many labels or weights")
        admission = Admission(self._model)
        for event, label in zip(batch.rows, lessons.labels):
            if label is None:
                raise EventError("bad_label", "a label is missing")
            admission.admit(label, event)
        latest = range(max(len(events) - _LATEST_OF_MANY, 0), len(events))
        for op in latest:
            lessons.applied[op] = AppliedLabel(
                lessons.labels[op] or "", lessons.weights[op] if lessons.weights else 1.0, 0, 0
            )
        ops.learn(self._model, lessons)
        for op in latest:
            self._undo_log.add(_digest(batch.rows[op], lessons.applied[op]), lessons.applied[op])

    def _read(self, given: list[Mapping[str, Any]]) -> EventBatch:
        """Raises the error of the first bad event. An empty one is fine here: it asks for the prior."""
        fields = self._model.fields
        rows: list[Event] = []
        for event in given:
            if type(event) is not dict:
                if _is_pandas(event, "Series"):
                    event = {str(name): _plain(value) for name, value in event.items()}
                if not isinstance(event, Mapping):
                    raise EventError("not_an_object", f"an event must be a dict, not {shown(event)}")
                event = dict(event)
            rows.append(fields.event(event))
        events = EventBatch(rows)
        if errors := self._model.unusable_rows(events):
            if any(_plain(value) is not value for row in errors for value in rows[row].values()):
                return self._read([{name: _plain(value) for name, value in event.items()} for event in given])
            for row, error in sorted(errors.items()):
                if error is NO_FEATURES and len(given[row]):
                    raise fields.worded(error, rows[row])
                if error is not NO_FEATURES:
                    raise error if len(rows) == 1 else EventError(error.reason, f"event {row}: {error}")
        return events


def _digest(event: Event, applied: AppliedLabel) -> bytes:
    try:
        text = orjson.dumps(event, repr, orjson.OPT_SORT_KEYS | orjson.OPT_SERIALIZE_NUMPY)
    except TypeError:  # such as an integer of over 64 bits
        text = ascii(event).encode()
    return event_digest(f"{applied.weight}:{class_key(applied.label)}", text)


def _is_pandas(value: object, kind: str) -> bool:
    """pandas is never imported here: whoever has a DataFrame has done that."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, getattr(pandas, kind))


def _plain(value: object) -> object:
    pandas = sys.modules.get("pandas")
    return None if pandas is not None and (value is pandas.NA or value is pandas.NaT) else value


def _rows(events: Any) -> list[Mapping[str, Any]]:
    if not _is_pandas(events, "DataFrame"):
        return list(events)
    if not events.columns.is_unique:
        raise EventError(
            "bad_value", f"the DataFrame has two columns named {shown(events.columns[events.columns.duplicated()][0])}"
        )
    names = list(map(str, events.columns))
    return [dict(zip(names, row)) for row in events.astype(object).where(events.notna(), None).to_numpy().tolist()]
