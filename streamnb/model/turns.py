"""Taking turns at a model, between the loop that changes it and the threads that ask it questions."""

import sys
from threading import Lock

_TURNS_REMEMBERED = 2000
_SHORT_TURN = 64


class Turns:
    """A fair lock. With a plain one, the loop would take it again the instant that it let go.

    The loop uses `with`. A *visitor* calls `visit`, and then `leave` if that succeeded.
    """

    def __init__(self) -> None:
        self._queue = Lock()  # held by whoever is next
        self._lock = Lock()
        self._turns_since_visit = _TURNS_REMEMBERED

    @property
    def most_ops(self) -> int:
        """For one of the loop's turns. They are short for a while after an urgent visit."""
        return _SHORT_TURN if self._turns_since_visit < _TURNS_REMEMBERED else sys.maxsize

    def __enter__(self) -> None:
        with self._queue:
            self._lock.acquire()
        self._turns_since_visit += 1

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def visit(self, timeout: float, is_urgent: bool = True) -> bool:
        """Short turns cost the loop some speed, so only an urgent visit asks for them."""
        if is_urgent:
            self._turns_since_visit = 0
        if not self._queue.acquire(timeout=timeout):
            return False
        try:
            return self._lock.acquire(timeout=timeout)
        finally:
            self._queue.release()

    def leave(self) -> None:
        self._lock.release()
