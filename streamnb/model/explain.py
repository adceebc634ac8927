"""A prediction's real terms: what each feature, or each token, adds to the log-odds of one class over another.

The terms, the prior and the mixer's bias add up to the log-odds exactly.
"""

from typing import NamedTuple

import numpy as np

from streamnb.model.features.base import Contribution, Rivals, SomeFeatureModel
from streamnb.model.ops import Segment
from streamnb.settings import Table


class Reason(NamedTuple):
    contribution: Contribution
    source: SomeFeatureModel

    def table(self) -> Table:
        """As users see it."""
        name, value, log_odds = self.contribution
        return {"feature": name, "value": value, "weight": log_odds}


def reasons(segment: Segment, row: int, about: int | None = None, most: int | None = None) -> list[Reason]:
    """The largest terms, for or against: of the class `about`, or else the winner, over the likeliest other one.

    The segment must have been scored with `explain`.
    """
    order = np.argsort(-segment.workspace.probabilities[row], kind="stable").tolist()
    first = order[0] if about is None else about
    rivals = Rivals(row, first, next((k for k in order if k != first), first))
    found = [
        (contribution, each)
        for each in segment.feature_models
        for contribution in each.explain(segment.events, segment.workspace, rivals)
    ]
    found.sort(key=lambda pair: -abs(pair[0].log_odds))
    return [Reason(contribution, source) for contribution, source in found[:most] if contribution.log_odds]
