"""Adding to events what is only known once the join has taken them: their masks, and their derived fields.

The join may have made more of an event within the same slice: a label's op, or a version with a later piece. Those get
the additions too, so that the results are what they would be if each record had a slice of its own.
"""

import numpy as np

from streamnb.pipeline.health.input_health import FieldsByOp
from streamnb.pipeline.join.additions import Addition, add_to_revisions
from streamnb.pipeline.join.joined import Edit, Joined, Relabeled
from streamnb.pipeline.join.ledger import Version
from streamnb.pipeline.past.derive import Derived
from streamnb.schema.decoded import Decoded
from streamnb.schema.derived import WithDerived
from streamnb.schema.events import Event, EventBatch, with_mask
from streamnb.schema.number_reader import NumberReader


class _Amended(dict[int, Event]):
    """By op, the events that differ from those which the join gave."""

    def __init__(self, events: EventBatch) -> None:
        self._rows = events.rows

    def __missing__(self, op: int) -> Event:
        return self._rows[op]


def amend(decoded: Decoded, joined: Joined, masks: FieldsByOp, derived: Derived | None) -> None:
    events = _Amended(joined.ops.events)
    revised = {*joined.edits, *joined.pieces}
    built_on = _new_events_built_on(joined)

    def addition(op: int) -> Addition:
        return Addition(masks.get(op, []), derived.added(joined, op) if derived else {})

    additions = {op: addition(op) for op in [*built_on.values(), *revised]} if revised else {}
    versions = add_to_revisions(joined, additions, events)  # by the event's number, and its bytes before
    before = decoded.stored(joined.rows[op] for op in built_on.values())
    for op in masks.keys() - revised:
        decoded.masks[joined.rows[op]] = masks[op]
        events[op] = with_mask(events[op], masks[op])
    if derived:
        ops = dict(zip(derived.arrivals.rows, derived.arrivals.ops))
        decoded.derived = lambda row: derived.to_store(joined, ops[row]) if row in ops else {}
    labeled_later = {each.entry.number for op, each in joined.relabeled.items() if op in joined.feedback}
    for (number, op), value in zip(built_on.items(), before):
        event = addition(op)._replace(mask=[]).to_event(events[op]) if number in labeled_later else Event({})
        versions[number, value] = Version(event, *decoded.stored([joined.rows[op]]))
    _use_versions(joined, versions, events)
    if masks:
        joined.ops.events = EventBatch([events[op] for op in range(len(joined.rows))])
    if derived:
        if remembered := sorted(revised.union(joined.feedback)):
            reader = NumberReader(derived.fields.names)
            derived.matrix[remembered] = reader.read(EventBatch([events[op] for op in remembered]))
        joined.ops.events = WithDerived(joined.ops.events, derived.fields, np.ascontiguousarray(derived.matrix))


def _new_events_built_on(joined: Joined) -> dict[int, int]:
    """Return by number the ops of those new events of which the join has made a label or another version."""
    numbers = {each.entry.number for each in joined.relabeled.values()}
    numbers |= {each.number for each in joined.edits.values()} | {each.number for each in joined.pieces.values()}
    first = joined.first_number
    return {
        number: joined.new_events[number - first] for number in numbers if 0 <= number - first < len(joined.new_events)
    }


def _use_versions(joined: Joined, versions: dict[tuple[int, bytes], Version], events: _Amended) -> None:
    def stored(number: int, value: bytes) -> bytes:
        return versions[number, value].value if (number, value) in versions else value

    joined.edits = {op: Edit(number, stored(number, value)) for op, (number, value) in joined.edits.items()}
    for op, (key, entry, value) in joined.relabeled.items():
        if op in joined.feedback and (entry.number, value) in versions:
            events[op] = versions[entry.number, value].event
        joined.relabeled[op] = Relabeled(key, entry, stored(entry.number, value))
        entry.first_value = stored(entry.number, entry.first_value)
        entry.labeled_value = stored(entry.number, entry.labeled_value)
