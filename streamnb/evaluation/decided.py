"""What `[alert]` made of each event of an evaluation."""

from typing import NamedTuple

from streamnb.compiled import Array

UNLABELED, HARMLESS, WATCHED = -1, 0, 1


class Decided(NamedTuple):
    """Each has one item for each prediction, in order, whether or not its event got a label."""

    lines: list[int]
    ids: list[object]
    labels: list[str | None]
    truths: Array  # WATCHED for a label of one of the alert's classes; else HARMLESS or UNLABELED
    scores: Array
    alerts: Array
