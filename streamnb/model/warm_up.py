"""Compiling a model's kernels, or loading them from disk, so that no event waits for that."""

from streamnb.model import ops
from streamnb.model.mixers.base import Mixer
from streamnb.model.model import Model
from streamnb.model.state import ModelState
from streamnb.schema.events import Event, EventBatch

_LABELS_TO_REACH_EVERY_CHANNEL = 32  # a group's first readings, and then a feature's, reach no covariance


def warm_up(model: Model, unlearning: bool = False) -> None:
    """Run a spare model with one feature of each class, among them those that a pattern may yet bring.

    The kernels for `unlearning` are many, and by default wait for the first correction.
    """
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
    if unlearning:
        rows = [Event(dict.fromkeys(spare.fields.known, str(n % 2))) for n in range(_LABELS_TO_REACH_EVERY_CHANNEL)]
        last = ops.AppliedLabel("any", 1.0, 0, 0.0)
        ops.learn(spare, ops.Ops(EventBatch(rows), ["any"] * len(rows), applied={len(rows) - 1: last}))
        ops.learn(spare, ops.Ops(EventBatch(rows[-1:]), [None], unlearn={0: last}, erase={0}))
