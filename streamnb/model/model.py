"""A model: its classes, its feature models, its joint models, and the mixer over them.

Only `ops` makes a model learn or unlearn, and only `ops` and `migrate` make it grow.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from streamnb.compiled import Array
from streamnb.model.classes import Classes
from streamnb.model.features.base import (
    Feature,
    FeatureOptions,
    ModelClass,
    Size,
    SomeFeature,
    SomeFeatureModel,
    empty_statistics,
)
from streamnb.model.features.history import History
from streamnb.model.joint.base import JointChannel, JointModel
from streamnb.model.joint.history_trees import HistoryTrees
from streamnb.model.joint.joint_kinds import JOINT_MODELS
from streamnb.model.mixers.base import Mixer
from streamnb.model.mixers.blended import BlendedMixer
from streamnb.model.mixers.methods import MIXERS
from streamnb.model.spec import Spec
from streamnb.model.state import ModelState, StoredFeature, StoredJointModel
from streamnb.model.turns import Turns
from streamnb.model.workspace import Workspace
from streamnb.schema.events import EventBatch, RowErrors

_FEW_FEATURE_MODELS = 16
_BATCH_LABELS = 2048  # as many as a pipeline admits at once
_FIRST_JOINT_WEIGHT = 0.5
_LATE_AFTER_LABELS = 100  # by when a class that is not rare has appeared
_LATE_AFTER_LABELS_PER_CLASS = 20
_BYTES_PER_FEATURE = 1024  # its Python objects, its name and the mixer's weights
_BYTES_PER_UNSHARED_MODEL = 8192


class Shape(NamedTuple):
    """What a workspace must fit. It is replaced whenever the model grows."""

    channels: int
    classes: int
    decay: float
    numeric_share: float
    has_joint_models: bool


class _Room(NamedTuple):
    """An answer, and how long it holds."""

    shape: Shape | None
    until_seq: int
    is_ample: bool


class Model:
    def __init__(self, state: ModelState) -> None:
        self.spec = spec = state.spec
        self.turns = Turns()
        self.update_seq = state.update_seq
        self.labels_since = state.labels_since
        self.has_unheld_words = False  # an erasure may have left some; see `drop_unheld_words`
        self._room = _Room(None, 0, False)
        self._half_lives = state.half_lives
        self._earlier_limits = state.earlier_limits
        self.classes = Classes(state.classes)
        self.labels_at_arrival = state.labels_at_arrival
        self.fields = spec.new_fields()
        self.mixer = mixer_class(spec)(spec, state.classes, state.mixer)
        self.feature_models: list[SomeFeatureModel] = []
        self.column_bytes = 0  # what one event's columns take
        self._shared: dict[ModelClass, SomeFeatureModel] = {}
        self._numeric_features = 0
        self.joint_models: list[JointModel] = []
        # Each kind's, also of those that the model does not have yet. They need a mixer that learns to trust them.
        kinds = JOINT_MODELS if self.mixer.learns_from_evidence else {}
        self._sources: dict[str, list[SomeFeature]] = {name: [] for name in kinds}
        self._install(state.features)
        for own, statistics in state.joint_models:
            self.joint_models.append(JOINT_MODELS[own.kind](own, self._sources[own.kind], statistics, spec))
        self._update_shape()
        self.visible: dict[int, str] = {}
        self.update_visible()

    @classmethod
    def new(cls, spec: Spec) -> "Model":
        model = cls(ModelState(spec, Mixer.empty(0, 0)))
        model.add_declared()
        return model

    def state(self) -> ModelState:
        """With views of the live arrays, valid until the model next changes."""
        self.drop_unheld_words()
        features = [
            StoredFeature(feature, each.dump(index))
            for each in self.feature_models
            for index, feature in enumerate(each.features)
        ]
        return ModelState(
            self.spec,
            self.mixer.dump(),
            list(self.classes.names),
            sorted(features, key=lambda stored: stored.feature.channel),
            self.update_seq,
            self._half_lives,
            self.labels_since,
            list(self._earlier_limits),
            [StoredJointModel(each.own, each.dump()) for each in self.joint_models],
            dict(self.labels_at_arrival),
        )

    @property
    def labels_seen(self) -> int:
        return int(sum(self.mixer.labels.tolist()))

    @property
    def history_readings(self) -> list[str]:
        """The features whose recent past is followed now. A pattern's field joins them with its first label."""
        history = self._shared.get(History)
        return history.readings if isinstance(history, History) else []

    def age(self, labels_ago: int = 0) -> float:
        """Half-lives gone by."""
        return self._half_lives + (self.labels_since - labels_ago) / (self.spec.model.half_life or math.inf)

    def max_tokens_at(self, update_seq: int) -> int:
        earlier = (limit.max_tokens for limit in self._earlier_limits if update_seq < limit.until_seq)
        return next(earlier, self.spec.limits.max_tokens)

    def drop_unheld_words(self) -> None:
        """Finish erasing. It takes a pass over every table, so a run of erasures shares one.

        It comes before any other op, and before the model is measured or saved, so no result depends on when.
        """
        if self.has_unheld_words:
            self.has_unheld_words = False
            for each in self.feature_models:
                each.drop_unheld()

    @property
    def has_ample_room(self) -> bool:
        """Whether, in its present shape, no batch of labels could take it past `max_model_bytes`."""
        if self._room.shape is not self.shape or self.update_seq > self._room.until_seq:
            most = total_size([self.size(), *(each.most_growth(2 * _BATCH_LABELS) for each in self.feature_models)])
            is_ample = self.bytes(most, len(self.classes)) <= self.spec.limits.max_model_bytes
            self._room = _Room(self.shape, self.update_seq + _BATCH_LABELS, is_ample)
        return self._room.is_ample

    def size(self) -> Size:
        self.drop_unheld_words()
        return total_size([size_of(each) for each in self.feature_models])

    def bytes(self, size: Size, classes: int, new_features: Collection[FeatureOptions] = ()) -> int:
        """What the model would take with features of that size, and so many classes."""
        found = size.fixed + size.per_class * classes
        for name, present in self._sources.items():
            kind = JOINT_MODELS[name]
            sources = len(present) + sum(map(kind.reads, new_features))
            if kind.applies(self.spec, min(sources, 2)):  # even once it has too many, so that the size never falls
                found += kind.bytes(self.spec, sources, classes)
        return found

    def unusable_rows(self, events: EventBatch) -> RowErrors:
        """Read the batch's columns, and say which events cannot be scored. See `Fields.worded`."""
        for each in self.feature_models_for(events, learning=False):
            if not each.is_derived:  # those values come once the event is taken
                each.column(events)
        return self.fields.unusable_rows(events)

    def feature_models_for(self, events: EventBatch, learning: bool) -> list[SomeFeatureModel]:
        """Those that have work to do. Of thousands of wildcard fields, an event may have only a few."""
        if len(self.feature_models) <= _FEW_FEATURE_MODELS or (learning and self.spec.context.forgets):
            return self.feature_models
        present = events.field_names()
        return [each for each in self.feature_models if each.shared or each.features[0].name in present]

    def workspace(self, steps: Array) -> Workspace:
        workspace = Workspace(steps, *self.shape)
        workspace.update_seq = self.update_seq
        return workspace

    def add_class(self, name: str) -> None:
        """One feature model at a time, so that memory never holds two copies of the whole."""
        if self.labels_seen >= max(_LATE_AFTER_LABELS, _LATE_AFTER_LABELS_PER_CLASS * len(self.classes)):
            self.labels_at_arrival[len(self.classes)] = self.mixer.labels.astype(np.int64).tolist()
        self.classes.add(name)
        self.mixer.add_class(name)
        for each in self.feature_models:
            each.add_class()
        for joint in self.joint_models:
            joint.add_class()
        self._update_shape()
        self.update_visible()

    def add_features(self, names: list[str]) -> None:
        """Add these, and the history of any reading that lacks one."""
        options = {name: found for name in names if (found := self.spec.options(name))}
        if self.spec.history:
            followed = set(self.history_readings)
            present = sorted(
                (feature.channel, feature.name) for each in self.feature_models for feature in each.features
            )
            for name in [*(name for _, name in present if name in self.fields.known), *options]:
                options |= {} if name in followed else self.spec.history_of(name)
        share = _numeric_share(self._numeric_features + sum(each.is_numeric for each in options.values()))
        first_weights: list[float] = []
        added = []
        for name, own in options.items():
            kind = own.model_class(self.spec.context)
            feature = Feature(name, own, self.mixer.channels + len(first_weights), self.update_seq)
            first_weights += kind.first_weights(feature, share)
            added.append(StoredFeature(feature, empty_statistics(feature, self.spec.context, len(self.classes))))
        self.mixer.add_channels(first_weights)
        self._install(added)
        self._update_joint_models()
        self._update_shape()

    def add_declared(self) -> None:
        """Add the classes and the features that the spec names, and that the model lacks."""
        for name in self.spec.declared_classes:
            if self.classes.find(name) is None:
                self.add_class(name)
        self.add_features([name for name in self.fields.plain + self.fields.derived if name not in self.fields.known])

    def update_visible(self) -> None:
        """`visible` has the classes that predictions show, by index. It is replaced, never changed."""
        self.hidden = set(np.flatnonzero(~self.mixer.is_visible).tolist())
        visible = {k: name for k, name in enumerate(self.classes.names) if k not in self.hidden}
        if visible != self.visible:  # or every correction would void what others keep for it
            self.visible = visible

    def _install(self, features: list[StoredFeature]) -> None:
        context = self.spec.context
        groups: dict[tuple[ModelClass, str], list[StoredFeature]] = {}
        for stored in features:
            options = stored.feature.options
            kind = options.model_class(context)
            groups.setdefault((kind, "" if kind.shared else stored.feature.name), []).append(stored)
            self._numeric_features += options.is_numeric
            self.column_bytes += options.column_bytes
        for (kind, _), members in groups.items():
            own = [member.feature for member in members]
            statistics = [member.statistics for member in members]
            self.mixer.mark_fleeting([feature.channel + place for feature in own for place in kind.fleeting])
            if kind in self._shared:
                self._shared[kind].add_features(own, statistics)
                continue
            self.feature_models.append(kind(own, statistics, context))
            if kind.shared:
                self._shared[kind] = self.feature_models[-1]
        self.feature_models.sort(key=lambda each: isinstance(each, History))  # last, as it needs the groups' scales
        self.fields.add(feature.name for feature, _ in features if not HistoryTrees.reads(feature.options))
        for name, sources in self._sources.items():
            sources += [feature for feature, _ in features if JOINT_MODELS[name].reads(feature.options)]

    def _update_joint_models(self) -> None:
        """Have just those that apply, each with all its sources."""
        present = {each.own.kind: each for each in self.joint_models}
        self.joint_models = []
        for name, sources in self._sources.items():
            kind = JOINT_MODELS[name]
            if not kind.applies(self.spec, len(sources)):
                continue
            joint = present.get(name)
            if joint is None:
                own = JointChannel(name, self.mixer.channels, self.update_seq)
                # One that joins a model with labels knows less than the rest do, so it must earn its say.
                self.mixer.add_channels([0.0 if self.labels_seen else _FIRST_JOINT_WEIGHT])
                joint = kind(own, sources, kind.empty(len(sources), len(self.classes)), self.spec)
            elif len(sources) > len(joint.sources):
                joint.add_sources(sources[len(joint.sources) :], self.update_seq)
            self.joint_models.append(joint)

    def _plain_channels(self) -> list[int]:
        """Return those that the model would have without `[history]`."""
        found = [each.own.channel for each in self.joint_models if not isinstance(each, HistoryTrees)]
        for each in self.feature_models:
            if not isinstance(each, History):
                found += [feature.channel + place for feature in each.features for place in range(len(each.channels))]
        return found

    def _update_shape(self) -> None:
        if isinstance(self.mixer, BlendedMixer):
            self.mixer.set_plain_channels(self._plain_channels())
        half_life = self.spec.model.half_life
        decay = 2 ** (-1 / half_life) if half_life else 1.0
        self.shape = Shape(
            self.mixer.channels,
            len(self.classes),
            decay,
            _numeric_share(self._numeric_features),
            bool(self.joint_models),
        )


def mixer_class(spec: Spec) -> type[Mixer]:
    return BlendedMixer if spec.history else MIXERS[spec.model.method]


def size_of(feature_model: SomeFeatureModel) -> Size:
    """With what it takes to have the features at all."""
    own = feature_model.size()
    overhead = _BYTES_PER_FEATURE * len(feature_model.features)
    if not feature_model.shared:
        overhead += _BYTES_PER_UNSHARED_MODEL
    return Size(own.fixed + overhead, own.per_class)


def total_size(parts: list[Size]) -> Size:
    return Size(sum(part.fixed for part in parts), sum(part.per_class for part in parts))


def _numeric_share(numeric_features: int) -> float:
    return 1 / math.sqrt(numeric_features or 1)
