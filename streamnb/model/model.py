"""A model: its classes, its features in blocks, and the layer over them."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamnb.model import layer
from streamnb.model.classes import Classes
from streamnb.model.compiled import Array
from streamnb.model.features.block import Block, BlockType, Context, Event, Feature, Problems, Statistics, Undo
from streamnb.model.fields import Fields
from streamnb.model.names import class_key
from streamnb.model.sheet import STEP, Sheet, SingleRow
from streamnb.model.spec import Spec


@dataclass
class Contents:
    """Everything that a model has learned, in the form in which it is saved and reshaped."""

    spec: Spec
    classes: list[str] = field(default_factory=list)
    features: list[tuple[Feature, Statistics]] = field(default_factory=list)
    by_class: Array = field(default_factory=lambda: np.zeros((layer.STORED, 0)))
    # Channels are never renumbered, since saved evidence refers to them: a dropped feature's stay, unused.
    by_channel: Array = field(default_factory=lambda: np.zeros((2, 0)))
    clock: int = 0  # labels learned plus labels taken back
    half_lives: float = 0.0  # gone by before half_life last changed
    labels_since: int = 0  # learned since then

    def add_class(self, name: str) -> None:
        def widened(array: Array) -> Array:
            return np.concatenate([array, np.zeros((*array.shape[:-1], 1))], -1) if array.ndim > 1 else array

        self.classes = [*self.classes, name]
        self.by_class = widened(self.by_class)
        self.features = [(each, {key: widened(a) for key, a in stored.items()}) for each, stored in self.features]

    def add_features(self, names: list[str]) -> None:
        fields, weighted = Fields(self.spec), self.spec.weighted
        new = {name: options for name in names if (options := fields.options(name))}
        share = numeric_share([*(each.options for each, _ in self.features), *new.values()], weighted)
        trust = self.by_channel[layer.TRUST].tolist()
        for name, options in new.items():
            kind = options.block(weighted)
            self.features.append(
                (Feature(name, options, len(trust), self.clock), kind.empty(options, len(self.classes)))
            )
            trust += kind.first_weights(options, share)
        squares = self.by_channel[layer.TRUST_SQUARES]
        self.by_channel = np.array([trust, np.r_[squares, np.zeros(len(trust) - len(squares))]])


def numeric_share(options: list[Any], weighted: bool) -> float:
    return 1 / math.sqrt(sum(each.block(weighted).numeric for each in options) or 1)


class Model:
    def __init__(self, contents: Contents) -> None:
        self.spec = spec = contents.spec
        self._decay = 2 ** (-1 / spec.model.half_life) if spec.model.half_life else 1.0
        # Complement Naive Bayes is defined without the class prior.
        complement = all(getattr(options, "model", "") == "complement" for options in spec.features.values())
        plain = layer.TEXTBOOK_WITHOUT_PRIOR if complement and spec.model.priors == "learned" else layer.TEXTBOOK
        self._layer_mode = layer.WEIGHTED if spec.weighted else plain, spec.model.min_labels, self._decay
        self._load(contents)

    @classmethod
    def new(cls, spec: Spec) -> "Model":
        contents = Contents(spec)
        for name in spec.declared_classes:
            contents.add_class(name)
        contents.add_features(Fields(spec).plain)
        return cls(contents)

    def contents(self) -> Contents:
        """Views of the live arrays, valid until the model next changes."""
        features = [(each, block.statistics(i)) for block in self.blocks for i, each in enumerate(block.features)]
        features.sort(key=lambda pair: pair[0].channel)
        arrays = self.by_class[: layer.STORED], self.by_channel
        return Contents(self.spec, self.classes.names, features, *arrays, self.clock, self._half_lives, self._since)

    @property
    def labels_seen(self) -> int:
        return int(self.by_class[layer.LABELS].sum())

    def age(self, labels_ago: Any = 0) -> Any:
        """Half-lives gone by. `labels_ago` may be an array."""
        return self._half_lives + (self._since - labels_ago) / (self.spec.model.half_life or math.inf)

    def read(self, events: list[Event], problems: Problems) -> list[Any]:
        """A column for each block. Bad values are noted in `problems`, and read as missing."""
        if self.fields.patterns:
            self.fields.check_newcomers(events, problems)
        return [block.read(events, problems) for block in self.blocks]

    def sheet(self, steps: Array) -> Sheet:
        return Sheet(steps, self._channels, self._width, self.clock, self._decay)

    def gather(self, columns: list[Any], sheet: Sheet) -> None:
        """The first half of a walk: each feature writes its evidence, and learns."""
        if self._width:
            for block, column in zip(self.blocks, columns):
                block.walk(column, sheet)

    def weigh(self, sheet: Sheet, labels: int) -> None:
        """The second half: the layer writes the probabilities, and learns the sheet's `labels` labels."""
        method, min_labels, decay = self._layer_mode
        steps, evidence, out = sheet.steps, sheet.evidence, sheet.probabilities
        layer.walk(self.by_class, self.by_channel, steps, evidence, out, sheet.trust, method, min_labels, decay)
        self.clock += labels
        self._since += labels

    def unlearn(self, event: Event, undo: Undo) -> None:
        for block, column in zip(self.blocks, self.read([event], {})):
            block.unlearn(column, undo)
        own = self.by_class[:, undo.label]
        own[layer.LABELS] = max(own[layer.LABELS] - 1, 0)
        own[layer.WEIGHT] = max(own[layer.WEIGHT] - undo.weight, 0) if own[layer.LABELS] else 0
        self.clock += 1
        self.find_visible()

    def grow(self, label: str, event: Event) -> None:
        """Add the class and the wildcard fields that a labeled event brings."""
        contents = self.contents()
        if self.classes.find(label) is None:
            contents.add_class(label)
        contents.add_features(sorted(self.fields.newcomers(event)))
        self._load(contents)

    def find_visible(self) -> None:
        """A class that is not declared is only shown while it has labels."""
        shown = self.by_class[layer.LABELS] + self.by_class[layer.DECLARED] > 0
        self.hidden = set(np.flatnonzero(~shown).tolist())
        self.visible = {k: name for k, name in enumerate(self.classes.names) if k not in self.hidden}

    def warm_up(self) -> None:
        """Compile, or load from disk, the kernels that scoring and learning need."""
        contents = self.contents()
        spare = Contents(self.spec, ["a"], by_class=np.zeros((layer.STORED, 1)))
        examples = [pattern.replace("*", "0") for pattern in self.fields.patterns]
        kinds = {each.options.block(self.spec.weighted): each.name for each, _ in contents.features}
        spare.add_features([*kinds.values(), *examples])
        model = Model(spare)
        sheet = model.sheet(np.zeros(1, STEP))
        model.gather(model.read([{}], {}), sheet)
        model.weigh(sheet, 0)

    def _load(self, contents: Contents) -> None:
        spec, features = self.spec, [each for each, _ in contents.features]
        self.classes = Classes(contents.classes)
        self.fields = Fields(spec, [each.name for each in features])
        self.clock, self._half_lives, self._since = contents.clock, contents.half_lives, contents.labels_since
        self.by_channel = contents.by_channel.copy()
        self.by_class = np.vstack([contents.by_class, *self._configured(contents.classes)])
        self._channels, self._width = self.by_channel.shape[1], len(self.classes)
        self.single_row = SingleRow(self._channels, self._width, self._decay)
        share = numeric_share([each.options for each in features], spec.weighted)
        context = Context(spec.weighted, self._width, share, spec.limits.max_tokens, spec.limits.max_features)
        groups: dict[tuple[BlockType, str], list[tuple[Feature, Statistics]]] = {}
        for each, stored in contents.features:
            kind = each.options.block(spec.weighted)
            groups.setdefault((kind, "" if kind.shared else each.name), []).append((each, stored))
        self.blocks: list[Block] = [
            kind([each for each, _ in members], [stored for _, stored in members], context)
            for (kind, _), members in groups.items()
        ]
        self.find_visible()

    def _configured(self, names: list[str]) -> tuple[list[float], list[float]]:
        priors, declared = self.spec.model.priors, set(map(class_key, self.spec.declared_classes))
        fixed = {class_key(name): share for name, share in priors.items()} if isinstance(priors, dict) else {}
        shares = [fixed.get(class_key(name), float(priors == "uniform")) for name in names]
        return shares, [float(class_key(name) in declared) for name in names]
