"""Whether predictions are getting better or worse, and since when. The rules, and why:

1. **A mean is compared with a mean.** Most losses are near zero and a few are large, so a median of blocks lies far
   below the mean of the very same labels.
2. **A recent rise must be unlikely under any order of the latest losses.** The test is Chernoff's bound on their own
   distribution, since three confident mistakes close together would pass one that assumes a normal curve.
3. **A rise that fills that whole window** is found against the learning curve, less its first quarter.
4. **Labels of one kind are compared with each other.** Alerts have larger losses than other events, so where they
   get more of the labels, a change in who is labeled must not pass for a change in the model.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from streamnb.compiled import Array
from streamnb.pipeline.quality.prequential import CurvePoint

LEAST_LABELS = 200
_SHORTEST = 50
_CAP = 3.0  # so that a few confident mistakes do not decide
_SURPRISE = 12.5  # in nats, as five standard deviations of a normal curve are
# The bound is the best of these. Larger ones would heed how near zero the small losses are, which wanders by itself.
_TILTS = np.geomspace(0.01, 2, 32)[:, None]
_SIGMAS = 4.5
_SMALLEST_CHANGE = 0.02
_LASTING_RISE = 1.5


class Trend(NamedTuple):
    direction: Literal["better", "steady", "worse"]
    before: float  # log loss
    now: float
    labels: int  # how many of the latest `now` is over
    earlier_labels: int  # and how many before those `before` is over


def trend(losses: Array, curve: Sequence[CurvePoint] = ()) -> Trend | None:
    """Judge the latest `losses`, oldest first, and the `curve` that ends with them. None while there are too few."""
    if len(losses) < LEAST_LABELS:
        return None
    if found := _recent_rise(losses):
        return found
    splits = _splits(losses, curve)
    if worse := _lasting_rise(losses, splits):
        return worse
    found = splits[-1] if splits else _split(losses, len(losses) // 2)
    noise = 2 * float(losses.std()) * _spread(found)
    return found._replace(direction="better") if found.now < 0.95 * found.before - noise else found


def trend_within(losses: Array, kinds: Array) -> Trend | None:
    """Judge each kind of label alone: give one that is worse, or else the commonest. Negative kinds are left out."""
    counts = np.bincount(kinds[kinds >= 0])
    found = [each for kind in np.argsort(-counts) if (each := trend(losses[kinds == kind]))]
    return next((each for each in found if each.direction == "worse"), found[0] if found else None)


def _split(losses: Array, latest: int) -> Trend:
    return Trend("steady", float(losses[:-latest].mean()), float(losses[-latest:].mean()), latest, len(losses) - latest)


def _spread(split: Trend) -> float:
    """The standard error of its difference, for losses with a standard deviation of one."""
    return float(np.sqrt(1 / split.labels + 1 / split.earlier_labels))


def _splits(losses: Array, curve: Sequence[CurvePoint]) -> list[Trend]:
    """The means on either side of each point of the curve that is older than the losses."""
    if not curve:
        return []
    labels, means = np.array(curve).T
    sums = (np.diff(labels, prepend=0) * means).cumsum()
    old = int(np.count_nonzero(labels <= labels[-1] - len(losses)))
    first = old // 4
    found = []
    for point in range(first + 1, old):
        earlier, later = int(labels[point] - labels[first]), int(labels[-1] - labels[point])
        if earlier >= LEAST_LABELS:
            before, now = (sums[point] - sums[first]) / earlier, (sums[-1] - sums[point]) / later
            found.append(Trend("steady", float(before), float(now), later, earlier))
    return found


def _lasting_rise(losses: Array, splits: list[Trend]) -> Trend | None:
    if not splits:
        return None
    best = max(splits, key=lambda each: (each.now - each.before) / _spread(each))
    present = min(best.now, losses.mean(), losses[-LEAST_LABELS:].mean())
    is_large = present > _LASTING_RISE * best.before + _SMALLEST_CHANGE
    is_sure = best.now - best.before > _SIGMAS * losses.std() * _spread(best)
    return best._replace(direction="worse") if is_large and is_sure else None


def _recent_rise(losses: Array) -> Trend | None:
    capped = np.minimum(losses, _CAP)
    sizes = np.arange(_SHORTEST, len(capped) - 2 * _SHORTEST + 1)
    others = len(capped) - sizes
    sums = capped[::-1].cumsum()[sizes - 1]
    now, before = sums / sizes, (capped.sum() - sums) / others
    surprises = np.where(now > before, sizes * _rate(capped, now) + others * _rate(-capped, -before), 0)
    best = int(surprises.argmax())
    size, rise = int(sizes[best]), now[best] - before[best]
    has_recovered = capped[-min(size, LEAST_LABELS) :].mean() < before[best] + rise / 3
    if surprises[best] < _SURPRISE or rise < _SMALLEST_CHANGE or has_recovered:
        return None
    return _split(losses, size)._replace(direction="worse")


def _rate(values: Array, means: Array) -> Array:
    """Cramér's rate: n of the values, drawn at random, reach such a mean with a chance of at most exp(-n × this)."""
    cumulants = np.log(np.exp(_TILTS * values).mean(axis=1, keepdims=True))
    return np.array((_TILTS * means - cumulants).max(axis=0, initial=0))
