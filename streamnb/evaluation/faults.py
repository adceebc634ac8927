"""Episodes against faults: how many faults were caught, how soon, and at the cost of how many pages.

- A *fault* is a run of events of one group whose labels are of the alert's classes. No unlabeled event ends one.
- A *page* is the opening of an episode. It belongs to a fault if it comes within that fault or its next GRACE events,
  since an episode needs a few alerts to open.
- A fault is *caught* by the first such page, or by the first alert there of an episode that is open already.
- Any other page is *false*, unless no event of its episode has a label. Then it is *unjudged*.
"""

from collections.abc import Collection, Sequence
from statistics import median
from typing import NamedTuple, TypedDict

import numpy as np

from streamnb.compiled import Array
from streamnb.evaluation.decided import UNLABELED, WATCHED

GRACE = 10
NO_EPISODE = -1


class Timeline(NamedTuple):
    """Each has one item for each event, in order."""

    truths: Array  # see `Decided`
    alerts: Array
    episodes: Array  # a number for the one that is open, or NO_EPISODE
    groups: Array  # a number
    times: Sequence[int | None]  # in milliseconds
    sensors: Collection[int] = ()  # the episodes that are for a failed sensor


class Fault(NamedTuple):
    first: int  # the place of its first event
    events: int
    pages: int
    delay: int | None  # in events of its group, until it was caught; None if it was missed
    seconds: float | None  # likewise, if the events have times


class Paging(NamedTuple):
    events: int
    faults: list[Fault]
    false_pages: int
    unjudged_pages: int
    sensor_pages: int


class EpisodeFigures(TypedDict):
    faults: int
    caught: int
    pages: int
    pages_per_fault: float | None  # those that belong to a fault, for each that was caught
    false_pages: int
    false_pages_per_1000: float  # events
    unjudged_pages: int
    sensor_pages: int  # of all the pages, those for a stuck or dead sensor
    delay: float | None  # the median over the faults that were caught, in events
    longest_delay: int | None
    delay_seconds: float | None


def paging(timeline: Timeline, start: int = 0) -> Paging:
    """Judge the events from the place `start` on. An episode that was open by then is no page."""
    opens = np.zeros(len(timeline.episodes), np.bool_)
    numbers, firsts = np.unique(timeline.episodes, return_index=True)
    opens[firsts[numbers != NO_EPISODE]] = True
    opens[:start] = False
    signals = opens | (timeline.alerts & (timeline.episodes != NO_EPISODE))
    is_near_a_fault = np.zeros(len(opens), np.bool_)
    faults = []
    by_group = start + np.argsort(timeline.groups[start:], kind="stable")
    for places in np.split(by_group, np.flatnonzero(np.diff(timeline.groups[by_group])) + 1):
        for first, stop, reach in _runs(timeline.truths[places]):
            near = places[first:reach]
            is_near_a_fault[near] = True
            delay = int(signals[near].argmax()) if signals[near].any() else None
            seconds = None if delay is None else _seconds(timeline.times[near[0]], timeline.times[near[delay]])
            faults.append(Fault(int(near[0]), stop - first, int(opens[near].sum()), delay, seconds))
    others = np.flatnonzero(opens & ~is_near_a_fault)
    is_judged = np.isin(timeline.episodes[others], timeline.episodes[timeline.truths != UNLABELED])
    # A sensor's episode shows in no prediction if it opens and closes within one of alerts.
    hidden = len(set(timeline.sensors).difference(numbers.tolist()))
    sensor_pages = hidden + int(np.isin(timeline.episodes[opens], list(timeline.sensors)).sum())
    false_pages = int(is_judged.sum())
    return Paging(len(opens) - start, sorted(faults), false_pages, len(others) - false_pages + hidden, sensor_pages)


def episode_figures(found: Paging) -> EpisodeFigures:
    delays = [each.delay for each in found.faults if each.delay is not None]
    seconds = [each.seconds for each in found.faults if each.seconds is not None]
    own_pages = sum(each.pages for each in found.faults)
    return {
        "faults": len(found.faults),
        "caught": len(delays),
        "pages": own_pages + found.false_pages + found.unjudged_pages,
        "pages_per_fault": own_pages / len(delays) if delays else None,
        "false_pages": found.false_pages,
        "false_pages_per_1000": 1000 * found.false_pages / max(found.events, 1),
        "unjudged_pages": found.unjudged_pages,
        "sensor_pages": found.sensor_pages,
        "delay": median(delays) if delays else None,
        "longest_delay": max(delays, default=None),
        "delay_seconds": median(seconds) if seconds else None,
    }


def _runs(truths: Array) -> list[tuple[int, int, int]]:
    """Return where each fault of one group starts, where it stops, and where its grace does.

    >>> _runs(np.array([0, 1, UNLABELED, 1, 0, 0, 1, UNLABELED]))
    [(1, 4, 6), (6, 7, 8)]
    """
    labeled = np.flatnonzero(truths != UNLABELED)
    steps = np.diff(np.concatenate([[0], truths[labeled] == WATCHED, [0]]))
    firsts = labeled[np.flatnonzero(steps > 0)]
    stops = labeled[np.flatnonzero(steps < 0) - 1] + 1
    reaches = np.minimum(stops + GRACE, np.append(firsts[1:], len(truths))[: len(firsts)])
    return list(zip(firsts.tolist(), stops.tolist(), reaches.tolist()))


def _seconds(earlier: int | None, later: int | None) -> float | None:
    return None if earlier is None or later is None else max(later - earlier, 0) / 1000
