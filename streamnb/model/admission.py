"""Whether the model may take a label: its class, its new fields and its new tokens all have limits.

Labels are admitted before any of them is learned, so that a refused one leaves no trace. Yet a verdict must be the
one that the label would get if all those before it had been learned, or it would depend on the batch size.

For classes and fields that is a matter of counting. For `max_model_bytes` it is not: two labels may bring the same
new token, and a table may be pruned between them. So the growth of the *pending* labels (admitted, not yet learned)
is only an upper bound. A label that fits under that bound is admitted. For one that does not, `can_decide` says no,
and the caller has the pending labels learned and asks again. Usually the model has such ample room that
the words of a batch need no counting at all.
"""

import numpy as np

from streamnb.compiled import Array
from streamnb.errors import EventError, shown
from streamnb.model.features.base import Feature, Size, SomeFeatureModel
from streamnb.model.model import Model, size_of, total_size
from streamnb.schema.events import Event, EventBatch, RowErrors
from streamnb.schema.values import class_key
from streamnb.sections import did_you_mean

_NOTHING = Size(0, 0)
# Several workers admit labels to a cluster's model at once, so each batch may take only this share of the room left.
_SHARE_IN_A_CLUSTER = 1 / 8


class Admission:
    def __init__(self, model: Model, shared: bool = False, counts_bytes: bool = True) -> None:
        """With `shared`, others are admitting labels to the same model, and it learns none during this batch.

        `counts_bytes` is off for labels that were judged long ago, by a model of another size.
        """
        self._model = model
        self._limits = model.spec.limits
        self._max_bytes = model.spec.limits.max_model_bytes if counts_bytes else None
        self._counts_words = counts_bytes and not model.has_ample_room
        self._has_uncounted = False
        self._always_admitted: set[str] = set()  # labels that need no judging, whatever their event
        self._shared = shared
        self._new_classes: set[str] = set()
        self._new_fields: set[str] = set()
        self._pending = _NOTHING
        self._size: Size | None = None
        self._batch = EventBatch([])
        self._batch_growth: dict[int, Size] | None = None  # by the id() of each of `_batch`'s events

    @property
    def changes_shape(self) -> bool:
        """Whether learning the pending labels here will add a class or a field."""
        return not self._shared and bool(self._new_classes or self._new_fields)

    def unusable_rows(self, events: EventBatch) -> RowErrors:
        self._batch = events
        self._batch_growth = None
        return self._model.unusable_rows(events)

    def admits_at_once(self, labels: list[str | None]) -> bool:
        """Whether these labels, of the batch that `unusable_rows` was given, need no `admit`, as is usual."""
        model = self._model
        if self._counts_words or model.fields.may_have_candidates(self._batch):
            return False
        distinct = set(labels)
        if None in map(model.classes.find, distinct):
            return False
        self._has_uncounted |= any(distinct)
        return True

    def check_declared(self, label: str) -> None:
        declared = self._model.spec.declared_classes
        if declared and self._model.classes.find(label) is None:
            hint = did_you_mean(label, declared)
            raise EventError("unknown_class", f"the label {shown(label)} is not a declared class{hint}")

    def can_decide(self, labels: list[str], event: Event) -> bool:
        """Whether `admit` can judge one record's labels now."""
        limit = self._max_bytes
        if limit is None or (labels and self._always_admitted.issuperset(labels)):
            return True
        if not (self._counts_words or self._reshapes(labels, event)):
            return True
        if self._has_uncounted:
            return False
        if self._pending == _NOTHING and not self._new_classes:
            return True
        growth = total_size([self._growth(event)] * len(labels))
        classes = sum(map(self._is_new, labels))
        if growth == _NOTHING and not classes:
            return True
        if self._shared:
            now = self._model.bytes(self._current_size(), len(self._model.classes))
            limit = now + int((limit - now) * _SHARE_IN_A_CLUSTER)
        return self._bytes_after(growth, classes, event) <= limit

    def admit(self, label: str, event: Event) -> None:
        """Raises EventError, or counts the label as pending."""
        if label in self._always_admitted:
            return
        model = self._model
        limits = self._limits
        if not (self._counts_words or self._reshapes([label], event)):
            self._has_uncounted = True
            if not model.fields.patterns:
                self._always_admitted.add(label)
            return
        fields = set(model.fields.new_fields(event)) - self._new_fields
        if fields and len(model.fields.known) + len(self._new_fields) + len(fields) > limits.max_fields:
            raise EventError("too_many_fields", f"its fields would exceed limits.max_fields ({limits.max_fields})")
        is_new = self._is_new(label)
        if is_new:
            self.check_declared(label)
            if len(model.classes) + len(self._new_classes) >= limits.max_classes:
                message = f"the label {shown(label)} would exceed limits.max_classes ({limits.max_classes})"
                raise EventError("too_many_classes", message)
        if self._max_bytes:
            growth = self._growth(event)
            if (is_new or growth != _NOTHING) and self._bytes_after(growth, is_new, event) > self._max_bytes:
                cause = f"the new class {shown(label)}" if is_new else "its new fields, words or categories"
                message = f"{cause} would take the model past limits.max_model_bytes ({self._max_bytes:,})"
                raise EventError("model_too_large", message)
            self._pending = total_size([self._pending, growth])
            self._counts_words = True
            self._always_admitted.clear()
        if is_new:
            self._new_classes.add(class_key(label))
        self._new_fields |= fields

    def _reshapes(self, labels: list[str], event: Event) -> bool:
        """Whether they bring a class or a field."""
        model = self._model
        return bool(labels) and (None in map(model.classes.find, labels) or bool(model.fields.new_fields(event)))

    def _is_new(self, label: str) -> bool:
        return self._model.classes.find(label) is None and class_key(label) not in self._new_classes

    def _current_size(self) -> Size:
        self._size = self._size or self._model.size()
        return self._size

    def _bytes_after(self, growth: Size, more_classes: int, event: Event) -> int:
        model = self._model
        size = total_size([self._current_size(), self._pending, growth])
        fields = self._new_fields.union(model.fields.new_fields(event))
        classes = len(model.classes) + len(self._new_classes) + more_classes
        histories = [options for name in fields for options in model.spec.history_of(name).values()]
        return model.bytes(size, classes, [*filter(None, map(model.spec.options, fields)), *histories])

    def _growth(self, event: Event) -> Size:
        """What learning an event would add to the model as it stands."""
        model = self._model
        if self._batch_growth is None:
            rows = _growth(model.feature_models_for(self._batch, learning=False), self._batch)
            self._batch_growth = dict(zip(map(id, self._batch.rows), map(Size._make, rows.tolist())))
        growth = self._batch_growth.get(id(event))
        alone = EventBatch([event])
        if growth is None:
            growth = Size(*_growth(model.feature_models_for(alone, learning=False), alone)[0].tolist())
        for name in model.fields.new_fields(event):
            empty = self._empty_model([name])
            itself = _NOTHING if name in self._new_fields else size_of(empty)
            if name not in self._new_fields and (history := model.spec.history_of(name)):
                itself = total_size([itself, size_of(self._empty_model(list(history)))])
            growth = total_size([growth, itself, Size(*_growth([empty], alone)[0].tolist())])
        return growth

    def _empty_model(self, names: list[str]) -> SomeFeatureModel:
        """Of one feature, or of the parts of one reading's history."""
        spec = self._model.spec
        options = spec.options(names[0])
        assert options
        features = [Feature(name, options, channel, 0) for channel, name in enumerate(names)]
        kind = options.model_class(spec.context)
        return kind(features, [kind.empty(feature, 1) for feature in features], spec.context)


def _growth(feature_models: list[SomeFeatureModel], events: EventBatch) -> Array:
    """[row, (fixed, per_class)]"""
    rows = np.zeros((len(events), 2), np.int64)
    for each in feature_models:
        own = each.growth(events)
        if own is not None:
            rows += own
    return rows
