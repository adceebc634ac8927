"""What a model holds, for people: its summary, and events drawn from it."""

from typing import Any

import numpy as np

from streamnb.errors import ConfigError, StateError, shown
from streamnb.model import layer
from streamnb.model.compiled import Array
from streamnb.model.features.block import Event, draw
from streamnb.model.model import Model
from streamnb.model.sheet import STEP, WARMING_UP
from streamnb.settings import did_you_mean


def prior(model: Model) -> tuple[Array, bool]:
    """What an event with no evidence gets, and whether the model is still warming up."""
    sheet = model.sheet(np.zeros(1, STEP))
    model.weigh(sheet, 0)
    return sheet.probabilities[0], bool(sheet.steps["flags"][0] & WARMING_UP)


def describe(model: Model) -> dict[str, Any]:
    shares, warming_up = prior(model)
    features = []
    for block in model.blocks:
        for index, feature in enumerate(block.features):
            summary = {"type": feature.options.type} | block.describe(index, model.classes.names)
            summary["classes"] = {name: summary["classes"][name] for name in model.visible.values()}
            if model.spec.weighted:
                trust = model.by_channel[layer.TRUST, feature.channel :].tolist()
                summary["weights"] = {name or "all": weight for name, weight in zip(block.channels, trust)}
            features.append((feature.channel, feature.name, summary))
    return {
        "method": model.spec.model.method,
        "labels_seen": model.labels_seen,
        "warming_up": warming_up,
        "classes": {name: int(model.by_class[layer.LABELS, k]) for k, name in model.visible.items()},
        "priors": {name: shares[k].item() for k, name in model.visible.items()},
        "features": {name: summary for _, name, summary in sorted(features)},
    }


def sample(model: Model, count: int, label: str | None, random: np.random.Generator) -> list[Event]:
    """Labeled events, of one class or of all in proportion to the prior."""
    shares = prior(model)[0] * (model.by_class[layer.LABELS] > 0)
    if label is not None:
        wanted = model.classes.find(label)
        if wanted is None or not shares[wanted]:
            taught = [name for name, share in zip(model.classes.names, shares) if share]
            raise ConfigError(f"the model has no examples of {shown(label)}{did_you_mean(label, taught)}")
        shares = shares * (np.arange(len(shares)) == wanted)
    if not shares.any():
        raise StateError("the model has learned no labels yet, so there is nothing to draw from")
    labels = draw(shares, count, random)
    events: list[Event] = [{} for _ in labels]
    for k in np.unique(labels).tolist():
        own = [events[row] for row in np.flatnonzero(labels == k)]
        for block in model.blocks:
            for index, feature in enumerate(block.features):
                for event, value in zip(own, block.sample(index, k, len(own), random)):
                    event[feature.name] = value
        for event in own:
            event[model.spec.events.label] = model.classes.names[k]
    return events
