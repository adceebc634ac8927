"""A labeled file in another order, for `evaluate`: shuffled, or with its labels coming late."""

import pickle
import random
from collections import deque
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

from streamnb.codecs.json_events import JsonCodec
from streamnb.pipeline.join.repeats import Seen, Sieve
from streamnb.records import Batch, Record
from streamnb.schema.fields import Fields
from streamnb.transports.files.chunk import CHUNK_ROWS


class _Row(NamedTuple):
    record: Record
    fault: tuple[str, str] | None = None


def recorded(batches: Iterable[Batch], file: IO[bytes]) -> Iterator[Batch]:
    """Pass the batches on, and keep a copy for `replayed`, since a pipe can be read only once."""
    for batch in batches:
        pickle.dump(_rows(batch), file)
        yield batch


def replayed(file: IO[bytes]) -> Iterator[Batch]:
    end = file.tell()
    file.seek(0)
    while file.tell() < end:
        yield from _batches(iter(pickle.load(file)))


def shuffled(batches: Iterable[Batch]) -> Iterator[Batch]:
    """The same way each time."""
    rows = [row for batch in batches for row in _rows(batch)]
    random.Random(0).shuffle(rows)
    return _batches(iter(rows))


def delayed(batches: Iterable[Batch], delay: int, codec: JsonCodec, fields: Fields, own_ids: bool) -> Iterator[Batch]:
    """Each event without its label, and all feedback `delay` events later than the file has it.

    Unless the file's `own_ids` are to join labels to events, each event is given its number as its id. A repeated
    row is left out here, since its label alone would no longer be known for one.
    """
    return _batches(_delayed_rows(batches, delay, codec, fields, own_ids))


def _delayed_rows(
    batches: Iterable[Batch], delay: int, codec: JsonCodec, fields: Fields, own_ids: bool
) -> Iterator[_Row]:
    pending: deque[tuple[int, _Row]] = deque()  # each with the count of events at which it is due
    events = 0
    keys: set[str] = set()
    seen = Seen()
    for batch in batches:
        decoded = codec.decode(batch, feedback=own_ids)
        sieve = Sieve(seen, *codec.digests(decoded, [row for row, label in enumerate(decoded.labels) if label]))
        for row, event in enumerate(decoded.events.rows):
            record = batch.record(row)
            if decoded.is_tombstone(row):
                continue
            has_label = decoded.labels[row] is not None or row in decoded.label_errors
            is_feedback = has_label and own_ids and not (decoded.keys[row] and fields.has_feature_value(event))
            if is_feedback or (own_ids and row in decoded.retractions):  # one with no id may be a lot's
                pending.append((events + delay, _Row(record)))
                continue
            if sieve.is_repeat(row):
                continue
            sieve.take(row)
            # An id is one event, however often it is sent, and in however many pieces.
            if not own_ids or not (row in decoded.updates or decoded.keys[row] in keys):
                while pending and pending[0][0] <= events:
                    yield pending.popleft()[1]
                events += 1
                keys.update(decoded.keys[row : row + 1])
            identifier = None if own_ids else events - 1
            if row in decoded.record_errors or row in decoded.feedback_errors:
                yield _Row(record, batch.faults.get(row))
            else:
                yield _Row(record._replace(value=codec.without_label(decoded, row, identifier)))
                if has_label:
                    pending.append((events + delay, _Row(record._replace(value=codec.label_alone(event, identifier)))))
        seen.add(list(sieve.taken.values()))
    yield from (feedback for _, feedback in pending)


def _rows(batch: Batch) -> list[_Row]:
    """A batch's values may have been given labels that its records lack."""
    return [
        _Row(batch.record(row)._replace(value=value), batch.faults.get(row)) for row, value in enumerate(batch.values)
    ]


def _batches(rows: Iterator[_Row]) -> Iterator[Batch]:
    while group := [row for _, row in zip(range(CHUNK_ROWS), rows)]:
        faults = {number: row.fault for number, row in enumerate(group) if row.fault}
        yield Batch.of([row.record for row in group])._replace(faults=faults)
