"""What the recent labels say about the whole stream, where people label some kinds of event more than others.

If only alerts are looked at, every labeled defect was caught. The method is post-stratification. The rules, and why:

1. **Labels are counted as they are while each kind of prediction gets them about as often.** A kind is whether it
   was an alert, and whether it was chosen for review as uncertain.
2. **Otherwise a label stands for its share of the alerts, or of the other events.** One that came in its event's own
   row stands for itself.
3. **Where reviewers follow `[review]`, only its random draw is a fair sample.** The uncertain events are not typical.
4. **With no fair sample, or too small a one, recall is unknown.** So it is if the unalerted events that get labels are
   mostly misses: those are complaints, and say nothing of how many went unnoticed.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from streamnb.compiled import Array
from streamnb.pipeline.quality.prequential import Decision, Graded, Labeling, kinds_of

Basis = Literal["counted", "estimated", "unknown"]

_UNEVEN = 1.5  # the ratio of two kinds' chances of a label
_SURPRISE = 6.0  # in nats, beyond which that is no accident
_FEWEST = 20  # labels in a fair sample of part of the events
_WIDEST = 0.5  # of an interval of recall that says something


class Sample(NamedTuple):
    basis: Basis
    graded: Graded  # with weights, if the basis is "estimated"
    recall_range: tuple[float, float] | None = None  # a 95% interval of the alert's estimated recall


def representative(graded: Graded, labeling: Labeling, alert_classes: list[int], has_ledger: bool) -> Sample:
    """Weight the labels so that they stand for the stream, if they need that and allow it.

    With no ledger, a label cannot be traced to the prediction that its event got, so nothing is estimated.
    """
    predicted, labeled = labeling
    is_sampled = graded.decisions & Decision.SAMPLED > 0
    follows_review = [_is_uneven(predicted[alert], labeled[alert]) for alert in (0, 1)]
    if not is_sampled.any() or not (any(follows_review) or _is_uneven(predicted.sum(axis=1), labeled.sum(axis=1))):
        return Sample("counted", graded)
    if not has_ledger:
        return Sample("unknown", graded)
    is_alert = graded.decisions & Decision.ALERT > 0
    is_drawn = graded.decisions & Decision.DRAWN > 0
    stands_for = np.zeros(len(graded.truths))
    for alert in (0, 1):
        if not predicted[alert].any():
            continue
        is_fair = is_sampled & (is_alert == alert) & (is_drawn if follows_review[alert] else True)
        if is_fair.sum() < min(_FEWEST, predicted[alert].sum() / 2):
            return Sample("unknown", graded)
        stands_for[is_fair] = predicted[alert].sum() / is_fair.sum()
    is_fair = stands_for > 0
    weights = np.where(is_sampled, stands_for / stands_for[is_fair].min(), 1.0)
    weighted = graded._replace(weights=weights).take(weights > 0)
    if not alert_classes:
        return Sample("estimated", weighted)
    is_wanted = np.isin(graded.truths, alert_classes)
    alerts, others = is_fair & is_alert, is_fair & ~is_alert
    if not (alerts.any() and others.any()):
        return Sample("estimated", weighted) if is_wanted[is_fair].mean() <= 0.5 else Sample("unknown", graded)
    ratio = float(weights[others][0] / weights[alerts][0])
    low, high = _recall_range(int(is_wanted[alerts].sum()), int(is_wanted[others].sum()), ratio)
    if is_wanted[others].mean() > 0.5 or high - low > _WIDEST:
        return Sample("unknown", graded)
    return Sample("estimated", weighted, (low, high))


def sampled_kinds(graded: Graded) -> Array:
    """Each label's kind of prediction, or -1 if it came in its event's own row."""
    return np.where(graded.decisions & Decision.SAMPLED > 0, kinds_of(graded.decisions), -1)


def _is_uneven(predicted: Array, labeled: Array) -> bool:
    """Whether one of two kinds of prediction gets labels clearly more often than the other, by a G-test."""
    if not (predicted.all() and labeled.any()):
        return False
    rates = labeled / predicted
    expected = labeled.sum() * predicted / predicted.sum()
    surprise = labeled @ np.log(np.maximum(labeled, 1) / expected)
    return bool(rates.max() > _UNEVEN * rates.min() and surprise > _SURPRISE)


def _recall_range(caught: int, missed: int, weight_of_a_miss: float) -> tuple[float, float]:
    """Return an interval for recall, from the log odds, with half an event added to each count."""
    odds = weight_of_a_miss * (missed + 0.5) / (caught + 0.5)
    reach = math.exp(2 * math.sqrt(1 / (missed + 0.5) + 1 / (caught + 0.5)))
    return 1 / (1 + odds * reach) if caught else 0.0, 1 / (1 + odds / reach) if missed else 1.0
