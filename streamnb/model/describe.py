"""What a model holds, for people: its summary, and events drawn from it."""

from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from streamnb.compiled import Array
from streamnb.errors import ConfigError, StateError, shown
from streamnb.model.features.base import SomeFeatureModel, draw
from streamnb.model.features.history import History
from streamnb.model.model import Model
from streamnb.schema.steps import STEP, WARMING_UP
from streamnb.sections import Table, did_you_mean


class FeatureDescription(TypedDict):
    type: str
    size: NotRequired[int]  # these two for a feature with an open set of values
    pruned: NotRequired[int]
    classes: dict[str, Table]
    weights: NotRequired[dict[str, float]]  # the mixer's, by channel


class Description(TypedDict):
    """As `inspect --json` prints it."""

    method: str
    labels_seen: int
    warming_up: bool
    bytes: int  # as `limits.max_model_bytes` counts them
    classes: dict[str, int]
    priors: dict[str, float]
    features: dict[str, FeatureDescription]
    joint_channels: dict[str, float]  # the mixer's weight for each


class Prior(NamedTuple):
    shares: Array  # what an event with no evidence gets
    warming_up: bool


def prior(model: Model) -> Prior:
    workspace = model.workspace(np.zeros(1, STEP))
    model.mixer.score_and_learn(workspace)
    return Prior(workspace.probabilities[0], bool(workspace.steps["flags"][0] & WARMING_UP))


def describe(model: Model) -> Description:
    shares, warming_up = prior(model)
    features = [(feature, each, i) for each in _configured(model) for i, feature in enumerate(each.features)]
    features.sort(key=lambda entry: entry[0].channel)
    return {
        "method": model.spec.model.method,
        "labels_seen": model.labels_seen,
        "warming_up": warming_up,
        "bytes": model.bytes(model.size(), len(model.classes)),
        "classes": {name: int(model.mixer.labels[k]) for k, name in model.visible.items()},
        "priors": {name: shares[k].item() for k, name in model.visible.items()},
        "features": {feature.name: _describe_feature(model, each, index) for feature, each, index in features},
        "joint_channels": {
            each.own.kind: sum(model.mixer.channel_weights(each.own.channel, 1) or []) for each in model.joint_models
        },
    }


def _configured(model: Model) -> list[SomeFeatureModel]:
    """Leave out the readings' history, which people know as one channel."""
    return [each for each in model.feature_models if not isinstance(each, History)]


def _describe_feature(model: Model, feature_model: SomeFeatureModel, index: int) -> FeatureDescription:
    feature = feature_model.features[index]
    by_class = feature_model.summarise_classes(index, model.classes.names)
    description: FeatureDescription = {
        "type": feature.options.type,
        "classes": {name: by_class[name] for name in model.visible.values()},
    }
    if table := feature_model.table_size():
        description["size"] = table.entries
        description["pruned"] = table.pruned
    if weights := model.mixer.channel_weights(feature.channel, len(feature_model.channels)):
        description["weights"] = dict(zip(feature_model.channels, weights))
    return description


def sample(model: Model, count: int, label: str | None, random: np.random.Generator) -> list[Table]:
    """Labeled events, of one class or of all in proportion to the prior."""
    shares = prior(model).shares * (model.mixer.labels > 0)
    if label is not None:
        wanted = model.classes.find(label)
        if wanted is None or not shares[wanted]:
            taught = [name for name, share in zip(model.classes.names, shares) if share]
            raise ConfigError(f"the model has no examples of {shown(label)}{did_you_mean(label, taught)}")
        shares = shares * (np.arange(len(shares)) == wanted)
    if not shares.any():
        raise StateError("the model has learned no labels yet, so there is nothing to draw from")
    labels = draw(shares, count, random)
    events: list[Table] = [{} for _ in labels]
    other_fields = {name: value for each in model.feature_models for name, value in each.sample_other_fields().items()}
    for k in np.unique(labels).tolist():
        own = [events[row] for row in np.flatnonzero(labels == k)]
        for each in _configured(model):
            for index, feature in enumerate(each.features):
                name = feature.options.sources(feature.name)[0]  # so that the model can read its own samples
                for event, value in zip(own, each.sample(index, k, len(own), random)):
                    event[name] = value
        for event in own:
            event |= other_fields
            event[model.spec.events.label_field] = model.classes.names[k]
    return events
