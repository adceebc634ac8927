"""A prediction's real terms: what each feature, or each token, adds to the log-odds of one class over another.

The terms, the prior and the mixer's bias add up to the log-odds exactly.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from streamnb.model.features.base import Contribution, Rivals, SomeFeatureModel
from streamnb.model.ops import Segment
from streamnb.sections import Table


class Reason(NamedTuple):
    contribution: Contribution
    source: SomeFeatureModel | None  # None if only joint models had a say

    def table(self) -> Table:
        """As users see it."""
        name, value, log_odds = self.contribution
        return {"feature": name, "value": value, "weight": log_odds}


def reasons(segment: Segment, row: int, about: Collection[int] = (), most: int | None = None) -> list[Reason]:
    """The largest terms, for or against: of the likeliest of the classes `about`, over the likeliest of the others.

    By default that is the winner over the runner-up. The segment must have been scored with `explain`.
    """
    order = np.argsort(-segment.workspace.probabilities[row], kind="stable").tolist()
    first = next((k for k in order if k in about), order[0])
    rivals = Rivals(row, first, next((k for k in order if k != first and k not in about), first))
    found = [
        Reason(contribution, each)
        for each in segment.feature_models
        for contribution in each.explain(segment.events, segment.workspace, rivals)
    ]
    if segment.joint_models:
        more = [
            each for joint in segment.joint_models for each in joint.explain(segment.events, segment.workspace, rivals)
        ]
        found = _merged(found, more)
    found.sort(key=lambda reason: -abs(reason.contribution.log_odds))
    return [reason for reason in found[:most] if reason.contribution.log_odds]


def _merged(reasons: list[Reason], more: list[Contribution]) -> list[Reason]:
    """One reason for each field, or each word of a text, whichever channels spoke for it."""

    def subject(contribution: Contribution) -> tuple[str, str | None]:
        return contribution.feature, contribution.value if isinstance(contribution.value, str) else None

    by_subject = {subject(reason.contribution): reason for reason in reasons}
    for contribution in more:
        key = subject(contribution)
        if earlier := by_subject.get(key):
            name, value, log_odds = earlier.contribution
            by_subject[key] = Reason(Contribution(name, value, log_odds + contribution.log_odds), earlier.source)
        else:
            by_subject[key] = Reason(contribution, None)
    return list(by_subject.values())
