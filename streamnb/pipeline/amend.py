"""Adding to events what is only known once the join has taken them: their masks, and their derived fields."""

from streamnb.pipeline.join.joined import Edit, Joined, Relabeled
from streamnb.schema.decoded import Decoded
from streamnb.schema.events import Event, EventBatch, with_mask


def mask_readings(decoded: Decoded, joined: Joined, masks: dict[int, list[str]]) -> None:
    """Give the events of these ops their masks, and so too whatever the join has since made of those events."""
    events = list(joined.ops.events.rows)
    numbers = {op: number for number, op in enumerate(joined.new_events, joined.first_number)}
    numbers |= {op: edit.number for op, edit in joined.edits.items()}
    versions: dict[tuple[int, bytes], tuple[Event, bytes]] = {}  # masked, by the event's number and its bytes before
    for op, mask in masks.items():
        row = joined.rows[op]
        events[op] = with_mask(events[op], mask)
        (before,) = decoded.stored([row]) if op in numbers else (b"",)
        decoded.masks[row] = mask
        if op in numbers:
            versions[numbers[op], before] = events[op], decoded.stored([row])[0]

    def stored(number: int, value: bytes) -> bytes:
        return versions[number, value][1] if (number, value) in versions else value

    joined.edits = {op: Edit(number, stored(number, value)) for op, (number, value) in joined.edits.items()}
    for op, (key, entry, value) in joined.relabeled.items():
        events[op], value = versions.get((entry.number, value), (events[op], value))
        joined.relabeled[op] = Relabeled(key, entry, value)
        entry.first_value = stored(entry.number, entry.first_value)
        entry.labeled_value = stored(entry.number, entry.labeled_value)
    joined.ops.events = EventBatch(events)
