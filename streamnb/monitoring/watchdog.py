"""A thread that logs why the loop has stalled, which a blocked loop cannot do for itself."""

import logging
import os
import sys
import threading
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamnb.worker.liveness import Reason
from streamnb.worker.status import Status

log = logging.getLogger("streamnb")
_CHECK_EVERY_S = 0.5
_CALLS_SHOWN = 6


@contextmanager
def watching(status: Status) -> Iterator[None]:
    done = threading.Event()
    threading.Thread(target=_watch, args=(status, done, threading.get_ident()), daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _watch(status: Status, done: threading.Event, loop_thread: int) -> None:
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
            if liveness.is_blocked:
                log.error("the loop is blocked in %s", _innermost_calls(loop_thread))
            reported.add(stall.reason)
        elif stall.reason not in reported and recent.count(stall.reason) == recent.maxlen:
            log.warning("no progress for %.0f s (%s): %s", stall.seconds, stall.reason, stall.detail)
            reported.add(stall.reason)
        was_alive = is_alive
        if status.stopping and liveness.is_blocked:
            log.error("the loop is blocked, so it stops without a last checkpoint")
            os._exit(1)  # as safe as any crash


def _innermost_calls(thread: int) -> str:
    calls = traceback.extract_stack(sys._current_frames()[thread], limit=_CALLS_SHOWN)
    return ", from ".join(f"{call.name} ({Path(call.filename).name}:{call.lineno})" for call in reversed(calls))
