"""What could be had without looking at the features."""

from typing import Any

import numpy as np

from streamnb.model import layer
from streamnb.model.compiled import Array
from streamnb.model.model import Model
from streamnb.pipeline.quality import Graded
from streamnb.pipeline.scores import scores


def baselines(truths: Array, scored: Array, classes: list[str], delay: int, trained: Model | None) -> dict[str, Any]:
    """Each knows the labels that the model knew: those of training, or else those `delay` or more events back."""
    hits = np.eye(len(classes))[truths]
    known = np.concatenate([np.zeros((delay + 1, len(classes))), hits])[: len(truths)]
    counts = known.cumsum(axis=0)
    if trained:
        counts[:] = 0
        counts[:, : len(trained.classes)] = trained.by_class[layer.LABELS]
    shares = (counts + 1) / (counts + 1).sum(axis=1, keepdims=True)
    base_rate = scores(Graded(truths[scored], shares[scored]), classes)
    found = {"base_rate": {name: base_rate[name] for name in ("accuracy", "macro_f1", "log_loss", "brier_score")}}
    if not trained:
        repeat = scores(Graded(truths[scored], known[scored]), classes)
        found["repeat_last_label"] = {name: repeat[name] for name in ("accuracy", "macro_f1")}
    return found
