"""The join without `[feedback]`: each good record is one op, unless it repeats a labeled one. See `join`."""

from streamnb.errors import EventError
from streamnb.model.ops import Ops
from streamnb.pipeline.join.joined import Gate, Joined, Repeat, dead_letter
from streamnb.pipeline.join.repeats import Sieve
from streamnb.schema.decoded import Decoded
from streamnb.schema.event_settings import RETRACT
from streamnb.schema.events import RowErrors
from streamnb.schema.fields import Fields


def join_without_ledger(decoded: Decoded, fields: Fields, gate: Gate, learns: bool, sieve: Sieve) -> Joined:
    events = decoded.events
    labels = decoded.labels
    errors = decoded.event_errors | gate.unusable_rows(events)
    if learns:
        errors = retractions_refused(decoded, fields) | errors | decoded.label_errors
    errors = errors | decoded.record_errors
    taken = len(labels)
    repeats: set[int] = set()
    if learns and not (gate.admits_at_once(labels) and sieve.are_all_new):
        taken = _admit_in_turn(decoded, gate, sieve, errors, repeats)
    else:
        sieve.take_all_but(errors)
    weights = [weight or 1.0 for weight in decoded.weights] if decoded.weights else None
    if not errors and not repeats and taken == len(labels):
        return Joined(Ops(events, labels, weights), range(taken), taken)
    rows = [row for row in range(taken) if row not in errors and row not in repeats]
    ops = Ops(events.take(rows), [labels[row] for row in rows], weights and [weights[row] for row in rows])
    joined = Joined(ops, rows, taken)
    if repeats:
        joined.outcomes["ignored"] = joined.repeats[Repeat.SAME] = len(repeats)
    for row in sorted(row for row in errors if row < taken):
        if decoded.is_tombstone(row):
            joined.outcomes["ignored"] += 1
        else:
            joined.dead.append(dead_letter(decoded, row, errors[row], fields))
    return joined


def retractions_refused(decoded: Decoded, fields: Fields) -> RowErrors:
    """With no ledger nothing can be taken back, and learning the record would be the opposite of what it asks."""
    if not decoded.retractions or RETRACT in fields.known:
        return {}
    message = "it says to retract a label, which needs a [feedback] table in the config"
    return {row: EventError("needs_feedback", message) for row in decoded.retractions}


def _admit_in_turn(decoded: Decoded, gate: Gate, sieve: Sieve, errors: RowErrors, repeats: set[int]) -> int:
    """Add the refusals to `errors` and the repeats to `repeats`, and return how many records were judged."""
    for row, label in enumerate(decoded.labels):
        if label is None or row in errors:
            continue
        if sieve.is_repeat(row):
            repeats.add(row)
            continue
        event = decoded.events.rows[row]
        if not gate.can_decide([label], event):
            return row
        try:
            gate.admit(label, event)
        except EventError as error:
            errors[row] = error
            continue
        sieve.take(row)
        if gate.changes_shape:
            return row + 1
    return len(decoded.labels)
