"""What could be had without looking at the features."""

import numpy as np

from streamnb.compiled import Array
from streamnb.pipeline.quality.prequential import Graded
from streamnb.pipeline.quality.scores import scores

Baselines = dict[str, dict[str, float]]  # each baseline's measures


def baselines(truths: Array, scored: Array, classes: list[str], delay: int, trained_on: Array | None) -> Baselines:
    """Score naive predictors on what the model knew: labels `delay` or more events back, or training's counts."""
    hits = np.eye(len(classes))[truths]
    last_known = np.concatenate([np.zeros((delay + 1, len(classes))), hits])[: len(truths)]
    counts = last_known.cumsum(axis=0)
    if trained_on is not None:
        counts[:] = 0
        counts[:, : len(trained_on)] = trained_on
    shares = (counts + 1) / (counts + 1).sum(axis=1, keepdims=True)
    base_rate = scores(Graded(truths[scored], shares[scored]), classes)
    found = {"base_rate": {name: base_rate[name] for name in ("accuracy", "macro_f1", "log_loss", "brier_score")}}
    if trained_on is None:
        repeat = scores(Graded(truths[scored], last_known[scored]), classes)
        found["repeat_last_label"] = {"accuracy": repeat["accuracy"], "macro_f1": repeat["macro_f1"]}
    return found
