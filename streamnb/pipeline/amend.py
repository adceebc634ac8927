"""Adding to events what is only known once the join has taken them: their masks, and their derived fields."""

from streamnb.pipeline.join.additions import Addition, add_to_revisions
from streamnb.pipeline.join.joined import Edit, Joined, Relabeled
from streamnb.pipeline.join.ledger import Version
from streamnb.schema.decoded import Decoded
from streamnb.schema.events import EventBatch, with_mask


def mask_readings(decoded: Decoded, joined: Joined, masks: dict[int, list[str]]) -> None:
    """Give the events of these ops their masks, and so too whatever the join has since made of those events."""
    events = list(joined.ops.events.rows)
    numbers = {op: number for number, op in enumerate(joined.new_events, joined.first_number)}
    # Masked, by the event's number and its bytes before.
    versions = add_to_revisions(joined, {op: Addition(mask, {}) for op, mask in masks.items()}, events)
    for op, mask in masks.items():
        if op in joined.edits or op in joined.pieces:
            continue
        row = joined.rows[op]
        events[op] = with_mask(events[op], mask)
        (before,) = decoded.stored([row]) if op in numbers else (b"",)
        decoded.masks[row] = mask
        if op in numbers:
            versions[numbers[op], before] = Version(events[op], *decoded.stored([row]))

    def stored(number: int, value: bytes) -> bytes:
        return versions[number, value][1] if (number, value) in versions else value

    joined.edits = {op: Edit(number, stored(number, value)) for op, (number, value) in joined.edits.items()}
    for op, (key, entry, value) in joined.relabeled.items():
        events[op], value = versions.get((entry.number, value), (events[op], value))
        joined.relabeled[op] = Relabeled(key, entry, value)
        entry.first_value = stored(entry.number, entry.first_value)
        entry.labeled_value = stored(entry.number, entry.labeled_value)
    joined.ops.events = EventBatch(events)
