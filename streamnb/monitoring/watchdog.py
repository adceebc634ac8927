"""A thread that logs why the loop has stalled, which a blocked loop cannot do for itself."""

import logging
import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from streamnb.runtime.liveness import Reason
from streamnb.runtime.status import Status

log = logging.getLogger("streamnb")
_CHECK_EVERY_S = 0.5


@contextmanager
def watching(status: Status) -> Iterator[None]:
    done = threading.Event()
    threading.Thread(target=_watch, args=(status, done), daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _watch(status: Status, done: threading.Event) -> None:
    liveness = status.liveness
    reported: set[Reason] = set()
    recent: deque[Reason | None] = deque(maxlen=4)  # a step that is soon over is not why the loop has stalled
    was_alive = True
    while not done.wait(_CHECK_EVERY_S):
        stall = liveness.stall
        recent.append(stall.reason if stall else None)
        if stall is None:
            if reported:
                log.info("making progress again")
            reported.clear()
            was_alive = True
            continue
        is_alive = liveness.is_alive
        if was_alive and not is_alive:
            log.error("no progress for %.0f s, so /livez fails (%s): %s", stall.seconds, stall.reason, stall.detail)
            reported.add(stall.reason)
        elif stall.reason not in reported and recent.count(stall.reason) == recent.maxlen:
            log.warning("no progress for %.0f s (%s): %s", stall.seconds, stall.reason, stall.detail)
            reported.add(stall.reason)
        was_alive = is_alive
        if status.stopping and liveness.is_blocked:
            log.error("the loop is blocked, so it stops without a last checkpoint")
            os._exit(1)  # as safe as any crash
