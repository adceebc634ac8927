"""The estimator for River."""

from collections.abc import Hashable, Mapping
from typing import Any

from river import base

from streamnb.classifier import Classifier
from streamnb.compat.inference import infer_features
from streamnb.sections import Table

_EVENTS_FOR_INFERENCE = 256
_Event = dict[str, Any]


class RiverClassifier(base.Classifier):  # type: ignore[misc]
    """With no `features`, their types are inferred from the first 256 labeled events, and then stay as they are.

    Until then those events are kept, and are learned afresh whenever the inferred types change. The other parameters
    are the keys of `[model]`.

    >>> model = RiverClassifier(method="textbook")
    >>> for weight, is_bad in [(490, True), (503, False), (488, True), (501, False)]:
    ...     model.learn_one({"weight": weight}, is_bad)
    >>> model.predict_one({"weight": 491})
    True
    """

    def __init__(
        self,
        features: Mapping[str, Any] | None = None,
        method: str = "weighted",
        priors: str | Mapping[Any, float] = "learned",
        half_life: float | None = None,
        min_labels: int = 10,
        interactions: bool = True,
    ) -> None:
        self.features = features
        self.method = method
        self.priors = priors
        self.half_life = half_life
        self.min_labels = min_labels
        self.interactions = interactions
        # Each label's name in the model is its number, since streamnb would take 1 and "1" for one class.
        self._names: dict[Hashable, str] = {}
        if isinstance(priors, Mapping):
            self._names = {label: str(k) for k, label in enumerate(priors)}
        self._features: Table = dict(features or {})
        self._first: list[tuple[_Event, str, float]] | None = None if features else []
        self._model = self._new_model() if features else None

    @property
    def _multiclass(self) -> bool:
        return True

    def learn_one(self, x: Mapping[Hashable, Any], y: Hashable, w: float = 1.0) -> None:
        event = _event(x)
        name = self._names.get(y, str(len(self._names)))
        if not (self._first is not None and self._infer_with(event, name, w)) and (known := self._known(event)):
            assert self._model
            self._model.learn_one(known, name, w)
        self._names[y] = name

    def predict_proba_one(self, x: Mapping[Hashable, Any], **_: Any) -> dict[Any, float]:
        if self._model is None:
            return {}
        probabilities = self._model.predict_proba_one(self._known(_event(x)))
        return {label: probabilities[name] for label, name in self._names.items() if name in probabilities}

    def _known(self, event: _Event) -> _Event:
        """River lets fields come and go, so an event with none of the inferred ones is no error."""
        return event if self.features else {name: value for name, value in event.items() if name in self._features}

    def _infer_with(self, event: _Event, name: str, weight: float) -> bool:
        """Returns whether the model was made afresh, and so has this event."""
        assert self._first is not None
        first = self._first
        first.append((event, name, weight))
        if len(first) == _EVENTS_FOR_INFERENCE:
            self._first = None
        is_due = len(first).bit_count() == 1 or not event.keys() <= {key for each, _, _ in first[:-1] for key in each}
        features = dict(sorted(infer_features([each for each, _, _ in first]).items())) if is_due else self._features
        if features == self._features or not features:
            return False
        self._features = features
        self._model = self._new_model()
        for earlier, label, own_weight in first:
            if known := self._known(earlier):
                self._model.learn_one(known, label, own_weight)
        return True

    def _new_model(self) -> Classifier:
        priors = self.priors
        if isinstance(priors, Mapping):
            priors = {self._names[label]: share for label, share in priors.items()}
        options = {name: getattr(self, name) for name in ("method", "half_life", "min_labels", "interactions")}
        return Classifier(self._features, priors=priors, **options)


def _event(x: Mapping[Hashable, Any]) -> _Event:
    return {str(name): value for name, value in x.items()}
