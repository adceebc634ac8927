"""Carrying what is added to events after the join over to the versions that the join has made of them meanwhile.

A piece is put together with its event before that has its mask or its derived fields, if both are in one slice. The
result must be what it would be if they were in two.
"""

from collections.abc import Mapping
from typing import NamedTuple

from streamnb.pipeline.join.joined import Joined
from streamnb.pipeline.join.ledger import Version
from streamnb.schema.events import Changes, Event, with_mask
from streamnb.schema.stored import Stored


class Addition(NamedTuple):
    mask: list[str]
    derived: Changes

    def to_event(self, event: Event) -> Event:
        return with_mask(Event(event | self.derived), [*getattr(event, "mask", ()), *self.mask])

    def to_version(self, version: Version) -> Version:
        document, changes, mask = Stored.loads(version.value)
        return Version(self.to_event(version.event), Stored(document, changes | self.derived, mask + self.mask).dumps())


_NOTHING = Addition([], {})


def add_to_revisions(
    joined: Joined, additions: Mapping[int, Addition], events: dict[int, Event]
) -> dict[tuple[int, bytes], Version]:
    """Amend those of the ops' `events` that are of pieces and edits. `additions` is by op, and has the new events' too.

    Returns the amended versions, by their event's number and their bytes before.
    """
    versions: dict[tuple[int, bytes], Version] = {}
    if not (joined.edits or joined.pieces):
        return versions
    so_far = {number: additions.get(op, _NOTHING) for number, op in enumerate(joined.new_events, joined.first_number)}
    for op in sorted({*joined.edits, *joined.pieces}):
        piece = joined.pieces.get(op)
        number = piece.number if piece else joined.edits[op].number
        before, own = so_far.get(number, _NOTHING), additions.get(op, _NOTHING)
        mask = own.mask
        if piece:  # a reading's mask comes with its value
            mask = [name for name in before.mask if name not in piece.names] + [n for n in mask if n in piece.names]
        addition = Addition(mask, before.derived | own.derived)
        if op in joined.edits:
            so_far[number] = addition
        if addition == _NOTHING:
            continue
        made = piece.versions if piece else [Version(events[op], joined.edits[op].value)]
        for place, version in enumerate(made):
            made[place] = versions[number, version.value] = addition.to_version(version)
        events[op] = addition.to_event(events[op])
    return versions
