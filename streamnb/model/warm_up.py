"""Compiling a model's kernels, or loading them from disk, so that no event waits for that."""

from streamnb.model import ops
from streamnb.model.mixers.base import Mixer
from streamnb.model.model import Model
from streamnb.model.state import ModelState
from streamnb.schema.events import Event, EventBatch


def warm_up(model: Model) -> None:
    """Run a spare model with one feature of each class, among them those that a pattern may yet bring."""
    spare = Model(ModelState(model.spec, Mixer.empty(0, 0, model.version), version=model.version))
    spare.add_class("any")
    examples = {type(each): each.features[0].name for each in model.feature_models}
    names = [*examples.values(), *(source.name for each in model.joint_models for source in each.sources[:2])]
    names += [pattern.replace("*", digit) for pattern in model.fields.patterns for digit in "01"]
    spare.add_features(names)
    events = EventBatch([Event(dict.fromkeys(spare.fields.known))])
    ops.learn(spare, ops.Ops(events, [None]))
    for each in spare.feature_models:
        each.observe(events)
    if model.spec.limits.max_model_bytes:
        for each in spare.feature_models:
            each.growth(events)
