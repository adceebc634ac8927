"""Whether the order of a file gives its labels away, and how late they must come for that to stop.

Test-then-train on a history tells the model each label before the next event. Where neighbours share their label, as
in a fault that lasts, the model then need only repeat it, which a live stream with late labels does not allow.

The measure is a class's autocorrelation: how much likelier it is some labels after itself than anywhere. Each class is
taken alone, since the rare one is what people act on, and at many lags, since a file may interleave several machines.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from streamnb.compiled import Array

Order = Literal["mixed", "runs", "sorted"]

_LAGS = 50
_TELLING = 0.2  # an autocorrelation
_CHANCE = 1e-3  # at most, that a shuffled file is taken for one with runs
_USUAL_DELAY = 300  # labels
_IN_PLACE = 0.9  # of a class's labels, in a sorted file


class LabelOrder(NamedTuple):
    kind: Order
    delay: int = 0  # in events, after which a label says little about the next one


def label_order(labels: Sequence[str | None]) -> LabelOrder:
    """Judge the labels of a file's events, with None for an event that has none.

    >>> label_order((["ok"] * 90 + ["fault"] * 30) * 60 + ["ok"])
    LabelOrder(kind='runs', delay=300)
    >>> label_order(["ok"] * 900 + ["fault"] * 100).kind
    'sorted'
    """
    numbers: dict[str, int] = {}
    classes = np.array([numbers.setdefault(label, len(numbers)) for label in labels if label is not None], np.int64)
    if len(numbers) < 2 or not (in_runs := _classes_in_runs(classes)).any():
        return LabelOrder("mixed")
    # The first events are scored before any label has come, so the delay must stay a small part of the file.
    delay = max(min(_USUAL_DELAY, len(classes) // 20), 1)
    while 2 * delay <= len(classes) // 4 and _autocorrelations(classes, delay)[:, in_runs].mean(0).max() > _TELLING:
        delay *= 2
    return LabelOrder("sorted" if _is_sorted(classes) else "runs", round(delay * len(labels) / len(classes)))


def _autocorrelations(classes: Array, after: int) -> Array:
    """[lag, class], for the lags that follow `after`."""
    counts = np.bincount(classes)
    shares = counts / len(classes)
    repeats = []
    for lag in range(after + 1, after + 2 + min(_LAGS, len(classes) // 10)):
        later = classes[lag:]
        repeats.append(np.bincount(later[later == classes[:-lag]], minlength=len(counts)))
    return np.array((np.array(repeats) / counts - shares) / (1 - shares))


def _classes_in_runs(classes: Array) -> Array:
    """By Chernoff's bound, since two neighbours of a rare class would pass a test that assumes a normal curve."""
    counts = np.bincount(classes)
    shares = counts / len(classes)
    found = _autocorrelations(classes, 0)
    strongest = found.max(axis=0)
    again = np.clip(shares + strongest * (1 - shares), 1e-12, 1 - 1e-12)
    surprise = counts * (again * np.log(again / shares) + (1 - again) * np.log((1 - again) / (1 - shares)))
    return np.array((strongest > _TELLING) & (surprise > math.log(found.size / _CHANCE)))


def _is_sorted(classes: Array) -> bool:
    """Whether each class has one block of the file, but for a few strays. A fault in mid-file splits the good rows."""
    counts = np.bincount(classes)
    places = np.split(np.argsort(classes, kind="stable"), counts.cumsum()[:-1])
    blocks = np.argsort([np.median(each) for each in places])
    in_place = np.bincount(classes, classes == np.repeat(blocks, counts[blocks]))
    is_large = counts >= 10  # a mistyped label is no block
    return bool(is_large.sum() >= 2 and (in_place >= _IN_PLACE * counts)[is_large].all())
