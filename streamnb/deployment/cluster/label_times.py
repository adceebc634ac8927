"""Where a cluster's labels came among its events, as far as that is known.

Partitions have no order between them, so it goes by the records' timestamps. Only the last word on an event is kept.
"""

from bisect import bisect_right
from collections.abc import Mapping
from itertools import accumulate
from operator import attrgetter

from streamnb.deployment.cluster.board import Board
from streamnb.deployment.cluster.exchange import TICKS
from streamnb.pipeline.join.followup import Followup


def followups_by_time(board: Board, timestamps: Mapping[str, int]) -> list[Followup]:
    """Place the labels of a rebuilt ledger, whose events have these `timestamps` by key."""
    numbers = board.ledger.numbers
    oldest = board.ledger.oldest_number
    own = [0] * (board.ledger.next_number - oldest)
    for key, number in numbers.items():
        own[number - oldest] = timestamps.get(key, 0)
    # The earliest of each event's time and all later ones', so that a clock that was ahead delays no label.
    times = list(accumulate(reversed(own), min))[::-1]
    labels = [(each.time, numbers[each.key], each.label.label) for each in board.verdicts(numbers) if each.label]
    found = [
        Followup(max(oldest + bisect_right(times, time // TICKS), number + 1), number, label=label)
        for time, number, label in sorted(labels)
    ]
    return sorted(found, key=attrgetter("events"))
