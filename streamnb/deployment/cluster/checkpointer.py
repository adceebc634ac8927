"""Which of a cluster's workers writes its checkpoints, and when."""

import logging
import time

from streamnb.config import StateSettings
from streamnb.deployment.cluster.log import ClusterLog
from streamnb.deployment.kafka_connections import KafkaConnections
from streamnb.transports.kafka.client import RecoverableError
from streamnb.worker.activity import Activity

log = logging.getLogger("streamnb")
_CHECKPOINTS_PER_EARLIER_MODEL = 10
_LONGEST_PAUSE_SECONDS = 3600
_PAUSE_PER_SECOND_LOST = 4


class Checkpointer:
    """The writer is the owner of the first partition. The group offsets in its transaction fence a former owner."""

    def __init__(self, settings: StateSettings, activity: Activity) -> None:
        self._settings = settings
        self._activity = activity
        self._is_writer = False
        self._offset: int | None = None  # of the log, at the latest checkpoint
        self._failures = 0
        self._paused_until = 0.0

    def assign(self, cluster_log: ClusterLog, is_writer: bool) -> None:
        self._is_writer = is_writer
        if not is_writer:
            self._activity.checkpoint_time = None
            return
        self._offset = cluster_log.checkpointed_offset()
        # Each failure leads here again, and must not pass for a success.
        self._activity.checkpoint_time = self._activity.checkpoint_time or time.time()

    def write(self, kafka: KafkaConnections, cluster_log: ClusterLog) -> None:
        began = time.monotonic()
        if not self._is_writer or not cluster_log.is_between_messages or began < self._paused_until:
            return
        offset = cluster_log.replica.meta.offset
        if offset != self._offset:
            spacing = _CHECKPOINTS_PER_EARLIER_MODEL * self._settings.checkpoint_seconds
            records = cluster_log.checkpoint(self._settings.keep_days, spacing)
            try:
                kafka.committer.commit(records, kafka.committed, kafka.consumer)
            except RecoverableError:
                self._note_failure(time.monotonic() - began)
                raise
            self._offset = offset
        self._failures = 0
        self._activity.checkpoint_time = time.time()

    def _note_failure(self, seconds_lost: float) -> None:
        """A model that cannot be written within a transaction's time must not keep the worker from scoring."""
        self._failures += 1
        if self._failures == 1:  # most likely a rebalance
            return
        pause = min(_PAUSE_PER_SECOND_LOST * seconds_lost * 2 ** min(self._failures, 10), _LONGEST_PAUSE_SECONDS)
        self._paused_until = time.monotonic() + pause
        log.warning(
            "%d checkpoints in a row have failed, so the next waits %.0f s. The lessons topic still holds every "
            "label. A large model may need a longer transaction.timeout.ms",
            self._failures,
            pause,
        )
