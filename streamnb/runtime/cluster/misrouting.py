"""Noticing labels that reached another worker than their events did.

A label that finds no event waits, and its worker says so in the cluster's log, which every worker reads. If a label
waits at another worker for an event that this one remembers, the two were partitioned differently. That is proof,
whatever the producers' partitioners and keys are. A label that merely comes early waits where its event will arrive.
"""

import logging
import math
import time
from collections.abc import Container

from streamnb.errors import counted, shown
from streamnb.runtime.activity import Activity
from streamnb.runtime.cluster.lessons import logged_waits
from streamnb.transports.kafka.chunked import ChunkedMessage

log = logging.getLogger("streamnb")
_LABELS_WATCHED = 10_000
_REPEAT_SECONDS = 60


class MisroutingWatch:
    def __init__(self, activity: Activity) -> None:
        self._activity = activity
        self._waiting: dict[str, int] = {}  # the partition of each waiting label, by id, oldest first
        self._warned = -math.inf

    def observe(self, message: ChunkedMessage) -> None:
        for wait in logged_waits(message.head):
            self._waiting.pop(wait.key, None)
            if wait.record and len(self._waiting) < 2 * _LABELS_WATCHED:
                self._waiting[wait.key] = wait.partition

    def check(self, remembered: Container[str], owned: Container[int]) -> None:
        """`remembered` holds the ids of this worker's events, and `owned` the numbers of its partitions."""
        elsewhere = [(event_id, number) for event_id, number in self._waiting.items() if number not in owned]
        misrouted = [(event_id, number) for event_id, number in elsewhere if event_id in remembered]
        # The others' events may be yet to come.
        self._waiting = dict([each for each in elsewhere if each[0] not in remembered][-_LABELS_WATCHED:])
        self._activity.misrouted_labels += len(misrouted)
        if misrouted and time.monotonic() - self._warned >= _REPEAT_SECONDS:
            self._warned = time.monotonic()
            event_id, number = misrouted[0]
            log.warning(
                "%s went to another worker than the event did, and cannot be learned: that of %s is in partition %d. "
                "Events and labels are sent with different partitioners or keys, or partitions were added. "
                "Set repartition = true under [kafka]",
                counted(self._activity.misrouted_labels, "label"),
                shown(event_id),
                number,
            )
