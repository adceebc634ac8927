"""Compiling a model's kernels, or loading them from disk, so that no event waits for that."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from streamnb.model import ops
from streamnb.model.features.base import SomeFeatureModel
from streamnb.model.mixers import passage_choice
from streamnb.model.mixers.base import Mixer
from streamnb.model.model import Model
from streamnb.model.state import ModelState
from streamnb.schema.events import Event, EventBatch
from streamnb.schema.history_fields import is_history_field
from streamnb.schema.steps import STEP

_LABELS_TO_REACH_EVERY_CHANNEL = 32  # a group's first readings, and then a feature's, reach no covariance
Step = Callable[[], object]


class Steps(NamedTuple):
    """Each compiles some kernels. They may be taken in any order."""

    features: list[Step]
    others: list[Step]


def warm_up_steps(model: Model) -> Steps:
    spare = _spare(model)
    events = EventBatch([Event(dict.fromkeys(spare.fields.known))])
    workspace = spare.workspace(np.zeros(1, STEP))

    def run(feature_model: SomeFeatureModel) -> None:
        feature_model.score_and_learn(events, workspace)
        feature_model.observe(events)
        feature_model.warm_up()
        if not model.has_ample_room:
            feature_model.growth(events)

    joint_steps = [partial(each.score_and_learn, workspace) for each in spare.joint_models]
    return Steps(
        [partial(run, each) for each in spare.feature_models],
        [partial(spare.mixer.score_and_learn, workspace), passage_choice.warm_up, *joint_steps[::-1]],
    )


def warm_up_unlearning(model: Model) -> None:
    """These kernels are many, and usually wait for the first correction."""
    spare = _spare(model)
    rows = [Event(dict.fromkeys(spare.fields.known, str(n % 2))) for n in range(_LABELS_TO_REACH_EVERY_CHANNEL)]
    last = ops.AppliedLabel("any", 1.0, 0, 0.0)
    ops.learn(spare, ops.Ops(EventBatch(rows), ["any"] * len(rows), applied={len(rows) - 1: last}))
    ops.learn(spare, ops.Ops(EventBatch(rows[-1:]), [None], unlearn={0: last}, erase={0}))


def _spare(model: Model) -> Model:
    """With one feature of each class, among them those that a pattern may yet bring."""
    spare = Model(ModelState(model.spec, Mixer.empty(0, 0)))
    spare.add_class("any")
    examples = {type(each): each.features[0].name for each in model.feature_models}
    names = [*examples.values(), *(source.name for each in model.joint_models for source in each.sources[:2])]
    names += [pattern.replace("*", digit) for pattern in model.fields.patterns for digit in "01"]
    spare.add_features([name for name in names if not (model.spec.history and is_history_field(name))])
    return spare
