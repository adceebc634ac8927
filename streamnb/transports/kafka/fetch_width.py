"""When the confluent client should make wide fetches.

A narrow fetch takes any record batch in bounded memory, but with small batches it spends its time on round trips. A
wide one is bounded only because it refuses large batches; see `confluent_options`. So fetches widen once a backlog
is seen to trickle in, and narrow again when they are refused or bring nothing.
"""

import time

from streamnb.records import Record
from streamnb.transports.kafka import sizes

_BACKLOG_RECORDS = 500
_TRICKLE_BYTES = 2**16  # of one poll
_TRICKLING_POLLS = 8  # in a row
_SILENCE_SECONDS = 2.0  # a response that is too large only closes the connection


class FetchWidth:
    def __init__(self) -> None:
        self.is_wide = False
        self._trickles = 0
        self._patience = _TRICKLING_POLLS
        self._heard = 0.0

    def is_wide_after(self, records: list[Record], backlog: int) -> bool:
        """Note what a poll gave, with how many offsets are left to fetch, and say how to fetch from now on."""
        if records:
            self._heard = time.monotonic()
        if self.is_wide:
            if time.monotonic() - self._heard > _SILENCE_SECONDS and backlog > 0:
                self.refuse()
            return self.is_wide
        if records:
            is_few = backlog > _BACKLOG_RECORDS > len(records)  # more need no weighing
            is_trickle = is_few and sizes.in_memory(records) < _TRICKLE_BYTES
            self._trickles = self._trickles + 1 if is_trickle else 0
        if self._trickles < self._patience:
            return False
        self._trickles = 0
        return True

    def refuse(self) -> None:
        """Go back to narrow fetches, and for longer each time."""
        self.is_wide = False
        self._patience = min(4 * self._patience, 2**12)
