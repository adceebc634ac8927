"""The join without `[feedback]`: each good record is one op. See `join` for the rules."""

from streamnb.errors import EventError
from streamnb.model.ops import Ops
from streamnb.pipeline.joined import Gate, Joined, dead_letter
from streamnb.schema.decoded import Decoded
from streamnb.schema.events import RowErrors
from streamnb.schema.fields import Fields


def join_without_ledger(decoded: Decoded, fields: Fields, gate: Gate, learns: bool) -> Joined:
    events = decoded.events
    labels = decoded.labels
    errors = gate.unusable_rows(events) | (decoded.label_errors if learns else {}) | decoded.record_errors
    taken = len(labels)
    if learns and not gate.admits_at_once(labels):
        taken = _admit_in_turn(decoded, gate, errors)
    weights = [weight or 1.0 for weight in decoded.weights] if decoded.weights else None
    if not errors and taken == len(labels):
        return Joined(Ops(events, labels, weights), range(taken), taken)
    rows = [row for row in range(taken) if row not in errors]
    ops = Ops(events.take(rows), [labels[row] for row in rows], weights and [weights[row] for row in rows])
    joined = Joined(ops, rows, taken)
    for row in sorted(row for row in errors if row < taken):
        if decoded.is_tombstone(row):
            joined.outcomes["ignored"] += 1
        else:
            joined.dead.append(dead_letter(decoded, row, errors[row], fields))
    return joined


def _admit_in_turn(decoded: Decoded, gate: Gate, errors: RowErrors) -> int:
    """Add the refusals to `errors`, and return how many records were judged."""
    for row, (label, event) in enumerate(zip(decoded.labels, decoded.events.rows)):
        if label is None or row in errors:
            continue
        if not gate.can_decide([label], event):
            return row
        try:
            gate.admit(label, event)
        except EventError as error:
            errors[row] = error
        if gate.changes_shape:
            return row + 1
    return len(decoded.labels)
