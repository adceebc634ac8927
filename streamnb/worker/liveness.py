"""Whether the loop is getting on with its work, and if not, why.

The rules:

1. *Progress* is a delivered batch, or a poll that finds nothing to do. A replay or a recovery is not progress, since
   a worker can repeat those for ever.
2. The loop names whatever it waits for, so that another thread can say why it has *stalled*, even while the loop is
   blocked inside a call.
3. The worker is *dead*, and a restart may help, once it has been inside one call for `deadline` seconds, or has been
   failing again and again for that long. A long replay or compilation is neither, so it may finish.
4. A restart does nothing for a broker that is down, so failures are forgiven for as long as one is.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple, get_args

from streamnb.transports.kafka.client import RecoverableError

DEADLINE_S = 120.0
STALLED_AFTER_S = 15.0  # a shorter pause is ordinary, and is not reported

Reason = Literal[
    "broker", "group", "input", "lessons", "output", "processing", "recovery", "registry", "replay", "state"
]
REASONS: tuple[Reason, ...] = get_args(Reason)


class Stall(NamedTuple):
    reason: Reason
    detail: str
    seconds: float  # since the last progress


class _Wait(NamedTuple):
    reason: Reason
    detail: str
    began: float
    timeout: float | None = None


class Liveness:
    """Only the loop changes it. Any thread may read `stall` and `is_alive`."""

    def __init__(self) -> None:
        self.deadline = DEADLINE_S
        self._progress_time = self._pulse_time = time.monotonic()
        self._waits: tuple[_Wait, ...] = ()  # the outermost first
        self._interrupted: _Wait | None = None  # the innermost wait that the latest error came from
        self._last_error: BaseException | None = None
        self._last_failure: _Wait | None = None
        self._failures = 0
        self._failing_since = 0.0
        self._broker_down: str | None = None

    def allow_for(self, timeout: float) -> None:
        """A user's own long timeout must be able to run out a few times before the deadline does."""
        self.deadline = max(self.deadline, 4 * timeout)

    @contextmanager
    def waiting(self, reason: Reason, detail: str, timeout: float | None = None) -> Iterator[None]:
        self._pulse_time = time.monotonic()
        wait = _Wait(reason, detail, self._pulse_time, timeout)
        outer = self._waits
        self._waits = (*outer, wait)
        try:
            yield
        except RecoverableError as error:
            if self._last_error is None or self._last_error not in (error, error.__cause__):
                self._interrupted = wait
            self._last_error = error
            raise
        finally:
            self._waits = outer

    def unblocked(self) -> None:
        self._pulse_time = time.monotonic()

    def compiling(self) -> None:
        """That is neither a block nor a stall: it is done once, and says so itself."""
        self._progress_time = self._pulse_time = time.monotonic()

    def pulse(self) -> None:
        """The loop is not blocked. Raises if a wait has run out of time."""
        now = self._pulse_time = time.monotonic()
        for wait in self._waits:
            if wait.timeout is not None and now - wait.began > wait.timeout:
                raise RecoverableError(f"gave up {wait.detail} after {wait.timeout:g} s")

    def progressed(self) -> None:
        self._progress_time = self._pulse_time = time.monotonic()
        self._failures = 0
        self._last_failure = None
        self._broker_down = None

    def broker_is_down(self, detail: str) -> None:
        """Forgives the failures so far, and the next one."""
        self._broker_down = detail
        self._failures = 0

    def forgive(self) -> None:
        """The failures so far, while the loop waits for something that a restart would not bring back."""
        self._failures = 0
        self._last_failure = None

    def failed(self, error: RecoverableError) -> None:
        now = self._pulse_time = time.monotonic()
        if self._broker_down:
            self._last_failure = _Wait("broker", self._broker_down, now)
        else:
            wait = self._interrupted or _Wait("recovery", "recovering", now)
            self._last_failure = wait._replace(detail=f"{wait.detail} failed: {error}")
            if not self._failures:
                self._failing_since = now
            self._failures += 1
        self._broker_down = None
        self._interrupted = None
        self._last_error = None  # its traceback holds a whole batch

    @property
    def is_failing(self) -> bool:
        return self._last_failure is not None

    @property
    def is_blocked(self) -> bool:
        return time.monotonic() - self._pulse_time > self.deadline

    @property
    def is_alive(self) -> bool:
        keeps_failing = self._failures > 1 and time.monotonic() - self._failing_since > self.deadline
        return not (self.is_blocked or keeps_failing)

    @property
    def stall(self) -> Stall | None:
        return self.pause(STALLED_AFTER_S)

    def pause(self, least: float) -> Stall | None:
        """The time without progress and its cause, if it has lasted `least` seconds."""
        now = time.monotonic()
        seconds = now - self._progress_time
        if seconds < least:
            return None
        waits = self._waits
        cause = waits[-1] if waits else _Wait("input", "waiting for records that the input holds", now)
        failure = self._last_failure
        # The steps of each new attempt say less than the last attempt's error, unless one of them takes long.
        if failure and (failure.reason == "broker" or now - cause.began < STALLED_AFTER_S):
            cause = failure
        return Stall(cause.reason, cause.detail, seconds)
