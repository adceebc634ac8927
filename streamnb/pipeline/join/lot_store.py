"""What is kept of verdicts on many events, and of the events that they may cover. See `lots`."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple, Protocol

ALWAYS, NEVER = -(2**62), 2**62


class Scope(IntEnum):
    """What a label was given for."""

    EVENT = 0
    LOT = 1
    SPAN = 2
    MATCH = 3  # a search's


class Verdict(NamedTuple):
    subject: int  # a digest of what it is about. A later verdict on that corrects it
    label: str | None  # None in a retraction
    weight: float | None
    is_doubt: bool  # it only says that some part is of its class, and so labels none
    start: int | None = None  # these three are a span's
    end: int | None = None
    group: tuple[tuple[str, int], ...] = ()  # fields, each with the digest of the value that an event must have

    @property
    def scope(self) -> Scope:
        return Scope.LOT if self.start is None else Scope.SPAN

    @property
    def teaches(self) -> str | None:
        return None if self.is_doubt else self.label


class Member(NamedTuple):
    """What a verdict may know an event by."""

    lot: int | None
    time: int | None
    arrival: int  # the ledger's count of records when it came
    sent: int  # its record's timestamp


class Standing(NamedTuple):
    """A verdict, on the events that arrived after `since`, and up to `due`."""

    verdict: Verdict
    since: int
    due: int  # NEVER until its wait has begun
    sent: int  # its record's timestamp
    source: str  # and that record's topic and partition


class LotStore(Protocol):
    def open(self, meaning: str) -> int:
        """Forget the members unless they were read with this `meaning`. Returns the number after the last one's."""

    def enter(self, number: int, member: Member) -> None: ...

    def move(self, number: int, lot: int | None, arrival: int) -> bool:
        """Put a member in a lot. Returns whether it was in another."""

    def shift(self, first: int, records: int) -> None:
        """Add to the arrivals of the members from `first` on."""

    def member(self, number: int) -> Member: ...

    def members(self, standing: Standing, after: tuple[int, int], most: int) -> list[tuple[int, int]]:
        """Return the next of its lot, or between its times: each as a place in some order, ending with its number."""

    def first_arrival_after(self, sent: int) -> int | None: ...

    def add(self, standing: Standing, kept: int) -> None:
        """All but the last `kept` may be dropped."""

    def stamp(self, update_seq: int) -> None:
        """Note the model's `update_seq` once it has learned the verdicts so far."""

    def last(self, subject: int) -> Standing | None: ...

    def covering(self, member: Member) -> Iterator[Standing]:
        """Yield its lot's last verdict and the spans that hold its time, if they still stand, the latest first."""

    def begin_waits(self, sent_before: int, due: int) -> None: ...

    def forget_verdicts(self) -> None: ...
