"""Which of a slice's ops are `Followup`s."""

from bisect import bisect_right

from streamnb.pipeline.join.followup import Followup
from streamnb.pipeline.join.joined import Joined
from streamnb.schema.decoded import Decoded


def followups(decoded: Decoded, joined: Joined) -> list[Followup]:
    """Return those of a slice, in order. A label in its event's own record is stored with that, and has none."""
    found: dict[tuple[int, int, bool], Followup] = {}  # by record too, since a correction may take two ops
    for op in sorted({*joined.feedback, *joined.edits}):
        row = joined.rows[op]
        label = joined.ops.labels[op]
        before = bisect_right(joined.new_events, op)
        events = joined.first_number + before
        number = joined.edits[op].number if op in joined.edits else joined.relabeled[op].entry.number
        if op in joined.edits:
            found[row, number, True] = Followup(events, number, is_edit=True)
        if op in joined.retaught:  # a piece brought no label, and only made the standing one teach more
            found.pop((row, number, False), None)
        elif label is not None or op in joined.feedback:
            weight = decoded.weights[row] if decoded.weights and label else None
            if decoded.weights and label and before and joined.rows[joined.new_events[before - 1]] == row:
                weight = joined.ops.applied[op].weight  # it had waited, and the record is its event's
            found.pop((row, number, False), None)
            found[row, number, False] = Followup(events, number, False, label, weight)
    return list(found.values())
