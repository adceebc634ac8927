"""The library's public face."""

import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from streamnb.errors import EventError, shown
from streamnb.model import archive, describe
from streamnb.model.explain import Terms
from streamnb.model.features.block import Event, Problems
from streamnb.model.model import Model
from streamnb.model.names import label_text, label_weight
from streamnb.model.plan import Admission, Plan, Run
from streamnb.model.sheet import Sheet
from streamnb.model.spec import Spec


class Classifier:
    """An online Naive Bayes classifier.

    `features` is a config's `[features]` table, and `options` are the keys of its `[model]`.
    A bad event raises `EventError` and teaches nothing. One instance must not be used by two threads at once.

    >>> model = Classifier({"weight": "gaussian", "shift": "categorical"}, method="textbook")
    >>> model.learn_one({"weight": 490, "shift": "evening"}, "defective")
    >>> model.predict_proba_one({"weight": 495})
    {'defective': 1.0}
    """

    def __init__(self, features: Mapping[str, Any], *, classes: Iterable[Any] | None = None, **options: Any) -> None:
        events = {"classes": None if classes is None else list(classes)}
        self._model = Model.new(
            Spec.read(
                {
                    "features": dict(features) if isinstance(features, Mapping) else features,
                    "model": options,
                    "events": events,
                }
            )
        )

    def learn_one(self, event: Mapping[str, Any], label: Any, weight: float = 1.0) -> None:
        """Learn a labeled event, as if it stood for `weight` events."""
        model = self._model
        k = model.classes.by_spelling.get(label) if type(label) is str else None
        if k is None or model.hidden or model.fields.patterns:
            self.learn_many([event], [label], [weight])
        else:
            self._walk_one(event, k, 1.0 if weight == 1 else label_weight(weight))

    def learn_many(
        self, events: Iterable[Mapping[str, Any]], labels: Iterable[Any], weights: Iterable[float] | None = None
    ) -> None:
        """Learn events in order. If one of them is bad, none is learned."""
        if isinstance(labels, str):
            raise TypeError("labels must be a list with one label for each event, not a string")
        checked, columns = self._read(events)
        plan = Plan(
            checked, list(map(label_text, labels)), None if weights is None else list(map(label_weight, weights))
        )
        if len(plan.labels) != len(checked) or (plan.weights is not None and len(plan.weights) != len(checked)):
            raise ValueError(f"there are {len(checked)} events, but not as many labels or weights")
        admission = Admission(self._model)
        for event, label in zip(checked, plan.labels):
            if label is None:
                raise EventError("bad_label", "a label is missing")
            admission.admit(label, event)
        for _ in Run(self._model, plan).stretches(columns):
            pass

    def predict_proba_one(self, event: Mapping[str, Any]) -> dict[str, float]:
        """Each class's probability; empty until a class is known."""
        probabilities = self._walk_one(event, 0, 0.0).probabilities.tolist()[0]
        model = self._model
        if model.hidden:
            return {name: probabilities[k] for k, name in model.visible.items()}
        return dict(zip(model.classes.names, probabilities))

    def predict_proba_many(self, events: Iterable[Mapping[str, Any]]) -> list[dict[str, float]]:
        checked, columns = self._read(events)
        stretches = Run(self._model, Plan(checked, [None] * len(checked))).stretches(columns)
        rows = (row for scored in stretches for row in scored.sheet.probabilities.tolist())
        return [{name: row[k] for k, name in self._model.visible.items()} for row in rows]

    def predict_one(self, event: Mapping[str, Any]) -> str | None:
        """The likeliest class; None until a class is known."""
        return self._model.visible.get(self._walk_one(event, 0, 0.0).steps["best"].item())

    def explain_one(self, event: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Every push in log-odds for the winner over the runner-up, largest first.

        Each is `{"feature", "value", "weight"}`. Under `textbook` it also has the value's `likelihoods` by class.
        """
        model, (checked, columns) = self._model, self._read([event])
        if not model.visible:
            return []
        terms = Terms(next(Run(model, Plan(checked, [None]), explain=True).stretches(columns)))
        pushes = terms.pushes(0, checked[0], None, None)
        for push in [] if model.spec.weighted else pushes:
            logs = terms.log_likelihoods(0, push["feature"], push["value"])
            push["likelihoods"] = {name: math.exp(min(logs[k], 700)) for k, name in model.visible.items()}
        return pushes

    def sample(self, n: int = 1, label: Any = None, seed: int | None = None) -> list[dict[str, Any]]:
        """Draw `n` synthetic events, each with its "label": of one class, or of all in proportion to the prior."""
        return describe.sample(self._model, n, label_text(label), np.random.default_rng(seed))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one portable `.npz` file, which the command line reads too."""
        archive.write_file(Path(path), archive.dumps(self._model))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a saved or exported model. Raises `StateError` if it is damaged or from a later release."""
        classifier = cls.__new__(cls)
        classifier._model = archive.loads(Path(path).read_bytes(), os.fspath(path))
        return classifier

    def __getstate__(self) -> bytes:
        return archive.dumps(self._model)

    def __setstate__(self, state: bytes) -> None:
        self._model = archive.loads(state)

    def _walk_one(self, event: Mapping[str, Any], label: int, weight: float) -> Sheet:
        """What `Run` does for a plan of one row that makes nothing grow, without the cost of planning."""
        model = self._model
        fields, sheet = model.fields, model.single_row
        problems: Problems = {}
        if type(event) is dict and not (fields.paths or fields.patterns or fields.known.isdisjoint(event)):
            columns = [block.read_one(event, problems) for block in model.blocks]
        else:
            columns = []
        if problems or not columns:
            columns = self._read([event])[1]
        sheet.begin(label, weight, model.clock)
        model.gather(columns, sheet)
        model.weigh(sheet, 1 if weight else 0)
        return sheet

    def _read(self, events: Iterable[Mapping[str, Any]]) -> tuple[list[Event], list[Any]]:
        fields, checked = self._model.fields, []
        for given in events:
            if type(given) is not dict and not isinstance(given, Mapping):
                raise EventError("not_an_object", f"an event must be a dict, not {shown(given)}")
            event = given if type(given) is dict else dict(given)
            event = fields.flatten(event) if fields.paths else event
            if fields.known.isdisjoint(event) and event and not fields.present(event):
                raise fields.none_present(event)
            checked.append(event)
        problems: Problems = {}
        columns = self._model.read(checked, problems)
        if problems and self._model.spec.events.on_bad_value == "reject":
            row = min(problems)
            raise problems[row] if len(checked) == 1 else EventError("bad_value", f"event {row}: {problems[row]}")
        return checked, columns
