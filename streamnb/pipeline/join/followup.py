"""When a late label, a retraction or an edit came among the events, so that an export can replay the real delays."""

from collections.abc import Iterable
from typing import Protocol

from msgspec import Struct


class Followup(Struct, frozen=True, gc=False):
    """Of a record about a remembered event. It holds nothing of that event, so an erasure has nothing to remove."""

    events: int  # the number that the next new event would get
    number: int  # of its own event
    is_edit: bool = False
    label: str | None = None  # None in a retraction or an edit
    weight: float | None = None  # if it stated one


class FollowupStore(Protocol):
    def add(self, followups: Iterable[Followup], update_seq: int) -> None:
        """Keep them after the others. The model's `update_seq` is past them all."""
