"""Classes that first appeared when the model already had many labels.

Unless classes are declared, a label that is renamed in mid-stream is simply a new class. The old one's probability
drains away, its alerts stop, and no other figure need show it.
"""

from heapq import nlargest
from typing import NamedTuple

import numpy as np

from streamnb.errors import counted, shown
from streamnb.model.model import Model
from streamnb.pipeline.pipeline_settings import AlertSettings
from streamnb.schema.values import class_key

_MOST_NAMED = 20
_NEWS_FOR = 10_000  # labels
_FEWEST_EXPECTED = 6  # labels of a class, for their absence to mean something
_DRIED_UP = 0.2  # of the labels that its earlier share foretold


class LateClass(NamedTuple):
    name: str
    labels: int
    labels_before: int  # of all classes, when it appeared
    labels_since: int
    replaces: str | None  # an older class whose labels have dried up since
    silences_alert: bool  # the alert names that class

    @property
    def needs_attention(self) -> bool:
        return self.replaces is not None or self.labels_since < _NEWS_FOR

    @property
    def sentence(self) -> str:
        text = f"the class {shown(self.name)} first appeared after {counted(self.labels_before, 'label')}"
        if self.replaces:
            text += f", and labels of {shown(self.replaces)} have all but stopped since"
        return text + (", though the alert goes by that class" if self.silences_alert else "")


def late_classes(model: Model, alert: AlertSettings | None) -> list[LateClass]:
    """List those with the most labels. One that the config names is expected, and one with no label left is gone."""
    named = set(map(class_key, alert.named if alert else ()))
    expected = named | model.spec.declared_keys
    names, labels = model.classes.names, model.mixer.labels
    late = [k for k in model.labels_at_arrival if labels[k] and class_key(names[k]) not in expected]
    found = []
    for k in nlargest(_MOST_NAMED, late, key=lambda k: labels[k]):
        before = np.array(model.labels_at_arrival[k])
        since = max(model.labels_seen - int(before.sum()), 0)
        foretold = before / before.sum() * since
        has_dried_up = (foretold >= _FEWEST_EXPECTED) & (labels[:k] - before < _DRIED_UP * foretold)
        # A stray label replaces nothing, though another class may have dried up.
        candidates = np.flatnonzero(has_dried_up & (labels[k] >= _DRIED_UP * foretold)).tolist()
        old = min(candidates, key=lambda j: abs(np.log(foretold[j] / labels[k])), default=None)
        replaces = None if old is None else names[old]
        silences = replaces is not None and class_key(replaces) in named
        found.append(LateClass(names[k], int(labels[k]), int(before.sum()), since, replaces, silences))
    return found
